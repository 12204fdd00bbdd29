//! The incident file: what the submitter states.

pub mod form;
mod plausible;
mod template;

use std::collections::BTreeMap;

use counterfoil_proto::event::Incident;
use form::{Choices, Field, Need, Sort, fields, values};
use jiff::{
    Timestamp,
    civil::{Date, DateTime},
    fmt::temporal::Pieces,
    tz::TimeZone,
};
use serde::{Deserialize, Serialize};
pub use template::{filled, template};
use toml::{Spanned, Value};

const IDS: usize = 100;
const TIME: &str = "write a time such as 2026-12-25T10:00:00+01:00";

/// What is wrong with an incident file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{message}", line.map(|line| format!("line {line}: ")).unwrap_or_default())]
pub struct Mistake {
    /// Where, counted from 1.
    pub line: Option<usize>,
    /// What, with the values that are allowed.
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Answer {
    YesNo(bool),
    Text(String),
    List(Vec<String>),
}

/// The keys of an incident file that are filled in.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Statement {
    answers: BTreeMap<String, Answer>,
    /// The line of the key `events`.
    #[serde(skip)]
    events_line: Option<usize>,
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().replace("\r\n", "\n")),
        Value::Integer(number) => Some(number.to_string()),
        Value::Datetime(time) => Some(time.to_string()),
        _ => None,
    }
}

fn choose(choices: Choices, given: &str) -> Result<String, String> {
    let chosen = given.to_lowercase().replace([' ', '_'], "-");
    let known = choices.iter().any(|(value, _)| *value == chosen).then_some(chosen);
    known.ok_or_else(|| format!("{:?} is not allowed; the values are {}", format!("{given:.64}"), values(choices)))
}

impl Field {
    fn advice(&self) -> String {
        match self.sort {
            Sort::Text => "write text in quotes".into(),
            Sort::Time => TIME.into(),
            Sort::Zone => "write a zone such as \"Europe/Berlin\"".into(),
            Sort::YesNo => "write true or false, without quotes".into(),
            Sort::Ids => format!("write up to {IDS} ids, such as [\"pay\", \"#17\"]"),
            Sort::One(choices) => format!("write one of {}", values(choices)),
            Sort::Several(choices) => format!("write one or more of {}", values(choices)),
        }
    }

    /// `None` if it is left blank.
    fn read(&self, value: &Value) -> Result<Option<Answer>, String> {
        let given = match (self.sort, value) {
            (Sort::YesNo, Value::Boolean(answer)) => return Ok(Some(Answer::YesNo(*answer))),
            (Sort::Ids | Sort::Several(_), Value::Array(items)) if items.len() <= IDS => {
                items.iter().map(scalar).collect()
            }
            _ => scalar(value).map(|text| vec![text]),
        };
        let mut given: Vec<String> = given.ok_or_else(|| self.advice())?;
        given.retain(|text| !text.is_empty());
        let Some(text) = given.first().cloned() else { return Ok(None) };
        Ok(Some(match self.sort {
            Sort::Ids => Answer::List(given),
            Sort::Several(choices) => {
                let chosen = given.iter().map(|text| choose(choices, text)).collect::<Result<Vec<_>, _>>()?;
                let in_order = choices.iter().map(|(value, _)| value.to_string());
                Answer::List(in_order.filter(|value| chosen.contains(value)).collect())
            }
            Sort::One(choices) => Answer::Text(choose(choices, &text)?),
            Sort::Text => Answer::Text(text),
            Sort::Time if Pieces::parse(&text).is_ok() => Answer::Text(text),
            Sort::Zone if TimeZone::get(&text).is_ok() => Answer::Text(text),
            _ => return Err(self.advice()),
        }))
    }
}

/// The value of the key `format`. A file without that key has this one.
const FORMAT: &str = "counterfoil/incident/v1";

fn unknown_key(key: &str) -> String {
    let keys: Vec<&str> = fields().map(|field| field.key).collect();
    let key = format!("{key:.64}");
    match keys
        .iter()
        .min_by_key(|known| strsim::osa_distance(known, &key))
        .filter(|known| strsim::osa_distance(known, &key) <= 2)
    {
        Some(meant) => format!("{key:?} is not a key of an incident file; did you mean {meant}?"),
        None => format!("{key:?} is not a key of an incident file; the keys are {}", keys.join(", ")),
    }
}

impl Statement {
    /// The most bytes in an incident file.
    pub const MAX_BYTES: usize = 256 << 10;

    /// Reads an incident file.
    pub fn parse(text: &str) -> Result<Self, Mistake> {
        if text.len() > Self::MAX_BYTES {
            return Err(Mistake { line: None, message: format!("it is past the limit of {} bytes", Self::MAX_BYTES) });
        }
        let line = |offset: usize| text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
        let table: BTreeMap<Spanned<String>, Value> = toml::from_str(text).map_err(|why| {
            let line = why.span().map(|span| line(span.start));
            let key = line.and_then(|line| text.lines().nth(line - 1)?.split_once('=')).map(|(key, _)| key.trim());
            let is_escape =
                why.span().and_then(|span| text.get(..span.end)?.lines().last()).is_some_and(|it| it.contains('\\'));
            let advice = |field: &Field| if is_escape { plausible::BACKSLASHES.into() } else { field.advice() };
            let advice =
                fields().find(|field| Some(field.key) == key).map(|it| format!("; for {}, {}", it.key, advice(it)));
            Mistake { line, message: format!("{}{}", why.message(), advice.unwrap_or_default()) }
        })?;
        let mistake = |key: &str, message: String| {
            let line = table.keys().find(|given| given.get_ref() == key).map(|given| line(given.span().start));
            Mistake { line, message }
        };
        let (formats, mut entries): (Vec<_>, Vec<_>) = table.iter().partition(|(key, _)| key.get_ref() == "format");
        if let Some((_, given)) = formats.into_iter().find(|(_, given)| given.as_str() != Some(FORMAT)) {
            let given = given.to_string();
            return Err(mistake(
                "format",
                format!("format: it is {given:.64}, and this release reads {FORMAT}; use a newer one"),
            ));
        }
        let mut statement = Self::default();
        entries.sort_by_key(|(key, _)| key.span().start);
        for (key, value) in entries.into_iter().map(|(key, value)| (key.get_ref(), value)) {
            let field = fields().find(|field| field.key == key).ok_or_else(|| mistake(key, unknown_key(key)))?;
            let answer = field.read(value).map_err(|why| mistake(key, format!("{key}: {why}")))?;
            statement.answers.extend(answer.map(|answer| (key.clone(), answer)));
        }
        if let Some(field) = fields().find(|field| field.need == Need::Required && statement.get(field.key).is_none()) {
            return Err(mistake(field.key, format!("{} is required; {}", field.key, field.advice())));
        }
        let unplaced =
            || mistake("aware_at", format!("aware_at: the deadline needs its offset, or else time_zone; {TIME}"));
        statement.aware().ok_or_else(unplaced)?;
        Ok(Self { events_line: mistake("events", String::new()).line, ..statement })
    }

    /// The mistake of naming an event that no goal has.
    pub fn unknown_event(&self, name: &str) -> Mistake {
        let advice = format!("write an event's id, or its index, such as \"#{}\"", name.parse::<u32>().unwrap_or(17));
        Mistake {
            line: self.events_line,
            message: format!("events: there is no event {:?}; {advice}", format!("{name:.256}")),
        }
    }

    /// What is filled in for `key`, as text.
    pub fn values(&self, key: &str) -> Vec<String> {
        match self.get(key) {
            Some(Answer::YesNo(answer)) => vec![answer.to_string()],
            Some(Answer::Text(text)) => vec![text.clone()],
            Some(Answer::List(items)) => items.clone(),
            None => Vec::new(),
        }
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Answer> {
        self.answers.get(key)
    }

    pub(crate) fn text(&self, key: &str) -> Option<&str> {
        if let Answer::Text(text) = self.get(key)? { Some(text) } else { None }
    }

    fn list(&self, key: &str) -> &[String] {
        if let Some(Answer::List(items)) = self.get(key) { items } else { &[] }
    }

    /// When the clock started. A time with no offset, or a day, is taken at its earliest.
    fn aware(&self) -> Option<Timestamp> {
        let pieces = Pieces::parse(self.text("aware_at")?).ok()?;
        let local: DateTime = Date::to_datetime(pieces.date(), pieces.time().unwrap_or_default());
        let time = match pieces.to_numeric_offset() {
            Some(offset) => offset.to_timestamp(local),
            None => TimeZone::get(self.text("time_zone")?).ok()?.to_ambiguous_timestamp(local).earlier(),
        };
        time.ok().filter(|_| (1970..9000).contains(&local.year()))
    }

    /// Where days are counted.
    pub fn zone(&self) -> TimeZone {
        let offset = || Pieces::parse(self.text("aware_at")?).ok()?.to_numeric_offset().map(TimeZone::fixed);
        self.text("time_zone").and_then(|name| TimeZone::get(name).ok()).or_else(offset).unwrap_or(TimeZone::UTC)
    }

    /// What the ledger records of it. The id is empty unless the file names one.
    pub fn incident(&self) -> Incident {
        Incident {
            id: self.text("incident").unwrap_or_default().to_owned(),
            by: String::new(),
            classification: self.list("classification").to_vec(),
            widespread: self.get("widespread") == Some(&Answer::YesNo(true)),
            aware_time: self.aware().map(Into::into),
            earlier_days: 0,
        }
    }

    /// Why an earlier statement was a slip, if it says so.
    pub fn correction(&self) -> Option<&str> {
        self.text("correction")
    }

    /// Whether it says where the authority reaches the witness.
    pub fn has_witness_address(&self) -> bool {
        self.get("witness_address").is_some()
    }

    /// The events at which it went wrong.
    pub fn events(&self) -> &[String] {
        self.list("events")
    }

    /// Such as `initial`.
    pub fn report_type(&self) -> &str {
        self.text("report_type").unwrap_or("initial")
    }

    /// Whether it is the first report on its incident.
    pub fn is_first(&self) -> bool {
        matches!(self.report_type(), "initial" | "combined")
    }

    pub(crate) fn is_missing(&self, field: &Field) -> bool {
        let is_final = !matches!(self.report_type(), "initial" | "follow-up");
        let is_needed = match field.need {
            Need::Required | Need::Always => true,
            Need::BeforeFinal => !is_final,
            Need::InFinal => is_final,
            Need::Never => false,
        };
        is_needed && self.get(field.key).is_none()
    }

    /// The keys that a report of its type should have, and that it leaves out.
    pub fn missing(&self) -> Vec<&'static str> {
        fields().filter(|field| self.is_missing(field)).map(|field| field.key).collect()
    }
}
