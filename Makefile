PYTHON ?= python3
BIN := .venv/bin
EXTRAS := app,backbones,curves,export,graphs,hdf5,official,pretrained,tables,dev
SITE_PACKAGES := -c 'import site; print(site.getsitepackages()[0])'
OLDEST := $(shell sed -En 's/.*"(torch|torchvision)>=([0-9.]+),.*/\1==\2/p' setup.py)
TRAINING_TESTS := tests/training tests/decoding tests/tasks/test_contract.py \
	tests/tasks/captioning/test_objectives.py tests/tasks/captioning/test_finetuning.py \
	tests/api/test_runs.py::test_loading_in_workers_changes_nothing
QUICK := tests/config tests/decoding tests/data/readers tests/training/test_trainer.py \
	$(patsubst %,tests/nn/test_%.py,mia adapter layers) $(patsubst %,tests/metrics/test_%.py,captions cider comparison vqa)

.PHONY: demo app quick test lint docs site test-allennlp test-oldest gpu-check

demo: .venv/core-installed
	$(BIN)/mia demo

app: .venv/app-installed
	$(BIN)/mia app

quick: .venv/extras-installed
	$(BIN)/pytest -q $(QUICK)

# The slowest files have the fewest tests, so xdist's own order would leave them to one worker at the end.
test: .venv/extras-installed
	$(BIN)/pytest -n auto --maxprocesses 8 --dist loadfile --no-loadscope-reorder --durations 10

lint: .venv/extras-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/extras-installed
	$(BIN)/python -m docs.tools.reference
	$(MAKE) site

# From the reference as it is committed, so that in CI tests/test_docs.py can find it stale.
site: .venv/extras-installed
	$(BIN)/mkdocs build --strict

gpu-check: .venv/extras-installed
	$(BIN)/python benchmarks/gpu_check.py

# allennlp-light's pins conflict with transformers, so it gets an environment of its own.
test-allennlp: .venv-allennlp/borrowing
	.venv-allennlp/bin/pip install --quiet --no-warn-conflicts --editable '.[allennlp]'
	PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 .venv-allennlp/bin/python -m pytest tests/integrations/allennlp_checks.py

# The training tests on the oldest torch that setup.py allows, with workers that are not forked.
test-oldest: .venv-oldest/torch-installed .venv-oldest/borrowing
	.venv-oldest/bin/python -m pytest -n 2 --dist loadfile --start-method spawn $(TRAINING_TESTS)

# uv unpacks these 5 GB in a fraction of the time that pip takes.
.venv-oldest/torch-installed:
	$(PYTHON) -m venv $(@D)
	.venv-oldest/bin/pip install --quiet uv
	.venv-oldest/bin/uv pip install --quiet --no-cache --python $(@D) $(OLDEST)
	touch $@

# Both make the environment, so under --jobs they must take turns.
.venv-oldest/borrowing: | .venv-oldest/torch-installed

# An environment that borrows whatever fits from .venv. What it installs itself comes first.
.venv-%/borrowing: .venv/extras-installed
	test -d $(@D) || $(PYTHON) -m venv $(@D)
	$(BIN)/python $(SITE_PACKAGES) > "$$($(@D)/bin/python $(SITE_PACKAGES))/borrowed.pth"
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core-installed: setup.py | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/app-installed: setup.py | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[app]'
	touch $@

.venv/extras-installed: setup.py | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$(EXTRAS)]'
	touch $@ .venv/core-installed .venv/app-installed
