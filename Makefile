# Each target sets up what it needs in .venv, except gpu-check, which installs nothing.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# The newest CUDA that the driver supports; empty without one.
DRIVER_CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: *\([0-9]*\).*/\1/p')
CUDA := $(if $(filter 12,$(DRIVER_CUDA)),cuda12,cuda13)
DALI := $(if $(filter cuda12,$(CUDA)),dali-cuda12,dali)

EXTRAS_demo := $(if $(DRIVER_CUDA),[$(CUDA)])
# The tests compile the kernels with NVRTC, which needs no GPU.
EXTRAS_test := [test,$(CUDA),$(DALI),parquet,remote]
EXTRAS_lint := [lint]
EXTRAS_bench := [bench,$(DALI)$(if $(DRIVER_CUDA),$(shell echo ,$(CUDA),sanitizer))]

export DATA
.PHONY: demo test lint bench bench-setup mindspore-setup gpu-check

demo: $(VENV)/demo.installed
	$(BIN)/python -m gpuloader demo $(if $(DATA),--data "$$DATA") $(ARGS)

test: $(VENV)/test.installed
	$(BIN)/python -m pytest -n auto --maxprocesses 8 --timeout 600 -q $(ARGS)

lint: $(VENV)/lint.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --follow-imports=silent bench
	$(BIN)/lint-imports
	$(BIN)/hadolint docker/Dockerfile
	$(BIN)/check-jsonschema --builtin-schema vendor.compose-spec docker/compose.yaml

bench: bench-setup
	$(BIN)/python -m bench $(if $(DATA),--data "$$DATA") $(ARGS)

bench-setup: $(VENV)/bench.installed

# MindSpore needs NumPy 1, so it has an environment of its own. The benchmark and one test use it once it is there.
MINDSPORE_PYTHON ?= $(wildcard $(VENV)-mindspore/bin/python)
export MINDSPORE_PYTHON
mindspore-setup:
	$(PYTHON) -m venv $(VENV)-mindspore
	$(VENV)-mindspore/bin/python -m pip install --quiet "mindspore==2.10.*" "numpy==1.26.*" --editable .

gpu-check:
	$(if $(wildcard $(VENV)/test.installed),$(BIN)/python,$(PYTHON)) -m tests.gpu_check $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/%.installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".$(EXTRAS_$*)"
	touch $@
