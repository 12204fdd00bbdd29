//! Findings, denials and spend over time, by agent.

use std::{cmp::Reverse, collections::BTreeMap};

use askama::Template;
use axum::{extract::Query, http::Uri};
use counterfoil_proto::{
    Timestamp,
    ledger::{GetOverviewRequest, GetOverviewResponse, Tally},
    time,
};
use counterfoil_views::{OTHER_AGENTS, agent_name, day_of};
use serde::Deserialize;

use super::{
    chart::{COLOURED, Chart, Measure},
    frame::{Page, Reply, Section, Shown},
    links::address,
    words::{date, figure},
};
use crate::api::Call;

const DAY_SECONDS: i64 = 24 * 60 * 60;
const SPANS: [u16; 3] = [7, 30, 90];
const AGENTS: usize = 100;
/// Producers name the currencies, so there can be any number. Those that are named most often are shown.
const CURRENCIES: usize = 4;

#[derive(Deserialize)]
#[serde(default)]
pub(super) struct Filter {
    days: u16,
    agent: String,
}

impl Default for Filter {
    fn default() -> Self {
        Self { days: 30, agent: String::new() }
    }
}

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview<'a> {
    filter: &'a Filter,
    first: Timestamp,
    last: Timestamp,
    charts: Vec<Chart>,
    /// Each with a figure for each chart, in the order of their colours.
    agents: Vec<(&'a str, Vec<String>)>,
    /// The same for each day that has any, the latest first.
    days: Vec<(Timestamp, Vec<String>)>,
    agent_count: usize,
    currency_count: usize,
    unjudged: u64,
}

impl Overview<'_> {
    fn at(&self, days: &u16, agent: &str) -> String {
        address("/overview", &[("days", &days.to_string()), ("agent", agent)])
    }

    fn coloured(&self, hue: &usize) -> &str {
        self.agents[..COLOURED.min(self.agents.len())].get(*hue).map_or("other agents", |(name, _)| agent_name(name))
    }
}

fn goals_of(agent: &str) -> String {
    address("/", &[("agent", agent)])
}

/// Whether a search can find the goals of the agent with this name.
fn is_named(agent: &str) -> bool {
    !agent.is_empty() && agent != OTHER_AGENTS
}

/// The most often named first.
fn currencies(tallies: &[Tally]) -> Vec<&str> {
    let mut named = BTreeMap::<&str, usize>::new();
    tallies.iter().flat_map(|tally| &tally.money).for_each(|money| *named.entry(&money.currency).or_default() += 1);
    let mut currencies = Vec::from_iter(named.keys().copied());
    currencies.sort_by_key(|currency| Reverse(named[currency]));
    currencies
}

/// Each agent with its sum of each measure. Those with the largest shares of them all come first.
fn by_agent<'a>(tallies: &'a [Tally], measures: &[Measure]) -> Vec<(&'a str, Vec<u64>)> {
    let mut own = BTreeMap::<&str, Vec<&Tally>>::new();
    tallies.iter().for_each(|tally| own.entry(&tally.agent).or_default().push(tally));
    let sums = |tallies: &[&Tally]| Vec::from_iter(measures.iter().map(|it| it.sum(tallies.iter().copied())));
    let totals = sums(&Vec::from_iter(tallies));
    let share =
        |sums: &[u64]| sums.iter().zip(&totals).map(|(sum, all)| *sum as f64 / (*all).max(1) as f64).sum::<f64>();
    let mut agents = Vec::from_iter(own.into_iter().map(|(agent, tallies)| (agent, sums(&tallies))));
    agents.sort_by(|(_, a), (_, b)| share(b).total_cmp(&share(a)));
    agents
}

pub(super) async fn show(call: Call, shown: Shown, uri: Uri, Query(filter): Query<Filter>) -> Reply {
    let key = Shown::key_of_sums(&uri);
    if shown.has(&key) {
        return Ok(Page::unchanged(Section::Overview, "Overview", key));
    }
    let (last, span) = (day_of(time::now()), i64::from(filter.days.max(1)));
    let day = |back: i64| Timestamp { seconds: last.seconds - back * DAY_SECONDS, nanos: 0 };
    let first = day(span - 1);
    let GetOverviewResponse { mut tallies, unjudged } =
        call.reader.overview(GetOverviewRequest { since: Some(first), until: Some(last) }).await?;
    tallies.retain(|tally| filter.agent.is_empty() || tally.agent == filter.agent);

    let currencies = currencies(&tallies);
    let mut measures = vec![Measure::Findings, Measure::Denials];
    measures.extend(currencies.iter().take(CURRENCIES).map(|currency| Measure::Money((*currency).into())));
    measures.extend(tallies.iter().any(|tally| tally.tokens > 0).then_some(Measure::Tokens));
    let of_day = |day: Timestamp| {
        (
            day,
            &tallies
                [tallies.partition_point(|it| it.day < Some(day))..tallies.partition_point(|it| it.day <= Some(day))],
        )
    };
    let (days, agents) = (Vec::from_iter((0..span).rev().map(day).map(of_day)), by_agent(&tallies, &measures));
    let hues = agents.iter().map(|(agent, _)| *agent).zip(0..COLOURED).collect();
    let in_words = |sums: &[u64]| Vec::from_iter(measures.iter().zip(sums).map(|(it, sum)| it.in_words(*sum)));
    let sums = |tallies: &[Tally]| Vec::from_iter(measures.iter().map(|measure| measure.sum(tallies)));
    let overview = Overview {
        filter: &filter,
        first,
        last,
        charts: measures.iter().map(|measure| Chart::new(measure, &days, &hues)).collect(),
        agents: agents.iter().take(AGENTS).map(|(agent, sums)| (*agent, in_words(sums))).collect(),
        days: days.iter().rev().filter(|(_, it)| !it.is_empty()).map(|(day, it)| (*day, in_words(&sums(it)))).collect(),
        agent_count: agents.len(),
        currency_count: currencies.len(),
        unjudged,
    };
    Ok(Page { key: Some(key), ..Page::live(Section::Overview, "Overview", &overview)? })
}
