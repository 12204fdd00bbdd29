//! Opening an incident, or stating an open one anew.

use std::sync::Arc;

use counterfoil_audit::{custody::Selection, limits};
use counterfoil_extract::{Deadline, Statement, in_goal};
use counterfoil_proto::{
    event::{Incident, event::Kind},
    ledger::{Hold, OpenIncidentRequest, OpenIncidentResponse},
    time,
};
use tonic::Status;

use super::{Named, holds::new_id, record::check_order};
use crate::{
    Intake, Ledger,
    decide::{Desk, Halt},
};

pub(super) fn statement(file: &str) -> Result<Statement, Status> {
    Statement::parse(file).map_err(|why| Status::invalid_argument(format!("incident_file: {why}")))
}

impl Ledger {
    pub(crate) async fn open_incident(
        self: &Arc<Self>,
        intake: &Intake,
        request: OpenIncidentRequest,
    ) -> Result<OpenIncidentResponse, Status> {
        let stated = statement(&request.incident_file)?;
        Ok(OpenIncidentResponse {
            hold: Some(self.state_incident(intake, &request.goals, stated, request.by, &[]).await?),
        })
    }

    /// Nothing is recorded unless the events that are `stated`, and the `branches`, are in the incident's goals.
    pub(super) async fn state_incident(
        self: &Arc<Self>,
        intake: &Intake,
        names: &[String],
        stated: Statement,
        by: String,
        branches: &[String],
    ) -> Result<Hold, Status> {
        check_order(&by, None)?;
        let goals = self.find_all(names).await?;
        let (asked, told) = (goals.clone(), stated.clone());
        let known = intake.run(0, move |desk| desk.find_incident(&asked, &told)).await?.unwrap_or_default();
        let events = stated.events().iter().map(|name| Selection { event: name.clone(), ..Selection::default() });
        let branches = branches.iter().map(|name| Selection { branch: name.clone(), ..Selection::default() });
        self.find_each(&covered(&known, &goals)?, events.chain(branches).collect()).await?;
        intake.run(0, move |desk| desk.state_incident(&goals, &stated, &by)).await
    }

    /// Checks that each of `wanted` is in one of `goals`.
    async fn find_each(self: &Arc<Self>, goals: &[Named], wanted: Vec<Selection>) -> Result<(), Status> {
        if goals.len() > 1 && wanted.iter().any(|it| it.event.starts_with('#') || it.branch.starts_with('#')) {
            return Err(Status::invalid_argument("with several goals, write a position as GOAL#17"));
        }
        let mut faults: Vec<_> = wanted.into_iter().map(|selection| (selection, String::new())).collect();
        for goal in goals {
            if faults.is_empty() {
                break;
            }
            let (id, birth) = (goal.id.clone(), self.find(&goal.key.to_string()).await?.birth);
            let left = self.custody(birth, move |custody| {
                let fault = |(selection, _): (Selection, String)| {
                    let [event, branch] =
                        [&selection.event, &selection.branch].map(|name| in_goal(name, &id).to_owned());
                    let why = custody.select(&Selection { event, branch, ..Selection::default() }).err()?;
                    Some((selection, why.to_string()))
                };
                faults.into_iter().filter_map(fault).collect()
            });
            faults = left.await?;
        }
        faults.first().map_or(Ok(()), |(selection, why)| {
            let field = if selection.event.is_empty() { "branches" } else { "incident_file: events" };
            Err(Status::invalid_argument(format!("{field}: {why}")))
        })
    }
}

/// The goals of `incident`, and then those of `more` that are new to it.
fn covered(incident: &Hold, more: &[Named]) -> Result<Vec<Named>, Status> {
    let new = more.iter().filter(|goal| !incident.goals.contains(&goal.id)).cloned();
    let goals: Vec<Named> = incident.goals.iter().map(|id| Named::new(id)).chain(new).collect();
    let too_many = || Status::invalid_argument(format!("goals: an incident may have {} at most", limits::HOLD_GOALS));
    (goals.len() <= limits::HOLD_GOALS).then_some(goals).ok_or_else(too_many)
}

impl Desk<'_> {
    /// The open incident that `stated` is about. A first report is about a new one, unless one has the same awareness.
    fn find_incident(&self, goals: &[Named], stated: &Statement) -> Result<Option<Hold>, Halt> {
        let (Incident { id, aware_time, .. }, mut open) = (stated.incident(), Vec::<Hold>::new());
        let refused = |why: String| Halt::Refused(Status::failed_precondition(why));
        if !id.is_empty() {
            let unknown = || refused(format!("incident: none with the id {:?} is open", format!("{id:.256}")));
            return self.hold(&id)?.filter(|hold| hold.incident.is_some()).map(Some).ok_or_else(unknown);
        }
        for goal in goals {
            for id in self.holds_on(goal.key)? {
                let fits = |it: &Incident| !stated.is_first() || it.aware_time == aware_time;
                let hold = self.hold(&id)?.filter(|hold| hold.incident.as_ref().is_some_and(fits));
                open.extend(hold.filter(|hold| !open.contains(hold)));
            }
        }
        match open.len() {
            0 if !stated.is_first() => Err(refused(format!(
                "a {} report follows an earlier one, and no incident is open on these goals; start with an initial or combined one",
                stated.report_type()
            ))),
            0 | 1 => Ok(open.pop()),
            _ => {
                let ids: Vec<&str> = open.iter().map(|hold| hold.id.as_str()).collect();
                Err(refused(format!("several incidents fit; set `incident` in the file to one of {}", ids.join(", "))))
            }
        }
    }

    fn state_incident(&mut self, goals: &[Named], stated: &Statement, by: &str) -> Result<Hold, Halt> {
        let new = || Hold { id: new_id("incident"), by: by.to_owned(), time: Some(time::now()), ..Hold::default() };
        let mut hold = self.find_incident(goals, stated)?.unwrap_or_else(new);
        let (goals, earlier) = (covered(&hold, goals).map_err(Halt::Refused)?, hold.incident.take());
        let mut incident = Incident { id: hold.id.clone(), by: by.to_owned(), ..stated.incident() };
        incident.aware_time =
            incident.aware_time.into_iter().chain(earlier.as_ref().and_then(|it| it.aware_time)).min();
        let is_news = earlier.is_none_or(|earlier| Incident { by: by.to_owned(), ..earlier } != incident);
        self.open(&goals)?;
        for goal in goals.iter().filter(|goal| is_news || !hold.goals.contains(&goal.id)) {
            self.record(goal, Kind::Incident(Box::new(incident.clone())), "")?;
        }
        hold.goals = goals.into_iter().map(|goal| goal.id).collect();
        (hold.due_time, hold.incident) = (Some(Deadline::new(&incident, &stated.zone()).due_time), Some(incident));
        self.keep(&hold);
        Ok(hold)
    }
}
