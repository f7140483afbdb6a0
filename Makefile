PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check -c requirements.txt -c requirements-test.txt
PYTEST = $(BIN)/pytest --maxprocesses 4 --dist loadgroup $(PYTEST_FLAGS)
CORES := $(shell nproc)
# Leaves out the slow tests, and runs each of the others on one database.
QUICK := yes
# The directory of a second testbed, with the oldest Slurm that Swif runs on.
OLD_TESTBED ?=
PINS := pyproject.toml requirements.txt requirements-test.txt

.PHONY: demo test test-all test-slurm test-own-testbeds test-databases test-caches check docs bench install mysql

demo: install
	@exec $(BIN)/swifsite demo

test-all:
	$(MAKE) --no-print-directory test QUICK=

# With the testbed's settings in the environment, Slurm's tests run too. They wait much, so they run beside the rest.
test: check $(if $(TESTBED_DB_HOST),mysql)
ifdef TESTBED_DB_HOST
	$(MAKE) --jobs 3 --output-sync --no-print-directory test-slurm test-own-testbeds test-databases
else
	$(PYTEST) -n $$(($(CORES) + 1)) -m "$(if $(QUICK),not slow)"
endif

test-slurm:
	SWIF_TEST_DATABASE=mariadb $(PYTEST) -m "slurm and not soak$(if $(QUICK), and not slow)"

# These have a Slurm to themselves, and so need not take turns with the others.
test-own-testbeds:
ifeq ($(QUICK),)
	SWIF_TEST_DATABASE=mariadb $(PYTEST) tests/soak
endif
ifdef OLD_TESTBED
	. $(OLD_TESTBED)/env && SWIF_TEST_DATABASE=mariadb $(PYTEST) -m "every_slurm$(if $(QUICK), and not slow)" \
		$$(grep -rl --include='test_*.py' every_slurm tests)
endif

test-databases:
	SWIF_TEST_DATABASE=mariadb $(PYTEST) -n $(CORES) -m "not slurm and not once$(if $(QUICK), and not slow)"
	$(PYTEST) -n $$(($(CORES) + 1)) -m "not slurm$(if $(QUICK), and once and not slow)"

# Makes what the processes of the tests would otherwise all wait for, or each compile at the same time.
test-caches: .venv/test-installed $(if $(TESTBED_DB_HOST),mysql)
	$(BIN)/python -m tests.tables sqlite $(if $(TESTBED_DB_HOST),mariadb)
	$(BIN)/pytest --collect-only -qqq

check: .venv/test-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/djhtml --check --tabwidth 2 templates
	@# A template's lines have at most 120 characters, except where an attribute's text cannot be broken.
	! LC_ALL=C.UTF-8 grep -rnE '.{121}' templates | grep -vE ': +(aria-label|title)='
	$(BIN)/shellcheck --shell=bash .ci/run tests/testbed/testbed* tests/testbed/unpack $$(find tests/testbed tests/soak sites transfers workflows swifsite -name '*.sh')
	SWIF_HOME=.venv/mypy-home $(BIN)/mypy
	$(BIN)/lint-imports

# Writes docs/reference/ from the code, and builds the manual as a site with search, in build/site/.
docs: .venv/docs-installed
	$(BIN)/python docs/generate_reference.py
	$(BIN)/zensical build --strict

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

.venv/%-installed: $(PINS) | $(BIN)/pip
	$(INSTALL) -e '.[$*]'
	@touch $@
