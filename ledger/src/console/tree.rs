//! A goal's tree on its time axis.

use askama::Template;
use counterfoil_proto::{
    Timestamp,
    event::{Decision, directive::Change},
    ledger::{Reaction, node::Kind},
    time,
};
use counterfoil_record::text::count;
use counterfoil_views::{Caption, Fold, Inside, Line, Outline, Rails, Row, is_wrong, meaning, reaction};

use super::{
    axis::Axis,
    frame::Reply,
    goal::{Heading, Visit},
    links::{Place, is_ledgers},
    node,
    words::{clock, figure, length, seconds},
};

/// A sign and a word, so that nothing is told by colour alone. The tone is a class of the style sheet.
pub(super) struct Badge {
    pub tone: &'static str,
    pub icon: &'static str,
    pub word: String,
}

impl Badge {
    fn new(tone: &'static str, icon: &'static str, word: &str) -> Self {
        Self { tone, icon, word: word.to_lowercase() }
    }

    pub fn of(met: Reaction, is_late: bool) -> Self {
        let (tone, icon) = match met {
            Reaction::Confirmed if !is_late => ("good", "check"),
            Reaction::Unanswered | Reaction::Overdue | Reaction::Defied => ("bad", "alert"),
            _ => ("wait", "clock"),
        };
        Self::new(tone, icon, reaction(met, is_late))
    }
}

/// A row as the tree and the panel beside it show it.
pub(super) struct Look {
    pub caption: Caption,
    pub icon: &'static str,
    pub standing: Option<Badge>,
    /// What became of it, if a stop met it.
    pub met: Option<Badge>,
    pub took: String,
    /// For how long it was held for a person.
    pub waited: String,
}

impl Look {
    pub fn of(row: &Row, head: &Heading, now: &Timestamp) -> Self {
        let met = row.node.reaction.map(|_| Badge::of(row.node.reaction(), head.is_late(&row.node)));
        let caption = Caption::of(&row.node, row.is_detached);
        let is_running = row.span.is_some_and(|(_, ended)| ended.is_none());
        let standing = match caption.standing.as_deref() {
            _ if row.is_settled => Some(Badge::new("plain", "person", "settled")),
            Some("denied, and ran") => Some(Badge::new("bad", "alert", "ran, denied")),
            Some(word @ ("held" | "waiting")) => Some(Badge::new("wait", "clock", word)),
            Some(word @ ("denied" | "FAILED" | "failed" | "rejected" | "exhausted")) => {
                Some(Badge::new("bad", "cross", word))
            }
            Some(word @ "cancelled") => Some(Badge::new("plain", "stop", word)),
            _ if is_running => Some(Badge::new("busy", "play", "running")),
            // To finish is no success for work that was to stop.
            Some(word) if met.is_some() => Some(Badge::new("plain", "check", word)),
            Some(word) => Some(Badge::new("good", "check", word)),
            None if row.node.event.is_none() => Some(Badge::new("wait", "question", "unreported")),
            None => row.span.filter(|_| caption.sort != "message").map(|_| Badge::new("plain", "check", "ended")),
        };
        let icon = match &row.node.kind {
            Some(Kind::Branch(_)) => "agent",
            Some(Kind::Call(_)) => "tool",
            Some(Kind::Message(_)) => "message",
            Some(Kind::Stopped(_) | Kind::ClaimedStop(_)) => "stop",
            Some(Kind::Answered(it) | Kind::ClaimedApproval(it)) if it.decision() == Decision::Denied => "cross",
            Some(Kind::Answered(_) | Kind::ClaimedApproval(_) | Kind::Settlement(_)) => "person",
            Some(Kind::ModelCall(_)) => "model",
            Some(Kind::Directive(it)) if matches!(it.change, Some(Change::Ban(_) | Change::BanLifted(_))) => "ban",
            Some(Kind::Limits(_) | Kind::Directive(_)) => "ceiling",
            Some(Kind::Overdrawn(_)) => "alert",
            _ => "flag",
        };
        let [took, waited] = [row.span.filter(|_| !row.is_settled), row.wait].map(|span| {
            let took = span.map(|(began, ended)| seconds(&began, ended.as_ref().unwrap_or(now)));
            took.filter(|took| *took > 0.0).map(length).unwrap_or_default()
        });
        Self { caption, icon, standing, met, took, waited }
    }
}

#[derive(Template)]
#[template(path = "tree.html")]
struct Tree<'a> {
    place: &'a Place,
    outline: &'a Outline,
    axis: Axis,
    now: Timestamp,
    head: &'a Heading,
    panel: Option<String>,
}

/// In place of the tree, for a goal that records the limits: its changes, the latest first.
#[derive(Template)]
#[template(path = "history.html")]
struct History<'a> {
    place: &'a Place,
    outline: &'a Outline,
    now: Timestamp,
    head: &'a Heading,
    panel: Option<String>,
}

/// One line, with what it takes from those around it.
struct Drawn<'a> {
    line: &'a Line,
    /// For each level above it, a class of the style sheet.
    rails: Vec<&'static str>,
    hue: usize,
    /// Where on the axis its branch, or one above it, was stopped.
    stop: Option<f64>,
}

fn depth(line: &Line) -> usize {
    match line {
        Line::Row(row) => row.node.depth as usize,
        Line::Gap { depth, .. } => *depth,
    }
}

impl Tree<'_> {
    fn moment(&self, row: &Row) -> Option<f64> {
        self.axis.mark(&row.node.event.as_ref()?.time?)
    }

    fn drawn(&self) -> impl Iterator<Item = Drawn<'_>> {
        let (lines, mut branches) = (&self.outline.lines, Vec::new());
        lines.iter().zip(Rails::of(lines.iter().map(depth))).map(move |(line, rails)| {
            let rail = |level: usize| match (level == depth(line), rails.goes_on(level)) {
                (true, true) => "fork",
                (true, false) => "last",
                (false, true) => "through",
                (false, false) => "gone",
            };
            branches.truncate(depth(line));
            if let Line::Row(row) = line
                && let Some(Kind::Branch(branch)) = &row.node.kind
            {
                branches.push((self.head.hue(&branch.agent), row.stopped.and_then(|time| self.axis.mark(&time))));
            }
            let (hue, stop) =
                (branches.last().map_or(0, |(hue, _)| *hue), branches.iter().rev().find_map(|(_, stop)| *stop));
            Drawn { line, rails: (1..=depth(line)).map(rail).collect(), hue, stop }
        })
    }
}

/// Such as `2 handovers, 14 calls`.
fn contents(inside: &Inside) -> String {
    let counts = [(inside.handovers, "handover"), (inside.calls, "call")].into_iter().filter(|(number, _)| *number > 0);
    counts.map(|(number, noun)| count(number, noun)).collect::<Vec<_>>().join(", ")
}

pub(super) async fn show(mut visit: Visit) -> Reply {
    if let Some(page) = visit.unchanged() {
        return Ok(page);
    }
    let (folds, now) = (visit.place.folds(), time::now());
    let read = visit.read(move |judged, _| {
        let detail = if folds.chosen.is_empty() { None } else { Some(judged.detail(&folds.chosen)?) };
        Some((judged.outline(&folds)?, detail, judged.erasures()))
    });
    let (mut head, (outline, detail, erasures)) = read.await?;
    let axis = Axis::new(&outline.extent, outline.is_running, &now, visit.place.window());
    // For a node that lies deep, the outline chooses its own top.
    if let [_, .., top] = &outline.path[..] {
        visit.place.branch.clone_from(&top.key);
    }
    (head.path, head.is_moving) = (outline.path.clone(), head.is_moving || axis.now.is_some());
    let panel = match detail {
        Some(detail) => Some(node::panel(&visit, &head, detail, erasures).await?),
        None => None,
    };
    if is_ledgers(&visit.goal.goal) {
        return visit
            .page(&head, "", &History { place: &visit.place, outline: &outline, now, head: &head, panel })
            .await;
    }
    visit.page(&head, "", &Tree { place: &visit.place, outline: &outline, axis, now, head: &head, panel }).await
}
