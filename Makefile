PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
# Which tests `pytest` runs. Empty for all.
MARKERS :=

.PHONY: setup demo lint pytest test quick

setup: .venv/.installed

# torch comes first and pinned, so that pip never looks for a newer, larger build.
.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	"$(BIN)/python" -m pip install --quiet --no-compile -c constraints.txt torch==2.13.0
	"$(BIN)/python" -m pip install --quiet --no-compile -c constraints.txt -e ".[dev]"
	@# On all cores, which pip would not use. A few files of the libraries are for other Pythons.
	"$(BIN)/python" -W ignore -m compileall -qq -j 0 .venv/lib || true
	touch $@

demo: setup
	"$(BIN)/agentctl" train sb3 CartPole-v1
	"$(BIN)/agentctl" eval --from last
	"$(BIN)/agentctl" runs tree

lint: setup
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy" -p agentctl
	"$(BIN)/lint-imports"

# The tests start many processes, and each would compile the source anew where Python keeps no cache.
pytest: setup
	"$(BIN)/python" -m compileall -q agentctl store agents
	"$(BIN)/pytest" -n 2 -m "$(MARKERS)"

test: setup
	$(MAKE) -j 2 lint pytest

quick: setup
	$(MAKE) -j 2 lint pytest MARKERS="not process and not slow"
