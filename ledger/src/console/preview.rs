//! What an incident's extract would disclose, a page at a time.

use askama::Template;
use axum::extract::{Path, Query};
use counterfoil_proto::ledger::{EventContent, GoalContent, Hold, PreviewExtractRequest, field_content::Value};
use counterfoil_record::text::count;
use serde::Deserialize;

use super::{
    frame::{Page, Reply, Section},
    incident_form::{Entered, nonce},
    incidents::{find, saved},
    links::{exact, goal_path},
};
use crate::api::Call;

/// A page has so many events, and takes no more once it has so many bytes. No value is cut short.
const EVENTS: usize = 200;
const BYTES: usize = 1 << 20;

#[derive(Deserialize)]
pub(super) struct Paging {
    #[serde(default)]
    from: usize,
}

#[derive(Template)]
#[template(path = "preview.html")]
struct Preview<'a> {
    hold: &'a Hold,
    /// The form as it was saved, from which the extract is made.
    entered: &'a Entered,
    goals: Vec<GoalContent>,
    /// How many fields go out on all pages, and how many chosen ones do not.
    disclosed: usize,
    withheld: usize,
    next: Option<usize>,
}

/// Keeps one page of the events in `goals`, and returns the position of the next.
fn keep_page(goals: &mut Vec<GoalContent>, from: usize) -> Option<usize> {
    let (mut position, mut bytes, mut next) = (0, 0, None);
    for goal in goals.iter_mut() {
        goal.events.retain(|event: &EventContent| {
            position += 1;
            if position > from && (position - from > EVENTS || bytes > BYTES) {
                next.get_or_insert(position - 1);
            }
            let is_kept = position > from && next.is_none();
            bytes += if is_kept { prost::Message::encoded_len(event) } else { 0 };
            is_kept
        });
    }
    goals.retain(|goal| !goal.events.is_empty());
    next
}

pub(super) async fn show(call: Call, Path(id): Path<String>, Query(Paging { from }): Query<Paging>) -> Reply {
    let hold = find(&call, &id).await?;
    let (entered, goals) = (saved(&call, &hold).await?, hold.goals.iter().map(|goal| exact(goal)).collect());
    let request = PreviewExtractRequest { goals, incident_file: entered.file(&id), disclosure: None };
    let mut goals = call.custody.preview_extract(request).await?.goals;
    let fields = || goals.iter().flat_map(|goal| &goal.events).flat_map(|event| &event.fields);
    let disclosed = fields().filter(|field| matches!(field.value, Some(Value::Text(_)))).count();
    let withheld = fields().count() - disclosed;
    let next = keep_page(&mut goals, from);
    call.record_previewed(&goals).await?;
    let preview = Preview { hold: &hold, entered: &entered, goals, disclosed, withheld, next };
    Page::live(Section::Incidents, "What the extract discloses", &preview).map(Page::still)
}
