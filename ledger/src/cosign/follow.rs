//! Keeping one witness up to date. Nothing that a witness says is believed unless a signature shows it.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use counterfoil_forest::TreeHead;
use counterfoil_proto::Timestamp;
use counterfoil_record::text::plain;
use counterfoil_tlog::{GoalKey, Note, PolicyWitness, Signature};

use super::{
    Witnesses,
    pace::Pacer,
    pause::PATIENCE,
    remote::{Answer, Remote},
    requests,
    standing::Standing,
};
use crate::{Intake, core::Pause};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// An idle ledger asks again after so long, or it would not notice a witness that has died or gone back.
const SILENCE: Duration = Duration::from_secs(10);

struct Follower<'a> {
    witnesses: &'a Witnesses,
    intake: &'a Intake,
    /// The witness's place in the policy.
    position: usize,
    remote: &'a dyn Remote,
    pacer: Pacer<'a>,
    /// Where the witness is thought to be.
    at: u64,
    /// Whether it has accepted that size since this was last in doubt.
    is_confirmed: bool,
    /// How often it has named another size since it last got further than ever.
    conflicts: u32,
    furthest: u64,
    /// When it was last asked for the time, unless something has failed since.
    asked_the_time: Option<Duration>,
}

/// Runs until the ledger halts.
pub(super) async fn follow(witnesses: &Witnesses, intake: &Intake, position: usize, remote: &dyn Remote) {
    let (replica, at) = (&witnesses.replica, witnesses.replica.progress().witnessed.size);
    let mut follower = Follower {
        witnesses,
        intake,
        position,
        remote,
        pacer: Pacer::load(replica, &witnesses.policy().witnesses()[position], witnesses.paces[position]).await,
        at,
        is_confirmed: false,
        conflicts: 0,
        furthest: 0,
        asked_the_time: None,
    };
    if follower.has_stored_cosignature().await.unwrap_or(false) {
        follower.update(|standing| standing.shown.size = at);
    }
    if follower.pacer.wait() > follower.pacer.interval {
        follower.note_problem(&asks_to_wait(follower.pacer.wait()));
    }
    let mut pause = FIRST_PAUSE;
    while replica.progress().pause != Some(Pause::Halted) {
        match follower.step().await {
            Ok(()) if follower.is_confirmed && follower.conflicts == 0 => pause = FIRST_PAUSE,
            Ok(()) => (),
            Err(error) => {
                follower.note_problem(&plain(&format!("{error:#}")));
                follower.asked_the_time = None;
                replica.scheduler.sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        }
    }
    follower.note_problem("the ledger has halted");
}

fn asks_to_wait(wait: Duration) -> String {
    format!("it has asked not to be called for {} s; if that recurs, give it a slower --witness-pace", wait.as_secs())
}

impl Follower<'_> {
    async fn step(&mut self) -> Result<()> {
        let (replica, remote, at) = (&self.witnesses.replica, self.remote, self.at);
        if self.is_confirmed {
            self.is_confirmed = replica.within(SILENCE, |progress| progress.published.size > at).await;
        }
        self.keep_pace().await;
        if replica.progress().pause == Some(Pause::Halted) {
            return Ok(());
        }
        if self.witness().checks_goals() && self.asked_the_time.is_none_or(|then| replica.clock.since(then) >= SILENCE)
        {
            self.ask_the_time().await;
        }
        let target = self.target();
        let (tree_head, answer) = if self.witness().checks_goals() {
            let (tree_head, request) = replica.with(move |it, forest| requests::push(it, forest, at, target)).await?;
            (tree_head, self.pacer.spend(async { remote.push(request).await }).await?)
        } else {
            let (tree_head, request) =
                replica.with(move |it, forest| requests::add_checkpoint(it, forest, at, target)).await?;
            (tree_head, self.pacer.spend(async { remote.add_checkpoint(request).await }).await?)
        };
        match answer {
            Answer::Cosigned(lines) => self.accept(&tree_head, &lines)?,
            Answer::Unsigned => {
                self.note_problem("it was restored from a backup, and is being brought back up to date")
            }
            Answer::Conflict { size, checkpoint } => return self.move_to(size, checkpoint).await,
            Answer::RetryAfter(asked) => bail!(asks_to_wait(self.pacer.hold_off(asked).await)),
            Answer::Refused(why) => {
                self.examine(None).await?;
                self.update(|standing| standing.is_ahead = true);
                return Err(self.alarm(format!("it refuses the ledger's history: {:.300}", why.trim_end())));
            }
        }
        (self.at, self.is_confirmed) = (tree_head.size, true);
        if self.at > self.furthest {
            (self.furthest, self.conflicts) = (self.at, 0);
        }
        Ok(())
    }

    async fn keep_pace(&self) {
        let wait = self.pacer.wait();
        if wait > PATIENCE {
            self.update(Standing::excuse);
        }
        if !wait.is_zero() {
            self.witnesses.replica.scheduler.sleep(wait).await;
        }
    }

    /// The size to take the witness to. It is chosen after the wait, so a slow witness skips all that it can.
    ///
    /// In doubt, the witness is shown what it has already signed, which also fetches a cosignature that got lost. Where requests are
    /// scarce, none is spent on that if the quorum has no use for it.
    fn target(&self) -> u64 {
        let is_in_doubt = !self.is_confirmed && self.at > 0;
        if is_in_doubt && (self.pacer.interval.is_zero() || self.witnesses.replica.progress().pause.is_some()) {
            return self.at;
        }
        match self.witnesses.targets() {
            (quorum_target, _) if self.at < quorum_target => quorum_target,
            _ if is_in_doubt => self.at,
            (_, latest) => latest,
        }
    }

    /// A witness that checks goals dates a checkpoint by when it first saw it. So it is asked about a goal that nobody can have
    /// asked about before, and must date that answer now. If it does not answer, the push will say why.
    async fn ask_the_time(&mut self) {
        let (replica, goal) = (&self.witnesses.replica, GoalKey(self.witnesses.replica.storage.machine.random()));
        let Ok(signed) = self.remote.goal_checkpoint(goal).await else { return };
        if let Ok(seen) = self.witnesses.policy().verify_goal(&signed, &replica.checkpoints.origin, goal)
            && let Some(own) = seen.cosigned().iter().find(|cosigned| cosigned.witness == self.position)
        {
            self.observe(self.position, own.time);
            self.asked_the_time = Some(replica.clock.monotonic());
        }
    }

    fn observe(&self, position: usize, time: u64) {
        let clock = &self.witnesses.replica.clock;
        clock.observe(position, time);
        self.update_one(position, |standing| standing.note_skew(clock.skew(position)));
    }

    /// Hands the cosignatures of `tree_head` among `lines` to the sequencer. One is enough, if the policy has several of its keys.
    fn accept(&self, tree_head: &TreeHead, lines: &str) -> Result<()> {
        let text = tree_head.checkpoint(&self.witnesses.replica.checkpoints.origin).to_string();
        let note = Note { text, signatures: Signature::parse_lines(lines)? };
        let accept = |position| {
            let outcome = self.accept_one(position, tree_head.size, &note);
            if let Err(why) = &outcome {
                self.update_one(position, |standing| standing.note_problem(&plain(&format!("{why:#}"))));
            }
            outcome
        };
        self.witnesses.sharing_requests(self.position).map(accept).reduce(Result::or).unwrap_or(Ok(()))
    }

    fn accept_one(&self, position: usize, size: u64, note: &Note) -> Result<()> {
        let (clock, witness) = (&self.witnesses.replica.clock, &self.witnesses.policy().witnesses()[position]);
        let other_key = "it signs with another key than the policy's; take its key from `counterfoil-witness keys DIR`";
        let (cosignature, time) = witness.key.check(note)?.context(other_key)?;
        ensure!(time > 0, "its cosignature has no time");
        if !witness.checks_goals() {
            self.observe(position, time);
            ensure!(
                clock.skew(position).is_none(),
                "its clock differs from the ledger's, so its cosignature does not count"
            );
        }
        ensure!(!cosignature.is_from_the_future(clock.seconds()), "its cosignature is dated in the future");
        self.intake.cosigned(size, cosignature.clone());
        let time = Timestamp { seconds: time as i64, nanos: 0 };
        self.update_one(position, |standing| {
            standing.note_problem("");
            (standing.shown.size, standing.shown.cosigned_time, standing.is_ahead) = (size, Some(time), false);
        });
        Ok(())
    }

    async fn move_to(&mut self, size: u64, checkpoint: Option<String>) -> Result<()> {
        self.examine(checkpoint).await?;
        let is_ahead = self.witnesses.lacks_checkpoint(size).await?;
        self.update(|standing| standing.is_ahead = is_ahead);
        if is_ahead {
            return Err(self.alarm(format!(
                "it claims to have seen a checkpoint of size {size}, which this ledger does not have"
            )));
        }
        let at = self.at;
        if size < at && self.witnesses.standings.borrow()[self.position].shown.size == at {
            // It is caught up all the same, since a restored witness needs that.
            self.alarm(format!("it cosigned size {at}, and has gone back to {size}; only a restore explains that"));
        }
        (self.at, self.is_confirmed) = (size, false);
        self.conflicts += 1;
        if self.conflicts > 2 {
            bail!("it keeps disputing its own size: taken to be at {at}, it now says {size}");
        }
        Ok(())
    }

    /// Whether the store has its cosignature of the size at which it is thought to be.
    async fn has_stored_cosignature(&self) -> Result<bool> {
        let (at, key) = (self.at, self.witness().key.clone());
        let found = self.witnesses.replica.with(move |replica, forest| {
            Ok(key
                .check(replica.checkpoints.cosignatures(forest, &forest.tree_head_at_or_before(at)?)?.note())?
                .is_some())
        });
        Ok(found.await?)
    }

    /// Looks at the checkpoint on which the witness bases a dispute, and asks for it if it was not given.
    async fn examine(&self, checkpoint: Option<String>) -> Result<()> {
        let note = match checkpoint {
            Some(note) => note,
            None => self.remote.checkpoint().await.unwrap_or_default(),
        };
        if self.witnesses.halt_if_forgotten(note).await? {
            return Err(self.alarm(Pause::Halted.advice().into()));
        }
        Ok(())
    }

    fn alarm(&self, why: String) -> anyhow::Error {
        self.update(|standing| standing.raise(&why));
        anyhow!(why)
    }

    fn note_problem(&self, problem: &str) {
        self.update(|standing| standing.note_problem(problem));
    }

    /// Changes the standing of each of the witness's keys.
    fn update(&self, change: impl Fn(&mut Standing)) {
        self.witnesses.sharing_requests(self.position).for_each(|position| self.update_one(position, &change));
    }

    fn update_one(&self, position: usize, change: impl FnOnce(&mut Standing)) {
        self.witnesses.standings.send_modify(|all| change(&mut all[position]));
    }

    fn witness(&self) -> &PolicyWitness {
        &self.witnesses.policy().witnesses()[self.position]
    }
}
