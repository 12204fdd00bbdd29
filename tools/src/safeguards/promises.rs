//! Asking the witnesses whether the ledger has kept its promises.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use counterfoil_proto::time;
use counterfoil_tlog::{GoalKey, GoalSeen, Policy, Promise, SignedCheckpoint, merkle};
use counterfoil_verify::promise::{BrokenPromise, Rebuttal, SignedAck};
use futures_util::{FutureExt, StreamExt, future::join_all, stream::FuturesUnordered};
use tokio::time::timeout;

use crate::{Error, Witness};

/// So many goals are asked about at once.
const GOALS_AT_ONCE: usize = 16;

/// How long the other witnesses get once enough have answered.
const GRACE: Duration = Duration::from_millis(500);

/// One promise of an acknowledgement that has been verified.
struct Held {
    ack: Arc<SignedAck>,
    position: usize,
    due: u64,
}

impl Held {
    fn promise(&self) -> &Promise {
        &self.ack.promises[self.position]
    }

    fn index(&self) -> u64 {
        self.promise().index.into()
    }

    fn broken_by(&self, rebuttal: Rebuttal) -> BrokenPromise {
        BrokenPromise { ack: SignedAck::clone(&self.ack), position: self.position, rebuttal }
    }
}

/// Promises that no witness has confirmed yet.
#[derive(Default)]
pub struct Promises {
    by_goal: BTreeMap<GoalKey, Vec<Held>>,
    count: usize,
}

/// What asking about some goals has shown.
#[derive(Default)]
pub struct Progress {
    /// How many promises of all goals are still open.
    pub open: usize,
    /// How many promises were kept.
    pub kept: usize,
    /// For each goal with a broken promise, the proof of the first, and what that says.
    pub broken: Vec<(BrokenPromise, String)>,
    /// The last failure to ask a witness.
    pub failure: Option<Error>,
}

/// What the witnesses say of one goal's promises.
enum Standing {
    Broken(Box<BrokenPromise>, String),
    /// Those below this index are kept, and the others are still open.
    KeptBelow(u64, Option<Error>),
}

/// What one witness has of a goal.
enum Testimony {
    /// Every promised leaf below its head's size.
    Agrees(Box<(SignedCheckpoint, GoalSeen)>),
    Differs(Box<BrokenPromise>),
}

impl Promises {
    /// Takes those of an acknowledgement that has been verified, and is `due` at that time.
    pub fn add(&mut self, ack: SignedAck, due: u64) {
        let ack = Arc::new(ack);
        for (position, promise) in ack.promises.iter().enumerate() {
            self.by_goal.entry(promise.goal).or_default().push(Held { ack: ack.clone(), position, due });
        }
        self.count += ack.promises.len();
    }

    /// Takes all of `other`.
    pub fn merge(&mut self, other: Self) {
        other.by_goal.into_iter().for_each(|(goal, held)| self.by_goal.entry(goal).or_default().extend(held));
        self.count += other.count;
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.count
    }

    /// When the first is due, in seconds since 1970.
    pub fn first_due(&self) -> Option<u64> {
        self.by_goal.values().flatten().map(|held| held.due).min()
    }

    /// Asks `witnesses` about the ledger named `origin`, and keeps only the promises that are still open. It tells `progress` of a
    /// few goals at a time, so nothing is lost if it is dropped midway.
    pub async fn confirm(
        &mut self,
        origin: &str,
        witnesses: &[Witness],
        policy: &Policy,
        mut progress: impl FnMut(Progress),
    ) {
        let witnesses = Vec::from_iter(witnesses.iter().map(|witness| (witness, AtomicBool::new(false))));
        for goals in Vec::from_iter(self.by_goal.keys().copied()).chunks(GOALS_AT_ONCE) {
            let policy = policy.at(time::now().seconds as u64);
            for goal in goals {
                self.by_goal.entry(*goal).or_default().sort_by_key(Held::index);
            }
            let questions = goals.iter().map(|goal| find(origin, *goal, &self.by_goal[goal], &witnesses, &policy));
            let (standings, mut found) = (join_all(questions).await, Progress::default());
            goals.iter().zip(standings).for_each(|(goal, standing)| self.note(*goal, standing, &mut found));
            progress(Progress { open: self.count, ..found });
        }
    }

    fn note(&mut self, goal: GoalKey, standing: Standing, progress: &mut Progress) {
        let mut held = self.by_goal.remove(&goal).unwrap_or_default();
        self.count -= held.len();
        match standing {
            Standing::Broken(proof, message) => progress.broken.push((*proof, message)),
            Standing::KeptBelow(size, failure) => {
                progress.kept += held.drain(..held.partition_point(|it| it.index() < size)).len();
                progress.failure = failure.or(progress.failure.take());
                self.count += held.len();
                self.by_goal.extend((!held.is_empty()).then_some((goal, held)));
            }
        }
    }
}

/// Each of `witnesses` comes with whether it has failed to answer in this round. Then no other goal waits for it.
async fn find(
    origin: &str,
    goal: GoalKey,
    held: &[Held],
    witnesses: &[(&Witness, AtomicBool)],
    policy: &Policy,
) -> Standing {
    let (mut agreeing, mut failure) = (Vec::new(), None);
    let proven =
        |claim: Box<BrokenPromise>| claim.report(policy).map(|report| Standing::Broken(claim, report.headline));
    let reachable = witnesses.iter().filter(|(_, is_away)| !is_away.load(Ordering::Relaxed));
    let mut asking = FuturesUnordered::from_iter(
        reachable.map(|(witness, is_away)| ask(witness, origin, goal, held, policy).map(move |it| (it, is_away))),
    );
    let mut silent = Vec::from_iter(witnesses.iter().map(|(_, is_away)| is_away));
    loop {
        let patience = if !agreeing.is_empty() && suffice(&agreeing, 0, policy) { GRACE } else { Duration::MAX };
        let Ok(Some((testimony, is_away))) = timeout(patience, asking.next()).await else { break };
        silent.retain(|other| !std::ptr::eq(*other, is_away) || matches!(testimony, Err(Error::Unreachable { .. })));
        match testimony {
            Ok(Testimony::Agrees(seen)) => agreeing.push(*seen),
            Ok(Testimony::Differs(claim)) => match proven(claim) {
                Ok(broken) => return broken,
                Err(why) => {
                    failure = Some(Error::Garbled(format!("a witness has another leaf, and cannot prove it: {why}")))
                }
            },
            Err(error) => failure = Some(error),
        }
    }
    silent.into_iter().for_each(|is_away| is_away.store(true, Ordering::Relaxed));
    let sizes = agreeing.iter().map(|(_, seen)| seen.head().size);
    let kept = sizes.filter(|size| suffice(&agreeing, *size, policy)).max().unwrap_or(0);
    let first_open = held.iter().filter(|it| it.index() >= kept).min_by_key(|it| it.due);
    let overdue = first_open.filter(|it| it.due < time::now().seconds as u64).and_then(|it| {
        let lacking = agreeing.iter().filter(|(_, seen)| seen.head().size <= it.index());
        proven(Box::new(it.broken_by(Rebuttal::Missing(lacking.map(|(signed, _)| signed.clone()).collect())))).ok()
    });
    overdue.unwrap_or(Standing::KeptBelow(kept, failure))
}

/// Whether those of the `agreeing` witnesses that have `size` events are a quorum, lie in every quorum, or are all that check goals.
fn suffice(agreeing: &[(SignedCheckpoint, GoalSeen)], size: u64, policy: &Policy) -> bool {
    let far_enough = agreeing.iter().filter(|(_, seen)| seen.head().size >= size);
    let have = BTreeSet::from_iter(far_enough.flat_map(|(_, seen)| seen.cosigned()).map(|it| it.witness));
    policy.is_met(|witness| have.contains(&witness))
        || !policy.is_met(|witness| !have.contains(&witness))
        || have.len() == policy.witnesses().iter().filter(|witness| witness.checks_goals()).count()
}

/// Compares the promises, which are in order, with the leaves under a goal checkpoint that `witness` signs now.
async fn ask(
    witness: &Witness,
    origin: &str,
    goal: GoalKey,
    held: &[Held],
    policy: &Policy,
) -> Result<Testimony, Error> {
    let signed = witness.checkpoint(Some(goal)).await?;
    let seen = policy.verify_goal(&signed, origin, goal)?;
    if seen.cosigned().is_empty() {
        return Err(Error::Settings(format!("the witness at {} is not one of the policy's", witness.url())));
    }
    let head = *seen.head();
    let mut rest = &held[..held.partition_point(|it| it.index() < head.size)];
    while let Some(start) = rest.first().map(Held::index) {
        let chunk;
        (chunk, rest) = rest.split_at(rest.partition_point(|it| it.index() < start + Witness::MAX_LEAVES));
        let end = chunk.last().map_or(start, Held::index) + 1;
        let (leaves, root) = witness.leaves(goal, start..end).await?;
        let path = if end == head.size { Vec::new() } else { witness.consistency(Some(goal), end, head.size).await? };
        merkle::verify_consistency((end, &root), (head.size, &head.root), &path)?;
        if let Some(other) = chunk.iter().find(|it| leaves[(it.index() - start) as usize] != it.promise().leaf) {
            let proof = witness.proof(goal, other.index(), 0).await?;
            return Ok(Testimony::Differs(Box::new(other.broken_by(Rebuttal::Other(Box::new(proof))))));
        }
    }
    Ok(Testimony::Agrees(Box::new((signed, seen))))
}

/// Saves `proof` beside the file of acknowledgements at `acks`, and says where.
pub fn save(proof: &BrokenPromise, acks: &Path) -> std::io::Result<PathBuf> {
    let Promise { goal, index, .. } = proof.ack.promises[proof.position];
    let path = acks.with_added_extension(format!("broken-{:.16}-{index}.json", goal.to_string()));
    std::fs::write(&path, proof.file()).map(|()| path)
}
