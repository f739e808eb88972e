# Each target sets up what it needs in $(VENV). To use an environment of your own as it is, name
# its interpreter: make test PYTHON=python3

VENV ?= .venv
TORCH ?= torch==2.13.0
PYTEST_ARGS ?= -n auto --maxprocesses 4

ifneq ($(origin PYTHON),command line)
PYTHON := $(VENV)/bin/python
SETUP := $(VENV)/.ready
endif

.PHONY: demo test lint kernels payload setup

demo: setup
	"$(PYTHON)" -m flashinfer_like demo

# -rs lists the tests that were skipped, and why.
test: setup
	"$(PYTHON)" -m pytest -q -rsfE $(PYTEST_ARGS)

lint: setup
	"$(PYTHON)" -m ruff check .
	"$(PYTHON)" -m ruff format --check .
	"$(PYTHON)" -m mypy
	"$(PYTHON)" tools/generate_payload.py --check

kernels: setup
	"$(PYTHON)" tools/check_kernels.py

payload: setup
	"$(PYTHON)" tools/generate_payload.py

setup: $(SETUP)

# A torch that the system already has is reused: it is large, and was chosen to suit the driver.
# nvcc and NVRTC come from pip if WITH_NVCC is set, or if there is a GPU and no nvcc.
$(VENV)/.ready: pyproject.toml
	@echo "Setting up $(VENV). This can take a few minutes."
	@test -x "$(PYTHON)" || python3 -m venv "$(VENV)" \
	    $$(python3 -c 'import torch' 2>/dev/null && echo --system-site-packages)
	@"$(PYTHON)" -c 'import torch' 2>/dev/null || "$(PYTHON)" -m pip install '$(TORCH)'
	"$(PYTHON)" -m pip install --quiet --editable '.[test,lint]'
	@if test -n "$(WITH_NVCC)" || { nvidia-smi -L >/dev/null 2>&1 && ! "$(PYTHON)" -c \
	    'from flashinfer_like.jit import toolchain; print(toolchain.find("sm_90a").device.identity)' \
	    2>/dev/null | grep -q ^nvcc; }; \
	then "$(PYTHON)" -m pip install --editable '.[nvcc]'; fi
	@touch "$@"
