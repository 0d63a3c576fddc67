PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-arm lint

run: .venv/installed
	$(BIN)/deeppre pretrain --layers 1024,512,256,128

test: .venv/installed
	$(BIN)/pytest

test-arm: .venv/installed
	tests/engines/native/on_arm.sh

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy deeppre

.venv/installed: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv
