//! What binds all goals together: ceilings, prices, bans and mandates.

use std::{ops::ControlFlow, sync::Arc, time::Duration};

use counterfoil_forest::Order;
use counterfoil_proto::{event::Ban, ledger::*};
use counterfoil_record::{identifier, validate_ban, validate_ceilings, validate_order, validate_prices, within};
use counterfoil_tlog::GoalKey;
use futures_util::future::join_all;
use prost::Message;

use crate::{
    Cause, Intake, Reader, RequestError,
    core::decide::{directives_goal, stored_mandate},
    query::index::Query,
    storage::{
        disk::rows::mandate_key,
        limits::{self, GroupLimits},
    },
};

/// So many goals are stopped in one commit.
const GOALS_TOGETHER: usize = 256;
/// How long the view of a mandate waits for its goals to be counted.
const COUNT_PATIENCE: Duration = Duration::from_secs(10);

/// The ledger's limits, as one caller may read and change them.
#[derive(Clone)]
pub struct Control {
    pub(crate) reader: Arc<Reader>,
    pub(crate) intake: Intake,
}

/// Stops the branches of banned agents in `goals`, each given with its group. Says whether that was done in all.
pub(crate) async fn enforce_bans(intake: &Intake, goals: Vec<(GoalKey, String)>) -> bool {
    let enforce = |(goal, group): (GoalKey, String)| intake.run(0, move |it| it.enforce_bans(goal, &group));
    let mut is_done = true;
    for goals in goals.chunks(GOALS_TOGETHER) {
        is_done &= join_all(goals.iter().cloned().map(enforce)).await.iter().all(Result::is_ok);
    }
    is_done
}

fn check_order(by: &str, reason: &str) -> Result<(), RequestError> {
    Ok(validate_order(by, Some(reason).filter(|reason| !reason.is_empty()))?)
}

impl Control {
    /// The group that an order is for. A caller who is limited to groups must name one of those, unless it has only one.
    fn group(&self, named: String) -> Result<String, RequestError> {
        within("group", identifier(&directives_goal(&named)))?;
        let Some(own) = self.reader.groups.names() else { return Ok(named) };
        match Vec::from_iter(own)[..] {
            [only] if named.is_empty() => Ok(only.clone()),
            _ if own.contains(&named) => Ok(named),
            ref own => {
                let own = own.iter().map(|group| group.as_str()).collect::<Vec<_>>().join(", ");
                Err(Cause::Forbidden.with(format!("group: you are limited to groups, so name one of yours: {own}")))
            }
        }
    }

    /// The ceilings, bans and prices that are in force.
    pub async fn limits(&self) -> Result<GetLimitsResponse, RequestError> {
        self.reader.catch_up().await;
        let read = self.reader.replica.with(|_, forest| Ok((GroupLimits::load(forest)?, limits::prices(forest)?)));
        let (GroupLimits(groups), prices) = read.await?;
        let mut response = GetLimitsResponse { prices: Some(prices).filter(|it| it.version > 0), ..Default::default() };
        for (_, limits) in groups.into_iter().filter(|(group, _)| group.is_empty() || self.reader.groups.has(group)) {
            response.ceilings.extend(limits.ceilings);
            response.bans.extend(limits.bans);
        }
        Ok(response)
    }

    /// Replaces the ceilings of a group.
    pub async fn set_ceilings(&self, request: SetCeilingsRequest) -> Result<SetCeilingsResponse, RequestError> {
        check_order(&request.by, &request.reason)?;
        validate_ceilings(&request.items)?;
        let request = SetCeilingsRequest { group: self.group(request.group)?, ..request };
        self.intake.run(request.encoded_len(), move |transaction| transaction.set_ceilings(&request)).await
    }

    /// Replaces the prices.
    pub async fn set_prices(&self, request: SetPricesRequest) -> Result<SetPricesResponse, RequestError> {
        if !self.reader.groups.are_all() {
            return Err(Cause::Forbidden.with("prices are for all groups, and you are limited to some"));
        }
        check_order(&request.by, &request.reason)?;
        validate_prices(&request.items)?;
        self.intake.run(request.encoded_len(), move |transaction| transaction.set_prices(&request)).await
    }

    /// New work is denied from the first commit on. The judge stops whatever this does not reach, after a takeover too.
    pub async fn ban(&self, request: BanRequest) -> Result<BanResponse, RequestError> {
        let BanRequest { agent, agent_version, group, by, reason, grace } = request;
        validate_order(&by, Some(&reason))?;
        let wanted = Ban { agent, agent_version, group: self.group(group)?, by, grace, ..Ban::default() };
        validate_ban(&wanted)?;
        let (ban, repeated) = self.intake.run(reason.len(), move |it| it.ban(&wanted, &reason)).await?;
        let is_done = self.stop_running(&ban).await.unwrap_or_default();
        Ok(BanResponse { ban: Some(ban), repeated, incomplete: !is_done })
    }

    /// Says whether that has reached every goal.
    async fn stop_running(&self, ban: &Ban) -> Result<bool, RequestError> {
        self.reader.catch_up().await;
        let (fresh, query) = (self.reader.fresh(0..=u64::MAX, true).await?, Query::running(&ban.agent, &ban.group));
        let has_seen_all = fresh.unjudged == 0;
        let goals = self.reader.replica.with(move |_, forest| {
            let mut found = Vec::new();
            fresh.visit(forest, &query, 0..=u64::MAX, Order::NewestFirst, |tree_id| {
                found.push(tree_id);
                ControlFlow::Continue(())
            })?;
            found.into_iter().map(|it| Ok((forest.goal_with_tree(it)?.key, fresh.entry(forest, it)?.group))).collect()
        });
        Ok(enforce_bans(&self.intake, goals.await?).await && has_seen_all)
    }

    /// Lets a banned agent work again.
    pub async fn lift_ban(&self, request: LiftBanRequest) -> Result<LiftBanResponse, RequestError> {
        validate_order(&request.by, Some(&request.reason))?;
        let ban = self.intake.run(request.encoded_len(), move |transaction| transaction.lift_ban(&request)).await?;
        Ok(LiftBanResponse { ban: Some(ban) })
    }

    /// The group whose `mandate` is meant. If none is `named`, that is the goals in no group, or else the only group with such a mandate.
    async fn group_of_mandate(&self, mandate: &str, named: String) -> Result<String, RequestError> {
        let find = async |group: String, without_group: bool| {
            let wanted = ListGoalsRequest { mandate: mandate.into(), group, without_group, ..Default::default() };
            let found = self.reader.list_goals(ListGoalsRequest { with_count: true, ..wanted }).await?;
            let count = found.count();
            Ok::<_, RequestError>((found.goals.into_iter().find_map(|goal| Some(goal.summary?.group)), count))
        };
        let (Some(first), all) = find(named.clone(), false).await? else {
            let why = format!("no goal draws on a mandate named {:?}", format!("{mandate:.256}"));
            return Err(Cause::NotFound.with(why));
        };
        if first == named || find(first.clone(), false).await?.1 >= all {
            return Ok(first);
        }
        let why = format!("group: several have a mandate of that name, so name one, such as {first}");
        find(named, true).await?.0.ok_or_else(|| Cause::Invalid.with(why))
    }

    /// A mandate's budgets, with all its goals counted.
    pub async fn mandate(
        &self,
        GetMandateRequest { mandate, group }: GetMandateRequest,
    ) -> Result<GetMandateResponse, RequestError> {
        if mandate.is_empty() {
            return Err(Cause::Invalid.with("mandate: must not be empty"));
        }
        let group = self.group_of_mandate(&mandate, group).await?;
        let (replica, key) = (&self.reader.replica, mandate_key(&group, &mandate));
        // A ledger that cannot write has the sums as they were last counted.
        let count = self.intake.run(0, move |transaction| transaction.count_draws(key).map(drop));
        match replica.scheduler.timeout(COUNT_PATIENCE, count).await {
            None => return Err(Cause::Unavailable.with("the mandate's goals are still being counted; ask again")),
            Some(Err(why)) if why.cause != Cause::Unavailable => return Err(why),
            Some(_) => (),
        }
        let (sum, (confirmed, now)) =
            (replica.with(move |_, it| stored_mandate(it, key)).await?, replica.clock.range());
        Ok(GetMandateResponse { mandate, group, ..sum.standing(confirmed, now) })
    }
}
