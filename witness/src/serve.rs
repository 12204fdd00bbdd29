//! Starting the service.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Result;
use counterfoil_service::{Machine, Network, Server, bind, offer_backups, stop_signal};
use counterfoil_witness_proto::{DESCRIPTORS, witness_service_server::SERVICE_NAME};

use crate::{Origins, Witness, grpc, http, verifier};

/// The largest push, which is also what gRPC allows by default, and the largest other request.
const PUSH_BYTES: usize = 4 << 20;
const REQUEST_BYTES: usize = 1 << 20;
/// How often a store is opened again after a failed write, even if no further write comes.
const RECOVERY_INTERVAL: Duration = Duration::from_secs(5);

/// What `serve` is told.
#[derive(clap::Args)]
pub struct Options {
    /// The witness's directory
    dir: PathBuf,
    /// The address for gRPC and HTTP
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7421")]
    listen: String,
    /// The page that is served at /verify, with this witness's keys put in [default: ../share/counterfoil/verify.html, from this program]
    #[arg(long, value_name = "FILE")]
    verifier: Option<PathBuf>,
    #[command(flatten)]
    origins: Origins,
    #[command(flatten)]
    #[expect(missing_docs, reason = "a comment here would be the help's heading")]
    pub network: Network,
}

/// Serves until SIGTERM or SIGINT.
#[tokio::main]
pub async fn serve(Options { dir, listen, verifier, origins, network }: Options) -> Result<()> {
    let verifier = verifier::locate(verifier)?;
    let (tls, witness) = (network.tls(None, None)?, Arc::new(Witness::open(&Machine::local(), &dir, origins)?));
    let (served, measured) = (witness.clone(), witness.clone());
    offer_backups(&witness.directory, move |into| served.snapshot(into));
    tokio::spawn(keep_recovering(witness.clone()));
    let server = Server {
        grpc: grpc::routes(witness.clone()),
        services: &[SERVICE_NAME],
        descriptors: vec![DESCRIPTORS],
        http: http::routes(witness.clone(), verifier),
        guard: Box::new(|routes| routes),
        largest: |path| if path.ends_with("/Push") { PUSH_BYTES } else { REQUEST_BYTES },
        streams: &[],
        refuse: |_, status| http::refuse(&status),
        trouble: Arc::new(move || witness.trouble()),
        measure: Arc::new(move |_, metrics| measured.measure(metrics)),
    };
    server.serve(bind(&listen, &listen).await?, &network, tls, stop_signal()?).await
}

async fn keep_recovering(witness: Arc<Witness>) {
    loop {
        tokio::time::sleep(RECOVERY_INTERVAL).await;
        let witness = witness.clone();
        drop(tokio::task::spawn_blocking(move || witness.recover()).await);
    }
}
