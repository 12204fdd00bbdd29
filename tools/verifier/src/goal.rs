//! One goal, as the page shows it.

use counterfoil_proto::ledger::{Finding, Node, Verdict, node::Kind};
use counterfoil_record::text::{plain, word};
use counterfoil_views::{Caption, Judged, doubts, meaning};
use serde::Serialize;

/// So many nodes and so many findings are shown.
const NODES: usize = 500;
const FINDINGS: usize = 200;

#[derive(Serialize)]
struct Line {
    depth: u32,
    event: Option<u32>,
    title: String,
    /// What sort of work it is, and how that stands.
    detail: String,
    is_agent: bool,
    broken: Vec<String>,
}

#[derive(Serialize)]
struct Breach {
    rule: String,
    meaning: String,
    message: String,
    count: u32,
    events: Vec<u32>,
    /// Whether it rests on the ledger's word.
    is_stated: bool,
}

#[derive(Serialize)]
pub struct Goal {
    pub id: String,
    /// What the command line says of it.
    pub rows: Vec<(&'static str, String)>,
    verdict: String,
    findings: Vec<Breach>,
    more_findings: usize,
    unknown: Vec<String>,
    tree: Vec<Line>,
    more_nodes: usize,
}

/// All `nodes` of a small goal. Of a large one, those that break a rule with the agents above them, and then other agents.
fn chosen(nodes: &[Node]) -> Vec<&Node> {
    let (mut is_shown, mut room, mut path) = (vec![nodes.len() <= NODES; nodes.len()], NODES, Vec::new());
    let wanted: [fn(&Node) -> bool; 3] =
        [|node| !node.findings.is_empty(), |node| matches!(node.kind, Some(Kind::Branch(_))), |_| true];
    for is_wanted in wanted {
        for (at, node) in nodes.iter().enumerate() {
            path.truncate(node.depth as usize);
            path.push(at);
            if is_wanted(node) {
                let lacking =
                    Vec::from_iter(path.iter().rev().take_while(|at| !is_shown[**at]).take(room + 1).copied());
                if let Some(left) = room.checked_sub(lacking.len()) {
                    room = left;
                    lacking.into_iter().for_each(|at| is_shown[at] = true);
                }
            }
        }
    }
    nodes.iter().zip(is_shown).filter(|(_, is_shown)| *is_shown).map(|(node, _)| node).collect()
}

fn line(node: &Node) -> Line {
    let Caption { title, sort, standing, .. } = Caption::of(node, false);
    let person = if let Some(Kind::Branch(branch)) = &node.kind { branch.person.as_ref() } else { None };
    let details = [Some(sort.to_owned()), standing, person.map(|person| format!("for {person}"))];
    Line {
        depth: node.depth,
        event: node.event.as_ref().map(|event| event.index),
        title: plain(&format!("{title:.300}")),
        detail: plain(&Vec::from_iter(details.into_iter().flatten().filter(|it| !it.is_empty())).join(", ")),
        is_agent: matches!(node.kind, Some(Kind::Branch(_))),
        broken: node.findings.iter().map(|rule| plain(meaning(rule))).collect(),
    }
}

impl Goal {
    /// Each of `findings` comes with whether it is only stated.
    pub fn new(
        id: &str,
        verdict: Verdict,
        findings: Vec<(&Finding, bool)>,
        unknown: &[Finding],
        nodes: &[Node],
    ) -> Self {
        let breach = |(finding, is_stated): &(&Finding, bool)| Breach {
            rule: plain(&finding.rule),
            meaning: plain(meaning(&finding.rule)),
            message: plain(&finding.message.replace('`', "\"")),
            count: finding.count,
            events: finding.events.iter().map(|event| event.index).collect(),
            is_stated: *is_stated,
        };
        let tree = Vec::from_iter(chosen(nodes).into_iter().map(line));
        Self {
            id: plain(id),
            rows: Vec::new(),
            verdict: word(verdict),
            findings: findings.iter().take(FINDINGS).map(breach).collect(),
            more_findings: findings.len().saturating_sub(FINDINGS),
            unknown: doubts(unknown).into_iter().map(|(why, _)| plain(&why.replace('`', "\""))).collect(),
            more_nodes: nodes.len() - tree.len(),
            tree,
        }
    }

    pub fn of(id: &str, judged: &Judged) -> Self {
        let (broken, unknown): (Vec<_>, Vec<_>) =
            judged.whole().findings().into_iter().partition(|it| it.verdict() == Verdict::Fail);
        let findings =
            broken.iter().map(|finding| (finding, finding.basis() == counterfoil_proto::ledger::Basis::Stated));
        Self::new(id, judged.verdict(), findings.collect(), &unknown, &judged.whole().nodes())
    }
}
