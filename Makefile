PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

# Data sets for the benchmarks and studies. One that is missing is simulated; the dam needs OpenFOAM.
DAM ?= data/dam.nc
DAM_UNSEEN ?= data/dam-unseen.nc
CAVITY ?= data/cavity.nc
CAVITY_UNSEEN ?= data/cavity-unseen.nc
MEASURED ?= data/measured

.PHONY: help install demo test lint format mutations bench bench-accuracy bench-imperfect bench-measured bench-decisions bench-scale

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  %-22s%s\n", $$1, $$2}' $(MAKEFILE_LIST)

install: $(INSTALLED) ## Create the environment

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(INSTALLED) ## Simulate, train, and calibrate an unseen run
	$(BIN)/python scripts/demo.py outputs/demo

test: $(INSTALLED) ## Run the tests
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: $(INSTALLED) ## Check style, types and the import rules
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

mutations: $(INSTALLED) ## Remove each statistical step in turn, and see a test fail
	OMP_NUM_THREADS=1 $(BIN)/python scripts/mutations.py

format: $(INSTALLED) ## Format the code
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

bench-accuracy: $(DAM) $(DAM_UNSEEN) $(CAVITY) $(CAVITY_UNSEEN) | $(INSTALLED) ## Error and coverage beside the baselines
	$(BIN)/python scripts/bench_accuracy.py cavity $(CAVITY) --unseen $(CAVITY_UNSEEN) --splits 0
	$(BIN)/python scripts/bench_accuracy.py dam $(DAM) --unseen $(DAM_UNSEEN) $(PROBES:%=--probes %)

bench-imperfect: $(DAM) $(DAM_UNSEEN) | $(INSTALLED) ## Coverage and false alarms with flawed sensors and physics
	for flow in plume cavity coarse; do $(BIN)/python scripts/bench_imperfect.py $$flow || exit; done
	$(BIN)/python scripts/bench_imperfect.py dam --dam $(DAM) $(DAM_UNSEEN) $(PROBES:%=--probes %)

bench-measured: | $(INSTALLED) ## The measured data sets in MEASURED=folder, with readings left out
	$(BIN)/python scripts/bench_measured.py $(MEASURED)

bench-decisions: $(DAM) $(DAM_UNSEEN) | $(INSTALLED) ## Fields, bands, placed sensors and further runs
	$(BIN)/python scripts/bench_decisions.py $(DAM) $(DAM_UNSEEN) $(PROBES:%=--probes %)

bench: $(DAM) $(DAM_UNSEEN) | $(INSTALLED) ## Speed beside the peers
	$(BIN)/pip install --quiet --constraint constraints.txt --requirement scripts/bench-requirements.txt
	$(BIN)/python scripts/bench_speed.py $(DAM) $(DAM_UNSEEN) $(PROBES:%=--probes %)

bench-scale: | $(INSTALLED) ## Time and memory of every command, small and large
	$(BIN)/python scripts/bench_scale.py

$(DAM): | $(INSTALLED)
	$(BIN)/latentda simulate flow=dam cases=160 out=$@

$(DAM_UNSEEN): | $(INSTALLED)
	$(BIN)/latentda simulate flow=dam cases=96 seed=2 out=$@

$(CAVITY): | $(INSTALLED)
	$(BIN)/latentda simulate flow=cavity cases=96 out=$@

$(CAVITY_UNSEEN): | $(INSTALLED)
	$(BIN)/latentda simulate flow=cavity cases=64 seed=2 out=$@

include scripts/paper.mk
