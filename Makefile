.PHONY: demo test lint bench install prepare

CARGO ?= cargo
TARGET := $(or $(CARGO_TARGET_DIR),target)
PROGRAMS := counterfoil counterfoil-ledger counterfoil-witness
PREFIX ?= $(or $(CARGO_HOME),$(HOME)/.cargo)

demo: prepare
	$(CARGO) build --locked --workspace --bins
	$(TARGET)/debug/counterfoil demo

# The end-to-end tests run the real programs, so those are built first.
test: prepare
	$(CARGO) build --locked --workspace --bins
	$(CARGO) test --locked --workspace

lint: prepare
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings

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
