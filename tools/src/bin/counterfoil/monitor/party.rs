//! The ledger and each witness, as sources of checkpoints and of proofs between them.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use counterfoil::{Error, Witness};
use counterfoil_proto::ledger::{GetCheckpointRequest, GetConsistencyProofRequest};
use counterfoil_tlog::{Checkpoint, GOALS_SUFFIX, Hash, Policy, SignedCheckpoint, VerifierKey, merkle};
use counterfoil_verify::alarm::Alarm;
use tokio::time::timeout;

use crate::{alarms, options::Options};

const PATIENCE: Duration = Duration::from_secs(10);

pub struct Party<'a> {
    /// `the ledger`, or `witness NAME`.
    pub name: String,
    /// Names its files in the monitor's directory.
    pub stem: String,
    origin: &'a str,
    source: Source<'a>,
}

enum Source<'a> {
    Ledger(&'a Options),
    Witness(Witness, &'a VerifierKey),
}

impl<'a> Party<'a> {
    /// The witnesses, then the ledger. Asked in that order, an honest ledger is never behind a witness.
    pub fn all(policy: &'a Policy, origin: &'a str, options: &'a Options) -> Result<Vec<Self>> {
        let mut parties = Vec::new();
        for witness in policy.witnesses() {
            let only = options.witness_url().filter(|_| policy.witnesses().len() == 1);
            let url = only.or(witness.url.as_deref()).with_context(|| {
                format!("the policy gives no URL for witness {}; put one after its key", witness.name)
            })?;
            let safe_name = witness.name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            let stem = format!("{safe_name:.40}-{:.8}", Hash(*witness.key.public_key()).hex());
            let source = Source::Witness(options.witness(url, origin)?, &witness.key);
            parties.push(Self { name: format!("witness {}", witness.name), stem, origin, source });
        }
        parties.push(Self {
            name: "the ledger".into(),
            stem: "ledger".into(),
            origin,
            source: Source::Ledger(options),
        });
        Ok(parties)
    }

    /// Whether it is the witness that the policy calls `name`.
    pub fn is_witness(&self, name: &str) -> bool {
        self.name.strip_prefix("witness ") == Some(name)
    }

    pub fn is_ledger(&self) -> bool {
        matches!(self.source, Source::Ledger(_))
    }

    /// Its latest checkpoint, with the signatures checked. `None` from a witness that says it has cosigned nothing.
    pub async fn checkpoint(&self, policy: &Policy) -> Result<Option<SignedCheckpoint>> {
        let signed: SignedCheckpoint = match &self.source {
            Source::Ledger(options) => {
                let ask = async {
                    anyhow::Ok(
                        options
                            .ledger()
                            .await?
                            .rpc()
                            .get_checkpoint(GetCheckpointRequest {})
                            .await
                            .map_err(Error::from)?,
                    )
                };
                timeout(PATIENCE, ask).await??.into_inner().latest.parse()?
            }
            Source::Witness(witness, key) => match witness.checkpoint(None).await {
                Err(error) if error.is_unknown_to_witness() => return Ok(None),
                answer => Some(answer?)
                    .filter(|signed| matches!(key.check(signed.note()), Ok(Some(_))))
                    .context("its checkpoint lacks its cosignature")?,
            },
        };
        ensure!(signed.claim().origin == self.origin, "its checkpoint is that of {:?}", signed.claim().origin);
        policy.verify_log(&signed)?;
        Ok(Some(signed))
    }

    /// The root that the tree of `larger` had at `size`, if this party can prove it.
    pub async fn root_within(&self, larger: &Checkpoint, size: u64) -> Option<Hash> {
        let (root, path) = match &self.source {
            Source::Ledger(options) => {
                let request = GetConsistencyProofRequest { goal: String::new(), old_size: size, new_size: larger.size };
                let ask = async { options.ledger().await.ok()?.rpc().get_consistency_proof(request).await.ok() };
                let proof = timeout(PATIENCE, ask).await.ok()??.into_inner();
                (Hash::try_from(&proof.old_root[..]).ok()?, Hash::split(&proof.hashes.concat()).ok()?)
            }
            Source::Witness(witness, _) => {
                (witness.root(None, size).await.ok()?, witness.consistency(None, size, larger.size).await.ok()?)
            }
        };
        merkle::verify_consistency((size, &root), (larger.size, &larger.root), &path).ok().map(|()| root)
    }

    /// The alarms of a witness that checks goals. Other makers' witnesses have no such route, so a plain one may fail.
    pub async fn alarms(&self) -> Result<Vec<serde_json::Value>, Error> {
        match &self.source {
            Source::Witness(witness, key) if key.name().ends_with(GOALS_SUFFIX) => witness.alarms().await,
            Source::Witness(witness, _) => Ok(witness.alarms().await.unwrap_or_default()),
            Source::Ledger(_) => Ok(Vec::new()),
        }
    }

    /// One of those, with all that proves it.
    pub async fn complete(&self, listed: serde_json::Value) -> Result<Alarm> {
        let Source::Witness(witness, _) = &self.source else { bail!("a ledger raises no alarm") };
        Ok(alarms::complete(witness, listed).await?)
    }
}
