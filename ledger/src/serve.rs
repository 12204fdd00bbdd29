//! Starting and stopping the service.

use std::{
    net::{SocketAddr, ToSocketAddrs},
    panic::{AssertUnwindSafe, catch_unwind},
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use counterfoil_service::{Machine, Network, bind, config::File, offer_backups, stop_signal};
use counterfoil_tlog::PolicyWitness;
use counterfoil_tls::ClientTls;

use crate::{
    Ledger, Pace, Settings, Setup, Tuning,
    access::Access,
    api::Api,
    core::Progress,
    cosign,
    redaction::RedactionOptions,
    storage::{bucket::BucketOptions, directory::DB},
    webhooks::{Webhook, Webhooks, public_url},
};

/// How long a stopping ledger waits for its last events to be witnessed.
const LAST_COSIGNATURE: Duration = Duration::from_secs(5);
/// The same where a standby may be waiting, which would see to it.
const HANDING_OVER: Duration = Duration::from_secs(1);

/// What `serve` is told.
#[derive(clap::Args)]
pub struct Options {
    /// The ledger's directory
    dir: PathBuf,
    /// The address for gRPC, HTTP and OTLP. Any but loopback needs authentication and TLS
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7420")]
    listen: String,
    /// A tlog-policy file: the witnesses to ask, with their URLs, and the quorum
    #[arg(long, value_name = "FILE", env = "COUNTERFOIL_POLICY")]
    policy: PathBuf,
    /// The authorities of the witnesses' certificates, in PEM [default: the system's]
    #[arg(long, value_name = "FILE")]
    witness_ca: Option<PathBuf>,
    /// The least time between two requests to the policy's witness NAME, such as community=5m [default: 1s, and none for a
    /// witness that checks goals]
    #[arg(long = "witness-pace", value_name = "NAME=DURATION")]
    paces: Vec<Pace>,
    /// The trust domain's bundle, in PEM, by which workloads' certificates are checked. It is read again when it changes
    #[arg(long, value_name = "FILE")]
    tls_client_ca: Option<PathBuf>,
    /// Revocation lists for workloads' certificates, in PEM. The file may be empty, and is read again when it changes
    #[arg(long, value_name = "FILE")]
    tls_client_crl: Option<PathBuf>,
    /// Listen beyond loopback without TLS, because a proxy in front provides it
    #[arg(long)]
    behind_tls_proxy: bool,
    /// Where people reach the console, for the links in webhooks [default: the address of --listen, if that is loopback]
    #[arg(long, value_name = "URL", value_parser = public_url)]
    public_url: Option<String>,
    /// Say, once, that the directory is an old copy that `backup` did not make, such as a disk snapshot, or has lost writes.
    /// Its API tokens are suspended until they are accepted
    #[arg(long)]
    restored: bool,
    #[command(flatten)]
    #[expect(missing_docs, reason = "a comment here would be the help's heading")]
    pub network: Network,
    #[command(flatten)]
    tuning: Tuning,
    #[command(flatten)]
    redaction: RedactionOptions,
    #[command(flatten)]
    bucket: BucketOptions,
}

impl Options {
    /// The tables that the configuration file may have besides these.
    pub fn tables() -> Vec<&'static str> {
        [Settings::TABLES, &["webhook"]].concat()
    }

    /// Whether people elsewhere reach a ledger on `addresses` by a name that it has not been told.
    fn lacks_public_url(&self, addresses: &[SocketAddr]) -> bool {
        let is_local = addresses.iter().all(|address| address.ip().to_canonical().is_loopback());
        self.public_url.is_none() && (self.behind_tls_proxy || !is_local)
    }

    /// The addresses to listen on. A name is resolved once, so that what is checked is what is bound.
    fn addresses(&self) -> Result<Vec<SocketAddr>> {
        let all = self.listen.to_socket_addrs();
        Ok(all.with_context(|| format!("cannot listen on {}; give HOST:PORT with --listen", self.listen))?.collect())
    }

    /// Refuses to listen on `addresses` if that would let strangers in, or show them what passes.
    fn check_exposure(&self, addresses: &[SocketAddr], is_authenticating: bool, is_https: bool) -> Result<()> {
        let Some(address) = addresses.iter().find(|address| !address.ip().to_canonical().is_loopback()) else {
            ensure!(
                is_authenticating || !self.behind_tls_proxy,
                "with no authentication, a proxy would let anyone in. Make a token with `counterfoil-ledger token create`, or put \
                 [[workload]] or [oidc] into the file of --config"
            );
            return Ok(());
        };
        ensure!(
            is_authenticating,
            "with no authentication the ledger listens only on loopback, and {address} is not. Make a token with \
             `counterfoil-ledger token create {} --name NAME --role ROLE`, or put [[workload]] or [oidc] into the file of --config",
            self.dir.display()
        );
        ensure!(
            is_https,
            "on {address}, tokens and content would cross the network in the clear. Give --tls-cert and --tls-key, or \
             --behind-tls-proxy"
        );
        Ok(())
    }
}

fn policy(path: &Path) -> Result<counterfoil_tlog::Policy> {
    let read = || anyhow::Ok(counterfoil_text::read_settings(path)?.parse()?);
    read().with_context(|| format!("cannot read the policy {}", path.display()))
}

/// Serves until SIGTERM or SIGINT.
pub fn serve(options: &Options, file: &File) -> Result<()> {
    let (settings, webhooks) = (Settings::read(file)?, Webhook::read_all(file)?);
    let is_https = options.network.tls_cert.is_some() || options.behind_tls_proxy;
    let (tls, tuning) =
        (options.network.tls(options.tls_client_ca.clone(), options.tls_client_crl.clone())?, options.tuning);
    let access =
        Access::new(&options.dir, settings, tls.clone().filter(|_| options.tls_client_ca.is_some()), is_https)?;
    let (addresses, bucket) = (options.addresses()?, options.bucket.connect()?);
    // A new machine has yet to learn from its bucket that it authenticates.
    options.check_exposure(&addresses, access.is_on() || bucket.is_some(), is_https)?;
    ensure!(
        webhooks.is_empty() || !options.lacks_public_url(&addresses),
        "[[webhook]] needs `public-url`, at which people reach the console, such as https://ledger.example.com:7420"
    );
    let witnesses =
        options.witness_ca.clone().map_or(Ok(ClientTls::default()), |ca| ClientTls::default().trusting(ca, None))?;
    let (policy, redactor) = (policy(&options.policy)?, options.redaction.redactor()?);
    let runtime = tokio::runtime::Runtime::new()?;
    let (ledger, sequencer) = Ledger::open(Setup {
        machine: Machine::local(),
        scheduler: Arc::new(runtime.handle().clone()),
        path: &options.dir,
        policy,
        connect: &|PolicyWitness { url, .. }, origin| {
            let _inside = runtime.enter();
            url.as_ref().map(|url| cosign::connect(url, origin, &witnesses)).transpose()
        },
        paces: &options.paces,
        bucket,
        is_restored: options.restored,
        tuning,
        redactor,
    })?;
    let sharing = access.open_tokens(&ledger.replica, options.restored)?;
    options.check_exposure(&addresses, access.is_on(), is_https)?;
    let (socket, replica) = (runtime.block_on(bind(&addresses[..], &options.listen))?, ledger.replica.clone());
    // A ledger that answers and cannot write is worse than one that its supervisor starts again.
    let run = move || catch_unwind(AssertUnwindSafe(|| sequencer.run())).unwrap_or_else(|_| std::process::abort());
    let sequencer = thread::Builder::new().name("sequencer".into()).spawn(run)?;
    let served = runtime.block_on(async {
        let (stopping, reader) = (stop_signal()?, ledger.reader.clone());
        let own_url = format!("{}://{}", if is_https { "https" } else { "http" }, socket.local_addr()?);
        let webhooks = Webhooks::start(&ledger, webhooks, options.public_url.clone().unwrap_or(own_url)).await;
        tokio::spawn(webhooks.clone().run());
        ledger.tasks(&stopping).into_iter().for_each(|task| drop(tokio::spawn(task)));
        sharing.into_iter().for_each(|sharing| drop(tokio::spawn(sharing.run())));
        ledger.witnesses.heard().await;
        offer_backups(&replica.storage.directory, move |into| {
            // A copy from just before a checkpoint would be behind its witnesses without lacking any event.
            tokio::runtime::Handle::current().block_on(reader.catch_up());
            reader.replica.storage.store.snapshot(&into.join(DB))
        });
        let api = Api::new(ledger.clone(), access, tls.clone(), stopping.clone());
        tokio::select! {
            served = api.server(webhooks.clone()).serve(socket, &options.network, tls, stopping) => served?,
            () = ledger.failed() => bail!("the store is too damaged to go on with; the next start mends it or says what to do"),
        }
        let is_done = |progress: &Progress| progress.witnessed.commit >= progress.committed || progress.is_standby;
        replica.within(if replica.storage.bucket.is_some() { HANDING_OVER } else { LAST_COSIGNATURE }, is_done).await;
        webhooks.store_briefly().await;
        Ok(())
    });
    // The sequencer ends with the last handle to it.
    drop((runtime, ledger));
    sequencer.join().map_err(|_| anyhow!("the sequencer failed"))?;
    replica.resign();
    served
}
