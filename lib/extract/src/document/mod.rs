//! What a report says and in which order, apart from how HTML or PDF shows it.

mod annex;
mod checking;
mod cover;
mod findings;
pub(crate) mod picture;
mod signatures;
mod standing;

use counterfoil_proto::Timestamp;
use counterfoil_record::text::plain;
use jiff::tz::TimeZone;
use picture::Shape;
use unicode_bidi::{BidiClass, bidi_class};

use crate::{facts::Facts, report::Report};

pub(crate) type Colour = [u8; 3];
pub(crate) const INK: Colour = [0x1b, 0x1f, 0x24];
pub(crate) const QUIET: Colour = [0x57, 0x60, 0x6a];
pub(crate) const RULE: Colour = [0xc9, 0xce, 0xd4];
pub(crate) const ALARM: Colour = [0xa4, 0x16, 0x1a];
pub(crate) const ALARM_PAPER: Colour = [0xfd, 0xec, 0xec];

pub(crate) struct Document {
    pub title: String,
    pub subtitle: String,
    /// It stands on every page.
    pub running_title: String,
    pub parts: Vec<Part>,
}

/// Who vouches for a part.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Source {
    Stated,
    StatedByLedger,
    Proven,
    Unwitnessed,
}

impl Source {
    pub fn label(self) -> &'static str {
        match self {
            Self::Stated => "STATED BY THE SUBMITTER, NOT PROVEN",
            Self::StatedByLedger => "STATED BY THE LEDGER, NOT PROVEN",
            Self::Proven => "PROVEN BY THE EVIDENCE",
            Self::Unwitnessed => "FROM THE LEDGER, NOT YET WITNESSED",
        }
    }

    pub fn colour(self) -> Colour {
        match self {
            Self::Stated | Self::StatedByLedger => [0x9a, 0x62, 0x00],
            Self::Proven => [0x14, 0x55, 0x8f],
            Self::Unwitnessed => ALARM,
        }
    }
}

pub(crate) struct Part {
    pub title: String,
    pub source: Option<Source>,
    pub starts_page: bool,
    pub blocks: Vec<Block>,
}

impl Part {
    fn new(title: impl Into<String>, source: Option<Source>, blocks: Vec<Block>) -> Self {
        Self { title: title.into(), source, starts_page: false, blocks }
    }
}

pub(crate) enum Block {
    Heading(String),
    Text(Cell),
    Alert(String),
    Table(Table),
    /// Strips of [`picture::WIDTH`] by [`picture::STRIP`], one below the other.
    Picture(Vec<Vec<Shape>>),
}

pub(crate) struct Table {
    /// Each column's heading, which is empty for all or for none, and its width in percent.
    pub columns: &'static [(&'static str, u8)],
    pub rows: Vec<Row>,
}

pub(crate) struct Row {
    pub cells: Vec<Cell>,
    /// Whether it is an event that the submitter names.
    pub is_marked: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tone {
    Plain,
    Quiet,
    Strong,
    Alarm,
    Code,
}

/// Lines of text. Only [`Tone::line`] makes one, so none holds a control character.
#[derive(Clone, Default)]
pub(crate) struct Cell(Vec<(Tone, String)>);

fn is_from_the_right(c: char) -> bool {
    matches!(bidi_class(c), BidiClass::R | BidiClass::AL)
}

/// Whether `line` is a sentence that is written from the right, and not one that only has such names in it.
pub(crate) fn reads_from_the_right(line: &str) -> bool {
    let from_the_left = line.chars().filter(|c| bidi_class(*c) == BidiClass::L).count();
    !line.contains('→') && line.chars().filter(|c| is_from_the_right(*c)).count() > 2 * from_the_left
}

impl Tone {
    fn line(self, text: impl AsRef<str>) -> Cell {
        let line = plain(text.as_ref());
        // Between two names that are written from the right, an arrow would be read backwards unless a mark holds it in place.
        Cell(vec![(self, if line.contains(is_from_the_right) { line.replace('→', "\u{200e}→") } else { line })])
    }

    /// For text whose line breaks mean something.
    fn lines(self, text: &str) -> Cell {
        text.lines().map(|line| self.line(line.replace('\t', " "))).collect()
    }
}

impl Cell {
    pub fn lines(&self) -> &[(Tone, String)] {
        &self.0
    }
}

impl FromIterator<Cell> for Cell {
    fn from_iter<T: IntoIterator<Item = Cell>>(cells: T) -> Self {
        Self(cells.into_iter().flat_map(|cell| cell.0).collect())
    }
}

fn row<const N: usize>(cells: [Cell; N]) -> Row {
    Row { cells: cells.into(), is_marked: false }
}

fn table(columns: &'static [(&'static str, u8)], rows: impl IntoIterator<Item = Row>) -> Block {
    Block::Table(Table { columns, rows: rows.into_iter().collect() })
}

/// Labels with their values.
fn labelled<'a>(rows: impl IntoIterator<Item = (&'a str, Cell)>) -> Block {
    table(&[("", 25), ("", 75)], rows.into_iter().map(|(label, value)| row([Tone::Quiet.line(label), value])))
}

fn text(text: impl AsRef<str>) -> Block {
    Block::Text(Tone::Plain.line(text))
}

fn note(text: impl AsRef<str>) -> Block {
    Block::Text(Tone::Quiet.line(text))
}

/// At most `most` characters, and a sign if there were more.
fn clip(text: &str, most: usize) -> String {
    if text.chars().nth(most).is_some() { format!("{text:.*}…", most.saturating_sub(1)) } else { text.to_owned() }
}

fn formatted(time: Timestamp, zone: &TimeZone, format: &str) -> String {
    let Ok(instant) = jiff::Timestamp::new(time.seconds, time.nanos) else { return time.to_string() };
    instant.to_zoned_datetime(zone.clone()).strftime(format).to_string()
}

/// For the record's times.
fn utc(time: Option<Timestamp>) -> String {
    time.map(|time| formatted(time, &TimeZone::UTC, "%Y-%m-%d %H:%M:%S")).unwrap_or_default()
}

fn running_title(report: &Report) -> String {
    let mark = if report.heading.provisional { "PROVISIONAL · " } else { "" };
    plain(&format!("{mark}{} · report {}", clip(&report.heading.incident, 60), report.heading.number))
}

pub(crate) fn report(report: &Report) -> Document {
    let source = if report.heading.provisional { Source::Unwitnessed } else { Source::Proven };
    let mut parts = cover::parts(report, source);
    for (at, facts) in report.goals.iter().enumerate() {
        parts.extend(annex::parts(facts, at + 1, source, !report.heading.stated.events().is_empty()));
    }
    parts.push(Part { starts_page: true, ..checking::part(report) });
    Document {
        title: "Report of a serious incident".into(),
        subtitle: "Article 73 of Regulation (EU) 2024/1689, the Artificial Intelligence Act".into(),
        running_title: running_title(report),
        parts,
    }
}

pub(crate) fn how_to_check(report: &Report) -> Document {
    Document {
        title: "Checking this extract".into(),
        subtitle: "For the authority that receives it".into(),
        running_title: running_title(report),
        parts: vec![checking::part(report)],
    }
}

/// What the first page says of when a goal's events happened and were witnessed.
pub(crate) fn times_in_words(facts: &Facts) -> Vec<String> {
    standing::times(facts).unwrap_or_default().0.into_iter().map(|(_, line)| line).collect()
}

/// Says that only `shown` of `all` are.
fn more(all: usize, shown: usize) -> Option<Block> {
    (all > shown).then(|| note(format!("The file report.json has {} more.", all - shown)))
}
