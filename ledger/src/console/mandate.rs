//! A mandate's budgets, and the goals that draw on them.

use askama::Template;
use axum::{extract::Query, http::Uri};
use counterfoil_proto::{
    event::Money,
    ledger::{GetMandateRequest, GetMandateResponse, ListGoalsRequest, ListGoalsResponse, Order},
};
use counterfoil_views::Meter;
use serde::Deserialize;

use super::{
    frame::{Page, Reply, Section, Shown},
    links::{address, goal_path},
    words::{ago, clock, figure},
};
use crate::api::Call;

const GOALS: u32 = 50;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Choice {
    name: String,
    group: String,
    page: String,
}

#[derive(Template)]
#[template(path = "mandate.html")]
struct Mandate {
    sums: GetMandateResponse,
    list: ListGoalsResponse,
    is_first_page: bool,
}

impl Mandate {
    /// Each budget, with what is spent and reserved of it.
    fn meters(&self) -> Vec<(String, Meter)> {
        let (sums, budget) = (&self.sums, self.sums.budget.clone().unwrap_or_default());
        let meter = |limit: Money, spent: &[Money]| {
            let parts = spent.iter().chain(&sums.reserved).filter(|money| money.currency == limit.currency);
            let micros = parts.fold(0, |sum: i64, money| sum.saturating_add(money.micros));
            let share = if micros > 0 { micros as f64 / limit.micros as f64 } else { 0.0 };
            Meter { limit: limit.to_string(), used: Money { micros, ..limit }.to_string(), share }
        };
        let zone = if budget.time_zone.is_empty() { "UTC" } else { &budget.time_zone };
        let total = budget.money.map(|limit| ("Spent or reserved in all".into(), meter(limit, &sums.spent)));
        let daily =
            budget.per_day.map(|it| (format!("Spent today ({zone}) or reserved"), meter(it, &sums.spent_today)));
        total.into_iter().chain(daily).collect()
    }

    fn at(&self, page: &str) -> String {
        address("/mandate", &[("name", &self.sums.mandate), ("group", &self.sums.group), ("page", page)])
    }

    fn search(&self) -> String {
        address("/", &[("mandate", &self.sums.mandate), ("group", &self.sums.group)])
    }
}

pub(super) async fn show(call: Call, shown: Shown, uri: Uri, Query(choice): Query<Choice>) -> Reply {
    let key = Shown::key_of_sums(&uri);
    if shown.has(&key) {
        return Ok(Page::unchanged(Section::Goals, &choice.name, key));
    }
    let sums = call.control().mandate(GetMandateRequest { mandate: choice.name.clone(), group: choice.group }).await?;
    let is_first_page = choice.page.is_empty();
    let request = ListGoalsRequest {
        mandate: sums.mandate.clone(),
        group: sums.group.clone(),
        without_group: sums.group.is_empty(),
        page_size: GOALS,
        page_token: choice.page,
        order: Order::Newest.into(),
        with_count: true,
        allow_stale: true,
        ..Default::default()
    };
    let list = call.reader.list_goals(request).await?;
    Ok(Page { key: Some(key), ..Page::live(Section::Goals, &choice.name, &Mandate { sums, list, is_first_page })? })
}
