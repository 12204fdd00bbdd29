//! The delegation tree as boxes and lines, one box to a strip so that it can break between pages. A large tree is folded
//! around the incident.

use counterfoil_proto::ledger::{Node, node::Kind};
use counterfoil_record::text::{count, plain};
use counterfoil_views::{Caption, Rails, is_wrong, meaning};

use super::{ALARM, ALARM_PAPER, Colour, INK, QUIET, RULE, clip};
use crate::facts::Facts;

/// In points.
pub(crate) const WIDTH: f32 = 480.0;
pub(crate) const STRIP: f32 = 29.0;
const INDENT: f32 = 15.0;
/// Deeper boxes are not indented further.
const INDENTS: usize = 14;
const BOXES: usize = 32;
/// In a deep tree, a box brings so many of its ancestors with it.
const ANCESTORS: usize = 4;
/// A tree that is deeper than this is drawn only near its top, and around the events that are named.
const DEEP: u32 = 9;
const NEAR_THE_TOP: u32 = 3;
const WHITE: Colour = [0xff; 3];

#[derive(Clone)]
pub(crate) enum Shape {
    Frame {
        x: f32,
        y: f32,
        width: f32,
        height: f32,
        paper: Colour,
        edge: Option<(Colour, f32)>,
    },
    Line {
        from: (f32, f32),
        to: (f32, f32),
        colour: Colour,
        width: f32,
    },
    /// `y` is the baseline.
    Text {
        x: f32,
        y: f32,
        size: f32,
        is_bold: bool,
        colour: Colour,
        text: String,
    },
}

#[derive(Default)]
struct Item {
    indent: usize,
    title: String,
    detail: String,
    is_agent: bool,
    is_fold: bool,
    is_inside: bool,
    is_named: bool,
    is_wrong: bool,
}

/// The tree's nodes with their places.
struct Layout<'a> {
    facts: &'a Facts,
    parents: Vec<Option<usize>>,
}

fn is_branch(node: &Node) -> bool {
    matches!(node.kind, Some(Kind::Branch(_)))
}

fn is_drawn(node: &Node) -> bool {
    matches!(node.kind, Some(Kind::Branch(_) | Kind::Call(_) | Kind::Message(_)))
}

impl Layout<'_> {
    fn is_inside(&self, at: usize) -> bool {
        let branch = if is_branch(&self.facts.tree[at]) { Some(at) } else { self.parents[at] };
        branch.is_some_and(|branch| self.facts.incident_branches.binary_search(&branch).is_ok())
    }

    fn is_named(&self, node: &Node) -> bool {
        let reports = match &node.kind {
            Some(Kind::Call(call)) => &call.reports[..],
            Some(Kind::Branch(branch)) => branch.via.as_ref().map_or(&[][..], |via| &via.reports),
            _ => &[],
        };
        let mut events = reports.iter().chain(node.event.as_ref().map(|event| &event.index));
        events.any(|index| self.facts.incident_events.contains(index))
    }

    /// Which nodes get a box.
    fn choose(&self) -> Vec<bool> {
        let tree = &self.facts.tree;
        let centre = tree.iter().position(|node| self.is_named(node)).or_else(|| tree.iter().position(is_wrong));
        let rank = |at: &usize| {
            let (node, is_inside) = (&tree[*at], self.is_inside(*at));
            let distance = at.abs_diff(centre.unwrap_or(0));
            match () {
                () if *at == 0 || self.is_named(node) => (0, 0),
                () if is_inside && (is_wrong(node) || distance <= 3) => (1, distance),
                () if is_wrong(node) => (2, distance),
                () if is_branch(node) && is_inside => (3, node.depth as usize),
                () if is_branch(node) => (4, distance),
                () => (5 + usize::from(!is_inside), distance),
            }
        };
        let mut order: Vec<_> = (0..tree.len()).filter(|at| is_drawn(&tree[*at])).map(|at| (rank(&at), at)).collect();
        order.sort_unstable();
        let (is_small, is_deep) = (order.len() <= BOXES + BOXES / 2, tree.iter().any(|node| node.depth > DEEP));
        // With no event named, the first that went wrong stands in for one.
        order
            .retain(|((rank, _), at)| !is_deep || *rank == 0 || Some(*at) == centre || tree[*at].depth <= NEAR_THE_TOP);
        let (mut chosen, mut boxes, mut of_rank) = (vec![false; tree.len()], 0, [0; 7]);
        for ((rank, _), at) in order {
            of_rank[rank] += 1;
            if is_small || rank == 0 || boxes < BOXES && of_rank[rank] <= BOXES / 4 {
                for at in std::iter::successors(Some(at), |at| self.parents[*at])
                    .take(1 + if is_deep { ANCESTORS } else { DEEP as usize })
                {
                    boxes += usize::from(!std::mem::replace(&mut chosen[at], true));
                }
            }
        }
        chosen
    }

    fn item(&self, at: usize, indent: usize, is_misplaced: bool) -> Item {
        let node = &self.facts.tree[at];
        let Caption { title, sort, standing, other_names } = Caption::of(node, node.depth == 0 && at > 0);
        let details = [
            node.event.as_ref().map(|event| format!("#{}", event.index)),
            Some(sort.to_owned()),
            standing,
            (!node.findings.is_empty())
                .then(|| node.findings.iter().map(|name| meaning(name).to_lowercase()).collect::<Vec<_>>().join("; ")),
            (!other_names.is_empty()).then(|| other_names.join(" · ")),
            // The lines alone would put it under another agent.
            self.parents[at]
                .filter(|_| is_misplaced)
                .and_then(|parent| self.facts.tree[parent].event.as_ref())
                .map(|parent| format!("under #{}", parent.index)),
        ];
        Item {
            indent,
            title,
            detail: details.into_iter().flatten().collect::<Vec<_>>().join(" · "),
            is_agent: is_branch(node),
            is_fold: false,
            is_inside: self.is_inside(at),
            is_named: self.is_named(node),
            is_wrong: is_wrong(node),
        }
    }

    fn items(&self) -> Vec<Item> {
        let (tree, chosen) = (&self.facts.tree, self.choose());
        let person = if let Some(Kind::Branch(root)) = tree.first().and_then(|root| root.kind.as_ref()) {
            root.person.clone()
        } else {
            None
        };
        let top = usize::from(person.is_some());
        let person = person.map(|title| Item {
            title,
            detail: "the person who gave the goal".into(),
            is_agent: true,
            ..Item::default()
        });
        // The branches with a box that are open: each one's depth, its item, and its handovers and calls that have no box.
        let (mut items, mut open) = (Vec::from_iter(person), Vec::<(u32, usize, [usize; 2])>::new());
        let close = |open: &mut Vec<(u32, usize, [usize; 2])>, items: &mut Vec<Item>, depth: u32| {
            while let Some((_, item, hidden)) = open.pop_if(|(own, ..)| *own >= depth) {
                let words = hidden.into_iter().zip(["more handover", "more call"]).filter(|(number, _)| *number > 0);
                let title = words.map(|(number, noun)| count(number, noun)).collect::<Vec<_>>().join(" and ");
                match () {
                    () if title.is_empty() => (),
                    () if item + 1 == items.len() => {
                        items[item].detail += &format!(" · {} below", title.replace("more ", ""))
                    }
                    () => items.push(Item { indent: items[item].indent + 1, title, is_fold: true, ..Item::default() }),
                }
            }
        };
        for (at, node) in tree.iter().enumerate().filter(|(_, node)| is_drawn(node)) {
            // What hangs from nothing and has no box is counted with the root.
            close(&mut open, &mut items, if chosen[at] { node.depth } else { node.depth.max(1) });
            if chosen[at] {
                let indent = open.last().map_or(if at == 0 { top } else { 0 }, |(_, item, _)| items[*item].indent + 1);
                let skipped = open.last().map_or(0, |(depth, ..)| node.depth - depth - 1);
                if let Some((.., [handovers, _])) = open.last_mut().filter(|_| skipped > 0) {
                    *handovers = handovers.saturating_sub(skipped as usize);
                    let title = format!("through {} not shown", count(skipped, "agent"));
                    items.push(Item { indent, title, is_fold: true, ..Item::default() });
                }
                let indent = indent + usize::from(skipped > 0);
                items.push(self.item(at, indent, indent > INDENTS));
                open.extend(is_branch(node).then_some((node.depth, items.len() - 1, [0; 2])));
            } else if let Some((.., hidden)) = open.last_mut() {
                hidden[usize::from(!is_branch(node))] += 1;
            }
        }
        close(&mut open, &mut items, 0);
        items
    }
}

pub(super) fn strips(facts: &Facts) -> Vec<Vec<Shape>> {
    let mut path = Vec::new();
    let parent = |(at, node): (usize, &Node)| {
        path.truncate(node.depth as usize);
        let parent = path.last().copied();
        path.push(at);
        parent
    };
    let items = Layout { facts, parents: facts.tree.iter().enumerate().map(parent).collect() }.items();
    let rails = Rails::of(items.iter().map(|item| item.indent));
    (0..items.len()).map(|at| strip(&items[at], rails[at], items.get(at + 1))).collect()
}

/// How much wider than a small letter `c` may be. The PDF writes one of a script that its fonts lack as its number.
fn breadth(c: char) -> f32 {
    match c {
        '\u{590}'..='\u{6ff}' => 1.3,
        '\u{3000}'..='\u{30ff}' | '\u{3400}'..='\u{9fa5}' | '\u{ac00}'..='\u{d7a3}' | '\u{ff01}'..='\u{ff9f}' => 1.7,
        '\u{700}'..='\u{1dff}' | '\u{2e80}'.. => 8.0,
        'W' | 'M' | 'Ж' | 'Ш' | 'Щ' | 'Ю' | 'Ы' => 1.7,
        'w' | 'm' | 'ж' | 'ш' | 'щ' | 'ю' => 1.4,
        _ if c.is_uppercase() => 1.2,
        _ => 1.0,
    }
}

fn strip(item: &Item, rails: Rails, next: Option<&Item>) -> Vec<Shape> {
    let left = |indent: usize| 2.0 + INDENT * indent.min(INDENTS) as f32;
    let line = |from, to| Shape::Line { from, to, colour: QUIET, width: 0.7 };
    let (x, middle, mut shapes) = (left(item.indent), STRIP / 2.0, Vec::new());
    for indent in 1..=item.indent.min(INDENTS) {
        let (rail, is_own) = (left(indent - 1) + 8.0, indent == item.indent.min(INDENTS));
        let has_more = rails.goes_on(indent) || indent == INDENTS && next.is_some_and(|next| next.indent >= INDENTS);
        shapes.extend((has_more || is_own).then(|| line((rail, 0.0), (rail, if has_more { STRIP } else { middle }))));
        shapes.extend(is_own.then(|| line((rail, middle), (x, middle))));
    }
    if item.is_fold {
        shapes.push(Shape::Text {
            x: x + 4.0,
            y: middle + 3.0,
            size: 8.0,
            is_bold: false,
            colour: QUIET,
            text: item.title.clone(),
        });
        return shapes;
    }
    if item.indent < INDENTS && next.is_some_and(|next| next.indent > item.indent) {
        shapes.push(line((x + 8.0, middle), (x + 8.0, STRIP)));
    }
    // No font is at hand when HTML is drawn, so widths are estimated, generously.
    let (mark, room) = (if item.is_named { 86.0 } else { 0.0 }, WIDTH - x - 14.0);
    let fit = |text: &str, each: f32| {
        let widths = plain(text).chars().map(|c| each * breadth(c)).collect::<Vec<_>>();
        let sums: Vec<f32> =
            widths.iter().scan(0.0, |sum, width| Some(*sum + width).inspect(|next| *sum = *next)).collect();
        let fitting = sums.partition_point(|sum| *sum <= room - mark);
        (sums[..fitting].last().copied().unwrap_or_default(), clip(&plain(text), fitting))
    };
    let ((title_width, title), (detail_width, detail)) = (fit(&item.title, 6.4), fit(&item.detail, 4.2));
    let width = title_width.max(detail_width).max(130.0) + 12.0;
    let edge = match () {
        () if item.is_named => (ALARM, 2.2),
        () if item.is_agent => (INK, 0.9),
        () => (RULE, 0.9),
    };
    let (paper, colour) = (if item.is_inside { ALARM_PAPER } else { WHITE }, if item.is_wrong { ALARM } else { QUIET });
    shapes.extend([
        Shape::Frame { x, y: 2.5, width, height: STRIP - 5.0, paper, edge: Some(edge) },
        Shape::Text { x: x + 6.0, y: 13.0, size: 8.5, is_bold: item.is_agent, colour: INK, text: title },
        Shape::Text { x: x + 6.0, y: 22.5, size: 7.0, is_bold: false, colour, text: detail },
    ]);
    let text = "◄ THE INCIDENT".into();
    shapes.extend(item.is_named.then_some(Shape::Text {
        x: x + width + 6.0,
        y: middle + 3.0,
        size: 8.0,
        is_bold: true,
        colour: ALARM,
        text,
    }));
    shapes
}
