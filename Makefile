# uv finds the Python of .python-version, or downloads it. PYTHON names another version or path.
PINNED_PYTHON := $(shell cat .python-version)
PYTHON ?= $(PINNED_PYTHON)
VENV ?= .venv
DESTINATION ?= ~/unbraid-env
INSTALL_DIRECTORY := $(patsubst ~/%,$(HOME)/%,$(DESTINATION))
BIN := $(VENV)/bin
UV := $(or $(shell command -v uv),.uv/bin/uv)
INSTALL := $(UV) pip install --quiet --compile-bytecode --constraint deploy/constraints.txt

# $(call create_environment,DIRECTORY,OPTIONS)
create_environment = $(UV) venv --quiet --seed --python "$(PYTHON)" $(2) "$(1)" || { \
	echo "Could not create $(1) with Python $(PYTHON). If that Python is missing, install it from" \
		"python.org or with your package manager, or name it: make PYTHON=/path/to/python." >&2; \
	exit 1; }

.PHONY: demo serve install test lint benchmarks openapi constraints

demo serve test benchmarks: $(VENV)/kernels

demo: $(VENV)/installed
	$(BIN)/unbraid demo

serve: $(VENV)/installed
	$(BIN)/unbraid serve

install: | $(UV)
	@test -x "$(INSTALL_DIRECTORY)/bin/python" || $(call create_environment,$(INSTALL_DIRECTORY))
	$(INSTALL) --python "$(INSTALL_DIRECTORY)" --reinstall-package unbraid .
	@echo "Installed. To use it: source $(INSTALL_DIRECTORY)/bin/activate"

test: $(VENV)/installed-dev
	$(BIN)/pytest $(TESTS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks $(BENCHMARKS)

openapi: $(VENV)/installed
	$(BIN)/unbraid openapi > openapi/openapi.json

constraints: | $(UV)
	$(UV) pip compile --quiet pyproject.toml --all-extras --group dev --universal --upgrade \
		--python-version $(PINNED_PYTHON) --no-header --no-annotate -o deploy/constraints.txt

# Outside the checkout, since pyenv refuses to start python3 where .python-version is not installed.
.uv/bin/uv:
	@(cd / && python3 -m venv "$(CURDIR)/.uv") && .uv/bin/python -m pip install --quiet uv || { \
		echo "Could not install uv with python3. Install it as https://docs.astral.sh/uv/ describes." >&2; \
		exit 1; }

$(VENV)/created: .python-version | $(UV)
	@$(call create_environment,$(VENV),--clear)
	@touch $@

$(VENV)/installed: pyproject.toml deploy/constraints.txt $(VENV)/created | $(UV)
	$(INSTALL) --python $(VENV) --editable .
	@touch $@

$(VENV)/installed-dev: $(VENV)/installed | $(UV)
	$(INSTALL) --python $(VENV) --group dev
	@touch $@

# numba's cache of a kernel does not notice a change to one that it calls in another file.
$(VENV)/kernels: $(shell grep -rl --include='*.py' @kernel compute) | $(VENV)/created
	@find compute -name '*.nb[ic]' -delete
	@touch $@
