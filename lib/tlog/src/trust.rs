//! Holding checkpoints against a policy. Only this module can make a [`Witnessed`] or a [`GoalSeen`], so code that
//! takes one cannot have skipped the check.

use std::time::Duration;

use crate::{Checkpoint, Error, GoalKey, Head, Note, Policy, Signature, SignedCheckpoint};

/// How far two clocks may differ before one of them must be wrong.
pub const CLOCK_SKEW: Duration = Duration::from_secs(300);

impl Signature {
    /// Whether it claims to be a cosignature from further ahead of `now`, in seconds since 1970, than clocks may differ.
    pub fn is_from_the_future(&self, now: u64) -> bool {
        self.as_cosignature().is_some_and(|(_, time)| time.saturating_sub(now) > CLOCK_SKEW.as_secs())
    }
}

/// A cosignature that verified.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cosigned {
    /// The witness's position in [`Policy::witnesses`].
    pub witness: usize,
    /// The name of its key.
    pub name: String,
    /// When it signed, in seconds since 1970.
    pub time: u64,
}

/// A checkpoint that a trusted log signed and that a quorum of witnesses cosigned.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Witnessed {
    checkpoint: Checkpoint,
    cosigned: Vec<Cosigned>,
    time: Option<u64>,
    ignored: usize,
}

impl Witnessed {
    /// What they signed.
    pub fn checkpoint(&self) -> &Checkpoint {
        &self.checkpoint
    }

    /// The policy's witnesses that cosigned, the earliest first.
    pub fn cosigned(&self) -> &[Cosigned] {
        &self.cosigned
    }

    /// When the quorum was complete: all in the tree is older than this. `None` if the policy asks for no witness.
    pub fn time(&self) -> Option<u64> {
        self.time
    }

    /// How many signature lines are by keys that the policy does not have, and so mean nothing.
    pub fn ignored(&self) -> usize {
        self.ignored
    }
}

/// A goal checkpoint, held against a policy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GoalSeen {
    head: Head,
    cosigned: Vec<Cosigned>,
    whole_as_of: Option<u64>,
    ignored: usize,
}

impl GoalSeen {
    /// The largest tree that the witnesses had seen for the goal. Size 0 means that they did not know it.
    pub fn head(&self) -> &Head {
        &self.head
    }

    /// The policy's witnesses that say so, the earliest first.
    pub fn cosigned(&self) -> &[Cosigned] {
        &self.cosigned
    }

    /// The time up to which no larger tree for this goal can have been witnessed, because every quorum includes one of
    /// these witnesses. `None` if a quorum can be met without them.
    pub fn whole_as_of(&self) -> Option<u64> {
        self.whole_as_of
    }

    /// How many signature lines are by keys that the policy does not have, and so mean nothing.
    pub fn ignored(&self) -> usize {
        self.ignored
    }
}

impl Policy {
    /// The same policy for a verifier whose clock says `now`, in seconds since 1970. It counts no cosignature from the future.
    #[must_use]
    pub fn at(&self, now: u64) -> Self {
        let mut policy = self.clone();
        policy.now = Some(now);
        policy
    }

    /// Checks that one of the policy's logs signed `signed`, and a quorum of its witnesses.
    pub fn verify(&self, signed: &SignedCheckpoint) -> Result<Witnessed, Error> {
        self.verify_log(signed)?;
        let cosigned = self.cosigners(signed, false)?;
        let makes_quorum = |some: &[Cosigned]| self.is_met(|witness| some.iter().any(|c| c.witness == witness));
        let Some(needed) = (0..=cosigned.len()).find(|count| makes_quorum(&cosigned[..*count])) else {
            self.refuse_future(signed)?;
            let names: Vec<&str> = cosigned.iter().map(|c| c.name.as_str()).collect();
            let who =
                if names.is_empty() { "none of its witnesses".into() } else { format!("only {}", names.join(", ")) };
            return Err(Error::Untrusted(format!("the policy's quorum is not met: {who} cosigned the checkpoint")));
        };
        let time = cosigned[..needed].last().map(|last| last.time);
        Ok(Witnessed { checkpoint: signed.claim().clone(), cosigned, time, ignored: self.strangers(signed) })
    }

    /// Checks only that one of the policy's logs signed `signed`.
    pub fn verify_log(&self, signed: &SignedCheckpoint) -> Result<(), Error> {
        self.verify_note(&signed.claim().origin, signed.note(), "checkpoint")
    }

    /// Checks that the policy's log named `origin` signed `note`, which is a `what`.
    pub(crate) fn verify_note(&self, origin: &str, note: &Note, what: &str) -> Result<(), Error> {
        let keys: Vec<_> = self.logs().iter().map(|log| &log.key).filter(|key| key.name() == origin).collect();
        if keys.is_empty() {
            return Err(Error::Untrusted(format!(
                "the policy trusts no log named {origin:?}; check that it is that ledger's policy"
            )));
        }
        let mut signed_by_log = false;
        for key in keys {
            signed_by_log |= key.check(note)?.is_some();
        }
        if !signed_by_log {
            return Err(Error::Untrusted(format!("the policy's key for {origin:?} did not sign the {what}")));
        }
        Ok(())
    }

    /// Checks that `signed` is a goal checkpoint of `goal` in the ledger `origin`, and who of the policy cosigned it.
    pub fn verify_goal(&self, signed: &SignedCheckpoint, origin: &str, goal: GoalKey) -> Result<GoalSeen, Error> {
        let claim = signed.claim();
        let head = Head { goal, size: claim.size, root: claim.root };
        if *claim != head.goal_checkpoint(origin) {
            return Err(Error::BadProof("the goal checkpoint is that of another goal or another ledger".into()));
        }
        let cosigned = self.cosigners(signed, true)?;
        let blocks_quorum = |some: &[Cosigned]| !self.is_met(|witness| some.iter().all(|c| c.witness != witness));
        let latest = (0..cosigned.len()).rev().find(|first| blocks_quorum(&cosigned[*first..]));
        if latest.is_none() {
            self.refuse_future(signed)?;
        }
        Ok(GoalSeen {
            head,
            whole_as_of: latest.map(|first| cosigned[first].time),
            cosigned,
            ignored: self.strangers(signed),
        })
    }

    /// Refuses `signed` if one of the policy's witnesses has dated it in the future.
    pub fn refuse_future(&self, signed: &SignedCheckpoint) -> Result<(), Error> {
        let Some(now) = self.now else { return Ok(()) };
        for key in self.witnesses().iter().map(|witness| &witness.key) {
            if let Some((_, time)) = key.check(signed.note())?.filter(|(it, _)| it.is_from_the_future(now)) {
                return Err(Error::Untrusted(format!(
                    "the cosignature by {} is dated {} seconds in the future; its clock was wrong, or this machine's is",
                    key.name(),
                    time - now
                )));
            }
        }
        Ok(())
    }

    fn strangers(&self, signed: &SignedCheckpoint) -> usize {
        let keys = || self.logs().iter().map(|log| &log.key).chain(self.witnesses().iter().map(|witness| &witness.key));
        signed.note().signatures.iter().filter(|signature| !keys().any(|key| key.is_named_by(signature))).count()
    }

    fn cosigners(&self, signed: &SignedCheckpoint, goals_only: bool) -> Result<Vec<Cosigned>, Error> {
        let mut cosigned = Vec::new();
        for (witness, listed) in self.witnesses().iter().enumerate().filter(|(_, w)| !goals_only || w.checks_goals()) {
            // One with the time 0 does not say when the tree was seen, or that no larger one had been.
            if let Some((signature, time @ 1..)) = listed.key.check(signed.note())?
                && !self.now.is_some_and(|now| signature.is_from_the_future(now))
            {
                cosigned.push(Cosigned { witness, name: listed.key.name().to_owned(), time });
            }
        }
        cosigned.sort_by_key(|c| c.time);
        Ok(cosigned)
    }
}
