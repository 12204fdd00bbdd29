//! The fields of the Commission's draft form for serious incidents (version 1.0.0), as keys of the incident file.

/// What a value must be.
#[derive(Clone, Copy, PartialEq)]
pub enum Sort {
    /// Any text.
    Text,
    /// A time, or a date.
    Time,
    /// The name of a time zone.
    Zone,
    /// True or false.
    YesNo,
    /// Ids or positions of events.
    Ids,
    /// One of these.
    One(Choices),
    /// One or more of these.
    Several(Choices),
}

/// Each value, and how a report words it.
pub type Choices = &'static [(&'static str, &'static str)];

/// When a field that is left out counts as missing.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Need {
    /// There is no report without it.
    Required,
    Always,
    BeforeFinal,
    InFinal,
    Never,
}

/// One key of the incident file.
pub struct Field {
    /// Its name there.
    pub key: &'static str,
    /// What it is for.
    pub label: &'static str,
    /// What it may be.
    pub sort: Sort,
    pub(crate) need: Need,
}

impl Field {
    /// Whether there is no report without it.
    pub fn is_required(&self) -> bool {
        self.need == Required
    }
}

const CLASSES: Choices = &[
    ("death", "Death of a person"),
    ("health", "Serious harm to a person's health"),
    ("critical-infrastructure", "Serious and irreversible disruption of critical infrastructure"),
    ("fundamental-rights", "Infringement of obligations that protect fundamental rights"),
    ("property", "Serious harm to property"),
    ("environment", "Serious harm to the environment"),
    ("other", "Other"),
];

pub(crate) const REPORT_TYPES: Choices = &[
    ("initial", "Initial report"),
    ("follow-up", "Follow-up report"),
    ("combined", "Combined initial and final report"),
    ("final", "Final report: reportable"),
    ("final-non-reportable", "Final report: not reportable"),
];

const ROLES: Choices = &[
    ("provider", "Provider"),
    ("deployer", "Deployer"),
    ("representative", "Authorised representative"),
    ("other", "Other"),
];

const fn field(key: &'static str, label: &'static str, sort: Sort, need: Need) -> Field {
    Field { key, label, sort, need }
}

const fn text(key: &'static str, label: &'static str, need: Need) -> Field {
    field(key, label, Sort::Text, need)
}

use Need::{Always, BeforeFinal, InFinal, Never, Required};

/// The form's sections.
pub const FORM: &[(&str, &[Field])] = &[
    (
        "1.1 The authority",
        &[
            text("authority", "Authority that receives this report", Always),
            text("authority_reference", "Its reference number", Never),
        ],
    ),
    (
        "1.2 Dates, type and classification",
        &[
            field("report_type", "Type of report", Sort::One(REPORT_TYPES), Never),
            field("classification", "Classification", Sort::Several(CLASSES), Required),
            field("widespread", "Widespread infringement", Sort::YesNo, Always),
            field("aware_at", "The provider or deployer became aware", Sort::Time, Required),
            field("incident_from", "The incident began", Sort::Time, Always),
            field("incident_to", "The incident ended", Sort::Time, InFinal),
            field("detected_at", "It was detected", Sort::Time, Always),
            field("submitted_at", "Date of submission", Sort::Time, Always),
            field("next_report_at", "Next report expected", Sort::Time, BeforeFinal),
        ],
    ),
    (
        "1.3 The submitter",
        &[
            field("submitter_role", "Submitter's role", Sort::One(ROLES), Always),
            text("provider", "Provider: organisation", Always),
            text("provider_contact", "Provider: contact", Always),
            text("provider_address", "Provider: address", Always),
            text("representative", "Authorised representative: organisation", Never),
            text("representative_contact", "Authorised representative: contact", Never),
            text("representative_address", "Authorised representative: address", Never),
            text("submitter", "Submitter, if another: organisation", Never),
            text("submitter_contact", "Submitter: contact", Never),
            text("submitter_address", "Submitter: address", Never),
            text("other_authorities", "Other authorities told, and under which law", Never),
        ],
    ),
    (
        "2 The AI system",
        &[
            text("eu_database_id", "Id in the EU database", Always),
            text("system_name", "Name", Always),
            text("system_description", "Description and intended purpose", Always),
            text("model", "Model", Never),
            text("system_reference", "Reference number", Never),
            text("serial_number", "Serial number", Never),
            text("batch_number", "Batch number", Never),
            text("software_version", "Software version", Always),
            text("firmware_version", "Firmware version", Never),
        ],
    ),
    (
        "3 The incident",
        &[
            text("description", "What went wrong", Required),
            text("effects", "Its effects", Always),
            text("likely_cause", "Its likely cause", Always),
            text("users_affected", "Users affected", Always),
            text("operator", "Who operated the system", Always),
            text("remedial_action", "Remedial action", Always),
            text("first_reporter", "Who first reported it", Always),
        ],
    ),
    (
        "4.1 First analysis",
        &[
            text("preliminary_results", "Preliminary results", BeforeFinal),
            text("corrective_actions", "First corrective actions", Always),
            text("investigations", "Investigations planned", BeforeFinal),
        ],
    ),
    (
        "4.2 Final analysis",
        &[
            text("root_causes", "Root causes, or why it is not reportable", InFinal),
            field("risk_assessment_reviewed", "The risk assessment was reviewed", Sort::YesNo, InFinal),
            field("risk_assessment_holds", "It still holds", Sort::YesNo, InFinal),
        ],
    ),
    (
        "5 Comments and affirmation",
        &[
            text("comments", "Comments", Never),
            text("affirmed_by", "Who affirms that this is correct", Always),
            field("affirmed_at", "Date of the affirmation", Sort::Time, Always),
        ],
    ),
];

/// The keys that are Counterfoil's own.
pub(crate) const OWN: &[Field] = &[
    field(
        "events",
        "Where it went wrong: ids of events, or \"#17\" as `show` prints them. Left out, the whole goal",
        Sort::Ids,
        Never,
    ),
    field(
        "time_zone",
        "Where days are counted, which matters when clocks change. Left out, the offset of aware_at",
        Sort::Zone,
        Never,
    ),
    text("incident", "The id of the open incident that this is about, if the goals have several", Never),
    text(
        "correction",
        "Why an earlier awareness or classification was a slip. It counts until the first extract",
        Never,
    ),
    text("witness_address", "Where the authority reaches the witness. Left out, where the ledger does", Never),
];

/// Every key.
pub fn fields() -> impl Iterator<Item = &'static Field> {
    OWN.iter().chain(FORM.iter().flat_map(|(_, fields)| *fields))
}

pub(crate) fn values(choices: Choices) -> String {
    choices.iter().map(|(value, _)| *value).collect::<Vec<_>>().join(", ")
}

pub(crate) fn wording(choices: Choices, value: &str) -> &str {
    choices.iter().find(|(known, _)| *known == value).map_or(value, |(_, wording)| wording)
}

/// How a report words a class of incident.
pub fn classification(value: &str) -> &str {
    wording(CLASSES, value)
}
