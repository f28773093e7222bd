PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: demo test slow lint docs hooks bench install

demo: install
	$(BIN)/platelet compare naive_bayes examples/penguins.csv --target species

test: install $(VENV)/.test
	$(BIN)/pytest --numprocesses=auto --dist=worksteal

slow: install $(VENV)/.test
	$(BIN)/pytest --numprocesses=auto --dist=worksteal -m slow

lint: install $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install $(VENV)/.docs
	$(BIN)/python docs/site/build.py $(if $(QUICK),--quick)

hooks: install $(VENV)/.test
	$(PIP) pre-commit
	$(BIN)/pre-commit install

bench: install $(VENV)/.test .venv-peers/.ready
	$(BIN)/python -m benchmarks

# A strict editable install links each file, which lets mypy and import-linter see models/ as platelet.models.
# The links must be made again when a file is added, so a change to any source folder triggers it.
install: $(VENV)/.installed
$(VENV)/.installed: pyproject.toml constraints.txt $(shell find src models -type d ! -name __pycache__ ! -name '*.egg-info')
	test -d $(VENV) || $(PYTHON) -m venv $(VENV)
	$(PIP) --editable . --config-settings editable_mode=strict
	touch $@

$(VENV)/.test $(VENV)/.docs: $(VENV)/.%: pyproject.toml constraints.txt | install
	$(PIP) --editable '.[$*]' --config-settings editable_mode=strict
	touch $@

# NumPyro and PyMC get an environment of their own, since PyMC needs Python 3.12.
PEERS_PYTHON ?= python3.12
.venv-peers/.ready: benchmarks/peers.txt
	test -d .venv-peers || $(PEERS_PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --requirement $<
	touch $@
