//! The options by which both services meet the network.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Result, bail, ensure};
use clap::value_parser;
use counterfoil_tls::ServerTls;

use crate::LogFormat;

/// TLS, the log, and the limits that an operator may move. One client may have a quarter of each.
#[derive(Clone, Debug, clap::Args)]
pub struct Network {
    /// The service's certificate, with any intermediates, in PEM. It is read again when it changes
    #[arg(long, value_name = "FILE")]
    pub tls_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE")]
    pub tls_key: Option<PathBuf>,
    /// How the log is written [default: text on a terminal, else json]
    #[arg(long, value_name = "FORMAT")]
    pub log_format: Option<LogFormat>,
    /// The most connections that may be open
    #[arg(long, value_name = "N", default_value_t = 8192, value_parser = value_parser!(u32).range(1..))]
    pub max_connections: u32,
    /// The most requests and streams that may be in flight
    #[arg(long, value_name = "N", default_value_t = 65_536, value_parser = value_parser!(u32).range(1..))]
    pub max_requests: u32,
    /// The most memory for requests and responses on their way
    #[arg(long, value_name = "MIB", default_value_t = 1024, value_parser = value_parser!(u32).range(1..))]
    pub max_mib_in_flight: u32,
    /// How long a handshake or a request may be silent before it is whole
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_timeout)]
    pub stall_timeout: Duration,
}

fn parse_timeout(text: &str) -> Result<Duration, &'static str> {
    let given = text.parse::<jiff::SignedDuration>().ok().and_then(|given| Duration::try_from(given).ok());
    given.filter(|given| (1..=86_400).contains(&given.as_secs())).ok_or("write a duration from 1s to 24h, such as 30s")
}

impl Network {
    /// The service's TLS, if it has a certificate. `clients` has the authorities of clients' certificates, and `lists`
    /// their revocation lists.
    pub fn tls(&self, clients: Option<PathBuf>, lists: Option<PathBuf>) -> Result<Option<Arc<ServerTls>>> {
        ensure!(lists.is_none() || clients.is_some(), "--tls-client-crl needs --tls-client-ca");
        match (self.tls_cert.clone(), self.tls_key.clone()) {
            (Some(certificate), Some(key)) => Ok(Some(Arc::new(ServerTls::new(certificate, key, clients, lists)?))),
            (Some(_), None) => bail!("--tls-cert needs --tls-key"),
            (None, Some(_)) => bail!("--tls-key needs --tls-cert"),
            (None, None) if clients.is_some() => bail!("--tls-client-ca needs --tls-cert and --tls-key"),
            (None, None) => Ok(None),
        }
    }
}
