//! The ledger on the network.

mod append;
mod call;
mod disclose;
mod failure;
mod grpc;
pub(crate) mod http;
pub(crate) mod otlp;

use std::sync::Arc;

pub(crate) use call::Call;
use counterfoil_tls::ServerTls;
pub(crate) use failure::refuse;
pub(crate) use http::extract_file;
use tokio_util::sync::CancellationToken;

use crate::{Intake, Ledger, access::Access};

#[derive(Clone)]
pub(crate) struct Api {
    pub ledger: Arc<Ledger>,
    pub intake: Intake,
    pub access: Arc<Access>,
    pub tls: Option<Arc<ServerTls>>,
    pub stopping: CancellationToken,
}
