PYTHON ?= python3
BIN := .venv/bin
OLDEST_PYTHON ?= python3.10
OLDEST_VENV ?= .venv-oldest
OLDEST_UV := $(OLDEST_VENV)/bin/uv pip install --quiet --python $(OLDEST_VENV)/bin/python
CORE_TESTS := checks ci cli compare distances engine evaluate limit lost_gates oldest_versions proofs run_folder \
	table_rules toml_text

.PHONY: demo test test-oldest lint benchmarks

demo: .venv/core
	$(BIN)/jostle demo

test: .venv/test .venv-mlserver/ready .venv-mlflow/ready
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4

# jostle is installed each time, so that several checkouts can share one environment.
test-oldest: $(OLDEST_VENV)/ready
	$(OLDEST_UV) --no-deps --editable .
	OMP_NUM_THREADS=1 $(OLDEST_VENV)/bin/pytest -k 'not onnx' $(CORE_TESTS:%=tests/test_%.py)

lint: .venv/test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: .venv/test .venv-mlserver/ready
	$(BIN)/pip install --quiet --editable '.[benchmarks]'
	$(BIN)/pip install --quiet --no-deps adv-lib
	set -e; for name in attacks drop_ins queries labels evaluation see_through floor distances table_rules proofs_trees \
		proofs_networks adapters preprocessing scale steps rounding text; \
		do $(BIN)/python benchmarks/$$name.py; done

.venv/core: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

# torchattacks is a peer that some tests compare with. Its own pins break current packages.
.venv/test: .venv/core
	$(BIN)/pip install --quiet --editable '.[test,lint]'
	$(BIN)/pip install --quiet --no-deps torchattacks
	touch $@

# The core dependencies get the oldest versions that pyproject.toml allows. The tests build their models and data with
# the packages of two extras, which get the newest versions that fit those.
$(OLDEST_VENV)/ready: pyproject.toml
	$(OLDEST_PYTHON) -m venv $(OLDEST_VENV)
	$(OLDEST_VENV)/bin/pip install --quiet uv
	$(OLDEST_VENV)/bin/uv pip compile --quiet --python $(OLDEST_VENV)/bin/python --resolution lowest-direct \
		pyproject.toml > $(OLDEST_VENV)/oldest.txt
	$(OLDEST_UV) --constraint $(OLDEST_VENV)/oldest.txt --editable '.[http,tables]' \
		hypothesis junitparser markdown-it-py pytest
	touch $@

# MLServer's pins would hold back everything else. It needs Python 3.12 or older; without it, its tests skip.
.venv-mlserver/ready: | .venv/test
	$(PYTHON) -m venv .venv-mlserver
	if $(BIN)/python -c 'import sys; sys.exit(sys.version_info >= (3, 13))'; then \
		.venv-mlserver/bin/pip install --quiet mlserver mlserver-sklearn "$$($(BIN)/pip freeze | grep ^scikit-learn=)"; \
	fi
	touch $@

# MLflow's scoring server, for the tests of any HTTP classifier. Little of it is imported, so it is not compiled.
.venv-mlflow/ready:
	$(PYTHON) -m venv .venv-mlflow
	.venv-mlflow/bin/pip install --quiet --no-compile mlflow-skinny pandas pillow
	touch $@
