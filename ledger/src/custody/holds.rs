//! Legal holds. An incident is one too, and is lifted in the same way.

use std::sync::Arc;

use counterfoil_forest::page_size;
use counterfoil_proto::{
    event::{self, event::Kind},
    ledger::{
        Hold, LiftHoldRequest, LiftHoldResponse, ListHoldsRequest, ListHoldsResponse, PlaceHoldRequest,
        PlaceHoldResponse,
    },
    time,
};
use prost::Message;
use tonic::Status;

use super::{Named, record::check_order};
use crate::{
    Intake, Ledger,
    decide::{Desk, Unanswered},
    read::PAGE_BYTES,
    store::rows::{self, DUE, HOLDS, HOLDS_BY_GOAL, due_key, goal_hold_key},
};

/// An id that people can read out, and that sorts by its day.
pub(super) fn new_id(sort: &str) -> String {
    format!("{sort}-{}-{}", jiff::Timestamp::now().strftime("%Y%m%d"), hex::encode(rand::random::<[u8; 4]>()))
}

impl Ledger {
    pub(crate) async fn place_hold(
        self: &Arc<Self>,
        intake: &Intake,
        request: PlaceHoldRequest,
    ) -> Result<PlaceHoldResponse, Status> {
        check_order(&request.by, Some(&request.reason))?;
        let goals = self.find_all(&request.goals).await?;
        let place = move |desk: &mut Desk<'_>| {
            desk.open(&goals)?;
            let placed = event::Hold { id: new_id("hold"), by: request.by.clone() };
            for goal in &goals {
                desk.record(goal, Kind::HoldPlaced(placed.clone()), &request.reason)?;
            }
            let goals = goals.iter().map(|goal| goal.id.clone()).collect();
            let hold = Hold { id: placed.id, goals, by: placed.by, time: Some(time::now()), ..Hold::default() };
            desk.keep(&hold);
            Ok(PlaceHoldResponse { hold: Some(hold) })
        };
        intake.run(0, place).await
    }

    pub(crate) async fn lift_hold(intake: &Intake, request: LiftHoldRequest) -> Result<LiftHoldResponse, Status> {
        check_order(&request.by, Some(&request.reason))?;
        let lift = move |desk: &mut Desk<'_>| {
            let LiftHoldRequest { id, by, reason } = &request;
            let unknown =
                || Status::not_found(format!("no hold or incident with the id {:?} is open", format!("{id:.256}")));
            let hold = desk.hold(id)?.ok_or_else(|| Unanswered::Refused(unknown()))?;
            let goals: Vec<Named> = hold.goals.iter().map(|id| Named::new(id)).collect();
            desk.open(&goals)?;
            for goal in &goals {
                desk.record(goal, Kind::HoldLifted(event::Hold { id: id.clone(), by: by.clone() }), reason)?;
                desk.writer.rows.delete(HOLDS_BY_GOAL, goal_hold_key(goal.key, id));
                // What fell due meanwhile goes now.
                desk.writer.rows.put(DUE, due_key(time::now_nanos(), goal.key), []);
            }
            desk.writer.rows.delete(HOLDS, id.as_bytes());
            Ok(LiftHoldResponse { hold: Some(hold) })
        };
        intake.run(0, lift).await
    }

    pub(crate) async fn list_holds(self: &Arc<Self>, request: ListHoldsRequest) -> Result<ListHoldsResponse, Status> {
        self.with(move |_, forest| {
            let (size, mut page, mut bytes) = (page_size(request.page_size), ListHoldsResponse::default(), 0);
            for (_, row) in rows::scan(forest, HOLDS, request.page_token.as_bytes(), |_| true, size + 1)? {
                let hold: Hold = rows::message(&row)?;
                if page.holds.len() == size || bytes > PAGE_BYTES {
                    page.next_page_token = hold.id;
                    break;
                }
                bytes += row.len();
                page.holds.push(hold);
            }
            Ok(page)
        })
        .await
    }
}

impl Desk<'_> {
    pub(super) fn hold(&self, id: &str) -> Result<Option<Hold>, Unanswered> {
        let row = self.writer.rows.get(self.forest, HOLDS, id.as_bytes())?;
        Ok(row.map(|row| rows::message(&row)).transpose()?)
    }

    /// Stores `hold`, new or changed.
    pub(super) fn keep(&mut self, hold: &Hold) {
        for goal in &hold.goals {
            self.writer.rows.put(HOLDS_BY_GOAL, goal_hold_key(Named::new(goal).key, &hold.id), []);
        }
        self.writer.rows.put(HOLDS, hold.id.as_bytes(), hold.encode_to_vec());
    }
}
