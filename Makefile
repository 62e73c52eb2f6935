# Each target sets up the virtual environment that it needs.
PYTHON ?= python3
RUN := .venv
DEV := .venv-dev

.PHONY: run test lint test-frameworks gpu-check gpu-emulate

run: $(RUN)/installed
	@$(RUN)/bin/tensorsh

test: $(DEV)/installed
	$(DEV)/bin/pytest -q -n auto --dist loadfile -m "not frameworks"

lint: $(DEV)/installed
	$(DEV)/bin/ruff check .
	$(DEV)/bin/ruff format --check .
	$(DEV)/bin/mypy
	$(DEV)/bin/lint-imports

# The tests that need PyTorch, JAX, ONNX Runtime and OpenVINO, which are large.
test-frameworks: $(DEV)/frameworks
	$(DEV)/bin/pytest -q -m frameworks
	$(DEV)/bin/pytest -q examples/test_torch_kernel.py

# Everything that needs a real card: the suite, the comparison with the CPU, and the benchmark.
gpu-check:
	sh scripts/gpu-check.sh

# The suite of results on the generated CUDA, built for the host. It takes minutes.
gpu-emulate: $(DEV)/installed
	PYTHONPATH=tests $(DEV)/bin/python -m gpu.emulator -m pytest -q --device gpu \
		tests/results tests/language tests/compiler

$(RUN)/installed: pyproject.toml
	$(PYTHON) -m venv $(RUN)
	$(RUN)/bin/pip install -q -e .
	@touch $@

$(DEV)/installed: pyproject.toml
	$(PYTHON) -m venv $(DEV)
	$(DEV)/bin/pip install -q -e ".[test,lint]"
	@touch $@

$(DEV)/frameworks: $(DEV)/installed
	$(DEV)/bin/pip install -q -e ".[frameworks]" torch==2.13.0
	@touch $@
