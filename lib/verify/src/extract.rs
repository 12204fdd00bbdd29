//! What an extract proves.

use counterfoil_extract::{GoalVerdict, VerifiedExtract};
use counterfoil_record::{signatures::Producers, text::count};
use counterfoil_rules::RULES_VERSION;
use counterfoil_tlog::Policy;
use serde_json::json;

use crate::{
    Failure, Files, attribute, findings,
    report::{self, Report},
};

/// So many files that are no part of it are named.
const NAMED: usize = 10;

/// An extract that has been verified.
pub struct Extract {
    /// What it proves.
    pub verified: VerifiedExtract,
    /// The same in words for each goal, to which a caller may add.
    pub goals: Vec<Report>,
}

impl Extract {
    /// Verifies the extract among `files`. One that was made without the witnesses passes only if the caller `accepts_provisional`.
    pub fn verify(files: &dyn Files, policy: &Policy, accepts_provisional: bool) -> Result<Self, Failure> {
        let verified = counterfoil_extract::verify(files, policy)?;
        if verified.issued.provisional && !accepts_provisional {
            return Err(Self::PROVISIONAL.into());
        }
        let describe =
            |((goal, sealed, between), verdict): (&(_, counterfoil_tlog::ProvenEvent, u64), &GoalVerdict)| {
                let mut report = report::export(goal, policy);
                let since =
                    (*between > 0).then(|| format!("; {} came after the evidence was taken", count(*between, "event")));
                report
                    .rows
                    .push(("Issued", format!("{}{}", report::dated(&sealed.witnessed), since.unwrap_or_default())));
                if verified.issued.provisional {
                    report.rows.retain(|(label, _)| matches!(*label, "Ledger" | "Content" | "Senders"));
                    report.rows.push((
                        "Witnesses",
                        "none was required, so its times and its length are the ledger's own word".into(),
                    ));
                }
                report.rows.splice(..0, findings::rows(verdict, &verified.differences));
                (report.json["events_before_seal"], report.json["findings"]) = (json!(between), json!(verdict));
                report
            };
        let goals = verified.goals.iter().zip(&verified.verdicts).map(describe).collect();
        Ok(Self { verified, goals })
    }

    /// Says of each goal who signed its events, as [`attribute`] does.
    pub fn attribute(&mut self, producers: Option<&Producers>) {
        let goals = self.verified.goals.iter().zip(&mut self.goals);
        goals.for_each(|((goal, ..), report)| attribute(report, goal, producers));
    }

    /// Why one that was made without the witnesses is refused.
    pub const PROVISIONAL: &str = "the extract is PROVISIONAL: it is intact and signed by the ledger, but was made without the witnesses. \
                                   Ask for a witnessed one";

    /// What is said of the whole extract, and not of one goal.
    pub fn overview(&self) -> Report {
        let extract = &self.verified;
        let (VerifiedExtract { issued, verdicts, differences, .. }, rows) = (extract, overview(extract));
        let each = Vec::from_iter(self.goals.iter().map(|goal| &goal.json));
        let mark = if issued.provisional { "PROVISIONAL " } else { "" };
        let is_as_reported = verdicts.iter().all(GoalVerdict::is_as_reported);
        let has_look_alike = extract.others.iter().any(|path| path.rsplit('/').next().is_some_and(is_named_as_report));
        let warnings = [
            (!is_as_reported, ". It is intact, but its findings are NOT those that today's rules give"),
            (!extract.is_redrawn, ". Its PDF and HTML were NOT checked"),
            (has_look_alike, ". Another file with its report's name came with it, and is NOT verified"),
        ];
        let warning = String::from_iter(warnings.into_iter().filter(|(applies, _)| *applies).map(|(_, words)| words));
        Report {
            headline: format!(
                "{mark}report {} ({}) on {}{warning}",
                issued.number, issued.report_type, issued.incident
            ),
            rows,
            refusal: self.goals.iter().find_map(|goal| goal.refusal.clone()),
            json: json!({
                "kind": "extract", "incident": issued.incident, "number": issued.number, "report_type": issued.report_type,
                "provisional": issued.provisional, "fingerprint": fingerprint(extract), "rules_version": extract.rules_version,
                "proven_findings": verdicts.iter().map(|goal| goal.proven.len()).sum::<usize>(),
                "stated_findings": verdicts.iter().flat_map(GoalVerdict::stated).collect::<Vec<_>>(),
                "differences": differences.iter().map(ToString::to_string).collect::<Vec<_>>(),
                "findings_as_reported": is_as_reported, "html_checked": extract.is_redrawn, "pdf_checked": extract.is_redrawn,
                "other_files": extract.others, "goals": each,
            }),
        }
    }

    /// All that is said of it.
    pub fn report(self) -> Report {
        let mut whole = self.overview();
        self.goals
            .into_iter()
            .for_each(|goal| whole.rows.extend([("Goal", goal.headline)].into_iter().chain(goal.rows)));
        whole
    }
}

fn is_named_as_report(name: &str) -> bool {
    ["report.pdf", "report.html"].iter().any(|own| name.eq_ignore_ascii_case(own))
}

fn fingerprint(extract: &VerifiedExtract) -> String {
    hex::encode(&extract.issued.fingerprint)
}

fn overview(extract: &VerifiedExtract) -> Vec<(&'static str, String)> {
    let version = extract.rules_version;
    let report = match extract.is_redrawn {
        true => {
            format!(
                "its own report.pdf, report.html and report.json are what the evidence gives, by rules version {version}"
            )
        }
        false => format!(
            "it was made by older rules (version {version}), so its findings were NOT taken on trust, and report.pdf and report.html \
             were NOT compared. What follows was worked out from the evidence by today's rules (version {RULES_VERSION})"
        ),
    };
    let others = (!extract.others.is_empty()).then(|| {
        let more =
            extract.others.len().checked_sub(NAMED).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
        let names = Vec::from_iter(extract.others.iter().take(NAMED).map(|name| format!("{name:.200}"))).join(", ");
        (
            "NOT part",
            format!(
                "these came with the extract, and nothing in them is verified: {names}{}",
                more.unwrap_or_default()
            ),
        )
    });
    let proven: usize = extract.verdicts.iter().map(|goal| goal.proven.len()).sum();
    let stated = extract.verdicts.iter().flat_map(GoalVerdict::stated).count();
    let files = ("Files", format!("all {} are as the ledger issued them", extract.files));
    let rest = [
        ("Fingerprint", fingerprint(extract)),
        ("Report", report),
        ("Findings", format!("{proven} proven, {stated} stated and not proven")),
    ];
    [files].into_iter().chain(others).chain(rest).collect()
}
