//! What a proof, an export, an extract, an alarm or a broken promise proves, by whom and as of when.
//!
//! The command line and the verifier's page both say this, so they cannot disagree. Nothing here has I/O or a clock.

pub mod alarm;
mod extract;
mod findings;
mod kind;
pub mod promise;
pub mod report;
mod signatures;

use std::io::Read;

pub use counterfoil_extract::{FILE_BYTES, FILES, Failure, Files, Zip};
use counterfoil_proto::Timestamp;
use counterfoil_record::evidence::{self, Invalid, VerifiedGoal};
use counterfoil_rules::{GoalState, Options};
use counterfoil_tlog::{EventProof, GoalSeen, Policy, ProvenEvent, TlogProof};
pub use extract::Extract;
pub use kind::{Kind, claimed_origin};
pub use report::Report;
pub use signatures::attribute;

fn unverified(why: Invalid) -> Failure {
    match why {
        Invalid::Refused(why) => Failure::Refused(why),
        Invalid::Unreadable(why) => Failure::Unable(why.to_string()),
    }
}

/// Verifies an export, and keeps only its hashes in memory.
pub fn export(file: impl Read, policy: &Policy) -> Result<VerifiedGoal, Failure> {
    evidence::verify(counterfoil_text::decode(file), policy).map_err(unverified)
}

/// An export that has been verified, and read into the goal model.
pub struct Export {
    /// What it proves.
    pub verified: VerifiedGoal,
    /// Its events.
    pub state: GoalState,
    contents: Vec<counterfoil_record::Fields>,
}

impl Export {
    /// Verifies `file` and reads it whole.
    pub fn open(file: impl Read, policy: &Policy) -> Result<Self, Failure> {
        let opened = evidence::open(counterfoil_text::decode(file), Some(policy)).map_err(unverified)?;
        let verified = opened.verified.ok_or("the evidence was not verified")?;
        let (records, contents): (Vec<_>, Vec<_>) = opened.entries.into_iter().map(|it| (it.record, it.fields)).unzip();
        let mut state = GoalState::new(Options::default());
        records.into_iter().for_each(|record| state.push(record, &|index| contents[index as usize].clone()));
        Ok(Self { verified, state, contents })
    }

    /// Judges it as of the last time at which it is shown to be whole, so that no later silence counts against it. Without such a
    /// time that is `now`. `None` if a later version wrote any of its records, which today's rules could misread.
    pub fn judge(&mut self, now: Timestamp) -> Option<counterfoil_views::Judged> {
        let whole = self.verified.seen.as_ref().and_then(GoalSeen::whole_as_of);
        let time = whole.map_or(now, |seconds| Timestamp { seconds: seconds as i64, nanos: 0 });
        (self.verified.newer == 0)
            .then(|| self.state.judge(time, &|index| self.contents[index as usize].clone()).into())
    }

    /// All that it has taken from its mandate.
    pub fn draw(&mut self) -> counterfoil_rules::decide::Draw {
        self.state.whole_draw(&|index| self.contents[index as usize].clone())
    }
}

/// A proof or a checkpoint, exactly as it is.
pub fn signed_text(file: impl Read) -> Result<String, Failure> {
    let mut bytes = Vec::new();
    file.take(TlogProof::MAX_BYTES as u64 + 1)
        .read_to_end(&mut bytes)
        .map_err(|why| Failure::Unable(why.to_string()))?;
    String::from_utf8(bytes)
        .map_err(|_| "it is not UTF-8 text; if it was saved in another encoding, fetch it again with -o FILE".into())
}

/// Verifies the proof of one event.
pub fn proof(file: impl Read, policy: &Policy) -> Result<ProvenEvent, Failure> {
    Ok(signed_text(file)?.parse::<EventProof>()?.verify(policy)?)
}
