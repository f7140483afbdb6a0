PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check -c requirements.txt -c requirements-test.txt
# One process more than there are cores, since many tests wait for a server.
PYTEST = $(BIN)/pytest -n $$(($$(nproc) + 1)) --maxprocesses 4 --dist loadgroup $(PYTEST_FLAGS)
PINS := pyproject.toml requirements.txt requirements-test.txt

.PHONY: demo test check bench install mysql

demo: install
	@exec $(BIN)/swifsite demo

# With the testbed's settings in the environment, the suite runs again on its MariaDB, and Slurm's tests with it.
test: check $(if $(TESTBED_DB_HOST),mysql)
ifdef TESTBED_DB_HOST
	$(PYTEST) -m "not slurm"
	SWIF_TEST_DATABASE=mariadb $(PYTEST) -m "slurm or not once"
else
	$(PYTEST)
endif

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
