.PHONY: verifier demo test test-python test-hooks test-console test-bucket test-kubernetes test-upgrade test-mcp-typescript test-hsm screenshots frameworks simulate crash full-goal fuzz lint lint-python lint-proto pin bench bench-targets bench-verifier bench-bucket dist install prepare prepare-python prepare-hooks

CARGO ?= cargo
TARGET := $(or $(CARGO_TARGET_DIR),target)
PROGRAMS := counterfoil counterfoil-ledger counterfoil-witness
PREFIX ?= $(or $(CARGO_HOME),$(HOME)/.cargo)
VERIFIER := $(TARGET)/share/counterfoil/verify.html
# The end-to-end tests leave here each file that they give to `verify`. The verifier's page must answer the same.
CORPUS := $(TARGET)/tmp/verified
VENV := .deps/python/bin
HOOKS_VENV := .deps/hooks/bin
pytest_in = COUNTERFOIL_BIN="$${COUNTERFOIL_BIN:-$(abspath $(TARGET))/debug}" $(1)/pytest -c tools/python/pyproject.toml --rootdir .
PYTEST = $(call pytest_in,$(VENV))
WITH_MINIO = minio=$$(bash tools/setup/tool.sh minio minio-server) && MINIO=$$minio
WITH_AZURITE = azurite=$$(bash tools/setup/azurite.sh) && AZURITE=$$azurite
# The end-to-end tests mostly wait, so more of them run at a time than a small machine has cores.
THREADS = $(shell echo $$(($$(getconf _NPROCESSORS_ONLN) + 2)))
BUCKET_TESTS = $(CARGO) test --locked --workspace --test e2e -- --ignored --test-threads 4 bucket
RELEASE := bash tools/setup/release.sh
BUILD_LOAD := $(RELEASE) $(PROGRAMS) counterfoil-load
LOAD := $(TARGET)/release/counterfoil-load
SOFTHSM ?= /usr/lib/softhsm/libsofthsm2.so
HAPROXY ?= $(or $(shell command -v haproxy),/usr/sbin/haproxy)
BUF = buf=$$(bash tools/setup/tool.sh buf buf) && "$$buf"

demo: prepare
	$(CARGO) build --locked --workspace $(addprefix --bin ,$(PROGRAMS))
	$(TARGET)/debug/counterfoil demo --keep $(TARGET)/demo

# The end-to-end tests run the real programs, so those are built first.
test: prepare prepare-python
	$(CARGO) build --locked --workspace --bins
	rm -rf $(CORPUS)
	RUST_TEST_THREADS=$${RUST_TEST_THREADS:-$(THREADS)} $(CARGO) test --locked --workspace
	bash tests/guide.sh $(TARGET)/debug
	$(PYTEST) --numprocesses $(THREADS) tools/python/tests tests/plain_http tests/proxies tests/interop

# COUNTERFOIL_BIN names a folder with programs that are built already.
test-python: prepare-python $(if $(COUNTERFOIL_BIN),,prepare)
	$(if $(COUNTERFOIL_BIN),,$(CARGO) build --locked --workspace --bins)
	$(PYTEST) --numprocesses $(THREADS) tools/python/tests tests/plain_http tests/proxies tests/interop

# `enforce()` holds for a whole process, so the tests of the blocks without it have their own.
test-hooks: prepare-hooks $(if $(COUNTERFOIL_BIN),,prepare)
	$(if $(COUNTERFOIL_BIN),,$(CARGO) build --locked --workspace --bins)
	$(call pytest_in,$(HOOKS_VENV)) --numprocesses 2 tests/hooks
	$(call pytest_in,$(HOOKS_VENV)) tests/frameworks/test_openai_agents.py

# Each test starts a MinIO or an Azurite of its own on 127.0.0.1.
test-bucket: prepare prepare-python
	$(CARGO) build --locked --workspace --bins
	$(WITH_MINIO) $(BUCKET_TESTS)
	$(WITH_MINIO) $(PYTEST) tests/takeover
	$(WITH_AZURITE) $(BUCKET_TESTS)

# The previous release against these programs, and a rolling upgrade. It builds that release, unless RELEASE_BIN names its programs.
test-upgrade: prepare prepare-python
	$(CARGO) build --locked --workspace --bins
	release=$$(bash tests/upgrade/release.sh d0464ed) && $(WITH_MINIO) RELEASE=$$release $(PYTEST) --numprocesses 2 tests/upgrade

# It runs what the Helm charts render, and needs HAProxy 2.6 or later.
test-kubernetes: prepare-python $(if $(COUNTERFOIL_BIN),,prepare)
	$(if $(COUNTERFOIL_BIN),,$(CARGO) build --locked --workspace --bins)
	helm=$$(bash tools/setup/tool.sh helm kubernetes-helm) && $(WITH_MINIO) HELM=$$helm HAPROXY=$(HAPROXY) $(PYTEST) tests/kubernetes

# The MCP proxy between a client and a server of the TypeScript SDK. It needs Node 20 or later.
test-mcp-typescript: prepare-python $(if $(COUNTERFOIL_BIN),,prepare)
	$(if $(COUNTERFOIL_BIN),,$(CARGO) build --locked --workspace --bins)
	sdk=$$(bash tools/setup/mcp-typescript.sh) && MCP_TYPESCRIPT=$$sdk $(PYTEST) tests/proxies/mcp_typescript.py

# It needs SoftHSM, and OpenSC's pkcs11-tool. Each test makes tokens of its own.
test-hsm: prepare
	$(CARGO) build --locked --workspace --bins
	$(WITH_MINIO) SOFTHSM=$(SOFTHSM) $(CARGO) test --locked --workspace --test e2e -- --ignored --test-threads 6 hsm::

.PHONY: lint-typescript test-typescript prepare-typescript

lint-typescript:
	@bash tools/typescript/prepare.sh tools
	cd tools/typescript && npm run --silent lint

# The tests run beside the installed archive, so they see only what a user would. One of them runs the Python client.
test-typescript: prepare-typescript prepare-python $(if $(COUNTERFOIL_BIN),,prepare)
	$(if $(COUNTERFOIL_BIN),,$(CARGO) build --locked --workspace --bins)
	rm -rf .deps/typescript/test && mkdir .deps/typescript/test && cp tools/typescript/test/*.[jt]s .deps/typescript/test
	COUNTERFOIL_BIN="$${COUNTERFOIL_BIN:-$(abspath $(TARGET))/debug}" node --test --test-concurrency=4 --test-timeout=300000 \
		--test-reporter=spec .deps/typescript/test/$(or $(ONLY),*).test.js

prepare-typescript:
	@bash tools/typescript/prepare.sh

# Saves what this version stores, and its API, as tests/pinned/VERSION.
pin: prepare prepare-python prepare-typescript
	$(CARGO) build --locked --workspace --bins
	$(WITH_MINIO) VERSION=$(or $(VERSION),$(error give VERSION=vN)) $(CARGO) test --locked --workspace --test e2e -- --ignored pin_this_version
	$(BUF) build proto --exclude-source-info -o tests/pinned/$(VERSION)/api.binpb

# The page that verifies in a browser. A witness in $(TARGET)/debug or $(TARGET)/release then serves it.
verifier:
	bash tools/setup/verifier.sh

# These two need Chromium.
test-console: prepare prepare-python prepare-typescript verifier
	bash tools/setup/mcp-typescript.sh
	$(CARGO) build --locked --workspace --bins
	[ -d $(CORPUS) ] || $(CARGO) test --locked --workspace --test e2e
	$(PYTEST) --numprocesses 3 --dist loadfile tests/console

screenshots: prepare prepare-python
	$(CARGO) build --locked --workspace --bins
	COUNTERFOIL_BIN=$(TARGET)/debug PYTHONPATH=tools/python/tests:tests $(VENV)/python -m console.screenshots $(TARGET)/screenshots

# ONLY="crewai mastra" runs those anew, and keeps the saved runs of the others.
frameworks: prepare
	$(CARGO) build --locked --workspace --bins
	cp -r tests/traces $(TARGET)/
	bash tests/frameworks/run $(TARGET)/traces $(ONLY)
	TRACES=$(abspath $(TARGET))/traces $(CARGO) test --locked --workspace --test e2e traces::

# Runs seeds from SEED (0) on until FAULTS (100,000) have struck. With FAULTS=0 it runs that one, and LOG=1 shows it.
simulate: prepare
	$(RELEASE) counterfoil-simulator
	$(TARGET)/release/counterfoil-simulator --seed $(or $(SEED),0) --faults $(or $(FAULTS),100000) $(if $(LOG),--log)

# Kills the services KILLS times (500) under load. SEED repeats a run's choices.
crash: prepare
	$(CARGO) build --locked --workspace --bins
	$(CARGO) test --locked --workspace --test e2e -- --ignored --nocapture crash::

# Fills one goal to its limit of four million events.
full-goal: prepare
	$(CARGO) build --locked --workspace --bins
	$(CARGO) test --locked --workspace --test e2e -- --ignored limits::

fuzz:
	bash tests/fuzz/run $(or $(SECONDS_EACH),60) $(ONLY)

lint: prepare lint-python lint-proto
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings

lint-proto:
	$(BUF) lint proto
	for api in tests/pinned/*/api.binpb; do $(BUF) breaking proto --against $$api || exit; done

lint-python: prepare-python prepare-hooks
	$(VENV)/ruff check
	$(VENV)/ruff format --check
	cd tools/python && ../../$(HOOKS_VENV)/mypy --strict src

# The figures that have targets. Like the others below, it measures the build that `make install` makes, and needs 20 GB of disk.
bench-targets: prepare
	$(BUILD_LOAD)
	$(LOAD) targets --dir $(TARGET)

# AGAINST names a folder with a ledger and a witness to compare with.
bench: bench-targets
	$(LOAD) all --dir $(TARGET) --plot $(TARGET)/latency.svg $(if $(AGAINST),--against $(AGAINST))
	$(CARGO) bench --locked --workspace --bench stages --bench rules --bench custody

# It needs Chromium.
bench-verifier: prepare prepare-python verifier
	$(BUILD_LOAD)
	$(LOAD) audit --dir $(TARGET) --keep $(TARGET)/tmp/large
	PYTHONPATH=tests $(VENV)/python benches/verifier.py $(VERIFIER) $(addprefix $(TARGET)/tmp/large/,policy export.json extract.zip)

bench-bucket: prepare
	$(BUILD_LOAD)
	bash benches/bucket.sh $(LOAD) $(TARGET)

dist: prepare verifier
	$(RELEASE) $(PROGRAMS)
	bash tools/setup/dist.sh

install: prepare
	$(RELEASE) $(PROGRAMS)
	install -d '$(PREFIX)/bin'
	install -s $(addprefix $(TARGET)/release/,$(PROGRAMS)) '$(PREFIX)/bin'
	if [ -f $(VERIFIER) ]; then install -D -m 644 -t '$(PREFIX)/share/counterfoil' $(VERIFIER); fi

prepare:
	@bash tools/setup/prepare.sh

prepare-python:
	@bash tools/setup/python.sh

prepare-hooks:
	@bash tools/setup/python.sh hooks
