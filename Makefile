PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALL = $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: install label demo test lint bundles gpu-check

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

label: .venv/.installed-label

.venv/.installed-label: .venv/.installed
	$(INSTALL) --editable ".[label]"
	$(BIN)/python -m monai_semiseg.label.install
	touch $@

.venv/.installed-dev: .venv/.installed-label
	$(INSTALL) --editable ".[dev,onnx]"
	touch $@

demo: .venv/.installed
	$(BIN)/semiseg demo

test: .venv/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: .venv/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# The figures go to runs/gpu-check.txt.
gpu-check: SHELL := bash -o pipefail
gpu-check: .venv/.installed-dev
	mkdir -p runs
	{ $(BIN)/python -c "import torch; print(torch.cuda.get_device_name(), 'with torch', torch.__version__)" \
	&& $(BIN)/python -m pytest --quiet --numprocesses 6 tests/test_cuda.py \
	&& $(BIN)/python -m benchmarks.volume cuda \
	&& $(BIN)/python -m benchmarks.step supervised scdseg lrgcf lrgcf_acdc scdseg_la --device cuda; \
	} | tee runs/gpu-check.txt

bundles: .venv/.installed
	$(BIN)/python -m monai_semiseg.bundle.preset_bundles
