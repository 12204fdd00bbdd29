//! TLS for the services and their clients. Certificates, keys and authorities are PEM files, such as SPIRE's helper
//! writes, and each new connection uses them as they are then.

mod client;
mod files;
mod revoked;
mod server;
mod watched;

pub use client::{ClientTls, is_loopback};
pub use files::Subject;
pub use server::ServerTls;
pub use watched::Watched;

/// Why files cannot be used. It names the file, and holds nothing that is in it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);
