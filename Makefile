PYTHON ?= python3
BIN := .venv/bin
EXTRAS := backbones,curves,export,graphs,hdf5,official,tables,dev

.PHONY: demo test lint test-allennlp gpu-check

demo: .venv/core-installed
	$(BIN)/mia demo

test: .venv/extras-installed
	$(BIN)/pytest -n auto --maxprocesses 8 --dist loadfile

lint: .venv/extras-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

gpu-check: .venv/core-installed
	$(BIN)/python benchmarks/gpu_check.py

# allennlp-light's pins conflict with transformers, so it gets an environment of its own. That one borrows torch and
# whatever else fits from .venv, and what it installs itself comes first.
test-allennlp: .venv/extras-installed
	$(PYTHON) -m venv .venv-allennlp
	$(BIN)/python -c 'import site; print(site.getsitepackages()[0])' \
		> "$$(.venv-allennlp/bin/python -c 'import site; print(site.getsitepackages()[0])')/borrowed.pth"
	.venv-allennlp/bin/pip install --quiet --no-warn-conflicts --editable '.[allennlp]'
	PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 .venv-allennlp/bin/python -m pytest tests/integrations/allennlp_checks.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core-installed: setup.py | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/extras-installed: setup.py | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$(EXTRAS)]'
	touch $@ .venv/core-installed
