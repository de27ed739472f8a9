"""Studies: variants times seeds, run locally or on Ray, and a report that compares them."""
