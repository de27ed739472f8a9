"""Studies: variants times seeds, run locally or on Ray, and a report that compares them."""

from pathlib import Path

BUILT_IN_STUDIES = {path.stem: path for path in sorted(Path(__file__).with_name("built_in").glob("*.toml"))}
