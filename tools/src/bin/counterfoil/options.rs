//! The options that all commands share: where the services are, and whom to trust.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::{ArgMatches, ValueEnum, parser::ValueSource};
use counterfoil::{ClientTls, Credentials, Ledger, Witness};
use counterfoil_tlog::{GoalKey, Policy};

/// It is no flag, since other users of a machine can read command lines.
const TOKEN: &str = "COUNTERFOIL_TOKEN";
/// The variables that let a program write as this one.
pub const CREDENTIALS: [&str; 5] =
    [TOKEN, "COUNTERFOIL_KEY", "COUNTERFOIL_TOKEN_FILE", "COUNTERFOIL_TLS_CERT", "COUNTERFOIL_TLS_KEY"];

fn token() -> Option<String> {
    std::env::var(TOKEN).ok().filter(|token| !token.is_empty())
}

/// `path` from the root and with no `..`, as the Python and TypeScript clients write it. Links stay, since rotation repoints them.
fn plain_path(path: &Path) -> std::io::Result<PathBuf> {
    let mut plain = PathBuf::new();
    for part in std::path::absolute(path)?.components() {
        if part == Component::ParentDir { _ = plain.pop() } else { plain.push(part) }
    }
    Ok(plain)
}

#[derive(clap::Args)]
#[command(next_help_heading = "Services and trust")]
pub struct Options {
    /// The ledger. For one with standbys, all their URLs with commas between
    #[arg(
        long,
        global = true,
        value_name = "URL",
        env = "COUNTERFOIL_LEDGER",
        default_value = "http://127.0.0.1:7420"
    )]
    ledger: String,
    /// The witness [default: those of the policy, or http://127.0.0.1:7421]
    #[arg(long, global = true, value_name = "URL", env = "COUNTERFOIL_WITNESS")]
    witness: Option<String>,
    /// A tlog-policy file: the keys that you trust
    #[arg(long, global = true, value_name = "FILE", env = "COUNTERFOIL_POLICY")]
    policy: Option<PathBuf>,
    /// The ledger's name, by which a witness knows it [default: the policy's log]
    #[arg(long, global = true, value_name = "NAME", env = "COUNTERFOIL_ORIGIN")]
    origin: Option<String>,
    /// A file with an API token or an OIDC token [default: the token in COUNTERFOIL_TOKEN]
    #[arg(long, global = true, value_name = "FILE", env = "COUNTERFOIL_TOKEN_FILE")]
    token_file: Option<PathBuf>,
    /// The authorities of the ledger's certificate, in PEM [default: the system's]
    #[arg(long, global = true, value_name = "FILE", env = "COUNTERFOIL_TLS_CA")]
    tls_ca: Option<PathBuf>,
    /// The SPIFFE id that the ledger's certificate must have, in place of its host name
    #[arg(long, global = true, value_name = "ID", env = "COUNTERFOIL_TLS_SERVER_ID")]
    tls_server_id: Option<String>,
    /// A workload's own certificate, in PEM. It is read again when it changes
    #[arg(long, global = true, value_name = "FILE", env = "COUNTERFOIL_TLS_CERT")]
    tls_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, global = true, value_name = "FILE", env = "COUNTERFOIL_TLS_KEY")]
    tls_key: Option<PathBuf>,
    /// The authorities of the witnesses' certificates, in PEM [default: the system's]
    #[arg(long, global = true, value_name = "FILE", env = "COUNTERFOIL_WITNESS_CA")]
    witness_ca: Option<PathBuf>,
    /// Whether the command line itself names a witness and no ledger.
    #[arg(skip)]
    pub names_only_witness: bool,
}

/// Whom to ask.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Source {
    Ledger,
    Witness,
}

impl Options {
    pub fn noting(self, matches: &ArgMatches) -> Self {
        let is_typed = |name| matches.value_source(name) == Some(ValueSource::CommandLine);
        Self { names_only_witness: is_typed("witness") && !is_typed("ledger"), ..self }
    }

    /// The URL that `--witness` gives.
    pub fn witness_url(&self) -> Option<&str> {
        self.witness.as_deref()
    }

    pub fn ledger_url(&self) -> &str {
        &self.ledger
    }

    fn credentials(&self) -> Result<Credentials> {
        let tls = match (self.tls_ca.clone(), self.tls_server_id.clone()) {
            (Some(authorities), id) => ClientTls::default().trusting(authorities, id)?,
            (None, Some(_)) => bail!("--tls-server-id needs --tls-ca, the trust domain's bundle"),
            (None, None) => ClientTls::default(),
        };
        let credentials = Credentials::new(match (self.tls_cert.clone(), self.tls_key.clone()) {
            (Some(certificate), Some(key)) => tls.showing(certificate, key)?,
            (None, None) => tls,
            _ => bail!("give both --tls-cert and --tls-key, or neither"),
        });
        Ok(match (self.token_file.clone(), token()) {
            (Some(file), _) => credentials.with_token_file(file)?,
            (None, Some(token)) => credentials.with_token(token).context(TOKEN)?,
            (None, None) => credentials,
        })
    }

    /// Where its credentials come from, as a spool's files say it.
    pub fn credential_source(&self) -> Result<String> {
        let named = |kind, path: &PathBuf| plain_path(path).map(|path| format!("{kind}:{}", path.display()));
        let file = self.token_file.as_ref().map(|path| named("token-file", path)).transpose()?;
        let token = file.or_else(|| token().map(|token| format!("token:{}", counterfoil::spool::digest(&token))));
        let certificate = self.tls_cert.as_ref().map(|path| named("certificate", path)).transpose()?;
        Ok(Vec::from_iter(token.into_iter().chain(certificate)).join(" "))
    }

    /// Whether it shows the ledger anything that says who it is.
    pub fn has_credential(&self) -> bool {
        self.token_file.is_some() || self.tls_cert.is_some() || token().is_some()
    }

    pub async fn ledger(&self) -> Result<Ledger> {
        Ok(Ledger::connect(&self.ledger, self.credentials()?).await?)
    }

    /// The ledger, which need not be there yet.
    pub fn lazy_ledger(&self) -> Result<Ledger> {
        Ok(Ledger::new(&self.ledger, self.credentials()?)?)
    }

    /// The witness at `url`, asked about the ledger named `origin`.
    pub fn witness(&self, url: &str, origin: &str) -> Result<Witness> {
        let tls =
            self.witness_ca.clone().map_or(Ok(ClientTls::default()), |ca| ClientTls::default().trusting(ca, None))?;
        Ok(Witness::new(url, origin, &tls)?)
    }

    pub fn optional_policy(&self) -> Result<Option<Policy>> {
        let Some(path) = &self.policy else { return Ok(None) };
        let now = counterfoil_proto::time::now().seconds as u64;
        let read = || anyhow::Ok(counterfoil_text::read_settings(path)?.parse::<Policy>()?.at(now));
        read().map(Some).with_context(|| format!("cannot read the policy {}", path.display()))
    }

    pub fn policy(&self) -> Result<Policy> {
        self.optional_policy()?.context("say whose keys you trust, with --policy FILE or COUNTERFOIL_POLICY. `counterfoil policy` gets one from a witness, and \
 `counterfoil up` writes one into its folder")
    }

    pub fn origin(&self) -> Result<String> {
        if let Some(origin) = &self.origin {
            return Ok(origin.clone());
        }
        let policy = self
            .optional_policy()?
            .context("a witness follows many ledgers; name yours with --policy FILE or --origin NAME")?;
        match policy.logs() {
            [first, rest @ ..] if rest.iter().all(|log| log.key.name() == first.key.name()) => {
                Ok(first.key.name().to_owned())
            }
            _ => bail!("the policy does not list exactly one ledger; name yours with --origin NAME"),
        }
    }

    /// The witnesses that keep goals, the one to ask first in front. There is at least one.
    pub fn witnesses(&self) -> Result<Vec<Witness>> {
        self.witnesses_of(&self.origin()?)
    }

    /// The same for a ledger that is named by other means.
    pub fn witnesses_of(&self, origin: &str) -> Result<Vec<Witness>> {
        let policy = self.optional_policy()?;
        let listed = policy.iter().flat_map(Policy::witnesses).filter(|witness| witness.checks_goals());
        let others =
            listed.filter_map(|witness| witness.url.as_deref()).filter(|url| Some(*url) != self.witness.as_deref());
        let mut urls: Vec<&str> = self.witness.as_deref().into_iter().chain(others).collect();
        urls.extend(urls.is_empty().then_some("http://127.0.0.1:7421"));
        urls.into_iter().map(|url| self.witness(url, origin)).collect()
    }
}

/// The key for which `name` stands at `witness`. As at the ledger, a key wins over an id that looks like one.
pub async fn goal_key(witness: &Witness, name: &str) -> Result<GoalKey, counterfoil::Error> {
    if let Some(Ok(key)) = name.strip_prefix(GoalKey::PREFIX).map(str::parse) {
        return Ok(key);
    }
    match name.parse() {
        Ok(key) if witness.checkpoint(Some(key)).await?.claim().size > 0 => Ok(key),
        _ => Ok(GoalKey::of(name)),
    }
}
