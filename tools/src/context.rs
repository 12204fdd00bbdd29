//! Where work belongs, and carrying that between processes as W3C Trace Context and Baggage.

use counterfoil_proto::{
    event::{Event, event::Kind},
    time,
};
use counterfoil_record::limits;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

const GOAL: &str = "counterfoil.goal";
const BRANCH: &str = "counterfoil.branch";
const ABOVE: &str = "counterfoil.above";
/// So many of the branches above are carried, the nearest ones.
const ABOVE_CARRIED: usize = 32;

/// A place in a goal.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Context {
    /// The goal's id.
    pub goal: String,
    /// The id of the handover or the opening under which work lies. Empty for the top of the goal.
    pub branch: String,
    /// The trace id and the span id around the work, joined by a hyphen. Empty if there is no trace.
    pub span: String,
    /// The ids of the branches above `branch` that its sender knows of, with the nearest last. A stop's notice cannot list a branch
    /// whose handover has yet to reach the ledger, so work there hears of the stop through these.
    pub above: Vec<String>,
}

fn is_id(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|c| c.is_ascii_hexdigit()) && text.bytes().any(|c| c != b'0')
}

/// The trace id and the span id in an event's id, if it is made of them.
fn split(id: &str) -> Option<(&str, &str)> {
    id.split_once('-').filter(|(trace, span)| is_id(trace, 32) && is_id(span, 16))
}

fn random_trace() -> String {
    format!("{:032x}", rand::random::<u128>().max(1))
}

fn is_event_id(text: &str) -> bool {
    (1..=limits::ID_BYTES).contains(&text.len()) && !text.contains(|c: char| c.is_ascii_control())
}

fn member(baggage: &str, key: &str) -> Option<String> {
    let mut members = baggage.split(',').filter_map(|member| member.split(';').next()?.split_once('='));
    let (_, value) = members.rfind(|(name, _)| name.trim() == key)?;
    Some(percent_decode_str(value.trim()).decode_utf8().ok()?.into_owned())
}

impl Context {
    /// The top of the goal with this id.
    pub fn new(goal: impl Into<String>) -> Self {
        Self { goal: goal.into(), branch: String::new(), span: String::new(), above: Vec::new() }
    }

    /// The top of a new goal, whose id cannot be guessed.
    pub fn random() -> Self {
        Self::new(random_trace())
    }

    /// Reads the two headers, either of which may be empty. The goal is the baggage's `counterfoil.goal`, or else the
    /// trace id. As the W3C prescribes, what is not well formed is passed over.
    pub fn from_headers(traceparent: &str, baggage: &str) -> Option<Self> {
        let traceparent = traceparent.trim().to_ascii_lowercase();
        let span = traceparent.split_once('-').and_then(|(_, rest)| rest.get(..49)).filter(|id| split(id).is_some());
        let (id, above) = (|key| member(baggage, key).filter(|id| is_event_id(id)), member(baggage, ABOVE));
        let above = above.iter().flat_map(|ids| ids.rsplit(' ')).filter(|id| is_event_id(id)).take(ABOVE_CARRIED);
        Some(Self {
            goal: id(GOAL).or_else(|| Some(span?[..32].to_owned()))?,
            branch: id(BRANCH).unwrap_or_default(),
            above: Vec::from_iter(above).into_iter().rev().map(str::to_owned).collect(),
            span: span.unwrap_or_default().to_owned(),
        })
    }

    /// The `traceparent` header, if there is a trace.
    pub fn traceparent(&self) -> Option<String> {
        split(&self.span).map(|_| format!("00-{}-01", self.span))
    }

    /// The `baggage` header: the members of `earlier`, with this goal and branch in place of any others.
    pub fn baggage(&self, earlier: &str) -> String {
        let is_foreign =
            |member: &&str| !["", GOAL, BRANCH, ABOVE].contains(&member.split('=').next().unwrap_or("").trim());
        let above = self.above.join(" ");
        let ours = [(GOAL, &self.goal), (BRANCH, &self.branch), (ABOVE, &above)]
            .into_iter()
            .filter(|(_, value)| !value.is_empty());
        let ours = ours.map(|(key, value)| format!("{key}={}", utf8_percent_encode(value, NON_ALPHANUMERIC)));
        earlier.split(',').filter(is_foreign).map(str::to_owned).chain(ours).collect::<Vec<_>>().join(",")
    }

    /// A new event that happens here and now. Its id has the form of a span's, so that spans can lie under it.
    pub fn event(&self, kind: Kind) -> Event {
        let known = split(&self.span).map(|(trace, _)| trace).or(Some(&*self.goal).filter(|goal| is_id(goal, 32)));
        Event {
            goal: self.goal.clone(),
            id: format!("{}-{:016x}", known.map_or_else(random_trace, str::to_owned), rand::random::<u64>().max(1)),
            parent: self.branch.clone(),
            span: if self.span == self.branch { String::new() } else { self.span.clone() },
            time: Some(time::now()),
            kind: Some(kind),
            ..Event::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SPAN: &str = "6024870e9b710424e11dc86d9f93c1d8-7f92e6e1e2e08340";

    #[test]
    fn baggage_wins_over_the_trace_and_survives_a_round_trip() {
        let bare = Context::from_headers(&format!("00-{SPAN}-03"), "").expect("a context");
        assert_eq!((&*bare.goal, &*bare.branch, &*bare.span), (&SPAN[..32], "", SPAN));
        let named = Context {
            goal: "Büro, 7; a=b+c".into(),
            branch: "pay".into(),
            above: vec!["open".into(), "lead".into()],
            ..bare
        };
        let baggage = named.baggage("user=7;p, counterfoil.branch = old");
        assert!(baggage.starts_with("user=7;p,counterfoil.goal=") && !baggage.contains("old"));
        assert_eq!(Context::from_headers(&named.traceparent().expect("a trace"), &baggage), Some(named));
    }

    #[test]
    fn what_is_not_well_formed_is_passed_over() {
        let zeros = format!("00-{}-7f92e6e1e2e08340-01", "0".repeat(32));
        for traceparent in ["", "00-abc-def-01", &zeros, &"é-".repeat(40)] {
            assert_eq!(Context::from_headers(traceparent, "counterfoil.goal=a%0Ab,counterfoil.goal"), None);
        }
    }
}
