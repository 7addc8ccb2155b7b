PYTHON ?= python3
TORCH ?= torch==2.13.0
VENV ?= .venv
# Kept apart from the Triton that torch may pin.
OLDEST_TRITON := triton==3.6.0; sys_platform == 'linux'
BIN := $(VENV)/bin
SOURCES := Makefile pyproject.toml stand_ins/escnn.txt \
	$(wildcard stand_ins/*/*.toml stand_ins/*/*.py stand_ins/lie-learn/lie_learn/representations/SO3/*.py)
# Little of what is installed is ever imported, so Python compiles that on demand, and keeps it.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all test-quick-and-slow test-oldest-triton test-windows test-arm \
	lint benchmark gpu gpu-deps

demo: $(VENV)/demo-ready
	$(BIN)/filtra train --architecture small --width 1 --epochs 4 --out out/demo

# A file stays on one worker, so that what its tests share is built once.
PYTEST := $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

test: $(VENV)/test-ready
	$(PYTEST) -m "not slow"

test-all: test-quick-and-slow test-oldest-triton

test-quick-and-slow: $(VENV)/test-ready
	$(PYTEST) --ignore tests/fourier/test_triton_sass.py

test-oldest-triton: $(VENV)/test-ready $(VENV)/oldest-triton-ready
	PYTHONPATH=$(VENV)/oldest-triton $(BIN)/pytest tests/fourier/test_triton_sass.py

# Windows's own Python and torch, under Wine, with numpy 1, whose integers have 32 bits there.
# It takes Microsoft's C and C++ libraries, since with Wine's, torch crashes at its second error.
# Intel's OpenMP cannot read Wine's topology.
WINE := WINEPREFIX=$(abspath .venv-windows/wine) WINEDEBUG=-all KMP_AFFINITY=disabled \
	WINEDLLOVERRIDES="ucrtbase,vcruntime140,vcruntime140_1,msvcp140=n,b;mscoree,mshtml,winedbg.exe=" \
	OMP_NUM_THREADS=2 OMP_WAIT_POLICY=PASSIVE wine
# This Python cannot write to a file of the host's, so it gets pipes.
windows = set -o pipefail; true | $(WINE) .venv-windows/python/python.exe -m $(1) 2>&1 | cat
WINDOWS_TESTS := tests/jit tests/native tests/fourier/test_fourier_kernel.py \
	tests/fourier/test_kernel_dimensions.py tests/fourier/test_large_tensors.py

test-windows: SHELL := bash
test-windows: .venv-windows/ready
	$(WINE) winecfg -v win10
	$(call windows,pytest tests/jit/test_every_kernel.py)
	$(call windows,filtra_escnn compare $(COMPARE_cpu) --out out/windows/compare)
	rm -rf out/windows/train
	$(call windows,filtra_escnn train $(TRAIN_cpu) --out out/windows/train)
	$(call windows,pytest -m "not slow" $(WINDOWS_TESTS))

# An AArch64 Python, under qemu. Its torch is the oldest that the package allows.
ARM := qemu-aarch64 -cpu cortex-a72 -L .venv-arm/python/aarch64-conda-linux-gnu/sysroot \
	.venv-arm/python/bin/python

test-arm: .venv-arm/ready
	$(ARM) -m pytest tests/jit/test_every_kernel.py

# typer needs pydantic, whose later versions call a library that Wine 8 lacks.
.venv-windows/ready: CONDA = --platform win-64
.venv-windows/ready: WHEELS = --python-platform windows --target $(@D)/python/Lib/site-packages \
	"$(TORCH)" "numpy<2" "pydantic<2.7" --extra examples
.venv-arm/ready: CONDA = --platform linux-aarch64 "sysroot_linux-aarch64>=2.28" libstdcxx
.venv-arm/ready: WHEELS = --python-platform aarch64-manylinux_2_28 \
	--target $(@D)/python/lib/python3.11/site-packages torch==2.7.1
# Unlike pip, uv reads the conditions on requirements as the other platform would.
.venv-windows/ready .venv-arm/ready: pyproject.toml stand_ins/escnn.txt
	rm -rf $(@D)
	micromamba create -qy --no-pyc -c conda-forge -p $(abspath $(@D))/python $(CONDA) python=3.11
	$(PYTHON) -m pip install --target $(@D)/uv uv
	$(@D)/uv/bin/uv pip install --python $(PYTHON) --python-version 3.11 $(WHEELS) \
		-r pyproject.toml --extra e2cnn -r stand_ins/escnn.txt pytest hypothesis
	touch $@

lint: $(VENV)/test-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Every contender keeps its freed memory, so that none faults its pages in again at each step.
benchmark: export MALLOC_TRIM_THRESHOLD_ := 4000000000
benchmark: export MALLOC_MMAP_THRESHOLD_ := 30000000
benchmark: $(VENV)/benchmark-ready
	$(BIN)/pip install --no-deps openvino  # Its dependencies would bring a package for telemetry.
	for script in bases convolution peer networks export; do $(BIN)/python benchmarks/$$script.py || exit; done

# Runs in $(PYTHON)'s own environment, with its own torch and with no network. The steps are in
# order of value. Each appends its output to $(GPU_OUT) as it comes, and a failure stops no other.
DEVICE ?= cuda
GPU_OUT ?= out/gpu
LIMIT ?= 9m
GPU_PYTHON ?= 3.12
FASHION ?= $(firstword $(wildcard .gpu-deps/fashion-mnist) /usr/share/datasets/fashion-mnist)
TESTS_cuda := -n 8
TRAIN_cuda := --width 1 --epochs 10 --seeds 3 --batch-size 128
TRAIN_cpu := --width 0.125 --epochs 1 --seeds 2 --train-size 32 --test-size 32
COMPARE_cuda := --input 64,1,33,33
COMPARE_cpu := --input 1,1,17,17 --width 0.125 --rounds 1
TIME = benchmarks/gpu.py --device $(DEVICE) $(addprefix --only ,$(ONLY))
GPU_STEPS := gpu-tests gpu-graphed gpu-compiled gpu-classification gpu-orientation gpu-kernel \
	gpu-speed gpu-parts gpu-compare
gpu-tests: STEP = -m pytest tests/gpu -v -rs -k $(DEVICE) $(TESTS_$(DEVICE))
gpu-graphed: STEP = $(TIME) graphed wide-graphed
gpu-compiled: ONLY = encoder wide-resnet backbone
gpu-compiled: STEP = $(TIME) reduce-overhead wide-reduce-overhead
gpu-classification gpu-orientation: STEP = -m filtra_escnn train --device $(DEVICE) \
	--task $(@:gpu-%=%) --group C8 --data $(FASHION) $(TRAIN_$(DEVICE)) --learning-rate 0.001 \
	--basis harmonic --basis filtra --basis filtra-smooth --out $(GPU_OUT)/$(@:gpu-%=%)
gpu-kernel: STEP = $(TIME) fourier passes
gpu-speed: STEP = $(TIME) eager captured wide-eager
gpu-parts: STEP = $(TIME) expansion modules
gpu-compare: STEP = -m filtra_escnn compare --device $(DEVICE) --group D8 $(COMPARE_$(DEVICE)) --out $(GPU_OUT)
.PHONY: $(GPU_STEPS)

gpu:
	$(PYTHON) -c "import sys, torch; sys.exit(0 if '$(DEVICE)' == 'cpu' or torch.cuda.is_available() else 'make gpu: torch finds no GPU; DEVICE=cpu rehearses without one')"
	$(MAKE) --keep-going --jobs=1 $(GPU_STEPS)

$(GPU_STEPS): VERSION = $(shell $(PYTHON) -c "import sysconfig; print(sysconfig.get_python_version())")
$(GPU_STEPS): FOLDERS = . stand_ins/lie-learn stand_ins/py3nj .gpu-deps .gpu-deps/$(VERSION)
$(GPU_STEPS): SHELL := bash
$(GPU_STEPS):
	mkdir -p $(GPU_OUT)
	set -o pipefail; PYTHONPATH=$(subst $() ,:,$(abspath $(FOLDERS))) \
	timeout --foreground $(LIMIT) $(PYTHON) -u $(STEP) 2>&1 | tee -a $(GPU_OUT)/$@.txt

# The packages and the data that a GPU machine seldom has, to be taken there with the checkout.
gpu-deps:
	$(PYTHON) -m pip install --upgrade --no-deps --no-compile --target .gpu-deps escnn==1.0.11 e2cnn==0.2.3 wrapt
	$(PYTHON) -m pip install --upgrade --no-deps --no-compile --target .gpu-deps/$(GPU_PYTHON) \
		--only-binary :all: --python-version $(GPU_PYTHON) msgspec
	test -d .gpu-deps/fashion-mnist || cp -RL $(FASHION) .gpu-deps/fashion-mnist

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/oldest-triton-ready: Makefile | $(VENV)/test-ready
	rm -rf $(VENV)/oldest-triton
	$(BIN)/pip install --no-deps --no-compile --target $(VENV)/oldest-triton "$(OLDEST_TRITON)"
	touch $@

# What requirements.txt installs, but with the package editable.
$(VENV)/demo-ready: EXTRAS = examples
$(VENV)/test-ready: EXTRAS = examples,images,e2cnn,dev
$(VENV)/benchmark-ready: EXTRAS = examples,e2cnn,benchmark
$(VENV)/demo-ready $(VENV)/test-ready $(VENV)/benchmark-ready: $(SOURCES) | $(BIN)/python
	$(BIN)/pip install --no-compile "$(TORCH)" "numpy>=2" -e ".[$(EXTRAS)]" -r stand_ins/escnn.txt
	touch $@
