PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-slow lint format bench clean

demo: $(VENV)/.core
	$(BIN)/accelemu run overlap

test: $(VENV)/.dev
	$(BIN)/pytest -n auto -m "not slow"

test-slow: $(VENV)/.dev-slow $(VENV)/xrt/run
	$(BIN)/pytest -n auto -m slow

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	PYTHONPATH=.typing $(BIN)/lint-imports

format: $(VENV)/.dev
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

bench: $(VENV)/.dev-slow
	$(BIN)/accelemu bench

clean:
	rm -rf $(VENV) build *.egg-info .*_cache .hypothesis

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ $(VENV)/.core

$(VENV)/.dev-slow: $(VENV)/.dev
	$(BIN)/pip install --quiet --editable ".[dev-slow]"
	touch $@

# AMD's XRT and libdrm come from Debian's archive. Without apt, the tests that need them skip.
$(VENV)/xrt/run: tests/tools/clients/unpack-xrt.sh | $(BIN)/pip
	rm -rf $(@D)
	if command -v apt-get >/dev/null; then $< $(@D); fi
