//! `append --proofs`: saving the proofs that come with witnessed acknowledgements.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, ensure};
use counterfoil_proto::ledger::Stored;
use counterfoil_tlog::{EventProof, GoalKey, Policy};

use crate::options::Options;

/// A folder with a file for each event.
pub struct Proofs {
    folder: PathBuf,
    policy: Option<Policy>,
}

impl Proofs {
    pub fn open(folder: PathBuf, options: &Options) -> Result<Self> {
        fs::create_dir_all(&folder).with_context(|| format!("cannot make the folder {}", folder.display()))?;
        Ok(Self { folder, policy: options.optional_policy()? })
    }

    /// Saves the proof of an event that is `stored` in `goal`, if it holds, and says where. Only a policy can check its signatures.
    pub fn save(&self, goal: &str, stored: &Stored) -> Result<PathBuf> {
        ensure!(!stored.proof.is_empty(), "the ledger has sent none, and may be too old to");
        let (proof, key) = (stored.proof.parse::<EventProof>()?, GoalKey::of(goal));
        match &self.policy {
            Some(policy) => drop(proof.verify(&policy.at(counterfoil_proto::time::now().seconds as u64))?),
            None => proof.verify_paths()?,
        }
        let place = (proof.head.goal, proof.index, &proof.leaf.0[..]);
        ensure!(place == (key, stored.index.into(), &stored.leaf_hash[..]), "it is that of another event");
        let path = self.folder.join(format!("{key}-{}.tlog-proof", stored.index));
        fs::write(&path, &stored.proof).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }
}
