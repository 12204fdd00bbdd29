//! The ledger on the network.

mod acknowledge;
mod append;
mod call;
mod disclose;
mod failure;
mod grpc;
pub(crate) mod http;
pub(crate) mod otlp;
mod turns;

pub(crate) use call::{Api, Call};
pub(crate) use failure::refuse;
pub(crate) use http::extract_file;
use turns::Turns;
