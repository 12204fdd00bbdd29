//! The incident file as a form, and back.

use askama::Template;
use counterfoil_extract::{
    Statement, filled,
    form::{FORM, Field, Sort, fields},
    in_goal,
};
use counterfoil_proto::ledger::Disclosure;
use tonic::Status;

use super::{incident_merge::Change, words::complaint};

/// What is asked for first. The other fields follow in their sections of the Commission's form.
const FIRST: [&str; 9] = [
    "description",
    "classification",
    "widespread",
    "aware_at",
    "time_zone",
    "events",
    "report_type",
    "witness_address",
    "correction",
];

/// A form's fields as a browser sends them.
#[derive(Default, serde::Deserialize)]
#[serde(transparent)]
pub(super) struct Entered(pub Vec<(String, String)>);

impl Entered {
    pub fn of(stated: &Statement) -> Self {
        let values = |field: &Field| stated.values(field.key).into_iter().map(|value| (field.key.to_owned(), value));
        // A reason belongs to the one correction for which it was given.
        Self(fields().filter(|field| field.key != "correction").flat_map(values).collect())
    }

    fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    fn has(&self, name: &str, value: &str) -> bool {
        self.all(name).any(|given| given == value)
    }

    pub fn text(&self, name: &str) -> String {
        self.all(name).collect::<Vec<_>>().join("\n")
    }

    /// The incident file, for the incident with this `id` if it is open already.
    pub fn file(&self, id: &str) -> String {
        filled(|field| match field.sort {
            _ if field.key == "incident" => vec![id.to_owned()],
            Sort::Ids => self.all(field.key).flat_map(str::lines).map(str::to_owned).collect(),
            _ => self.all(field.key).map(str::to_owned).collect(),
        })
    }

    /// Adds the fields that say what to disclose. A branch is named without its goal if that is the `only` one.
    pub fn choose(
        &mut self,
        Disclosure { branches, fields, withhold_content, with_quotes }: Disclosure,
        only: Option<&str>,
    ) {
        let choice = match () {
            () if withhold_content => "none",
            () if branches.is_empty() => "incident",
            () => "chosen",
        };
        let branches = branches.iter().map(|name| ("branches", only.map_or(name.as_str(), |goal| in_goal(name, goal))));
        let fields = fields.join(", ");
        let all =
            [("disclose", choice), ("fields", &fields)].into_iter().chain(with_quotes.then_some(("quotes", "yes")));
        self.0.extend(all.chain(branches).map(|(name, value)| (name.to_owned(), value.to_owned())));
    }

    /// The branches that are ticked or typed.
    fn branches(&self) -> impl Iterator<Item = &str> {
        self.all("branches").flat_map(str::lines).map(str::trim).filter(|name| !name.is_empty())
    }

    /// What is chosen to be disclosed.
    pub fn disclosure(&self) -> Result<Disclosure, Status> {
        let names = self.text("fields");
        let fields = names.split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect();
        let (chosen, with_quotes) = (Vec::from_iter(self.branches().map(str::to_owned)), self.has("quotes", "yes"));
        match self.text("disclose").as_str() {
            "incident" => Ok(Disclosure { fields, with_quotes, ..Default::default() }),
            "chosen" if !chosen.is_empty() => {
                Ok(Disclosure { branches: chosen, fields, with_quotes, ..Default::default() })
            }
            "none" => Ok(Disclosure { withhold_content: true, ..Default::default() }),
            _ => Err(Status::invalid_argument("choose at least one branch to disclose, or no content")),
        }
    }
}

/// A branch whose content can be chosen.
pub(super) struct Choice {
    pub value: String,
    pub name: String,
    pub depth: usize,
}

#[derive(Template)]
#[template(path = "incident-form.html")]
pub(super) struct IncidentForm {
    pub action: String,
    pub entered: Entered,
    pub is_open: bool,
    pub may_correct: bool,
    pub asks_name: bool,
    pub branches: Vec<Choice>,
    /// How many more there are, which can be typed.
    pub unlisted: usize,
    pub notice: Option<Notice>,
}

/// What became of the form that was last sent.
pub(super) enum Notice {
    Saved,
    /// The extract with this number is ready to be fetched.
    Issued(u32),
    Refused(Status),
    /// Nothing was saved, since these parts had been saved anew meanwhile.
    Changed(Vec<Change>),
    /// Nothing was saved, since the incident had been closed.
    Closed,
}

/// It tells a form that is sent twice from two that say the same.
pub(super) fn nonce() -> u64 {
    rand::random()
}

impl IncidentForm {
    fn first(&self) -> impl Iterator<Item = &'static Field> {
        FIRST
            .iter()
            .filter(|key| self.may_correct || **key != "correction")
            .filter_map(|key| fields().find(|field| field.key == *key))
    }

    fn later(all: &'static [Field]) -> impl Iterator<Item = &'static Field> {
        all.iter().filter(|field| !FIRST.contains(&field.key))
    }

    /// The chosen branches that have no box to tick.
    fn typed_branches(&self) -> String {
        let typed = self.entered.branches().filter(|name| self.branches.iter().all(|listed| listed.value != *name));
        typed.collect::<Vec<_>>().join("\n")
    }

    /// The keys that a report of its type should have, and that are left out.
    fn missing(&self) -> Vec<&'static str> {
        Statement::parse(&self.entered.file("")).map(|stated| stated.missing()).unwrap_or_default()
    }

    fn missing_of(all: &'static [Field], missing: &[&str]) -> usize {
        Self::later(all).filter(|field| missing.contains(&field.key)).count()
    }

    /// The ledger's refusal, which speaks of a file and its keys, in the form's terms.
    fn complaint(why: &Status) -> String {
        let message = why.message().trim_start_matches("incident_file: ");
        let message =
            message.strip_prefix("line ").and_then(|rest| rest.split_once(": ")).map_or(message, |(_, rest)| rest);
        let quoted = |field: &Field| format!("“{}”", label(field));
        if let Some(field) =
            fields().find(|field| message.strip_prefix(field.key).is_some_and(|rest| rest.starts_with(" is required")))
        {
            return format!("Fill in {}.", quoted(field));
        }
        // Past the first word, only a key that is no plain word can be told from the sentence around it.
        let word = |(at, word): (usize, &str)| {
            let (key, rest) = word.split_at(word.trim_end_matches([':', ';', ',']).len());
            let field = fields().find(|field| field.key == key && (at == 0 || key.contains('_')));
            field.map_or_else(|| word.to_owned(), |field| quoted(field) + rest)
        };
        complaint(&Vec::from_iter(message.split(' ').enumerate().map(word)).join(" "))
    }
}

pub(super) fn label(field: &Field) -> &'static str {
    match field.key {
        "events" => "Where it went wrong",
        "time_zone" => "Time zone",
        "correction" => "Reason for a correction",
        "witness_address" => "The witness's address",
        _ => field.label,
    }
}

fn hint(field: &Field) -> &'static str {
    match field.key {
        "events" => "Events by index, such as #17, or by id. One a line. Left out, the whole goal.",
        "time_zone" => "Of the times in this form, such as Europe/Berlin.",
        "aware_at" => "The deadline runs from here. Once an extract is issued, it can only be brought forward.",
        "correction" => "Only if you are mending a slip in the awareness or the classification. The report shows it.",
        "witness_address" => "Where the authority finds the verifier. Left out, where the ledger reaches the witness.",
        "classification" => {
            "The limit is 2 days for critical infrastructure or if it is widespread, 10 for a death, and else 15."
        }
        _ => "",
    }
}

/// A time with an offset, or a bare date, comes from an incident file. A browser's picker would drop it.
fn fits_picker(time: &str) -> bool {
    time.is_empty() || jiff::civil::DateTime::strptime("%Y-%m-%dT%H:%M", time).is_ok()
}
