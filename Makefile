# Needs only Python 3.11+ and make. uv is installed under .tools, and the project under .venv.
PYTHON ?= python3
UV := .tools/uv/bin/uv
BIN := .venv/bin
BIOME := @biomejs/biome@2.6.12
QUICK := $(addprefix tests/,cli/test_commands.py diagnosis drafting formats grading metrics models release suite)
# Tests start hundreds of processes, and each would compile every package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo docs quick test heavy faults lint lint-js bench clean

demo: $(UV)
	$(UV) sync --quiet --frozen --inexact --no-dev --python $(PYTHON)
	$(BIN)/tracegrade demo

# The tests that need no browser, database server, sandbox, framework or public data.
quick: .venv/.synced
	$(BIN)/ruff check .
	$(BIN)/pytest -q -n 3 -m 'not heavy and not slow' $(QUICK)

# More workers than cores, since many tests wait for a timer or another process.
test: lint docs
	UV=$(abspath $(UV)) $(BIN)/pytest -n 3 --dist worksteal

heavy: .venv/.synced
	UV=$(abspath $(UV)) bash -ec 'source .ci/real-model.sh; $(BIN)/pytest -m heavy --timeout 1800 -n 2 --dist loadfile'

faults: .venv/.synced
	cd benchmarks && ../$(BIN)/python -m faults --size full

lint: .venv/.synced lint-js
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports

lint-js:
	@if command -v npx >/dev/null; then npx --yes --prefer-offline $(BIOME) lint --error-on-warnings; \
	else echo "Skipped linting the viewer's JavaScript: Node is not installed."; fi

bench: .venv/.synced
	for script in overhead state_size in_flight report_speed regrade scale; do $(BIN)/python benchmarks/$$script.py; done

docs: .venv/.synced
	$(UV) run --quiet --frozen --group docs mkdocs build

clean:
	rm -rf .venv .tools dist site

.venv/.synced: $(UV) pyproject.toml uv.lock
	$(UV) sync --quiet --frozen --python $(PYTHON)
	touch $@

$(UV):
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/pip install --quiet --disable-pip-version-check uv
