PYTHON ?= python3
VENV ?= .venv
PYTEST = $(VENV)/bin/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-quick lint docs

demo: $(VENV)/.has-vprobe
	$(VENV)/bin/vprobe demo

test: $(VENV)/.has-test
	$(PYTEST)

test-quick: $(VENV)/.has-test
	$(PYTEST) -m "not slow"

lint: $(VENV)/.has-lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

docs: $(VENV)/.has-docs
	rm -rf build/pages && mkdir -p build/pages
	git ls-files README.md CHANGELOG.md CONTRIBUTING.md LICENSE docs reports zoo/grids vprobe/measures \
		| tar -cf - -T - | tar -xf - -C build/pages
	$(VENV)/bin/mkdocs build --strict

$(VENV)/.has-vprobe: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet $(PIP_FLAGS) --editable .
	touch $@

$(VENV)/.has-%: $(VENV)/.has-vprobe
	$(VENV)/bin/python -m pip install --quiet --no-compile --editable '.[$*]'
	touch $@
