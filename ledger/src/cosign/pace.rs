//! How often a witness is asked for a cosignature. Every such request counts, whatever becomes of it.

use std::{path::PathBuf, str::FromStr, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use counterfoil_proto::time::duration_between;
use counterfoil_service::PACE;
use counterfoil_tlog::{Hash, Policy, PolicyWitness};

use crate::core::Replica;

/// The most that the public witness network grants a log: one request a second.
const PLAIN_PACE: Duration = Duration::from_secs(1);
/// The longest `Retry-After` that is heeded.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 60 * 60);

/// The least time between two requests to one witness. Its text form is `NAME=DURATION`.
#[derive(Clone, Debug)]
pub struct Pace {
    /// What the policy calls the witness.
    pub witness: String,
    /// That time.
    pub interval: Duration,
}

impl FromStr for Pace {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (witness, interval) = text.rsplit_once('=').ok_or("write NAME=DURATION, such as community=5m")?;
        Ok(Self { witness: witness.into(), interval: duration_between("0s", "1d")(interval)? })
    }
}

/// Whether two lines of a policy are keys of one plain witness, which cosigns with both in one answer.
pub(super) fn share_requests(one: &PolicyWitness, other: &PolicyWitness) -> bool {
    let url = |witness: &PolicyWitness| Some(witness.url.as_deref()?.trim_end_matches('/').to_owned());
    one == other || (!one.checks_goals() && !other.checks_goals() && one.url.is_some() && url(one) == url(other))
}

/// The pace of each witness of `policy`, in its order.
pub(super) fn intervals(policy: &Policy, given: &[Pace]) -> Result<Vec<Duration>> {
    let mut named: Vec<(&PolicyWitness, Duration)> = Vec::new();
    for Pace { witness: name, interval } in given {
        let witness = policy.witnesses().iter().find(|witness| witness.name == *name);
        let witness =
            witness.with_context(|| format!("--witness-pace names {name:?}, which is no witness of the policy"))?;
        ensure!(named.iter().all(|(other, _)| *other != witness), "--witness-pace names {name:?} twice");
        named.push((witness, *interval));
    }
    let interval = |witness: &PolicyWitness| {
        let given = named.iter().filter(|(other, _)| share_requests(witness, other)).map(|(_, interval)| *interval);
        given.max().unwrap_or(if witness.checks_goals() { Duration::ZERO } else { PLAIN_PACE })
    };
    Ok(policy.witnesses().iter().map(interval).collect())
}

/// Keeps the pace of one witness, also across restarts.
pub(super) struct Pacer<'a> {
    replica: &'a Arc<Replica>,
    pub interval: Duration,
    /// It has the time of the last request and the wait that the witness asked for then, both in nanoseconds.
    file: PathBuf,
    /// When the next request may be made, by the monotonic clock.
    next: Duration,
    is_write_failing: bool,
}

impl<'a> Pacer<'a> {
    pub async fn load(replica: &'a Arc<Replica>, witness: &PolicyWitness, interval: Duration) -> Self {
        let name = Hash::of(&[witness.url.as_deref().unwrap_or_default().as_bytes()]).hex();
        let (file, machine) = (replica.storage.directory.join(PACE).join(name), &replica.storage.machine);
        let (disk, path) = (machine.disk.clone(), file.clone());
        let stored = replica.scheduler.blocking(move || Ok(disk.read(&path)?)).await;
        let left = stored.ok().flatten().and_then(|bytes| left_of(&bytes, interval, machine.clock.system()));
        let next = replica.clock.monotonic() + left.unwrap_or_default();
        Self { replica, interval, file, next, is_write_failing: false }
    }

    /// How long it is until the next request may be made.
    pub fn wait(&self) -> Duration {
        self.next.saturating_sub(self.replica.clock.monotonic())
    }

    /// Makes `request`, which must be due. The next is due a whole interval after it has ended, so the witness sees no less between
    /// them, however long they travel.
    pub async fn spend<T>(&mut self, request: impl Future<Output = T>) -> T {
        // Before it leaves, or a ledger that keeps crashing would keep asking.
        if !self.interval.is_zero() {
            self.store(Duration::ZERO).await;
        }
        let answer = request.await;
        self.next = self.replica.clock.monotonic() + self.interval;
        answer
    }

    /// Leaves the witness alone for as long as it has `asked`. Returns the wait.
    pub async fn hold_off(&mut self, asked: Duration) -> Duration {
        let wait = asked.min(LONGEST_WAIT).max(self.interval);
        self.next = self.replica.clock.monotonic() + wait;
        self.store(asked.min(LONGEST_WAIT)).await;
        wait
    }

    /// A disk that fails keeps no witness from being asked: this process still knows when it may be.
    async fn store(&mut self, asked: Duration) {
        let (machine, file) = (self.replica.storage.machine.clone(), self.file.clone());
        let write = move || {
            let line = format!("{} {}\n", machine.clock.system(), asked.as_nanos());
            let (disk, folder) = (&machine.disk, file.with_file_name(""));
            let make = || disk.create_directory(&folder).and_then(|()| disk.sync_parent(&folder));
            let made = if disk.exists(&folder) { Ok(()) } else { make() };
            Ok(made.and_then(|()| disk.replace(&file, line.as_bytes())).err())
        };
        let failure = self.replica.scheduler.blocking(write).await.ok().flatten();
        if let Some(error) = failure.as_ref().filter(|_| !self.is_write_failing) {
            tracing::warn!(%error, "the time of a request cannot be stored, so a restart may ask a witness too soon");
        }
        self.is_write_failing = failure.is_some();
    }
}

/// What is left `now` of the wait that a file has. A clock that was set back cannot make it longer than it was.
fn left_of(stored: &[u8], interval: Duration, now: u64) -> Option<Duration> {
    let (then, asked) = str::from_utf8(stored).ok()?.trim_end().split_once(' ')?;
    let wait = Duration::from_nanos(asked.parse().ok()?).min(LONGEST_WAIT).max(interval);
    Some(wait.saturating_sub(Duration::from_nanos(now.saturating_sub(then.parse().ok()?))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_restart_waits_out_the_longer_of_the_present_pace_and_what_the_witness_asked() {
        let left = |stored: &str, interval, now| {
            left_of(stored.as_bytes(), Duration::from_nanos(interval), now).map(|left| left.as_nanos())
        };
        assert_eq!(left("1000 0\n", 300, 1100), Some(200));
        assert_eq!(left("1000 500\n", 300, 1100), Some(400));
        assert_eq!(left("1000 0\n", 300, 9000), Some(0));
        assert_eq!(left("1000 0\n", 300, 5), Some(300));
        assert_eq!(left("damaged", 300, 5), None);
    }
}
