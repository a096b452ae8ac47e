# A version or an interpreter's path. uv finds that version, or downloads it.
PYTHON ?= $(shell cat .python-version)
UV := $(or $(shell command -v uv),.envs/uv/bin/uv)
BIN := .venv/bin
# More than the cores, since many tests wait for a scheduler or a timeout.
TEST_PROCESSES := $(shell expr $$(getconf _NPROCESSORS_ONLN) + 2)
READY := .venv/ready

.PHONY: run test coverage torch test-slurm test-kills lint bench lock schema

run: $(READY)  ## check the example
	$(BIN)/goldrun check

test: $(READY)
	$(BIN)/pytest -n $(TEST_PROCESSES) --maxprocesses 8 --dist worksteal

coverage: $(READY)
	$(BIN)/coverage erase
	COVERAGE_FILE="$(CURDIR)/.coverage" $(BIN)/coverage run -m pytest -n $(TEST_PROCESSES) --maxprocesses 8 --dist worksteal
	$(BIN)/coverage combine --quiet
	$(BIN)/coverage report --skip-covered

torch: $(READY)  ## an environment for the tests of PyTorch, which skip without it
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .envs/torch
	$(BIN)/uv pip install --quiet --python .envs/torch --compile-bytecode \
		--constraint requirements.lock torch==2.16.0 transformers==5.27.1 onnx onnxscript

test-slurm: $(READY)  ## as root, with Debian's slurm-wlm, munge and iproute2
	$(BIN)/pytest tests/slurm

test-kills: $(READY)
	GOLDRUN_KILLS=200 $(BIN)/pytest -n auto --maxprocesses 8 tests/workflow/test_faults.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/snakefmt --check Snakefile workflow
	$(BIN)/snakemake --lint

bench: $(READY)  ## make bench SEED=1 WORKLOADS="small diff"
	$(BIN)/python benchmarks/speed.py --seed $(or $(SEED),0) $(WORKLOADS)

lock: $(READY)
	$(BIN)/uv pip compile --quiet pyproject.toml --extra dev --universal --python $(BIN)/python \
		--upgrade --no-header --no-annotate --output-file requirements.lock

schema: $(READY)
	$(BIN)/python -m goldrun.config.schema > workflow/schemas/config.schema.json

# From another directory, since pyenv would take .python-version for a request to this python3.
.envs/uv/bin/uv:
	@cd / && python3 -m venv "$(CURDIR)/.envs/uv" > /dev/null 2>&1 \
		&& "$(CURDIR)/.envs/uv/bin/pip" install --quiet uv > /dev/null 2>&1 \
		|| { echo "make: cannot install uv with python3 and pip. Put uv on PATH" >&2; exit 1; }

$(READY): .python-version pyproject.toml requirements.lock | $(UV)
	@cd / && "$(abspath $(UV))" venv --quiet --clear --python "$(PYTHON)" "$(CURDIR)/.venv" 2> /dev/null \
		|| { echo "make: cannot find or download Python $(PYTHON). Install it, or give its absolute path: make PYTHON=PATH" >&2; exit 1; }
	$(UV) pip install --quiet --python $(BIN)/python --compile-bytecode -r requirements.lock -e .
	$(BIN)/python -m compileall -q src
	touch $@
