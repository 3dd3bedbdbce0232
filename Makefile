PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
export VIRTUAL_ENV := $(CURDIR)/.venv
TORCH := $(shell grep -o '^torch==[0-9.]*' constraints.txt)

.PHONY: demo test lab docs export check install

demo: install
	$(BIN)/patchholmes demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile $(ARGS)

# The student's own copy, with blank labs. It is never overwritten, and git ignores it.
lab: install
	$(BIN)/patchholmes course course
	$(BIN)/jupyter lab course/00_start_here.ipynb

docs: install
	$(BIN)/python tools/build_docs.py

# Write the package and the README from the notebooks.
export: install
	$(BIN)/python tools/export.py

check: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python tools/export.py --check

install: .venv/installed

# PyTorch's usual Linux build brings gigabytes of CUDA. Take a wheel that pip finds locally, else the CPU
# build; where there is none, the usual one comes with the package.
# Colab's ipywidgets goes in a folder of its own, so that the tests can try the widgets on it too.
.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit("PatchHolmes needs Python 3.11 or later; try make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt uv
	test "$$(uname)" = Darwin || $(BIN)/pip install -q --no-index --no-deps --no-compile $(TORCH) 2>/dev/null \
		|| $(BIN)/uv pip install -q --no-deps --torch-backend cpu $(TORCH) || true
	$(BIN)/uv pip install -q --compile-bytecode -c constraints.txt -e '.[dev]'
	$(BIN)/uv pip install -q --no-deps --target .venv/ipywidgets7 ipywidgets==7.7.1 ipython-genutils==0.2.0
	touch $@
