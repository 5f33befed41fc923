# Every target sets up what it needs. Pass flags with ARGS, as in: make serve ARGS="--listen 127.0.0.1:9000"
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# With no cached bytecode, each worker would compile every test module again.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q
# An install compiles the pack checker, so it is repeated when the C changes.
INSTALL_INPUTS := pyproject.toml constraints.txt scripts/build_checker.py scripts/hatch_build.py $(wildcard csrc/*.[ch])

.PHONY: serve cluster servers test test-current-git test-unit check format proto docs bench

serve: $(VENV)/.runtime
	@exec $(BIN)/ravenna serve $(ARGS)

cluster: $(VENV)/.dev
	@$(PYTHON) scripts/install_servers.py etcd
	@exec $(BIN)/python -m scripts.cluster $(ARGS)

servers:
	@$(PYTHON) scripts/install_servers.py

# More workers than cores, since the tests of real servers often wait.
test: $(VENV)/.dev servers
	$(PYTEST) -n 4 $(ARGS)

test-current-git: $(VENV)/.dev servers
	@$(PYTHON) scripts/install_servers.py current-git
	PATH="$(CURDIR)/.servers/current-git/bin:$$PATH" $(PYTEST) -n 4 $(ARGS)

test-unit: $(VENV)/.dev
	$(PYTEST) -n 2 tests/unit $(ARGS)

check: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/python scripts/generate_proto.py --check
	$(BIN)/python -m scripts.generate_async_client --check
	$(BIN)/python scripts/generate_commands.py --check

format: $(VENV)/.dev
	$(BIN)/ruff format -q .
	$(BIN)/ruff check -q --fix .

proto: $(VENV)/.dev
	$(BIN)/python scripts/generate_proto.py
	$(BIN)/python -m scripts.generate_async_client

docs: $(VENV)/.dev
	$(BIN)/python scripts/generate_commands.py

bench: $(VENV)/.dev servers
	REQUIRE_COMPILED_CHECKER=1 $(BIN)/pip install -q -c constraints.txt -e '.[bench]'
	$(BIN)/python -m benchmarks $(or $(ARGS),all)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Ravenna needs Python 3.11 or later: set PYTHON")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime: $(INSTALL_INPUTS) | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e .
	@touch $@

$(VENV)/.dev: $(INSTALL_INPUTS) | $(BIN)/pip
	REQUIRE_COMPILED_CHECKER=1 $(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	@touch $@ $(VENV)/.runtime
