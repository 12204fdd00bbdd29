//! What is known of each witness, for the operator.

use std::time::Duration;

use counterfoil_proto::{
    ledger::{ListWitnessesResponse, Witness},
    time::from_duration,
};
use counterfoil_record::text::{count, plain};
use counterfoil_tlog::{Policy, PolicyWitness};

use super::{Remote, Witnesses};
use crate::core::Progress;

const ALARM_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct Standing {
    pub shown: Witness,
    /// Whether a first attempt to reach it has ended, one way or the other, or must wait for long.
    pub was_tried: bool,
    /// Whether it says that it has a checkpoint which the ledger lacks: a later one, or one of another history.
    pub is_ahead: bool,
    is_skewed: bool,
}

fn skew_alarm(seconds: i64) -> String {
    let side = if seconds > 0 { "ahead of" } else { "behind" };
    format!("its clock is {} seconds {side} the ledger's; put the wrong one right", seconds.unsigned_abs())
}

impl Standing {
    /// One for each witness of `policy`, before any is asked.
    pub fn all(policy: &Policy, paces: &[Duration]) -> Vec<Self> {
        policy.witnesses().iter().zip(paces).map(|(witness, pace)| Self::new(witness, *pace)).collect()
    }

    fn new(witness: &PolicyWitness, pace: Duration) -> Self {
        let problem = if witness.url.is_none() { "the policy gives no URL for it" } else { "it has not answered yet" };
        let shown = Witness {
            name: witness.name.clone(),
            key: witness.key.to_string(),
            problem: problem.into(),
            pace: (!pace.is_zero()).then(|| from_duration(pace)),
            ..Witness::default()
        };
        Self { shown, was_tried: witness.url.is_none(), is_ahead: false, is_skewed: false }
    }

    /// Logs what is wrong, or with an empty `problem` that nothing is, when that changes.
    pub fn note_problem(&mut self, problem: &str) {
        match problem {
            same if same == self.shown.problem && (self.has_agreed() || !same.is_empty()) => (),
            "" => tracing::info!(witness = self.shown.name, "a witness is cosigning"),
            why => tracing::warn!(witness = self.shown.name, why, "a witness is not cosigning"),
        }
        (self.shown.problem, self.was_tried) = (problem.into(), true);
    }

    /// It is no fault of a witness that its pace keeps it from being asked after a start, and the start does not wait for it.
    pub fn excuse(&mut self) {
        if !std::mem::replace(&mut self.was_tried, true) {
            self.shown.problem.clear();
        }
    }

    pub fn raise(&mut self, why: &str) {
        if self.shown.alarm.is_empty() {
            tracing::error!(witness = self.shown.name, ?why, "ALARM: a witness disputes the ledger's history");
        }
        why.clone_into(&mut self.shown.alarm);
    }

    /// Logs it when its clock and the ledger's part, and when they meet again.
    pub fn note_skew(&mut self, skew: Option<i64>) {
        match (std::mem::replace(&mut self.is_skewed, skew.is_some()), skew) {
            (false, Some(skew)) => tracing::error!(witness = self.shown.name, "ALARM: {}", skew_alarm(skew)),
            (true, None) => {
                tracing::info!(witness = self.shown.name, "a witness's clock agrees with the ledger's again")
            }
            _ => (),
        }
    }

    /// Whether it has cosigned since the start, and so has seen nothing that the ledger lacks.
    pub fn has_agreed(&self) -> bool {
        self.shown.cosigned_time.is_some()
    }
}

impl Witnesses {
    /// Waits for the witness at `position` to have an alarm. Whoever has stolen the ledger's key pushes from elsewhere, so the
    /// ledger would not hear of that otherwise.
    pub(super) async fn listen_for_alarms(&self, position: usize, remote: &dyn Remote) {
        loop {
            if let Ok(all @ [first, ..]) = remote.alarms().await.as_deref() {
                let attempts = count(all.len(), "attempt");
                let why = format!("it has refused {attempts} made with the ledger's key: {:.300}", plain(first));
                return self.standings.send_modify(|all| {
                    all.get_mut(position)
                        .filter(|it| it.shown.alarm.is_empty())
                        .into_iter()
                        .for_each(|it| it.raise(&why))
                });
            }
            self.replica.scheduler.sleep(ALARM_INTERVAL).await;
        }
    }

    /// A standby asks none, and so lists none.
    pub fn list(&self) -> ListWitnessesResponse {
        let Progress { published, is_standby, .. } = self.replica.progress();
        if is_standby {
            return ListWitnessesResponse::default();
        }
        let show = |(position, Standing { shown, .. }): (usize, &Standing)| {
            let skew = self.replica.clock.skew(position).filter(|_| shown.alarm.is_empty());
            let alarm = skew.map_or_else(|| shown.alarm.clone(), skew_alarm);
            Witness { lag: published.size.saturating_sub(shown.size), alarm, ..shown.clone() }
        };
        ListWitnessesResponse { witnesses: self.standings.borrow().iter().enumerate().map(show).collect() }
    }
}
