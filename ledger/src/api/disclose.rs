//! Giving out content. Who got which events' content is recorded in the goal, and synced, before any of it is sent. If
//! that cannot be done, none is sent. It is recorded last, once nothing else can refuse the request.

use bytes::Bytes;
use counterfoil_forest::{Goal, page_size};
use counterfoil_proto::{
    event::{Disclosed, Entry, event::Kind},
    ledger::{field_content::Value, *},
};
use futures_util::{Stream, TryStreamExt};
use prost::Message;
use tonic::Status;

use super::Call;
use crate::{custody::Named, query::shows_content};

/// One `disclosed` event lists so many, which keeps its record under the limit.
const EVENTS_IN_ONE_RECORD: usize = 20_000;

/// Who gave the order that `entry` records, if all its content is that person's reason. Only the ledger writes these kinds.
fn reason_giver(entry: &Entry) -> Option<&str> {
    let by = match entry.event.as_ref()?.kind.as_ref()? {
        Kind::Stopped(stop) => &stop.by,
        Kind::Answered(approval) => &approval.by,
        Kind::Settled(settled) => &settled.by,
        Kind::Directive(directive) => &directive.by,
        _ => return None,
    };
    (!by.is_empty() && matches!(&entry.content[..], [field] if field.name == "reason")).then_some(by.as_str())
}

impl Call {
    /// The answer to `GetTree`, as this caller may know it.
    pub async fn tree(&self, goal: &str, branch: String) -> Result<GetTreeResponse, Status> {
        let mut tree = self.reader.tree(goal, branch).await?;
        self.mark_stated(&mut tree.findings);
        self.mark_stated(&mut tree.unknown);
        Ok(tree)
    }

    /// A caller who may not see content has only the ledger's word for what rests on it.
    pub fn mark_stated(&self, findings: &mut [Finding]) {
        if !self.caller.sees_content() {
            findings.iter_mut().filter(|it| it.basis() == Basis::Content).for_each(|it| it.set_basis(Basis::Stated));
        }
    }

    pub async fn list_events(&self, request: ListEventsRequest) -> Result<ListEventsResponse, Status> {
        let (goal, page) = self.undisclosed(request).await?;
        self.record_entries(&goal, &page.entries).await.map(|()| page)
    }

    /// The events at these positions, as one disclosure.
    pub async fn events_at(&self, goal: &str, indexes: &[u32], withhold_content: bool) -> Result<Vec<Entry>, Status> {
        let (mut found, mut entries) = (None, Vec::new());
        while let rest @ [_, ..] = &indexes[entries.len()..] {
            let indexes = rest.iter().copied().take(page_size(u32::MAX)).collect();
            let request = ListEventsRequest { goal: goal.into(), indexes, withhold_content, ..Default::default() };
            let (goal, page) = self.undisclosed(request).await?;
            entries.extend(page.entries);
            found = Some(goal);
        }
        let Some(goal) = found else { return Ok(entries) };
        self.record_entries(&goal, &entries).await.map(|()| entries)
    }

    pub async fn preview_extract(&self, request: PreviewExtractRequest) -> Result<PreviewExtractResponse, Status> {
        self.reader.check_names(&request.goals).await?;
        let preview = self.custody.preview_extract(request).await?;
        self.allowance.hold_response(preview.encoded_len())?;
        self.record_previewed(&preview.goals).await.map(|()| preview)
    }

    pub async fn record_previewed(&self, goals: &[GoalContent]) -> Result<(), Status> {
        for GoalContent { goal, events } in goals {
            self.record_texts(Named::new(goal), events).await?;
        }
        Ok(())
    }

    pub async fn export_subject(&self, request: ExportSubjectRequest) -> Result<ExportSubjectResponse, Status> {
        let (goal, held) = self.custody.export_subject(request).await?;
        self.allowance.hold_response(held.encoded_len())?;
        self.record_texts(goal, &held.events).await.map(|()| held)
    }

    /// A page with the content that the caller may see.
    async fn undisclosed(&self, mut request: ListEventsRequest) -> Result<(Goal, ListEventsResponse), Status> {
        let (is_wanted, sees_all) = (!request.withhold_content, self.caller.sees_content());
        request.withhold_content |= !sees_all;
        let (goal, mut page) = self.reader.list_events(request).await?;
        if is_wanted && !sees_all && self.caller.sees_held_input() {
            page.entries = self.reader.with_held_input(goal.clone(), page.entries).await?;
        }
        if is_wanted && !sees_all {
            self.add_own_reasons(&goal, &mut page.entries).await?;
        }
        Ok((goal, page))
    }

    /// Gives the caller back the reasons that it wrote itself, as many as make a page.
    async fn add_own_reasons(&self, goal: &Goal, entries: &mut [Entry]) -> Result<(), Status> {
        let caller = self.caller.by(String::new())?;
        let own: Vec<&mut Entry> = entries.iter_mut().filter(|entry| reason_giver(entry) == Some(&caller)).collect();
        if own.is_empty() {
            return Ok(());
        }
        let indexes = own.iter().map(|entry| entry.index()).collect();
        let request = ListEventsRequest { goal: goal.key.exact(), indexes, ..Default::default() };
        let (_, whole) = self.reader.list_events(request).await?;
        own.into_iter().zip(whole.entries).for_each(|(entry, whole)| *entry = whole);
        Ok(())
    }

    async fn record_entries(&self, goal: &Goal, entries: &[Entry]) -> Result<(), Status> {
        let events: Vec<u32> = entries.iter().filter(|entry| shows_content(entry)).map(Entry::index).collect();
        self.record_events(Named::of(goal), &events).await
    }

    async fn record_texts(&self, goal: Named, events: &[EventContent]) -> Result<(), Status> {
        let has_text =
            |event: &&EventContent| event.fields.iter().any(|field| matches!(field.value, Some(Value::Text(_))));
        self.record_events(goal, &Vec::from_iter(events.iter().filter(has_text).map(|event| event.index))).await
    }

    async fn record_events(&self, goal: Named, events: &[u32]) -> Result<(), Status> {
        for events in events.chunks(EVENTS_IN_ONE_RECORD).filter(|_| self.is_recorded()) {
            self.record(goal.clone(), events.into()).await?;
        }
        Ok(())
    }

    pub async fn evidence(
        &self,
        request: GetEvidenceRequest,
    ) -> Result<impl Stream<Item = Result<Bytes, Status>> + use<>, Status> {
        let goal = self.reader.find_latest(&request.goal).await?;
        let mut anchors = self.reader.anchors(&goal).await?;
        let disclosed = match () {
            () if request.withhold_content || !self.caller.sees_content() => 0,
            () if !self.is_recorded() || !self.reader.has_content(&goal).await? => anchors.last_proof.head.size,
            () => {
                let disclosed = self.record(Named::of(&goal), Vec::new()).await?;
                self.reader.catch_up_now().await;
                // The export should hold the record of itself. If the witnesses have just fallen silent, it goes out without.
                anchors = self.reader.anchors(&goal).await.unwrap_or(anchors);
                disclosed
            }
        };
        Ok(self.reader.evidence(&goal, &anchors, disclosed)?.err_into())
    }

    /// Where nobody is authenticated there is nobody to record, and nothing goes out in an answer with no body.
    fn is_recorded(&self) -> bool {
        !self.caller.is_unchecked && !self.is_head
    }

    /// Records the disclosure of `events`, or if there are none of all so far. Returns how many of the goal's first events
    /// that covers.
    async fn record(&self, goal: Named, events: Vec<u32>) -> Result<u64, Status> {
        let disclosed = Disclosed { to: self.caller.by(String::new())?, events };
        let recorded = self.intake.run(0, move |transaction| transaction.disclose(&goal, disclosed.clone())).await;
        recorded.map(u64::from).map_err(|why| {
            let advice = "content is given out only once that is recorded, so ask without it";
            why.cause.with(format!("{why}; {advice}")).into()
        })
    }
}
