# Any Python 3 with `venv`. It only installs uv, which finds or downloads the Python that .python-version names.
PYTHON ?= python3
UV := $(CURDIR)/.uv/bin/uv
BIN := .venv/bin
VERSION_STAMP := .venv/python-$(shell cat .python-version)
DEMO_HOME := $(or $(UNDERSTANDING_HOME),$(CURDIR)/.demo)
BYTECODE_OPTION ?= --compile-bytecode
INSTALL := "$(UV)" pip install --quiet --python $(BIN)/python $(BYTECODE_OPTION) -c constraints.txt
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder

.PHONY: install demo test test-all lint install-benchmarks check-wheel constraints

install: .venv/installed

demo: install
	UNDERSTANDING_HOME="$(DEMO_HOME)" $(BIN)/understanding demo

test: .venv/dev-installed .venv/fab
	$(PYTEST) -m "not slow"

test-all: .venv/dev-installed .venv/fab
	$(PYTEST)

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check-wheel: .uv/installed
	UV="$(UV)" .ci/check-wheel "$(WHEEL_CHECK_CACHE)"

install-benchmarks: install
	$(INSTALL) -e ".[benchmarks]"

constraints: .uv/installed
	"$(UV)" pip compile --quiet pyproject.toml --all-extras --upgrade --no-annotate --output-file constraints.txt \
		--custom-compile-command "make constraints"

# Runs outside the checkout, where pyenv's `python3` would fail if the version in .python-version is not installed.
.uv/installed:
	cd / && $(PYTHON) -m venv "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --quiet uv
	touch $@

# Replaces an environment of another Python version.
$(VERSION_STAMP): | .uv/installed
	"$(UV)" venv --quiet --clear --seed .venv
	touch $@

# Without an NVIDIA driver, install torch's CPU build, which is 5 GB smaller. An empty value selects the default build.
TORCH_BACKEND ?= $(if $(shell command -v nvidia-smi),,cpu)

# An editable install copies the DAG files and the plugin, instead of linking them.
.venv/installed: $(VERSION_STAMP) pyproject.toml constraints.txt $(wildcard dags/*.py plugins/*.py) | .uv/installed
	test -z "$(TORCH_BACKEND)" || $(INSTALL) --torch-backend $(TORCH_BACKEND) torch torchvision || \
		echo "Cannot install torch's $(TORCH_BACKEND) build, so the default build is installed, which includes CUDA" >&2
	$(INSTALL) --reinstall-package content-understanding -e .
	$(BIN)/python -m compileall -q understanding models
	touch $@

.venv/dev-installed: .venv/installed
	$(INSTALL) -e ".[dev]"
	touch $@

.venv/fab: tests/production/fab-requirements.txt | $(VERSION_STAMP)
	"$(UV)" pip install --quiet --python $(BIN)/python --compile-bytecode --no-deps --target $@ -r $<
	touch $@
