PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
export UV_COMPILE_BYTECODE := 1

.PHONY: demo test test-oldest test-next-python lint bench

demo: .venv/has-demo
	$(BIN)/taskcost demo

test: .venv/has-dev
	$(BIN)/pytest -n auto

# litellm needs newer provider SDKs than taskcost does, so it has an environment of its own.
test-oldest: .venv/has-dev .venv/oldest/has-pins .venv/oldest-litellm/has-pins
	.venv/oldest/bin/pytest tests/oldest -k 'not litellm'
	.venv/oldest-litellm/bin/pytest tests/oldest -k litellm

# The processor cannot run on it yet, but applications do.
test-next-python: .venv/has-dev .venv/next/has-sdk
	.venv/next/bin/pytest -n auto tests/oldest tests/instrumentation/context tests/instrumentation/test_*.py

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: .venv/has-dev
	for name in overhead budget levers ingest scale; do $(BIN)/python benchmarks/$$name.py || exit; done

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/has-%: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[$*]'
	touch $@

.venv/oldest/has-pins: tests/oldest/requirements.txt
.venv/oldest-litellm/has-pins: tests/oldest/litellm.txt
.venv/oldest/has-pins .venv/oldest-litellm/has-pins: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python --editable . pytest hypothesis -r $(filter %.txt,$^)
	touch $@

.venv/next/has-sdk: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python python3.15 $(@D)
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python --editable '.[redis]' pytest pytest-xdist hypothesis \
		aiobotocore anthropic google-genai joblib litellm openai
	touch $@
