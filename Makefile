PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install train test lint peers benchmark

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[dev]"
	touch $@

train: $(INSTALLED)
	$(BIN)/snake-rainbow train $(ARGS)

test: $(INSTALLED)
	$(BIN)/python -m pytest --numprocesses 2 $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Each peer gets a virtual environment of its own. One that fails to install is reported as missing.
PEERS := benchmarks/.peers
peer = -$(2) -m venv $(PEERS)/$(1) && $(PEERS)/$(1)/bin/pip install $(3) || rm -rf $(PEERS)/$(1)

peers:
	$(call peer,jumanji,$(PYTHON),jumanji==1.1.2 dm-tree)
	$(call peer,envpool,python3.12,envpool==1.2.7)
	$(call peer,gymnasium-snake-game,$(PYTHON),gymnasium-snake-game==0.2.1)
	$(call peer,cpprb,$(PYTHON),cpprb==11.0.0)
	$(call peer,tianshou,$(PYTHON),torch==2.13.0 tianshou==2.0.1)
	$(call peer,sbx,$(PYTHON),torch==2.13.0 sbx-rl==0.28.0)

benchmark: $(INSTALLED)
	$(BIN)/python -m benchmarks $(ARGS)
