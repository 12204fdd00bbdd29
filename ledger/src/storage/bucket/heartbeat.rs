//! The object by which the leader shows that it lives. It decides only when a standby tries to take over.

use std::{sync::atomic::Ordering, time::Duration};

use bytes::{Buf, Bytes};
use counterfoil_forest::Error;

use super::Bucket;

/// The time from one heartbeat's answer to the next heartbeat, which no store finds too short. It is also how long the leader takes
/// for granted that it still leads.
pub(crate) const BEAT: Duration = Duration::from_secs(1);
const NAME: &str = "leader";

/// What the leader last said: its id (u128), its last commit (u64), a number that differs each time (u64), and whether it has
/// stopped for good (u8).
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Heartbeat {
    pub writer: u128,
    pub commit: u64,
    nonce: u64,
    pub has_resigned: bool,
}

impl Bucket {
    /// Shows that this ledger lives and has `commit`. A store that is on hold takes no new heartbeat but still takes commits, and
    /// standbys see those as signs of life too. So a refusal asks the writer for one, even if it is empty.
    pub fn beat(&self, commit: u64) -> Result<(), Error> {
        match self.objects.put(NAME, &self.heartbeat(commit, false)?) {
            Ok(()) => self.is_heartbeat_refused.store(false, Ordering::Relaxed),
            Err(refusal) if refusal.is_refusal() => {
                self.is_commit_due.store(true, Ordering::Relaxed);
                if !self.is_heartbeat_refused.swap(true, Ordering::Relaxed) {
                    tracing::warn!(error = %Error::from(refusal), "empty commits stand in for the heartbeat");
                }
            }
            Err(failure) => return Err(failure.into()),
        }
        Ok(())
    }

    /// Says that this ledger has stopped for good at `commit`.
    pub fn resign(&self, commit: u64) -> Result<(), Error> {
        Ok(self.objects.put(NAME, &self.heartbeat(commit, true)?)?)
    }

    fn heartbeat(&self, commit: u64, has_resigned: bool) -> Result<Vec<Bytes>, Error> {
        let body =
            [&self.id.to_be_bytes()[..], &commit.to_be_bytes(), &self.machine.random::<8>(), &[has_resigned.into()]];
        Ok(self.signer.sign(NAME, vec![Bytes::from(body.concat())])?.parts)
    }

    /// One that does not verify is no sign of life, and the next leader writes over it.
    pub fn read_heartbeat(&self) -> Result<Heartbeat, Error> {
        let found = self.objects.get(NAME)?.and_then(|object| self.verify(NAME, &object).ok());
        let Some((mut body, _)) = found else { return Ok(Heartbeat::default()) };
        let (writer, commit, nonce) = (body.try_get_u128()?, body.try_get_u64()?, body.try_get_u64()?);
        Ok(Heartbeat { writer, commit, nonce, has_resigned: body.try_get_u8()? == 1 })
    }
}
