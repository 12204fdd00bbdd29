//! Outside formats as events.

#![allow(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod batches;
mod conventions;
mod exports;
mod governance;
mod javascript_frameworks;
mod limits;
mod logs;
mod otlp;
mod python_frameworks;
mod tracing_libraries;
