PYTHON ?= python3
BIN := .venv/bin
VENV := .venv/pyvenv.cfg
FOR_TRAINING := .venv/.installed-for-training
INSTALLED := .venv/.installed
IS_NEW_ENOUGH := import sys; sys.exit(sys.version_info < (3, 14))
NEED_PIP := @$(BIN)/python -m pip --version >/dev/null 2>&1 || $(BIN)/python -m ensurepip

.PHONY: install train test lint docs peers benchmark

install: $(INSTALLED)

# A .venv is made anew if its Python is gone or too old.
ifneq ($(shell $(BIN)/python -c "$(IS_NEW_ENOUGH)" 2>/dev/null && echo works),works)
.PHONY: $(VENV)
endif

$(VENV):
	@$(PYTHON) -c "$(IS_NEW_ENOUGH)" || { \
	  echo "This needs Python 3.14 or later, which $(PYTHON) is not. Name one, as in: make train PYTHON=python3.15"; \
	  exit 1; }
	$(PYTHON) -m venv --clear .venv

$(FOR_TRAINING): $(VENV) pyproject.toml constraints.txt
	$(NEED_PIP)
	$(BIN)/python -m pip install --constraint constraints.txt --editable .
	touch $@

$(INSTALLED): $(VENV) pyproject.toml constraints.txt
	$(NEED_PIP)
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[dev]"
	touch $@ $(FOR_TRAINING)

train: $(FOR_TRAINING)
	$(BIN)/snake-rainbow train $(ARGS)

test: $(INSTALLED)
	$(BIN)/python -m pytest --numprocesses 2 $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(INSTALLED)
	$(BIN)/python -m sphinx --fail-on-warning --fresh-env --quiet docs build/docs

# Each peer gets a virtual environment of its own. One that fails to install is reported as missing.
# Two of them do not build on Python 3.14.
PEERS := benchmarks/.peers
peer = -$(2) -m venv $(PEERS)/$(1) && $(PEERS)/$(1)/bin/pip install $(3) || rm -rf $(PEERS)/$(1)

peers:
	$(call peer,jumanji,$(PYTHON),jumanji==1.1.2 dm-tree)
	$(call peer,envpool,$(PYTHON),envpool==1.2.7)
	$(call peer,gymnasium-snake-game,python3.11,gymnasium-snake-game==0.2.1)
	$(call peer,cpprb,python3.11,cpprb==11.0.0)
	$(call peer,tianshou,$(PYTHON),torch==2.16.0 tianshou==2.1.0)
	$(call peer,sbx,$(PYTHON),torch==2.16.0 sbx-rl==0.28.0)

benchmark: $(INSTALLED)
	$(BIN)/python -m benchmarks $(ARGS)
