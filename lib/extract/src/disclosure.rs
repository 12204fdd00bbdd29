//! Which of a goal's content goes into an extract.

use std::{collections::BTreeMap, io};

use counterfoil_proto::{
    Timestamp,
    event::{Content, Entry, content::Value, event::Kind},
    ledger::{Disclosure, EventContent, FieldContent, field_content},
};
use counterfoil_quotes::{Goal, with_those_above};
use counterfoil_record::{fields_in, read_record};
use counterfoil_rules::retention::explains_custody;
use counterfoil_traces::field_in_words;
use counterfoil_views::Judged;

use crate::{Statement, facts::Scene, in_goal};

/// What becomes of a field that was chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It goes out.
    Disclosed,
    /// It is withheld, since it was not named and the report could not show it.
    Binary,
    /// It is withheld, since it quotes the event at this index, in a branch that was not chosen.
    Quotes(u32),
}

/// A [`Disclosure`] applied to one goal.
pub struct Chosen {
    pub(crate) judged: Judged,
    named: Vec<u32>,
    /// By the event's index, and then by the field's name.
    fates: BTreeMap<u32, BTreeMap<String, Fate>>,
}

/// The fate of `field`, going by its name and its sort alone. `None` if it is not chosen.
fn by_name(entry: &Entry, field: &Content, names: &[String]) -> Option<Fate> {
    // Why something was erased or held, and a draft of the report, are no part of the agents' work, and may be privileged.
    let kind = entry.event.as_ref().and_then(|event| event.kind.as_ref());
    let is_on_request = explains_custody(kind) || matches!(kind, Some(Kind::Incident(_)));
    match field.value.as_ref()? {
        Value::Absent(_) => None,
        _ if names.contains(&field.name) => Some(Fate::Disclosed),
        _ if !names.is_empty() || is_on_request => None,
        Value::Text(_) => Some(Fate::Disclosed),
        Value::Data(_) => Some(Fate::Binary),
    }
}

/// For each branch of the judged tree, whether its content is chosen.
fn branches(scene: &Scene, goal: &str, disclosure: &Disclosure) -> Vec<bool> {
    let (judged, all) = (&scene.judged, 0..scene.judged.tree().branches().len());
    if disclosure.withhold_content || disclosure.branches.is_empty() {
        return all.map(|branch| !disclosure.withhold_content && scene.is_of_incident(branch)).collect();
    }
    let named = disclosure.branches.iter().filter_map(|name| judged.view(in_goal(name, goal)).ok());
    let reaches: Vec<_> = named.map(|view| judged.reach(view.top())).collect();
    all.map(|branch| reaches.iter().any(|reach| reach.contains(&judged.reach(branch).start))).collect()
}

impl Chosen {
    /// `entries` are all of the `goal`'s, with all the content that it has.
    pub fn new(
        goal: &str,
        entries: &[Entry],
        stated: &Statement,
        now: Timestamp,
        disclosure: &Disclosure,
    ) -> io::Result<Self> {
        let records = entries.iter().map(|entry| read_record(&entry.record)).collect::<Result<_, _>>();
        let contents = |index: u32| fields_in(&entries[index as usize]);
        let scene = Scene::new(goal, records.map_err(io::Error::other)?, stated.events(), now, &contents);
        let (is_chosen, tree) = (branches(&scene, goal, disclosure), scene.judged.tree());
        let (mut fates, mut withheld) = (BTreeMap::new(), Vec::new());
        for (entry, index) in entries.iter().zip(0..).filter(|(entry, _)| !entry.content.is_empty()) {
            let fate = |field: &Content| Some((field.name.clone(), by_name(entry, field, &disclosure.fields)?));
            match is_chosen[tree.branch_of(index)] {
                true => _ = fates.insert(index, entry.content.iter().filter_map(fate).collect::<BTreeMap<_, _>>()),
                false => withheld.push(index),
            }
        }
        fates.retain(|_, fields| !fields.is_empty());
        if !disclosure.with_quotes && !fates.is_empty() {
            let is_above = with_those_above(tree, (0..is_chosen.len()).filter(|branch| is_chosen[*branch]));
            let is_shown = |index: u32, name: &str| {
                fates.get(&index).and_then(|fields| fields.get(name)) == Some(&Fate::Disclosed)
            };
            let searched = Goal { id: goal, tree, contents: &contents };
            for quote in searched.quotes_of(&withheld, &is_shown, &|index| is_above[tree.branch_of(index)]) {
                fates.entry(quote.event).or_default().insert(quote.field, Fate::Quotes(quote.source));
            }
        }
        Ok(Self { judged: scene.judged, named: scene.named, fates })
    }

    /// The positions of the events that the submitter names.
    pub fn named(&self) -> &[u32] {
        &self.named
    }

    /// The name and the fate of each chosen field.
    pub fn fields(&self) -> impl Iterator<Item = (&str, Fate)> {
        self.fates.values().flatten().map(|(name, fate)| (name.as_str(), *fate))
    }

    pub(crate) fn fate(&self, index: u32, name: &str) -> Option<Fate> {
        self.fates.get(&index)?.get(name).copied()
    }

    /// The chosen fields as a person reads them. `entries` are those that it was made from.
    pub fn preview(&self, entries: &[Entry]) -> Vec<EventContent> {
        let event = |(index, fates): (&u32, &BTreeMap<String, Fate>)| {
            let values = fields_in(&entries[*index as usize]);
            let field = |(name, fate): (&String, &Fate)| {
                let value = match fate {
                    Fate::Disclosed => field_content::Value::Text(field_in_words(name, values.get(name)?.as_ref()?)),
                    Fate::Binary => field_content::Value::Binary(true),
                    Fate::Quotes(source) => field_content::Value::Quotes(*source),
                };
                Some(FieldContent { name: name.clone(), value: Some(value) })
            };
            self.judged.event_content(*index, fates.iter().filter_map(field).collect())
        };
        self.fates.iter().map(event).collect()
    }
}
