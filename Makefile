PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint requirements.lock
EXTRAS := local,memory,otel,tables,temporal

.PHONY: demo test lint docs bench lock

demo: .venv/has-local
	$(BIN)/goalgraph run examples/demo/goal.json
	@echo
	$(BIN)/goalgraph graph last

# Many tests start a process, and without cached bytecode each would compile the package again.
test: .venv/has-all
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal

lint: .venv/has-all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/has-docs
	$(BIN)/python scripts/build_site.py
	@echo "To read and search it: $(BIN)/python -m http.server --bind 127.0.0.1 --directory build/site"

bench: .venv/has-all
	$(BIN)/python -m benchmarks.speed

lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras --group dev --group peers pyproject.toml --output-file requirements.lock

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "goalgraph needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

.venv/has-local: pyproject.toml requirements.lock | $(BIN)/uv
	$(INSTALL) --editable '.[local,tables]'
	@touch $@

.venv/has-docs: pyproject.toml requirements.lock | $(BIN)/uv
	$(INSTALL) --group docs
	@touch $@

.venv/has-all: pyproject.toml requirements.lock | $(BIN)/uv
	$(INSTALL) --editable '.[$(EXTRAS)]' --group dev --group peers
	@touch $@ .venv/has-local .venv/has-docs
