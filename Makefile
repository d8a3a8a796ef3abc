# Each target does its own set-up, in .venv.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --constraint constraints.txt

.PHONY: demo test

demo: .venv/installed-demo
	$(BIN)/recon demo $(ARGS)

# Two workers share the cores, so idle threads must sleep. A browser needs the cores to itself.
test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
ifdef ARGS
	$(BIN)/python -m pytest $(ARGS)
else
	OMP_WAIT_POLICY=PASSIVE $(BIN)/python -m pytest --numprocesses 2 --dist loadfile --ignore tests/viewer
	$(BIN)/python -m pytest tests/viewer
endif

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "recon needs Python 3.11 or newer. Name one with: make PYTHON=python3.12 $(MAKECMDGOALS)"; exit 2; }
	$(PYTHON) -m venv --clear .venv || { rm -f $@; exit 2; }

.venv/installed-demo: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable '.[viewer,video,mesh]'
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable '.[dev]'
	touch $@ .venv/installed-demo
