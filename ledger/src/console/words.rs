//! Times and other people's text, as pages write them.

use std::fmt::{self, Write};

use askama::filters::{Escaper, Html};
use counterfoil_proto::{Timestamp, event::Money, ledger::Amount, time};
use counterfoil_record::text::plain;

/// How every expression in a template is written.
#[derive(Clone, Copy)]
pub(crate) struct Text;

impl Escaper for Text {
    fn write_escaped_str<W: Write>(&self, mut out: W, text: &str) -> fmt::Result {
        text.split_inclusive(['\n', '\r', '\t']).try_for_each(|piece| {
            let words = piece.trim_end_matches(['\n', '\r', '\t']);
            Html.write_escaped_str(&mut out, &plain(words)).and_then(|()| out.write_str(&piece[words.len()..]))
        })
    }
}

pub(super) fn seconds(from: &Timestamp, to: &Timestamp) -> f64 {
    (to.seconds - from.seconds) as f64 + f64::from(to.nanos - from.nanos) / 1e9
}

/// Such as `240 ms`, `3.2 s` and `2 h 5 min`.
pub(super) fn length(seconds: f64) -> String {
    let pair =
        |unit: f64, name, small: f64, small_name| match ((seconds / unit).floor(), (seconds % unit / small).floor()) {
            (whole, 0.0) => format!("{whole} {name}"),
            (whole, rest) => format!("{whole} {name} {rest} {small_name}"),
        };
    match seconds {
        ..=0.0 => "0".into(),
        ..0.0095 => format!("{} ms", (seconds * 1e5).round() / 100.0),
        ..0.9995 => format!("{} ms", (seconds * 1e3).round()),
        ..60.0 => format!("{} s", (seconds * 10.0).round() / 10.0),
        ..3600.0 => pair(60.0, "min", 1.0, "s"),
        ..86_400.0 => pair(3600.0, "h", 60.0, "min"),
        _ => pair(86_400.0, "d", 3600.0, "h"),
    }
}

/// Such as `5 min ago` and `in 2 d 3 h`.
pub(super) fn ago(then: &Timestamp) -> String {
    let since = seconds(then, &time::now());
    let span = length(if since.abs() < 60.0 { since.abs().floor() } else { (since.abs() / 60.0).floor() * 60.0 });
    match since {
        -1.0..1.0 => "just now".into(),
        ..0.0 => format!("in {span}"),
        _ => format!("{span} ago"),
    }
}

pub(super) fn clock(time: &Timestamp) -> String {
    let written =
        jiff::Timestamp::from_second(time.seconds).map(|time| time.strftime("%Y-%m-%d %H:%M:%S UTC").to_string());
    written.unwrap_or_else(|_| time.to_string())
}

/// Such as `14:03:27.250 UTC`, for times that lie close together.
pub(super) fn instant(time: &Timestamp) -> String {
    let written =
        jiff::Timestamp::new(time.seconds, time.nanos).map(|time| time.strftime("%H:%M:%S%.3f UTC").to_string());
    written.unwrap_or_else(|_| time.to_string())
}

pub(super) fn date(time: &Timestamp) -> String {
    clock(time).split(' ').next().unwrap_or_default().into()
}

/// An error's message, as a page starts and ends it.
pub(super) fn sentence(message: &str) -> String {
    let is_word = message.split(' ').next().is_some_and(|word| word.chars().all(|c| c.is_ascii_lowercase()));
    let (first, rest) = message.split_at_checked(1).filter(|_| is_word).unwrap_or(("", message));
    format!("{}{}.", first.to_uppercase(), rest.trim_end_matches('.'))
}

/// The ledger's refusal of a form, without what only the API or the command line calls things.
pub(super) fn complaint(message: &str) -> String {
    let fields = [
        ("by: ", "“Your id”: "),
        ("reason: ", "“Reason”: "),
        ("branches: ", ""),
        ("fields: ", ""),
        ("goals: ", ""),
        ("branch: ", ""),
        ("event: ", ""),
    ];
    let named = fields.into_iter().find_map(|(field, label)| Some(format!("{label}{}", message.strip_prefix(field)?)));
    let clauses = named.as_deref().unwrap_or(message).split("; ").filter(|clause| !clause.contains("`counterfoil "));
    sentence(&Vec::from_iter(clauses).join("; "))
}

/// With its thousands apart.
pub(super) fn figure(number: impl fmt::Display) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// Such as `1,204 goals`.
pub(super) fn many(number: impl fmt::Display, noun: &str) -> String {
    let number = figure(number);
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// Money, and then tokens. From one unit up money is rounded to cents, unless it must be `exact`.
pub(super) fn cost(amount: Option<&Amount>, exact: bool) -> (String, String) {
    let amount = amount.cloned().unwrap_or_default();
    let round = |money: Money| match money.micros {
        micros @ 1_000_000.. if !exact => Money { micros: micros.saturating_add(5000) / 10_000 * 10_000, ..money },
        _ => money,
    };
    let money: Vec<String> = amount.money.into_iter().map(|money| round(money).to_string()).collect();
    let tokens = Some(amount.input_tokens.saturating_add(amount.output_tokens)).filter(|tokens| *tokens > 0);
    (money.join(" + "), tokens.map(|tokens| format!("{} tokens", figure(tokens))).unwrap_or_default())
}
