"""The host's side of training: when each update is made, and what is logged."""
