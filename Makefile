PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BUILD_INPUTS := pyproject.toml setup.py $(wildcard core/overhand_core/kernel/*.pyx core/overhand_core/kernel/native/*)
PROTOS := $(wildcard proto/overhand_proto/v1/*.proto)
PROTOC := PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m grpc_tools.protoc -I proto

.PHONY: demo test lint proto bench simulate soak fuzz clean

demo: $(VENV)/installed
	OVERHAND_CLUSTER=local $(BIN)/overhand run examples/wordcount.py examples/data/harbour.txt \
		-o build/demo --overwrite
	@echo "The most frequent words, from build/demo:"
	@sort -k2,2nr build/demo/part-* | sed 5q

test: $(VENV)/installed-dev
	$(BIN)/python -m pytest --numprocesses 2 --dist loadgroup

lint: $(VENV)/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

proto: $(VENV)/installed-dev
	$(PROTOC) --python_out=proto --mypy_out=quiet:proto $(PROTOS)
	$(PROTOC) --grpc_python_out=proto --mypy_grpc_out=quiet:proto $$(grep -l '^service' $(PROTOS))

bench: $(VENV)/installed
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[bench]'
	$(BIN)/python benchmarks/run.py --chart build/speed.png
	$(BIN)/python benchmarks/run.py --shapes
	$(BIN)/python benchmarks/pipelines.py
	$(BIN)/python benchmarks/features.py
	$(BIN)/python benchmarks/engine_costs.py
	$(BIN)/python benchmarks/costly.py
	$(BIN)/python benchmarks/reuse.py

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
