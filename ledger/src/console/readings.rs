//! A goal's findings, its receipt, its undo plan, its custody and its signatures.

use askama::Template;
use counterfoil_proto::{
    event::{Money, Outcome},
    ledger::{Basis, Change, Charge, Finding, Node, Verdict, charge, node::Kind},
};
use counterfoil_record::{
    signatures::{Attribution, Fault},
    text::word,
};
use counterfoil_views::{Caption, doubts, meaning, reversal_heading};

use super::{
    frame::Reply,
    goal::{Paged, Visit},
    links::{Place, exact},
    words::{clock, figure},
};

#[derive(Template)]
#[template(path = "findings.html")]
struct Findings<'a> {
    place: &'a Place,
    list: Paged<Finding>,
    /// Each reason why rules cannot be judged, with those rules.
    doubts: Vec<(String, Vec<String>)>,
}

pub(super) async fn findings(visit: Visit) -> Reply {
    if let Some(page) = visit.unchanged() {
        return Ok(page);
    }
    let (head, mut all) = visit.read(|_, view| Some(view.findings())).await?;
    visit.call.mark_stated(&mut all);
    let (broken, unknown): (Vec<_>, Vec<_>) = all.into_iter().partition(|finding| finding.verdict() == Verdict::Fail);
    let doubts = doubts(&unknown);
    let list = Paged::new(broken, visit.place.from);
    visit.page(&head, "/findings", &Findings { place: &visit.place, list, doubts }).await
}

#[derive(Template)]
#[template(path = "receipt.html")]
struct Receipt<'a> {
    place: &'a Place,
    list: Paged<Charge>,
    outstanding: Vec<Money>,
}

pub(super) async fn receipt(visit: Visit) -> Reply {
    if let Some(page) = visit.unchanged() {
        return Ok(page);
    }
    let (head, lines) = visit.read(|_, view| Some(view.receipt())).await?;
    let outstanding = lines.first().map(|top| top.outstanding.clone()).unwrap_or_default();
    let list = Paged::new(lines, visit.place.from);
    visit.page(&head, "/receipt", &Receipt { place: &visit.place, list, outstanding }).await
}

#[derive(Template)]
#[template(path = "undo-plan.html")]
struct UndoPlan<'a> {
    place: &'a Place,
    list: Paged<Change>,
    has_gaps: bool,
}

impl UndoPlan<'_> {
    fn sorts(&self) -> impl Iterator<Item = &[Change]> {
        self.list.items.chunk_by(|a, b| a.reversal == b.reversal)
    }
}

pub(super) async fn undo_plan(visit: Visit) -> Reply {
    if let Some(page) = visit.unchanged() {
        return Ok(page);
    }
    let (head, changes) = visit.read(|_, view| Some(view.undo_plan())).await?;
    let list = Paged::new(changes, visit.place.from);
    visit.page(&head, "/undo-plan", &UndoPlan { place: &visit.place, list, has_gaps: head.has_gaps }).await
}

#[derive(Template)]
#[template(path = "custody.html")]
struct Custody<'a> {
    place: &'a Place,
    list: Paged<Node>,
    may_order: bool,
}

pub(super) async fn custody(visit: Visit) -> Reply {
    if let Some(page) = visit.unchanged() {
        return Ok(page);
    }
    let (head, nodes) = visit.read(|judged, _| Some(judged.custody().into_iter().rev().collect())).await?;
    let list = Paged::new(nodes, visit.place.from);
    visit
        .page(
            &head,
            "/custody",
            &Custody { place: &visit.place, list, may_order: visit.call.caller.may("LedgerService/Erase") },
        )
        .await
}

/// So many signers, and so many problems, are shown.
const SIGNATURE_LINES: usize = 100;

#[derive(Template)]
#[template(path = "signatures.html")]
struct Signatures<'a> {
    place: &'a Place,
    found: Option<Attribution>,
}

pub(super) async fn signatures(visit: Visit) -> Reply {
    if let Some(page) = visit.unchanged() {
        return Ok(page);
    }
    let found = visit.call.reader.signatures(&exact(&visit.goal.goal)).await?;
    let (head, ()) = visit.read(|_, _| Some(())).await?;
    visit.page(&head, "/signatures", &Signatures { place: &visit.place, found }).await
}
