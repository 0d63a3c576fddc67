PYTHON ?= python3
BIN := .venv/bin
LOWEST := .venv-lowest
PEERS := .venv-peers
MPIEXEC := mpiexec.openmpi
LIBMPI := libmpi.so.40
# The tests start hundreds of processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run docs test test-arm test-open-mpi test-lowest test-exports lint

run: .venv/installed
	$(BIN)/deeppre pretrain --layers 1024,512,256,128

docs: .venv/installed
	$(BIN)/python docs/write_reference.py

test: .venv/installed
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not alone"
	$(BIN)/pytest -m alone

test-arm: .venv/installed
	tests/engines/native/on_arm.sh

test-open-mpi: .venv/installed
	MPIEXEC=$(MPIEXEC) MPI4PY_LIBMPI=$(LIBMPI) $(BIN)/pytest tests/ranks

test-lowest: $(LOWEST)/installed
	$(LOWEST)/bin/pytest

test-exports: $(PEERS)/installed
	$(PEERS)/bin/pytest tests/store/in_sae_libraries.py

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy deeppre

.venv/installed: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

# The oldest release that pyproject.toml allows of each package that it names. Made anew, since uv keeps what it finds.
$(LOWEST)/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/pip install --quiet uv
	$(LOWEST)/bin/uv pip install -q --python $(LOWEST) --compile-bytecode --resolution lowest-direct --editable ".[cuda,dev]"
	touch $@

# SAELens and sparsify bring many packages of their own, so they have an environment apart.
$(PEERS)/installed: pyproject.toml
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet --editable . pytest eai-sparsify sae-lens
	touch $@
