PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-oldest lint

demo: .venv/has-demo
	$(BIN)/taskcost demo

test: .venv/has-dev
	$(BIN)/pytest -n auto

test-oldest: .venv/has-dev .venv/oldest/has-pins
	.venv/oldest/bin/pytest tests/oldest

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/has-%: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[$*]'
	touch $@

.venv/oldest/has-pins: pyproject.toml tests/oldest/requirements.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python --editable . pytest hypothesis -r tests/oldest/requirements.txt
	touch $@
