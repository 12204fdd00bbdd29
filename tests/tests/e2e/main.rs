//! The real programs, end to end: real processes, sockets and RocksDB. `make test` builds the programs first.

#![allow(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod append;
mod commands;
mod evidence;
mod otlp;
mod reading;
mod witness;
mod world;
