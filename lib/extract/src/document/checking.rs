//! The page on how to check an extract.

use std::collections::BTreeSet;

use counterfoil_tlog::GOALS_SUFFIX;

use super::{Block, Cell, Part, Tone, clip, cover::PROVISIONAL, labelled, text};
use crate::{package::*, report::Report};

/// The submitter's text as one word of a shell.
fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

pub(super) fn part(report: &Report) -> Part {
    let code = |line: &str| Block::Text(Tone::Code.line(line));
    let heading = |title: &str| Block::Heading(title.into());
    let flag = if report.heading.provisional { " --accept-provisional" } else { "" };
    let files = [
        (
            "report.pdf, report.html",
            "This report, twice. The PDF gives a character that its fonts lack by number, as [U+0915].",
        ),
        (REPORT_JSON, "The same for programs, with the whole tree and the lists that are shortened here."),
        (
            "evidence-1.json, …",
            "Every event of one goal, with the witnesses' signatures. Each content field is disclosed, or marked as withheld or erased.",
        ),
        (WITNESSED, "Further signatures of the witnesses, which show when they had seen the events."),
        (HOW_TO_CHECK, "This page."),
        (
            MANIFEST,
            "The fingerprints (SHA-256) of the files above. A later report refers to this one by the fingerprint of this file.",
        ),
        (SEAL, "Proof that the ledger recorded that fingerprint when it issued the extract."),
    ];
    let addresses = match report.heading.stated.text("witness_address") {
        Some(stated) => vec![stated],
        None => report.heading.witness_addresses.iter().map(String::as_str).collect(),
    };
    let names = BTreeSet::from_iter(report.goals.iter().flat_map(|facts| &facts.witnesses).map(|signed| {
        Tone::Plain.line(clip(signed.witness.strip_suffix(GOALS_SUFFIX).unwrap_or(&signed.witness), 100)).0
    }));
    let pages = addresses.iter().map(|address| Tone::Strong.line(format!("{}/verify", address.trim_end_matches('/'))));
    let whom = [("Signed by", Cell(names.into_iter().flatten().collect())), ("Stated address", pages.collect())];
    let address = addresses.first().map_or("ADDRESS", |address| address.trim_end_matches('/'));
    let first = [
        text("The check takes a minute, in a browser. It needs nothing installed, and no help from the submitter."),
        heading("1. Find the witness"),
        labelled(
            whom.map(|(label, cell)| {
                (label, if cell.lines().is_empty() { Tone::Quiet.line("Not given") } else { cell })
            }),
        ),
        text(
            "A forger could name a witness of its own, so trust no address, key or program that comes with an extract. Decide \
             whether the witness is independent of the submitter, and have its operator confirm its address by a way that you trust.",
        ),
        heading("2. Drop the extract on its verifier"),
        text(
            "Open the witness's address in a browser, and drop the zip file on the page. A folder into which it was unpacked \
             will do too. The page knows the witness's keys, and checks the extract on your own computer. It uploads nothing.",
        ),
        text(
            "It answers \"Verified\", with the witnesses and times that it could confirm, or \"REFUSED\" with the reason. It refuses an \
             extract in which a file was changed or removed, or an event was edited or left out. It works out this report again from \
             the evidence, as PDF and as HTML, and refuses the extract if either differs. It names any file that came with the extract \
             and is no part of it.",
        ),
        text(
            "A later version of the verifier may have newer rules. It then gives the findings by those, and says where this report \
             differs. Where it does, go by the verifier.",
        ),
        heading("Or with the command line"),
        text(
            "Counterfoil is open source. Get it from its own project and not from the submitter. These fetch the witness's keys and make the same check:",
        ),
        code(&format!(
            "counterfoil policy --witness {} --origin {} -o policy",
            quoted(address),
            quoted(&report.ledger)
        )),
        code(&format!("counterfoil verify extract.zip --policy policy{flag}")),
    ];
    let blocks = first
        .into_iter()
        .chain([heading("The files"), labelled(files.map(|(name, what)| (name, Tone::Plain.line(what))))]);
    let alert = report.heading.provisional.then(|| Block::Alert(PROVISIONAL.into()));
    Part::new("How to check this extract", None, alert.into_iter().chain(blocks).collect())
}
