//! Checking what was dropped on the page.

use std::collections::BTreeMap;

use counterfoil_proto::Timestamp;
use counterfoil_record::{signatures::Producers, text::plain};
use counterfoil_tlog::Policy;
use counterfoil_verify::{
    Export, Extract, FILES, Failure, Files, Kind, Report, Zip,
    alarm::Alarm,
    attribute, claimed_origin,
    promise::{self, BrokenPromise},
    report,
};
use serde::{Deserialize, Serialize};

use crate::{goal::Goal, keys};

#[derive(Deserialize)]
struct Request {
    policy: String,
    /// The text of a producers file, or nothing.
    producers: String,
    /// The browser's clock, in seconds since 1970.
    now: u64,
    accepts_provisional: bool,
    /// The path of each file.
    names: Vec<String>,
}

impl Request {
    fn producers(&self) -> Result<Option<Producers>, Failure> {
        let listed = Some(&self.producers).filter(|text| !text.trim().is_empty()).map(|text| text.parse());
        listed.transpose().map_err(|why| Failure::Unable(format!("the producers' keys cannot be read: {why}")))
    }
}

/// Every text in it is safe to show.
#[derive(Default, Serialize)]
pub struct Answer {
    /// `verified`, `refused` or `unable`.
    outcome: &'static str,
    /// `proof`, `export`, `extract`, `alarm`, `acknowledgements` or `broken-promise`.
    kind: String,
    headline: String,
    rows: Vec<(&'static str, String)>,
    /// Whether it rests on the ledger's signature alone, or was refused for that.
    is_provisional: bool,
    /// Whether an extract's own report was not compared, or came with other files.
    is_unchecked_in_part: bool,
    goals: Vec<Goal>,
    /// An extract's report as it was worked out here, as HTML.
    report: Option<String>,
}

fn safe(rows: Vec<(&'static str, String)>) -> Vec<(&'static str, String)> {
    rows.into_iter().map(|(label, text)| (label, plain(&text))).collect()
}

impl From<Report> for Answer {
    fn from(Report { headline, rows, json, refusal }: Report) -> Self {
        let kind = json["kind"].as_str().unwrap_or_default().into();
        let (outcome, headline) = refusal.map_or(("verified", headline), |why| ("refused", why));
        Self { outcome, kind, headline: plain(&headline), rows: safe(rows), ..Self::default() }
    }
}

fn extract(files: &dyn Files, policy: &Policy, request: &Request) -> Result<Answer, Failure> {
    let mut extract = Extract::verify(files, policy, request.accepts_provisional)?;
    extract.attribute(request.producers()?.as_ref());
    let (answer, Extract { verified, goals: said }) = (Answer::from(extract.overview()), extract);
    let goals = verified.verdicts.iter().zip(said).map(|(it, said)| {
        let findings =
            it.proven.iter().map(|finding| (finding, false)).chain(it.stated().map(|finding| (finding, true)));
        let mut goal = Goal::new(&it.goal, it.verdict, findings.collect(), &it.unknown, &it.tree);
        // The page gives the findings a part of their own.
        goal.rows = safe([("Events", said.headline)].into_iter().chain(said.rows).collect());
        goal.rows.retain(|(label, _)| !matches!(*label, "Verdict" | "Proven" | "Stated" | "Unknown"));
        goal
    });
    Ok(Answer {
        goals: goals.collect(),
        is_provisional: verified.issued.provisional,
        is_unchecked_in_part: !verified.is_redrawn || !verified.others.is_empty(),
        report: Some(verified.report),
        ..answer
    })
}

fn check(request: &Request, files: &[Vec<u8>]) -> Result<Answer, Failure> {
    let policy = |origin: &dyn Fn() -> Option<String>| {
        keys::policy(&request.policy, origin).map(|policy| policy.at(request.now))
    };
    let [file] = files else {
        if files.len() > FILES {
            return Err(Failure::Unable(format!(
                "that is past the limit of {FILES} files; give the extract's own folder"
            )));
        }
        let folder: BTreeMap<String, &[u8]> =
            request.names.iter().cloned().zip(files.iter().map(Vec::as_slice)).collect();
        return extract(&folder, &policy(&|| counterfoil_extract::claimed_origin(&folder))?, request);
    };
    let (kind, policy) = (Kind::of(file)?, policy(&|| claimed_origin(file))?);
    match kind {
        Kind::Extract => extract(&Zip::open(file)?, &policy, request),
        Kind::Alarm => Ok(Alarm::read(&file[..])?.report(&policy)?.into()),
        Kind::BrokenPromise => Ok(BrokenPromise::read(&file[..])?.report(&policy)?.into()),
        Kind::Acknowledgements => {
            let mut report = promise::acknowledgements(&file[..], &policy, |_, _| ())?;
            report.rows.push(promise::not_asked());
            Ok(report.into())
        }
        Kind::Proof => Ok(report::proof(&counterfoil_verify::proof(&file[..], &policy)?, None, false, &policy).into()),
        Kind::Export => {
            let mut export = Export::open(&file[..], &policy)?;
            let judged = export.judge(Timestamp { seconds: request.now as i64, nanos: 0 });
            let goals = judged.iter().map(|judged| Goal::of(&export.verified.goal, judged)).collect();
            let mut report = report::export(&export.verified, &policy);
            attribute(&mut report, &export.verified, request.producers()?.as_ref());
            Ok(Answer { goals, ..report.into() })
        }
    }
}

pub fn to(request: &[u8], files: &[Vec<u8>]) -> Answer {
    let request = serde_json::from_slice(request).map_err(|why| Failure::Unable(why.to_string()));
    request.and_then(|request| check(&request, files)).unwrap_or_else(|failure| {
        let (outcome, why) = match failure {
            Failure::Refused(why) => ("refused", why),
            Failure::Unable(why) => ("unable", why),
        };
        Answer { outcome, headline: plain(&why), is_provisional: why == Extract::PROVISIONAL, ..Answer::default() }
    })
}
