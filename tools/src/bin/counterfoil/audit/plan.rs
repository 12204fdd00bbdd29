//! Fixing what an audit checks: the witness's list of goals, how the ledger's differs, and the sample.

use std::{
    collections::{HashMap, HashSet},
    num::NonZeroUsize,
    ops::Range,
};

use anyhow::{Context, Result, bail, ensure};
use counterfoil::{Error, Ledger, Witness, WitnessedGoal};
use counterfoil_proto::ledger::{GetGoalRequest, GetStatusRequest, Goal, ListGoalsRequest};
use counterfoil_tlog::{CLOCK_SKEW, GoalKey, Hash, Policy};
use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use tonic::Code;

use super::{folder::Folder, gather::AT_ONCE};
use crate::input::parse_moment;

pub const FORMAT: &str = "counterfoil/audit/v1";

const WITNESS_TOO_OLD: &str = "the witness cannot list the goals that grew in a period, so the audit would miss breaches in \
    goals that began earlier; have its operator upgrade it";

/// An audit waits so long for the witness's clock to reach `--until`.
const PATIENCE: SignedDuration = SignedDuration::from_secs(5);

/// What was asked for, as it was typed.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Wish {
    pub since: String,
    pub until: Option<String>,
    pub sample: Option<NonZeroUsize>,
    pub seed: Option<String>,
    pub withhold_content: bool,
}

/// A goal that gained events in the period, by the witness's list.
#[derive(Clone, Serialize, Deserialize)]
pub struct Listed {
    pub key: String,
    /// How many events the witness had seen, and when it saw the first.
    pub events: u64,
    pub first_seen: Timestamp,
    /// The indexes of the events that the witness got in the period.
    pub gained: Range<u64>,
    /// Its id and its size as the ledger gave them afterwards. `None` if the ledger said that it has no such goal.
    pub at_ledger: Option<(String, u64)>,
    /// Whether the ledger said that it has retired it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub retired: bool,
}

impl Listed {
    pub fn began_earlier(&self) -> bool {
        self.gained.start > 0
    }

    /// If not, the lists have shown what is wrong, and there is no evidence to ask for.
    pub fn is_whole_at_ledger(&self) -> bool {
        self.at_ledger.as_ref().is_some_and(|(_, events)| *events >= self.events)
    }
}

/// A goal of the ledger's that the witness has never seen.
#[derive(Serialize, Deserialize)]
pub struct Unwitnessed {
    pub key: String,
    pub goal: String,
}

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub format: String,
    pub wish: Wish,
    pub origin: String,
    /// The address of the witness whose list it is.
    pub witness: String,
    pub time: Timestamp,
    pub since: Timestamp,
    pub until: Timestamp,
    /// What draws the sample, if there is one.
    pub seed: Option<String>,
    /// The oldest first.
    pub goals: Vec<Listed>,
    pub unwitnessed: Vec<Unwitnessed>,
}

async fn witnessed_goals(witness: &Witness, since: Timestamp, until: Timestamp) -> Result<Vec<WitnessedGoal>> {
    let (mut goals, mut token) = (Vec::new(), String::new());
    loop {
        let query = [
            ("grown_since", since.to_string()),
            ("grown_until", until.to_string()),
            ("page_size", "1000".into()),
            ("page_token", token),
        ];
        let page = match witness.goals(&query).await {
            Err(why @ Error::Witness { status: 400, .. }) => bail!("{WITNESS_TOO_OLD} ({why})"),
            page => page?,
        };
        goals.extend(page.goals);
        token = page.next_page_token;
        if token.is_empty() {
            return Ok(goals);
        }
    }
}

/// The `witness`'s time, rounded down to the second. It has stored all that it dated earlier.
async fn witness_time(witness: &Witness) -> Result<Timestamp> {
    let checkpoint = witness.checkpoint(Some(GoalKey([0; 32]))).await?;
    let seconds = checkpoint.note().signatures.iter().find_map(|it| Some(it.as_cosignature()?.1));
    Ok(Timestamp::from_second(seconds.context("the witness's answer has no cosignature")?.try_into()?)?)
}

/// The end of the period, once the `witness` can date nothing more before it. The next period begins there, so an event that got
/// an earlier date after this audit would be in neither.
async fn end_of_period(asked: Option<Timestamp>, now: Timestamp, witness: &Witness) -> Result<Timestamp> {
    let theirs = witness_time(witness).await?;
    let until = asked.unwrap_or(now.min(theirs.checked_add(SignedDuration::from_secs(1))?));
    let left = until.duration_since(theirs);
    ensure!(
        left <= PATIENCE,
        "the period is not over, since the witness's clock says {theirs}; leave --until out to audit up to now"
    );
    if left.is_positive() {
        tokio::time::sleep(left.unsigned_abs()).await;
        witness_time(witness).await?;
    }
    Ok(until)
}

async fn ask_ledger(ledger: &Ledger, key: GoalKey) -> Result<Option<Goal>> {
    match ledger.rpc().get_goal(GetGoalRequest { goal: key.exact() }).await {
        Ok(answer) => Ok(answer.into_inner().goal),
        Err(status) if matches!(status.code(), Code::NotFound | Code::DataLoss) => Ok(None),
        Err(status) => Err(Error::from(status).into()),
    }
}

impl Plan {
    pub async fn draw_up(
        wish: Wish,
        origin: String,
        ledger: &Ledger,
        witness: &Witness,
        policy: &Policy,
    ) -> Result<Self> {
        let (time, read) = (Timestamp::now(), |text: &str| parse_moment(text).map_err(anyhow::Error::msg));
        let since = read(&wish.since).context("--since")?;
        let until = wish.until.as_deref().map(read).transpose().context("--until")?;
        let status = ledger.rpc().get_status(GetStatusRequest {}).await.map_err(Error::from)?.into_inner();
        ensure!(status.origin == origin, "the ledger is {}, and the policy is for {origin}", status.origin);
        ensure!(
            status.caller.is_none_or(|caller| !caller.limited),
            "your credential is limited to groups, so the ledger would seem to hide every other goal; use one for all groups"
        );
        let until = end_of_period(until, time, witness).await?;
        ensure!(since < until, "--since must be before --until, and in the past by the witness's clock");

        // In this order, an honest ledger has at least what the witness has.
        let seen = witnessed_goals(witness, since, until).await?;
        let request = ListGoalsRequest {
            since: Some(since.into()),
            until: Some(until.into()),
            with_plain_traces: true,
            ..Default::default()
        };
        let mut kept: HashMap<String, Goal> =
            ledger.all_goals(request).await?.into_iter().map(|goal| (goal.key.clone(), goal)).collect();
        // The ledger lists the goals that began in the period by its own clock. Any other is asked for by its key.
        let listed = seen.into_iter().map(|WitnessedGoal { key, events, first_seen, gained, .. }| {
            let known = kept.remove(&key);
            async move {
                let gained = gained.context(WITNESS_TOO_OLD)?;
                let key: GoalKey = key.parse().context("the witness's list")?;
                let found = if known.is_some() { known } else { ask_ledger(ledger, key).await? };
                let retired = found.as_ref().is_some_and(|goal| goal.retirement.is_some());
                let at_ledger = found.map(|goal| (goal.goal, goal.events.into()));
                anyhow::Ok(Listed { key: key.to_string(), events, first_seen, gained, at_ledger, retired })
            }
        });
        let goals = stream::iter(listed).buffered(AT_ONCE).try_collect().await?;
        let due = time.checked_sub(CLOCK_SKEW)?.into();
        let mut others = Vec::from_iter(kept.into_values().filter(|goal| goal.first_seen < Some(due)));
        others.sort_by_key(|goal| goal.first_seen);
        let ask_witness = async |Goal { goal, key, .. }| {
            let parsed = key.parse().context("the ledger's list")?;
            let seen = policy.verify_goal(&witness.checkpoint(Some(parsed)).await?, &origin, parsed)?;
            anyhow::Ok((seen.head().size == 0).then_some(Unwitnessed { key, goal }))
        };
        let unwitnessed: Vec<_> = stream::iter(others).map(ask_witness).buffered(AT_ONCE).try_collect().await?;

        // It is drawn only now, when the list is fixed, and here, where the operator cannot see it.
        let seed = wish.sample.map(|_| wish.seed.clone().unwrap_or_else(|| hex::encode(rand::random::<[u8; 16]>())));
        let (witness, unwitnessed) = (witness.url().into(), unwitnessed.into_iter().flatten().collect());
        Ok(Self { format: FORMAT.into(), wish, origin, witness, time, since, until, seed, goals, unwitnessed })
    }

    /// How many goals are to be drawn, besides those that are retired.
    pub fn sample_size(&self) -> usize {
        self.wish.sample.map_or(usize::MAX, NonZeroUsize::get)
    }

    /// The goals that are not retired, in the order in which they are drawn: by the hash of the seed and the key.
    pub fn in_drawing_order(&self) -> Vec<&Listed> {
        let mut goals = Vec::from_iter(self.goals.iter().filter(|goal| !goal.retired));
        if let Some(seed) = &self.seed {
            goals.sort_by_cached_key(|goal| Hash::of(&[seed.as_bytes(), b"\n", goal.key.as_bytes()]).0);
        }
        goals
    }

    /// The goals whose evidence is checked, the oldest first. One that gained only housekeeping takes no place in a sample, or
    /// the disclosures of one audit would crowd real work out of the next. All that are retired come on top, or retiring a
    /// goal would be a safer way to be rid of it than hiding it.
    pub fn chosen(&self, folder: &Folder) -> Vec<&Listed> {
        let (mut chosen, mut places) =
            (Vec::from_iter(self.goals.iter().filter(|goal| goal.retired)), self.sample_size());
        for goal in self.in_drawing_order() {
            if places == 0 {
                break;
            }
            places -= usize::from(!folder.has_only_housekeeping(&goal.key));
            chosen.push(goal);
        }
        let keys = HashSet::<&str>::from_iter(chosen.iter().map(|goal| goal.key.as_str()));
        self.goals.iter().filter(|goal| keys.contains(goal.key.as_str())).collect()
    }
}
