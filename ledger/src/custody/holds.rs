//! Legal holds. An incident is one too, and is lifted in the same way.

use std::ops::ControlFlow;

use counterfoil_forest::{Error, Forest, page_size};
use counterfoil_proto::{
    event::{self, event::Kind},
    ledger::{
        Hold, LiftHoldRequest, LiftHoldResponse, ListHoldsRequest, ListHoldsResponse, PlaceHoldRequest,
        PlaceHoldResponse,
    },
};
use prost::Message;

use super::{Custody, Named, record::check_order};
use crate::{
    Cause, RequestError,
    core::decide::{Transaction, Unanswered},
    query::{PAGE_BYTES, PASSED_OVER},
    storage::{
        Groups,
        disk::rows::{self, DUE, HOLDS, HOLDS_BY_GOAL, LIFTED, due_key, goal_hold_key},
    },
};

impl Custody {
    pub(crate) async fn place_hold(&self, request: PlaceHoldRequest) -> Result<PlaceHoldResponse, RequestError> {
        check_order(&request.by, Some(&request.reason))?;
        let goals = self.find_all(&request.goals).await?;
        let place = move |transaction: &mut Transaction<'_>| {
            transaction.open(&goals)?;
            let placed = event::Hold { id: transaction.new_id("hold"), by: request.by.clone() };
            for goal in &goals {
                transaction.record(goal, Kind::HoldPlaced(placed.clone()), &request.reason)?;
            }
            let goals = goals.iter().map(|goal| goal.id.clone()).collect();
            let hold = Hold {
                id: placed.id,
                goals,
                by: placed.by,
                time: Some(transaction.replica.clock.timestamp()),
                ..Hold::default()
            };
            transaction.save_hold(&hold);
            Ok(PlaceHoldResponse { hold: Some(hold) })
        };
        self.intake.run(0, place).await
    }

    pub(crate) async fn lift_hold(&self, request: LiftHoldRequest) -> Result<LiftHoldResponse, RequestError> {
        check_order(&request.by, Some(&request.reason))?;
        let lift = move |transaction: &mut Transaction<'_>| {
            let LiftHoldRequest { id, by, reason } = &request;
            let unknown =
                || Cause::NotFound.with(format!("no hold or incident with the id {:?} is open", format!("{id:.256}")));
            let hold = transaction.hold(id)?.ok_or_else(|| Unanswered::Refused(unknown()))?;
            let goals: Vec<Named> = hold.goals.iter().map(|id| Named::new(id)).collect();
            transaction.open(&goals)?;
            for goal in &goals {
                transaction.record(goal, Kind::HoldLifted(event::Hold { id: id.clone(), by: by.clone() }), reason)?;
                transaction.writer.rows.delete(HOLDS_BY_GOAL, goal_hold_key(goal.key, id));
                // What fell due meanwhile goes now.
                transaction.writer.rows.put(DUE, due_key(transaction.replica.clock.confirmed(), goal.key), []);
            }
            transaction.writer.rows.delete(HOLDS, id.as_bytes());
            let lifted = Hold { goals: hold.goals.clone(), ..Hold::default() };
            transaction.writer.rows.put(LIFTED, id.as_bytes(), lifted.encode_to_vec());
            Ok(LiftHoldResponse { hold: Some(hold) })
        };
        self.intake.run(0, lift).await
    }

    pub(crate) async fn list_holds(&self, request: ListHoldsRequest) -> Result<ListHoldsResponse, RequestError> {
        let (from, groups) = (self.reader.page_position("holds", &request.page_token)?, self.reader.groups.clone());
        let page = self.replica.with(move |_, forest| {
            let (size, mut page, mut bytes, mut goals) =
                (page_size(request.page_size), ListHoldsResponse::default(), 0, 0);
            rows::visit(forest, HOLDS, from.as_bytes(), |_, row| {
                let hold: Hold = rows::message(row)?;
                let is_own = groups.has_hold(forest, &hold)?;
                if goals >= PASSED_OVER || is_own && (page.holds.len() == size || bytes > PAGE_BYTES) {
                    page.next_page_token = hold.id;
                    return Ok(ControlFlow::Break(()));
                }
                // Each goal's group has to be read, also in a hold that is listed.
                goals += if groups.are_all() { 0 } else { hold.goals.len() };
                if is_own {
                    bytes += row.len();
                    page.holds.push(hold);
                }
                Ok(ControlFlow::Continue(()))
            })?;
            Ok(page)
        });
        let page = page.await?;
        Ok(ListHoldsResponse { next_page_token: self.reader.page_token("holds", page.next_page_token)?, ..page })
    }

    /// The hold or the incident with this `id`, if it has not been lifted.
    pub(crate) async fn find_hold(&self, id: &str) -> Result<Option<Hold>, RequestError> {
        let (id, groups) = (id.to_owned(), self.reader.groups.clone());
        self.replica.with(move |_, forest| within(forest, &groups, forest.get(HOLDS, id.as_bytes())?)).await
    }

    /// The goals of the one with this `id`, if it has been lifted.
    pub(crate) async fn find_lifted(&self, id: &str) -> Result<Option<Hold>, RequestError> {
        let (id, groups) = (id.to_owned(), self.reader.groups.clone());
        self.replica.with(move |_, forest| within(forest, &groups, forest.get(LIFTED, id.as_bytes())?)).await
    }
}

/// The hold in `row`, unless it has a goal outside `groups`.
fn within(forest: &Forest, groups: &Groups, row: Option<Vec<u8>>) -> Result<Option<Hold>, Error> {
    let Some(hold) = row.map(|row| rows::message::<Hold>(&row)).transpose()? else { return Ok(None) };
    Ok(groups.has_hold(forest, &hold)?.then_some(hold))
}

impl Transaction<'_> {
    pub(super) fn hold(&self, id: &str) -> Result<Option<Hold>, Unanswered> {
        let row = self.writer.rows.get(self.forest, HOLDS, id.as_bytes())?;
        Ok(within(self.forest, &self.groups, row)?)
    }

    /// Stores `hold`, new or changed.
    pub(super) fn save_hold(&mut self, hold: &Hold) {
        for goal in &hold.goals {
            self.state.may_have_holds = true;
            self.writer.rows.put(HOLDS_BY_GOAL, goal_hold_key(Named::new(goal).key, &hold.id), []);
        }
        self.writer.rows.put(HOLDS, hold.id.as_bytes(), hold.encode_to_vec());
    }
}
