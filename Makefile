VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
OLD_PYTHON ?= python3.11
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test lint format docs pin test-long test-cluster test-slurm test-aws test-demo test-pretrained test-comet test-kills test-million test-records test-outage test-install benchmark gpu

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt .python-version
	test -x $(BIN)/python$(VERSION) || $(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/raymt demo

test: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder -m 'not long'
	$(BIN)/pytest --numprocesses 2 -p tests.gpu.pretend -m 'not real_gpu' -k 'cuda or gpu' tests/gpu tests/models tests/training

test-long: install
	$(BIN)/pytest --numprocesses 2 -m long

# These need root and iproute2. Nothing in them can reach beyond their own namespaces.
ISOLATED := unshare --net --mount --uts --pid --fork --mount-proc $(BIN)/python -m

# Also sshd and rsync.
test-cluster: install
	$(ISOLATED) tests.cluster.two_hosts

# Also slurmctld, slurmd and munge.
test-slurm: install
	$(ISOLATED) tests.cluster.under_slurm

test-aws: install
	$(ISOLATED) tests.cluster.on_mock_aws

test-demo: install
	$(BIN)/pytest tests/end_to_end -k test_demo

# Downloads t5-small, flan-t5-small and SmolLM2-135M.
test-pretrained: install
	$(BIN)/pytest tests/storage/check_published.py

# unbabel-comet pins a NumPy that needs an older Python, so it has its own environment. Downloads xlm-roberta-base.
.venv-comet/.installed:
	$(OLD_PYTHON) -m venv .venv-comet
	.venv-comet/bin/python -m pip install --quiet torch==2.13.0 unbabel-comet==2.2.7 'setuptools<80'
	touch $@

test-comet: install .venv-comet/.installed
	$(BIN)/pytest --capture=no tests/evaluation/check_comet.py

test-kills: install
	$(BIN)/python -m tests.cluster.random_kills

test-million: install
	$(BIN)/python -m tests.cluster.million_lines

test-records: install
	$(BIN)/python -m tests.tracking.random_operations

test-outage: install
	RAYMT_OUTAGE_SECONDS=300 $(BIN)/pytest tests/cluster/test_s3.py -k outage

test-install: install
	$(BIN)/python -m tests.cli.installed_elsewhere

.venv-peers/.installed: benchmarks/requirements.txt
	$(PYTHON) -m venv --clear .venv-peers
	.venv-peers/bin/python -m pip install --quiet --requirement $<
	touch $@

benchmark: install .venv-peers/.installed $(if $(filter comet,$(or $(ONLY),comet)),.venv-comet/.installed)
	$(BIN)/python -m benchmarks $(ONLY)

# Takes any Python that has torch, if there is no .venv.
gpu:
	$(or $(wildcard $(BIN)/python),python3) -m benchmarks.verdict $(ONLY)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: install
	$(BIN)/ruff check --fix --exit-zero --quiet .
	$(BIN)/ruff format .

docs: install
	$(BIN)/python -m orchestrator.config.manual > docs/settings.md

# Records the versions in .venv. Without its local label, torch's pin fits the CPU and the CUDA build.
pin:
	$(BIN)/python -m pip list --format freeze --exclude-editable --exclude pip | sed 's/+cpu$$//' > constraints.txt
