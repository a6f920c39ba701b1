PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench docs lock

demo: .venv/.dev
	mkdir -p build
	$(BIN)/surefit fit src/surefit/_examples/penguins.parquet --target species \
		--out build/penguins.surefit --report build/penguins.html
	$(BIN)/surefit predict build/penguins.surefit src/surefit/_examples/penguins.parquet \
		--out build/predictions.csv

test: .venv/.dev
	$(BIN)/pytest -q

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# make bench JOBS="logistic insurance"
bench: .venv/.bench
	$(BIN)/python -m benchmarks $(JOBS)

# Writes the manual to build/manual.
docs: .venv/.docs
	$(BIN)/mkdocs build

# Needs uv. Run it after changing the dependencies in pyproject.toml.
lock:
	uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate \
		pyproject.toml --group dev -o requirements/dev.lock
	uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate \
		pyproject.toml --group bench -c requirements/dev.lock -o requirements/bench.lock
	uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate \
		pyproject.toml --group docs -c requirements/dev.lock -o requirements/docs.lock

.venv/.dev: pyproject.toml requirements/dev.lock
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q --no-deps -r requirements/dev.lock -e .
	touch $@

.venv/.%: .venv/.dev requirements/%.lock
	$(BIN)/python -m pip install -q --no-deps -r requirements/$*.lock
	touch $@
