.PHONY: demo test crash fuzz lint bench install prepare

CARGO ?= cargo
TARGET := $(or $(CARGO_TARGET_DIR),target)
PROGRAMS := counterfoil counterfoil-ledger counterfoil-witness
PREFIX ?= $(or $(CARGO_HOME),$(HOME)/.cargo)

demo: prepare
	$(CARGO) build --locked --workspace --bins
	$(TARGET)/debug/counterfoil demo --keep $(TARGET)/demo

# The end-to-end tests run the real programs, so those are built first.
test: prepare
	$(CARGO) build --locked --workspace --bins
	$(CARGO) test --locked --workspace

# Kills the services KILLS times (500) under load. SEED repeats a run's choices.
crash: prepare
	$(CARGO) build --locked --workspace --bins
	$(CARGO) test --locked --workspace --test e2e -- --ignored --nocapture crash::

fuzz:
	bash tests/fuzz/run $(SECONDS_EACH)

lint: prepare
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	$(CARGO) fmt --manifest-path tests/fuzz/Cargo.toml --check
	$(CARGO) clippy --manifest-path tests/fuzz/Cargo.toml --target-dir $(TARGET) -- -D warnings

bench: prepare
	$(CARGO) build --locked --release --workspace --bins
	$(TARGET)/release/counterfoil-load --dir $(TARGET)
	$(CARGO) bench --locked -p counterfoil-benches

install: prepare
	$(CARGO) build --locked --release --workspace --bins
	install -d '$(PREFIX)/bin'
	install $(addprefix $(TARGET)/release/,$(PROGRAMS)) '$(PREFIX)/bin'

prepare:
	@bash tools/setup/prepare.sh
