PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
# Which tests `pytest` runs. Empty for all.
MARKERS :=
# Which files `oldest` runs.
TESTS := tests
COMPILING_TEST := tests/agents/engines/test_same_bits.py::test_every_algorithm_gives_its_known_weights[this processor]
OLDEST := PYTHONPATH="$(CURDIR)/.venv/oldest"
# These need RepeatAction, from Gymnasium 1.3, or the ResizeObservation of 1.4.
NEW_GYMNASIUM := \
	tests/agents/specs/test_allowlist.py::test_the_list_has_our_connectors \
	tests/agents/specs/test_allowlist.py::test_a_listed_wrapper_is_listed \
	tests/agents/specs/test_presets.py::test_every_preset_is_its_entry \
	tests/agents/specs/test_presets.py::test_presets_cover_the_four_families \
	tests/config/test_settings.py::test_tuples_reach_the_env

.PHONY: setup demo lint docs pytest test quick parity oldest sb3-tests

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

docs: setup
	"$(BIN)/mkdocs" build

# The tests start many processes, and each would compile the source anew where Python keeps no cache.
# One test comes first and compiles the kernels, so that no other's deadline has to allow for that.
# There are more workers than the 2 cores that this is timed on, since many tests wait for a process.
pytest: setup
	"$(BIN)/python" -m compileall -q agentctl store agents
	"$(BIN)/pytest" -q "$(COMPILING_TEST)"
	"$(BIN)/pytest" -n 3 -m "$(MARKERS)" --deselect "$(COMPILING_TEST)"

test: setup
	$(MAKE) -j 2 pytest lint docs

quick: setup
	$(MAKE) -j 2 lint pytest MARKERS="not process and not slow"

# `make parity SB3=2.9.0` holds the fast engine to that version, which goes beside the pinned one.
parity: setup
	$(if $(SB3),,$(error Name a version, as in: make parity SB3=2.9.0))
	"$(BIN)/python" -m pip install --quiet --no-deps --upgrade --target .venv/sb3-$(SB3) \
		stable-baselines3==$(SB3) sb3-contrib==$(SB3)
	PYTHONPATH="$(CURDIR)/.venv/sb3-$(SB3)" "$(BIN)/pytest" -n 2 -m "not process" \
		$(addprefix tests/agents/engines/test_,parity.py replay.py selection.py)

# SB3's own tests, of the installed version, under `api.accelerate()`.
sb3-tests: setup
	rm -rf .venv/sb3-source
	"$(BIN)/python" -m pip download --quiet --no-deps --no-binary stable-baselines3 \
		--no-build-isolation -c constraints.txt -d .venv/sb3-source stable-baselines3
	tar -xf .venv/sb3-source/*.tar.gz -C .venv/sb3-source --strip-components 1
	"$(BIN)/python" benchmarks/sb3_tests.py .venv/sb3-source -n 2

# Tests the lower bounds, which go beside the pinned versions. Processes that a test starts would not
# see them. The pinned platformdirs names a plugin that the old one lacks, and NumPy 2.0 starts a
# process when numpy.testing is first imported.
oldest: .venv/oldest/.installed
	$(OLDEST) "$(BIN)/python" -W ignore tests/support/known_weights.py \
		| diff - tests/data/known_weights.json
	$(OLDEST) PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 "$(BIN)/pytest" -p xdist.plugin \
		-p numpy.testing -n 2 -m "not process" $(addprefix --deselect=,$(NEW_GYMNASIUM)) $(TESTS)

.venv/oldest/.installed: constraints-oldest.txt .venv/.installed
	rm -rf .venv/oldest
	"$(BIN)/python" -m pip install --quiet --no-deps --target .venv/oldest -r constraints-oldest.txt
	touch $@
