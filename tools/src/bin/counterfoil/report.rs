//! Printing what a check has shown.

use std::io::Write;

use anyhow::Result;
pub use counterfoil_verify::{Failure, Report};
use serde_json::json;

use crate::{
    Exit,
    output::{self, json_line, plain},
};

/// The check found something wrong.
pub fn refused(why: impl ToString) -> Failure {
    Failure::Refused(why.to_string())
}

pub fn is_refusal(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Failure::Refused(_)))
}

/// Prints a report or a refusal. Any other error means that the check could not be made, and is passed on.
pub fn print(result: Result<Report>, as_json: bool) -> Result<Exit> {
    let (verdict, mut report) = match result {
        Ok(mut report) => match report.refusal.take() {
            Some(why) => {
                report.json["reason"] = json!(why);
                (Exit::Wrong, Report { headline: why, ..report })
            }
            None => (Exit::Fine, report),
        },
        Err(error) => match error.downcast()? {
            Failure::Refused(why) => (Exit::Wrong, Report::new(why.clone(), Vec::new(), json!({"reason": why}))),
            unable => return Err(unable.into()),
        },
    };
    let mut out = output::stdout();
    if as_json {
        report.json["verified"] = json!(verdict == Exit::Fine);
        json_line(&mut out, &report.json)?;
    } else {
        writeln!(out, "{}: {}.", if verdict == Exit::Fine { "Verified" } else { "REFUSED" }, plain(&report.headline))?;
        report.rows.iter().try_for_each(|(label, text)| writeln!(out, "  {label:12} {}", plain(text)))?;
    }
    out.flush()?;
    Ok(verdict)
}
