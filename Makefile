PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin

.PHONY: setup demo lint test

setup: .venv/.installed

# torch comes first and pinned, so that pip never looks for a newer, larger build.
.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	"$(BIN)/python" -m pip install --quiet -c constraints.txt torch==2.13.0
	"$(BIN)/python" -m pip install --quiet -c constraints.txt -e ".[dev]"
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
test: lint
	"$(BIN)/python" -m compileall -q agentctl store agents
	"$(BIN)/pytest" -n 2
