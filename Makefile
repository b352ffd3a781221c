PYTHON ?= python3
VENV ?= .venv
URL ?= direct
BIN := $(VENV)/bin
# Most tests wait for jobs, so there are more workers than cores. With yet more, their polling takes the cores.
WORKERS ?= 6
QUICK := concurrency jobs test_errors.py terminals/test_contract.py files/test_path.py \
	schedulers/dialects schedulers/engine schedulers/test_bad_input.py functions/test_chunks.py functions/test_retries.py \
	campaigns/policy campaigns/test_files.py campaigns/test_templates.py
MAY_START_DAEMONS = [ "$(TESTBED)" != off ] && [ "$$(id -u)" = 0 ] && grep -qsx ID=debian /etc/os-release

.PHONY: demo test test-site test-sites test-oldest quick lint docs bench testbed testbed-down

demo: $(VENV)/.runtime
	$(BIN)/python examples/demo.py '$(URL)'

test: $(VENV)/.dev testbed
	$(BIN)/pytest -n $(WORKERS) --dist worksteal -q --ignore tests/site $(ARGS)
	$(if $(ARGS),,$(MAKE) test-site ARGS='--ignore tests/site/test_study.py')

# The site's five hosts are slow, so its tests run by themselves.
test-site: $(VENV)/.dev
	@if $(MAY_START_DAEMONS) && [ "$$(uname -m)" = x86_64 ]; then tests/testbed/site.sh up; fi
	$(BIN)/pytest -n 3 --dist worksteal -q tests/site $(ARGS)

test-sites: $(VENV)/.dev
	tests/testbed/sites.sh $(BIN)/pytest -n 3 --dist worksteal -q $(ARGS)

test-oldest: $(VENV)-oldest/.pinned
	$(MAKE) test VENV=$(VENV)-oldest

quick: $(VENV)/.dev
	$(BIN)/pytest -n 4 --dist worksteal -q -m 'not daemon' $(addprefix tests/,$(QUICK)) $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	shellcheck .ci/run $$(git ls-files '*.sh')

docs: $(VENV)/.dev
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

bench: $(VENV)-bench/.peers testbed
	$(VENV)-bench/bin/python -m benchmarks $(ARGS)

testbed:
	@if $(MAY_START_DAEMONS); then tests/testbed/all.sh up; fi

testbed-down:
	tests/testbed/all.sh down

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

$(VENV)-bench/.peers: pyproject.toml benchmarks/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable . --requirement benchmarks/requirements.txt
	touch $@

# Each "NAME>=VERSION" of the dependencies becomes NAME==VERSION. The linters are left out, as they need newer ones.
$(VENV)-oldest/.pinned: pyproject.toml
	$(PYTHON) -m venv $(@D)
	sed -nE '/^dependencies/,/^test/s/.*"([[:alnum:]-]+)[^">]*>=([^",]+).*/\1==\2/p' pyproject.toml >$(@D)/pins.txt
	$(@D)/bin/python -m pip install --quiet --editable '.[test]' --constraint $(@D)/pins.txt
	touch $(@D)/.dev $@
