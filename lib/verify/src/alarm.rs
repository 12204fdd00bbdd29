//! Checking a witness's alarm with the ledger's key alone. A witness may lie too, so an alarm counts only if no honest ledger could
//! have signed what it holds.

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use counterfoil_record::rebuild_root;
use counterfoil_tlog::{
    Checkpoint, Hash, Head, Note, Policy, Signature, SignedCheckpoint, TlogProof,
    merkle::{self, Frontier},
};
use counterfoil_witness_proto::PushRequest;
use prost::Message;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{Failure, Report};

/// The largest push in base64, and room for the rest.
const FILE_BYTES: usize = 8 << 20;

/// An alarm as a witness gives it. docs/formats.md describes the fields.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Alarm {
    /// What the witness calls it.
    pub id: String,
    time: String,
    origin: String,
    kind: String,
    /// The witness's own words.
    pub message: String,
    goal: Option<String>,
    earlier_checkpoint: Option<String>,
    checkpoint: String,
    heads: Vec<String>,
    frontier: Vec<String>,
    consistency: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    push: Option<String>,
}

/// A push of which the ledger has signed every byte.
struct Push {
    old_size: u64,
    growths: Vec<(Head, Vec<Hash>)>,
}

fn hashes(texts: &[String]) -> Result<Vec<Hash>, Failure> {
    Ok(texts.iter().map(|text| text.parse()).collect::<Result<_, _>>()?)
}

fn unproven<T>(why: &str) -> Result<T, Failure> {
    Err(format!("the alarm proves nothing: {why}").into())
}

impl Alarm {
    /// Reads the JSON of one alarm.
    pub fn read(file: impl Read) -> Result<Self, Failure> {
        let text = counterfoil_text::read(file, FILE_BYTES).map_err(|why| why.to_string())?;
        Ok(serde_json::from_str(&text)
            .map_err(|why| format!("it is not an alarm as a witness gives it: {:.300}", why.to_string()))?)
    }

    /// The same alarm with the `push` that the witness refused, as protobuf.
    #[must_use]
    pub fn with_push(self, push: &[u8]) -> Self {
        Self { push: Some(BASE64_STANDARD.encode(push)), ..self }
    }

    /// What the ledger has done, in words, if the alarm proves that.
    pub fn verify(&self, policy: &Policy) -> Result<String, Failure> {
        let signed = |text: &String| {
            let signed: SignedCheckpoint = text.parse()?;
            policy.verify_log(&signed)?;
            match signed.claim().origin == self.origin {
                true => Ok(signed.claim().clone()),
                false => unproven("a checkpoint is of another ledger"),
            }
        };
        let (refused, earlier) = (signed(&self.checkpoint)?, self.earlier_checkpoint.as_ref().map(signed).transpose()?);
        match self.kind.as_str() {
            "forked-log" => {
                let empty = || Checkpoint { size: 0, root: Hash::empty_root(), ..refused.clone() };
                self.fork(&earlier.unwrap_or_else(empty), &refused, policy)
            }
            "shrunk-goal" | "rewritten-goal" => self.of_goal(&refused, policy),
            other => {
                Err(Failure::Unable(format!("this release knows no alarm of the kind {other:.64}; use a newer one")))
            }
        }
    }

    /// What `verify` says of an alarm that is true.
    pub fn report(&self, policy: &Policy) -> Result<Report, Failure> {
        let offence = self.verify(policy)?;
        let rows = vec![
            ("Ledger", self.origin.clone()),
            ("Proof", "the ledger's own signatures; no witness has to be trusted".into()),
            ("Meaning", "the ledger lied, its key was stolen, or it was restored from a backup and went on".into()),
        ];
        let json = json!({"kind": "alarm", "origin": self.origin, "id": self.id, "offence": offence});
        Ok(Report::new(format!("the ALARM is true: {offence}"), rows, json))
    }

    fn frontier(&self, size: u64) -> Result<Frontier, Failure> {
        Frontier::of(size, hashes(&self.frontier)?)
            .map_or_else(|| unproven("it lacks the hashes that tie the two trees together"), Ok)
    }

    fn push(&self, checkpoint: &Checkpoint, policy: &Policy) -> Result<Push, Failure> {
        let lacking = || {
            format!("the alarm lacks its push. Get it whole from the witness, at ORIGIN_HASH/alarms/{:.64}", self.id)
        };
        let bytes = BASE64_STANDARD.decode(self.push.as_ref().ok_or_else(|| Failure::Unable(lacking()))?);
        let request =
            bytes.ok().and_then(|bytes| PushRequest::decode(&bytes[..]).ok()).ok_or("its push cannot be read")?;
        let note =
            Note { text: request.statement(checkpoint), signatures: Signature::parse_lines(&request.signature)? };
        let mut keys = policy.logs().iter().map(|log| &log.key).filter(|key| key.name() == checkpoint.origin);
        if !keys.any(|key| matches!(key.check(&note), Ok(Some(_)))) {
            return unproven("the ledger did not sign its push");
        }
        let growths =
            request.growths.iter().map(|growth| Ok((Head::decode(&growth.head)?, Hash::split(&growth.leaves)?)));
        Ok(Push { old_size: request.old_size, growths: growths.collect::<Result<_, Failure>>()? })
    }

    fn fork(&self, earlier: &Checkpoint, refused: &Checkpoint, policy: &Policy) -> Result<String, Failure> {
        let (has_earlier, has_refused) = match refused.size.cmp(&earlier.size) {
            std::cmp::Ordering::Equal => (true, earlier.root == refused.root),
            std::cmp::Ordering::Less => {
                let (then, path) = (self.frontier(refused.size)?.root(), hashes(&self.consistency)?);
                let is_tied =
                    merkle::verify_consistency((refused.size, &then), (earlier.size, &earlier.root), &path).is_ok();
                (is_tied, !is_tied || then == refused.root)
            }
            std::cmp::Ordering::Greater => {
                let Push { old_size, growths } = self.push(refused, policy)?;
                let mut log = self.frontier(old_size)?;
                let shared = earlier
                    .size
                    .checked_sub(old_size)
                    .and_then(|count| growths.split_at_checked(count.try_into().ok()?));
                let Some((shared, later)) = shared else {
                    return unproven("its push does not meet the earlier checkpoint");
                };
                let mut grow = |growths: &[(Head, Vec<Hash>)]| {
                    growths.iter().for_each(|(head, _)| log.push(head.leaf(), |_, _| ()));
                    log.root()
                };
                (grow(shared) == earlier.root, grow(later) == refused.root)
            }
        };
        let (old, new) = (earlier.size, refused.size);
        match (has_earlier, has_refused) {
            (true, true) => unproven("the two checkpoints are one history"),
            // Either root vouches for the frontier, and so speaks against the other.
            (true, false) => {
                Ok(format!("the ledger signed a root log of size {new} that does not fit the one of size {old}"))
            }
            (false, true) if new > old => {
                Ok(format!("the ledger signed a root log of size {new} that does not continue the one of size {old}"))
            }
            (false, _) => unproven("its hashes belong to neither checkpoint"),
        }
    }

    fn of_goal(&self, refused: &Checkpoint, policy: &Policy) -> Result<String, Failure> {
        let logged = |text: &String| {
            let TlogProof { extra, index, path, .. } = text.parse()?;
            let head = Head::decode(&extra)?;
            merkle::verify_inclusion(&head.leaf(), index, refused.size, &path, &refused.root)?;
            Ok((head, index))
        };
        let (earlier, (later, position)) = match self.heads.iter().map(logged).collect::<Result<Vec<_>, Failure>>()?[..]
        {
            [(later, position)] => (Head { size: 0, root: Hash::empty_root(), ..later }, (later, position)),
            [(earlier, first), later] if earlier.goal == later.0.goal && first < later.1 => (earlier, later),
            _ => return unproven("its heads are not two of one goal, in order"),
        };
        let (goal, had, has) = (later.goal, earlier.size, later.size);
        if has <= had {
            return Ok(format!("the ledger logged the goal {goal} with size {had}, and later with size {has}"));
        }
        let Push { old_size, growths } = self.push(refused, policy)?;
        let pushed = position.checked_sub(old_size).and_then(|at| growths.get(usize::try_from(at).ok()?));
        let Some((_, leaves)) = pushed.filter(|(head, _)| *head == later) else {
            return unproven("its push does not have that head");
        };
        let is_false = match has.checked_sub(leaves.len() as u64) {
            _ if leaves.is_empty() => true,
            None => true,
            Some(0) => {
                rebuild_root(leaves) != later.root || had > 0 && rebuild_root(&leaves[..had as usize]) != earlier.root
            }
            Some(before) if before == had => {
                let mut tree = self.frontier(had)?;
                let is_tied = tree.root() == earlier.root;
                leaves.iter().for_each(|leaf| tree.push(*leaf, |_, _| ()));
                is_tied && tree.root() != later.root
            }
            // Another head of the goal may lie between the two, which the witness has kept back.
            Some(_) => return unproven("the pushed leaves do not begin where the earlier head ends"),
        };
        match is_false {
            true => {
                Ok(format!("the ledger logged the goal {goal} with size {has}, which is no growth of its size {had}"))
            }
            false => unproven("nothing in it shows that the goal did more than grow"),
        }
    }
}
