PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check -c requirements.txt -c requirements-test.txt
PYTEST = $(BIN)/pytest --maxprocesses 4 --dist loadgroup $(PYTEST_FLAGS)
CORES := $(shell nproc)
PINS := pyproject.toml requirements.txt requirements-test.txt

.PHONY: demo test test-slurm test-databases check bench install mysql

demo: install
	@exec $(BIN)/swifsite demo

# With the testbed's settings in the environment, Slurm's tests run too. They mostly wait, so they run beside the rest.
test: check $(if $(TESTBED_DB_HOST),mysql)
ifdef TESTBED_DB_HOST
	$(MAKE) --jobs 2 --output-sync --no-print-directory test-slurm test-databases
else
	$(PYTEST) -n $$(($(CORES) + 1))
endif

test-slurm:
	SWIF_TEST_DATABASE=mariadb $(PYTEST) -m slurm

test-databases:
	$(PYTEST) -n $(CORES) -m "not slurm"
	SWIF_TEST_DATABASE=mariadb $(PYTEST) -n $(CORES) -m "not slurm and not once"

check: .venv/test-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/shellcheck --shell=bash .ci/run tests/testbed/testbed $$(find sites transfers workflows swifsite -name '*.sh')
	SWIF_HOME=.venv/mypy-home $(BIN)/mypy
	$(BIN)/lint-imports

bench: install $(if $(TESTBED_DB_HOST),mysql)
	$(BIN)/python -m tests.benchmarks

install: .venv/installed
mysql: .venv/mysql-installed

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Swif needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/installed: $(PINS) | $(BIN)/pip
	$(INSTALL) -e .
	$(BIN)/python -m compileall -q swifsite workflows transfers sites
	@touch $@

.venv/%-installed: .venv/installed
	$(INSTALL) -e '.[$*]'
	@touch $@
