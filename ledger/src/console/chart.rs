//! One measure over days, as bars that are stacked by agent.

use std::collections::HashMap;

use counterfoil_proto::{
    Timestamp,
    event::Money,
    ledger::{Amount, Tally},
};

use super::words::{cost, figure};

/// So many agents have a colour of their own, and the rest share the style sheet's last.
pub(super) const COLOURED: usize = 7;
/// The part of a day's width that its bar takes.
const BAR: f64 = 0.76;

pub(super) enum Measure {
    Findings,
    Denials,
    /// In millionths of this currency.
    Money(String),
    Tokens,
}

impl Measure {
    pub fn name(&self) -> String {
        match self {
            Self::Findings => "Findings".into(),
            Self::Denials => "Denials".into(),
            Self::Money(currency) => format!("Spend in {currency}"),
            Self::Tokens => "Tokens".into(),
        }
    }

    fn of(&self, tally: &Tally) -> u64 {
        match self {
            Self::Findings => tally.findings,
            Self::Denials => tally.denials,
            Self::Money(currency) => {
                tally.money.iter().find(|it| it.currency == *currency).map_or(0, |it| it.micros.unsigned_abs())
            }
            Self::Tokens => tally.tokens,
        }
    }

    pub fn sum<'a>(&self, tallies: impl IntoIterator<Item = &'a Tally>) -> u64 {
        tallies.into_iter().fold(0, |sum, tally| sum.saturating_add(self.of(tally)))
    }

    pub fn in_words(&self, value: u64) -> String {
        let Self::Money(currency) = self else { return figure(value) };
        let money = Money { micros: value.try_into().unwrap_or(i64::MAX), currency: currency.clone() };
        cost(Some(&Amount { money: vec![money], ..Amount::default() }), false).0
    }
}

/// One agent's part of one day's bar. Places and sizes are in percent of the chart.
pub(super) struct Block {
    pub day: Timestamp,
    pub hue: usize,
    pub value: String,
    pub x: f64,
    pub y: f64,
    pub width: f64,
    pub height: f64,
}

pub(super) struct Chart {
    pub name: String,
    pub total: String,
    /// What the highest day has.
    pub peak: String,
    pub blocks: Vec<Block>,
}

impl Chart {
    /// `days` has the tallies of each day, and `hues` the colour of each agent that has its own.
    pub fn new(measure: &Measure, days: &[(Timestamp, &[Tally])], hues: &HashMap<&str, usize>) -> Self {
        let peak = days.iter().map(|(_, tallies)| measure.sum(*tallies)).max().unwrap_or(0);
        let (step, mut blocks) = (100.0 / days.len() as f64, Vec::new());
        for (at, (day, tallies)) in days.iter().enumerate() {
            let mut values = [0_u64; COLOURED + 1];
            for tally in *tallies {
                let value = &mut values[hues.get(tally.agent.as_str()).copied().unwrap_or(COLOURED)];
                *value = value.saturating_add(measure.of(tally));
            }
            let (x, mut y) = (step * (at as f64 + (1.0 - BAR) / 2.0), 100.0);
            for (hue, value) in values.into_iter().enumerate().filter(|(_, value)| *value > 0) {
                let height = value as f64 / peak as f64 * 100.0;
                y -= height;
                blocks.push(Block { day: *day, hue, value: measure.in_words(value), x, y, width: step * BAR, height });
            }
        }
        let total = measure.in_words(measure.sum(days.iter().flat_map(|(_, tallies)| *tallies)));
        Self { name: measure.name(), total, peak: measure.in_words(peak), blocks }
    }
}
