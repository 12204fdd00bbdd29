//! Opening an incident, or stating an open one anew.

use std::collections::BTreeSet;

use counterfoil_extract::{Deadline, Statement, in_goal, puts_off};
use counterfoil_proto::{
    event::{Entry, Incident, content::Value, event::Kind},
    ledger::{Disclosure, Hold, ListEventsRequest, OpenIncidentRequest, OpenIncidentResponse},
};
use counterfoil_record::limits;
use counterfoil_views::{BadBranch, BadSelection, Judged, Selection};

use super::{Custody, Named, record::check_order};
use crate::{
    Cause, RequestError,
    core::decide::{Transaction, Unanswered},
};

const FILE: &str = "incident_file";

/// The incident file that `entry` has as content.
pub(crate) fn incident_file(entry: &Entry) -> Option<&str> {
    match &entry.content.iter().find(|field| field.name == FILE)?.value {
        Some(Value::Text(text)) => Some(text),
        _ => None,
    }
}

impl Custody {
    pub(super) fn statement(&self, file: &str) -> Result<Statement, RequestError> {
        Statement::parse_new(file, self.replica.clock.timestamp())
            .map_err(|why| Cause::Invalid.with(format!("incident_file: {why}")))
    }

    pub(crate) async fn open_incident(
        &self,
        request: OpenIncidentRequest,
    ) -> Result<OpenIncidentResponse, RequestError> {
        // An extract that is being made would not show a correction, and would yet be the first after it.
        let is_correction = self.statement(&request.incident_file)?.correction().is_some();
        let _alone = if is_correction { Some(self.issuing.lock().await) } else { None };
        Ok(OpenIncidentResponse { hold: Some(self.state_incident(request).await?) })
    }

    /// Nothing is recorded unless the events that the file names, and the chosen branches and fields, are in the incident's goals.
    pub(super) async fn state_incident(&self, request: OpenIncidentRequest) -> Result<Hold, RequestError> {
        let OpenIncidentRequest { goals: names, incident_file: file, by, disclosure } = request;
        let stated = self.statement(&file)?;
        check_order(&by, None)?;
        let (known, goals, choice) = self.look_up_incident(&names, &stated, disclosure).await?;
        if let Some(choice) = choice.as_ref().or(known.disclosure.as_ref()).filter(|choice| !choice.fields.is_empty()) {
            self.survey(&goals, &stated, &Disclosure { with_quotes: true, ..choice.clone() }).await?;
        }
        let file = if self.is_kept(&known, &file).await? { String::new() } else { file };
        let bytes = file.len();
        let state = move |transaction: &mut Transaction<'_>| {
            let mut hold = transaction.state_incident(&goals, &stated, &file, &by)?;
            hold.disclosure = choice.clone().or(hold.disclosure);
            transaction.save_hold(&hold);
            Ok(hold)
        };
        self.intake.run(bytes, state).await
    }

    /// The open incident that `stated` is about, or an empty one; all its goals with those in `names`; and `choice` with its
    /// branches named for good.
    pub(super) async fn look_up_incident(
        &self,
        names: &[String],
        stated: &Statement,
        choice: Option<Disclosure>,
    ) -> Result<(Hold, Vec<Named>, Option<Disclosure>), RequestError> {
        let Disclosure { branches, fields, .. } = choice.clone().unwrap_or_default();
        if branches.len().max(fields.len()) > limits::LIST_ENTRIES || branches.iter().any(String::is_empty) {
            return Err(Cause::Invalid
                .with(format!("name up to {} branches and fields, and no empty one", limits::LIST_ENTRIES)));
        }
        let goals = self.find_all(names).await?;
        let (asked, told) = (goals.clone(), stated.clone());
        let known =
            self.intake.run(0, move |transaction| transaction.find_incident(&asked, &told)).await?.unwrap_or_default();
        let goals = covered(&known, &goals)?;
        let branches = self.find_each(&goals, stated, &branches).await?;
        Ok((known, goals, choice.map(|choice| Disclosure { branches, ..choice })))
    }

    /// Whether `file` is the latest of `incident`.
    async fn is_kept(&self, incident: &Hold, file: &str) -> Result<bool, RequestError> {
        let Some((goal, event)) = incident.goals.first().zip(incident.stated.as_ref()) else { return Ok(false) };
        let goal = Named::new(goal).key.to_string();
        let request = ListEventsRequest { goal, start: event.index, page_size: 1, ..Default::default() };
        let (_, page) = self.reader.list_events(request).await?;
        Ok(page.entries.first().and_then(incident_file) == Some(file))
    }

    /// Checks that each event that is `stated`, and each of `branches`, is in one of `goals`. Returns those branches as `GOAL#17`,
    /// which keeps its meaning when a goal grows or the incident gains one.
    async fn find_each(
        &self,
        goals: &[Named],
        stated: &Statement,
        branches: &[String],
    ) -> Result<Vec<String>, RequestError> {
        let events = stated.events().iter().map(|name| Selection { event: name.clone(), ..Selection::default() });
        let branches = branches.iter().map(|name| Selection { branch: name.clone(), ..Selection::default() });
        let wanted: Vec<Selection> = events.chain(branches).collect();
        if goals.len() > 1 && wanted.iter().any(|it| it.event.starts_with('#') || it.branch.starts_with('#')) {
            return Err(Cause::Invalid.with("with several goals, write a position as GOAL#17"));
        }
        let (mut is_found, mut positions) = (vec![false; wanted.len()], BTreeSet::new());
        for goal in goals.iter().filter(|_| !wanted.is_empty()) {
            let (id, goal) = (goal.id.clone(), self.reader.find(&goal.key.to_string()).await?);
            let (asked, now) = (wanted.clone(), self.replica.clock.timestamp());
            let found = self.reader.consult_all(&goal, move |state, contents| {
                let judged = Judged::from(state.judge(now, contents));
                let look = |selection: &Selection| {
                    let [event, branch] =
                        [&selection.event, &selection.branch].map(|name| in_goal(name, &id).to_owned());
                    match judged.select(&Selection { event, branch, ..Selection::default() }) {
                        Err(BadSelection::Branch(why @ BadBranch::Ambiguous(..))) => {
                            Err(format!("in the goal {id}, {why}"))
                        }
                        found => Ok(found.is_ok()),
                    }
                };
                let position = |selection: &Selection| {
                    let name = Some(in_goal(&selection.branch, &id)).filter(|name| !name.is_empty())?;
                    let position = judged.position_of(judged.view(name).ok()?.top());
                    Some(position.map_or_else(|| selection.branch.clone(), |index| format!("{id}#{index}")))
                };
                let found: Result<Vec<bool>, String> = asked.iter().map(look).collect();
                found.map(|found| (found, Vec::from_iter(asked.iter().filter_map(position))))
            });
            let (found, branches) = found.await?.map_err(|why| Cause::Invalid.with(why))?;
            positions.extend(branches);
            is_found.iter_mut().zip(found).for_each(|(is_found, here)| *is_found |= here);
        }
        let unfound = |(selection, _): (&Selection, _)| match selection.event.as_str() {
            "" => format!("branches: there is no branch with the id, #position or agent {:?}", selection.branch),
            name => format!("incident_file: {}", stated.unknown_event(name)),
        };
        wanted
            .iter()
            .zip(is_found)
            .find(|(_, is_found)| !is_found)
            .map(unfound)
            .map_or(Ok(positions.into_iter().collect()), |why| Err(Cause::Invalid.with(why)))
    }
}

/// The goals of `incident`, and then those of `more` that are new to it.
fn covered(incident: &Hold, more: &[Named]) -> Result<Vec<Named>, RequestError> {
    let new = more.iter().filter(|goal| !incident.goals.contains(&goal.id)).cloned();
    let goals: Vec<Named> = incident.goals.iter().map(|id| Named::new(id)).chain(new).collect();
    let too_many = || Cause::Invalid.with(format!("goals: an incident may have {} at most", limits::HOLD_GOALS));
    (goals.len() <= limits::HOLD_GOALS).then_some(goals).ok_or_else(too_many)
}

impl Transaction<'_> {
    /// The open incident that `stated` is about. A first report is about a new one, unless one has the same awareness.
    fn find_incident(&self, goals: &[Named], stated: &Statement) -> Result<Option<Hold>, Unanswered> {
        let (Incident { id, aware_time, .. }, mut open) = (stated.incident(), Vec::<Hold>::new());
        let refused = |why: String| Unanswered::Refused(Cause::NotAllowedNow.with(why));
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

    /// Returns the incident, which is yet to be saved. The `file` goes into the first goal. It is empty if it is there already.
    fn state_incident(
        &mut self,
        goals: &[Named],
        stated: &Statement,
        file: &str,
        by: &str,
    ) -> Result<Hold, Unanswered> {
        let new = || Hold {
            id: self.new_id("incident"),
            by: by.to_owned(),
            time: Some(self.replica.clock.timestamp()),
            ..Hold::default()
        };
        let mut hold = self.find_incident(goals, stated)?.unwrap_or_else(new);
        let (goals, earlier) = (covered(&hold, goals).map_err(Unanswered::Refused)?, hold.incident.take());
        let mut incident = Incident { id: hold.id.clone(), by: by.to_owned(), ..stated.incident() };
        let is_correction = stated.correction().is_some() && earlier.as_ref().is_some_and(|it| puts_off(it, &incident));
        if is_correction && hold.issued.is_some() {
            let why = "correction: an extract has been issued, so the deadline can no longer be put off. Leave the reason out, and the earlier deadline counts";
            return Err(Unanswered::Refused(Cause::NotAllowedNow.with(why)));
        }
        let counting = earlier.as_ref().filter(|_| !is_correction);
        incident.aware_time = incident.aware_time.into_iter().chain(counting.and_then(|it| it.aware_time)).min();
        let days = |incident: &Incident| Deadline::new(incident, &stated.zone()).days;
        incident.earlier_days = counting.map(days).filter(|earlier| *earlier < days(&incident)).map_or(0, u32::from);
        let is_news = earlier.is_none_or(|earlier| Incident { by: by.to_owned(), ..earlier } != incident);
        self.open(&goals)?;
        for (at, goal) in goals.iter().enumerate() {
            let file = if at == 0 { file } else { "" };
            if is_news || !file.is_empty() || !hold.goals.contains(&goal.id) {
                let event = self.record_with(goal, Kind::Incident(Box::new(incident.clone())), FILE, file)?;
                hold.stated = Some(event).filter(|_| !file.is_empty()).or(hold.stated);
            }
        }
        hold.goals = goals.into_iter().map(|goal| goal.id).collect();
        (hold.due_time, hold.incident) = (Some(Deadline::new(&incident, &stated.zone()).due_time), Some(incident));
        Ok(hold)
    }
}
