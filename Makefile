PYTHON ?= python3
BACKEND ?= xla
ifeq ($(BACKEND),xla)
VENV ?= .venv
PROJECT := .
SCRIPT_TPUS := 2x2 v5e-8 2x1x2
else ifeq ($(BACKEND),torchtpu)
VENV ?= .venv-torchtpu
PROJECT := ./torchtpu
SCRIPT_TPUS := 2x1
else
$(error BACKEND is xla or torchtpu, not "$(BACKEND)")
endif
DEMO_TPU := v5e-8
BRANCH ?= tpu-fixes
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

# Google's TPU chips on the PCI bus. Looking needs no installed package and no network.
CHIPS := $(shell grep -lsE '^PCI_ID=1AE0:00(27|56|5E|62|63|6F|76)$$' /sys/bus/pci/devices/*/uevent)
comma := ,
ON_XLA := $(filter xla,$(BACKEND))
TPU_EXTRA := $(if $(ON_XLA),$(if $(CHIPS),$(comma)tpu))
# Without these, torch_xla asks the cloud's metadata server which TPU this is
OFFLINE := PJRT_DEVICE=CPU TPU_SKIP_MDS_QUERY=1 TPU_ACCELERATOR_TYPE=v3-8
TIME_LIMIT ?= 3600
PYTEST = timeout $(TIME_LIMIT) $(BIN)/python -m pytest $(ARGS)
PINS := $(foreach pin,$(PIN),'$(pin)')
hash := \#
SELECTION := $(addprefix --fix ,$(FIX)) $(addprefix --issue ,$(subst $(hash),,$(ISSUE)))

.PHONY: test lint test-tpu test-stock test-scripts test-operators test-libraries test-compile demo chaos bench upstream verify-upstream test-upstream require-clone require-tpu

test: $(if $(ON_XLA),lint) $(VENV)/dev.installed
	$(OFFLINE) $(PYTEST)

lint: $(VENV)/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python .ci/rooms.py
	$(BIN)/mypy
	@if command -v actionlint >/dev/null; then actionlint; else echo "actionlint is not installed: skipped"; fi

# Every launch compiles afresh, which takes a chip far longer than the emulator
test-tpu: TIME_LIMIT = 21600
test-tpu: require-tpu $(VENV)/dev.installed
	$(if $(EMULATE),$(OFFLINE)) $(PYTEST) -m tpu $(if $(EMULATE),--emulate $(EMULATE),--hardware)

# The tests of the three reports. With ALL=1 or on TorchTPU, every test that names what it meets on stock Lightning.
test-stock: $(VENV)/dev.installed
	$(OFFLINE) $(PYTEST) --stock $(if $(ALL),,$(if $(ON_XLA),-v -m report))

# The process that compares has no chip, for which TorchTPU would look when PyTorch is imported
test-scripts: export TORCH_DEVICE_BACKEND_AUTOLOAD = 0
test-scripts: $(VENV)/dev.installed
	cd tests && for topology in $(or $(EMULATE),$(SCRIPT_TPUS)); do \
		$(OFFLINE) timeout 7200 $(BIN)/python -m tests_end_to_end.scripts $$topology $(ARGS) || exit; done

test-operators: $(VENV)/dev.installed
	cd tests && $(OFFLINE) OMP_NUM_THREADS=1 timeout 10800 $(BIN)/lightning-tpu emulate 1x1 -- $(BIN)/python -m tests_operators $(ARGS)

# The libraries have an environment of their own, so that their pins can't affect the other tests
test-libraries: $(VENV)-libraries/installed
	$(OFFLINE) timeout 3600 $(VENV)-libraries/bin/python -m pytest tests/tests_libraries $(ARGS)

$(VENV)-libraries/installed: pyproject.toml tests/tests_libraries/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable . --requirement tests/tests_libraries/requirements.txt
	touch $@

# libtpu has a folder of its own, so that the other tests run without it
test-compile: $(VENV)/dev.installed $(VENV)/libtpu/installed
	PYTHONPATH=$(abspath $(VENV))/libtpu $(OFFLINE) $(PYTEST) -n 2 --dist loadfile tests/tests_compile

$(VENV)/libtpu/installed: pyproject.toml | $(BIN)/pip
	rm -rf $(@D)
	$(BIN)/python -m pip install --quiet --target $(@D) "$$(grep -o 'libtpu>[^;]*' pyproject.toml)"
	touch $@

demo: $(VENV)/demo.installed
	@echo "Running on $(if $(CHIPS),this machine's TPU,an emulated $(DEMO_TPU): this machine has no TPU)."
	timeout 1800 $(if $(CHIPS),,$(BIN)/lightning-tpu emulate $(DEMO_TPU) --) $(BIN)/python examples/digits.py

chaos: $(VENV)/dev.installed
	$(if $(ON_XLA),cd tests && $(OFFLINE) timeout 3600 $(BIN)/python -m tests_end_to_end.chaos $(ARGS))
	cd tests && $(OFFLINE) timeout 3600 $(BIN)/python -m tests_end_to_end.resuming $(ARGS)

bench: $(VENV)/dev.installed
	$(OFFLINE) timeout 7200 $(BIN)/python -m benchmarks $(ARGS)

upstream: require-clone $(VENV)/upstream.installed
	$(BIN)/lightning-tpu upstream "$(LIGHTNING)" --branch "$(BRANCH)" $(SELECTION)

verify-upstream: require-clone $(VENV)/verify.installed
	$(OFFLINE) timeout 7200 $(BIN)/lightning-tpu verify "$(LIGHTNING)" $(SELECTION) $(addprefix --topology ,$(EMULATE)) $(ARGS)

test-upstream: require-clone $(VENV)/dev.installed
	$(OFFLINE) timeout 7200 $(BIN)/lightning-tpu test-upstream "$(LIGHTNING)" --topology $(or $(EMULATE),v4-8)

require-clone:
	$(if $(LIGHTNING),,$(error Name your clone of Lightning: make $(MAKECMDGOALS) LIGHTNING=path/to/pytorch-lightning))

require-tpu:
	$(if $(CHIPS)$(EMULATE),,$(error This machine has no TPU. To emulate one, run `make test-tpu EMULATE=$(DEMO_TPU)`))

# pip comes last, so a folder without it is made again, by whichever Python is named then
$(BIN)/pip:
	$(PYTHON) -m venv $(VENV) || { rm -f $(BIN)/python*; exit 1; }

# `dev` holds `demo` and `upstream`. PIN can add requirements, such as PIN='torch==2.8.* torch-xla==2.8.*'.
$(VENV)/%.installed: $(PROJECT)/pyproject.toml | $(BIN)/pip
ifeq ($(ON_XLA)$(CHIPS),)
	$(BIN)/python -m pip install --quiet --requirement torchtpu/without-libtpu.txt $(PINS)
	$(BIN)/python -m pip install --quiet --no-deps --editable $(PROJECT) "$$(grep -o 'torch-tpu>[^"]*' $<)"
else
	$(BIN)/python -m pip install --quiet --editable '$(PROJECT)[$*$(TPU_EXTRA)]' $(PINS)
endif
	touch $@ $(if $(filter dev,$*),$(VENV)/demo.installed $(VENV)/upstream.installed)
