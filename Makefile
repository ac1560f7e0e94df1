# Every target sets up what it needs in .venv. It takes Python 3.11 or later and a C++17 compiler.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
PYTEST := $(BIN)/python -m pytest -q -n 2 --dist loadfile
YARDSTICK_DATA ?= $(HOME)/.cache/plait-yardstick
TURBOJPEG := $(YARDSTICK_DATA)/turbojpeg
BENCHMARKS := compare ceiling footprint cold concurrency positions folders packing episodes many_files many_records \
	own_sources remote
FUZZ_SECONDS ?= 600
FUZZ_FLAGS ?= -max_total_time=$(FUZZ_SECONDS)

.PHONY: demo test test-all lint stubs docs bench sanitize fuzz package

demo: .venv/.plait .venv/.demo
	$(BIN)/python examples/demo.py

test: .venv/.plait .venv/.test
	$(PYTEST) -m "not heavy"

test-all: test .venv/.frameworks
	$(PYTEST) -m heavy

lint: .venv/.plait .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python scripts/stubs.py --check

stubs: .venv/.plait
	$(BIN)/python scripts/stubs.py

docs: .venv/.plait .venv/.docs
	$(BIN)/mkdocs build --strict --quiet

bench: .venv/.plait .venv/.bench $(TURBOJPEG)
	for script in $(BENCHMARKS); do $(BIN)/python benchmarks/$$script.py || failed=1; done; exit $${failed:-0}

# The fastest peers for pictures call libjpeg-turbo 3 themselves.
$(TURBOJPEG):
	micromamba create -q -y -p $@ -c conda-forge "libjpeg-turbo>=3"

sanitize:
	$(MAKE) -s -f fuzz/native.mk sanitize

fuzz: .venv/.plait .venv/.fuzz
	$(BIN)/python fuzz/seeds.py build/corpus
	$(MAKE) -s -f fuzz/native.mk fuzz FUZZ_FLAGS="$(FUZZ_FLAGS)"
	for target in index steps state saved tfds tar idx; do $(BIN)/python fuzz/stored.py $$target $(FUZZ_FLAGS) || exit 1; done

package: .venv/.build
	$(BIN)/python scripts/check_package.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.plait: .venv/.build pyproject.toml CMakeLists.txt $(wildcard native/*/*.*)
	PATH="$(CURDIR)/$(BIN):$$PATH" $(PIP) --no-build-isolation --editable .
	$(BIN)/python -m compileall -q src
	@touch $@

# Only a few of the frameworks' many modules are ever imported, so they are compiled then.
.venv/.frameworks: PIP += --no-compile
unexport PYTHONDONTWRITEBYTECODE

.venv/.%: requirements/%.txt | $(BIN)/python
	$(PIP) --requirement $<
	@touch $@

.NOTPARALLEL:
.SECONDARY:
