PYTHON ?= python3
BUILT := setup.py sb3_camrl/training/stacked/kernel.c
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo docs test test-quick test-gpu test-learning

demo: .venv/.demo
	$(BIN)/sb3-camrl demo

# The site, in build/docs. Any warning, such as that of a broken link, fails the build.
docs: .venv/.docs
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning docs build/docs

test: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q -n 2 --dist worksteal

# About two core-minutes: the maths, the updates against stock SB3, saving, bad input and the public names.
test-quick: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/pytest -q -n 2 --dist worksteal @tests/quick.txt

test-gpu: .venv/.test
	$(BIN)/pytest -q -n 2 --dist worksteal tests --gpu

test-learning: .venv/.test
	$(BIN)/pytest -q -n 2 --dist worksteal benchmarks/learning

# torch goes in first, so that no other package pulls in a different build of it.
.venv/.torch: constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) torch==2.13.0
	touch $@

.venv/.demo: .venv/.torch $(BUILT)
	$(INSTALL) --editable '.[minigrid]'
	touch $@

.venv/.docs: .venv/.torch $(BUILT)
	$(INSTALL) --editable '.[docs]'
	touch $@

.venv/.test: .venv/.torch $(BUILT)
	$(INSTALL) --editable '.[dev,fast]'
	touch $@
