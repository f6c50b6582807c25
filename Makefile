PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BUILD_INPUTS := pyproject.toml setup.py $(wildcard core/overhand_core/kernel/*.pyx core/overhand_core/kernel/native/*)
PROTOS := $(wildcard proto/overhand_proto/v1/*.proto)
PROTOC := PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m grpc_tools.protoc -I proto

# Many tests mostly wait, so it takes three processes to keep two cores busy.
PYTEST := -P -m pytest --numprocesses 3 --dist loadgroup --no-loadscope-reorder

# The short suite is what depends on Python's insides, or on libraries, with a few whole jobs.
NEWEST_PYTHON ?= 3.14
SHORT := packages annotations protocol services
SHORT_FOR_PYTHON := $(SHORT) bad_input fingerprints fresh_start graphs kernel_shortcuts keys \
	loop_variables profile shipping spelling travelling_functions tracking
SHORT_FOR_LIBRARIES := $(SHORT) cli columns docker_engine parquet remote security values_as_data

# The quick suite has a few files for each layer. None needs Docker, Java, S3 or a browser.
QUICK := cli cluster up_settings aggregates pipeline_mistakes pipeline_steps bad_input shipping \
	annotations fresh_start outputs splits values_as_data keys kernel_shortcuts planner settings \
	declarations hooks retries skipping reuse_edits protocol scheduler security services machines \
	released_formats

tests_named = $(foreach name,$(1),$(shell find tests -name test_$(name).py))

.PHONY: demo test test-quick test-newest test-lowest lint proto describe-journal bench simulate soak fuzz clean

demo: $(VENV)/installed
	OVERHAND_CLUSTER=local $(BIN)/overhand run examples/wordcount.py examples/data/harbour.txt \
		-o build/demo --overwrite
	@echo "The most frequent words, from build/demo:"
	@sort -k2,2nr build/demo/part-* | sed 5q

# The tests start thousands of Pythons, and none should have to compile Overhand again.
test: $(VENV)/installed-dev
	$(BIN)/python -m compileall -q client core master proto worker tests/support
	$(BIN)/python $(PYTEST)

test-quick: $(VENV)/installed-dev
	$(BIN)/python -m compileall -q client core master proto worker tests/support
	$(BIN)/python $(PYTEST) $(call tests_named,$(QUICK))

test-newest: build/newest/installed
	PYTHONDONTWRITEBYTECODE= build/newest/bin/python $(PYTEST) $(call tests_named,$(SHORT_FOR_PYTHON))

# The one test that is left out has a dummy NumPy, beside which an old pyarrow cannot be imported.
test-lowest: build/lowest/installed
	PYTHONDONTWRITEBYTECODE= build/lowest/bin/python $(PYTEST) -k 'not numpy_1' \
		$(call tests_named,$(SHORT_FOR_LIBRARIES))

lint: $(VENV)/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

proto: $(VENV)/installed-dev
	$(PROTOC) --python_out=proto --mypy_out=quiet:proto $(PROTOS)
	$(PROTOC) --grpc_python_out=proto --mypy_grpc_out=quiet:proto $$(grep -l '^service' $(PROTOS))

describe-journal: $(VENV)/installed-dev
	$(BIN)/python -P tests/released/describe_journal.py

bench: $(VENV)/installed
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[bench]'
	$(BIN)/python benchmarks/programs.py --chart build/speed.png
	$(BIN)/python benchmarks/run.py --chart build/speed.png
	$(BIN)/python benchmarks/run.py --shapes
	$(BIN)/python benchmarks/pipelines.py
	$(BIN)/python benchmarks/features.py
	$(BIN)/python benchmarks/engine_costs.py
	$(BIN)/python benchmarks/costly.py
	$(BIN)/python benchmarks/reuse.py
	$(BIN)/python benchmarks/many_cores.py

simulate: $(VENV)/installed-dev
	$(BIN)/python tests/simulation.py 0 100000

soak: $(VENV)/installed-dev
	$(BIN)/python tests/soak.py 0 200

fuzz: $(VENV)/installed-dev
	CFLAGS="-fsanitize=address -g" $(BIN)/python setup.py --quiet build --force --build-base build/asan \
		--build-lib build/asan/lib
	LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0 PYTHONMALLOC=malloc PYTHONPATH=build/asan/lib \
		$(BIN)/python tests/fuzz.py 0 600

clean:
	rm -rf $(VENV) build dist core/overhand_core/kernel/*.so

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(VENV)/installed-dev: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@ $(VENV)/installed

build/newest/installed: $(VENV)/installed-dev
	$(BIN)/uv venv --quiet --clear --python $(NEWEST_PYTHON) $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) --editable '.[test]'
	touch $@

# Overhand itself is copied from the main environment, so that the kernel is not built again.
build/lowest/installed: $(VENV)/installed-dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip compile --quiet --python $(@D) --resolution lowest-direct pyproject.toml --extra s3 \
		--output-file $(@D)/lowest.txt
	$(BIN)/uv pip install --quiet --python $(@D) --constraints $(@D)/lowest.txt \
		--requirements pyproject.toml --extra test
	cp -R $(VENV)/lib/python*/site-packages/*overhand* $(@D)/lib/python*/site-packages
	touch $@
