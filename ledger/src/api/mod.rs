//! The ledger on the network.

mod acknowledge;
mod append;
mod call;
mod disclose;
mod editing;
mod failure;
mod grpc;
pub(crate) mod http;
mod openapi;
pub(crate) mod otlp;
mod runtime;
mod turns;

pub(crate) use call::{Api, Call};
use editing::Editing;
pub(crate) use editing::Kept;
pub(crate) use failure::refuse;
pub(crate) use http::extract_file;
use turns::Turns;
