//! Ledgers on a real object store. `make test-bucket` runs the tests that need one twice: with the variable MINIO naming
//! that program, and with AZURITE.

#![cfg(target_os = "linux")]

mod azurite;
pub mod cluster;
mod damage;
mod erasure;
mod failover;
mod joining;
mod minio;
mod packs;
mod refusals;
mod relay;
pub mod store;
mod tokens;
mod unfit;
mod versions;
