//! Ledgers on a real object store. `make test-bucket` runs the tests that need MinIO, which the variable MINIO then names.

#![cfg(target_os = "linux")]

pub mod cluster;
mod damage;
mod erasure;
mod failover;
mod joining;
pub mod minio;
mod relay;
mod unfit;
