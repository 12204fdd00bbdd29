//! `extract`: having the ledger issue an extract, and saving it.

use std::{
    collections::BTreeMap,
    io::{self, IsTerminal, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use counterfoil::Error;
use counterfoil_proto::ledger::IssueExtractRequest;

use crate::{
    Verdict,
    incident::{Reported, read, tell, warn_of_others},
    options::Options,
    output::{self, Destination, json_line, plain},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    reported: Reported,
    /// Where to save the zip file
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Disclose this branch's content, and not that of the incident's branch and its ancestors. It may be given several times
    #[arg(long)]
    branch: Vec<String>,
    /// Disclose only the content fields with this name, such as `arguments`. It may be given several times
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    field: Vec<String>,
    /// Disclose no content at all
    #[arg(long, conflicts_with_all = ["branch", "field"])]
    withhold_content: bool,
}

pub async fn run(args: Args, options: &Options) -> Result<Verdict> {
    let Args { reported: Reported { goals, incident, person, json }, output, branch, field, withhold_content } = args;
    let is_piped = output == Path::new("-");
    ensure!(
        !is_piped || !json && !io::stdout().is_terminal(),
        "a zip file can go to standard output only alone, and in a pipe"
    );
    let ((incident_file, stated), mut file) = (read(&incident)?, Destination::open(Some(&output))?);
    let request = IssueExtractRequest {
        goals,
        incident_file,
        by: person.id(options),
        branches: branch,
        fields: field.clone(),
        withhold_content,
    };
    let ledger = options.ledger().await?;
    let mut parts = ledger.rpc().issue_extract(request).await.map_err(Error::from)?.into_inner();
    let (mut hold, mut disclosed) = (None, BTreeMap::new());
    while let Some(part) = parts.message().await.map_err(Error::from)? {
        hold = hold.or(part.hold);
        disclosed.extend(part.disclosed);
        file.out.write_all(&part.data)?;
    }
    let hold = hold.context("the ledger sent no extract")?;
    file.finish()?;
    let (issued, mut out) = (hold.issued.clone().unwrap_or_default(), output::stdout());
    if json {
        json_line(&mut out, &hold)?;
    } else if !is_piped {
        writeln!(out, "Wrote {}: report {} ({}).", output.display(), issued.number, plain(&issued.report_type))?;
        tell(&mut out, &hold, &stated)?;
        let fields: Vec<String> = disclosed.iter().map(|(name, fields)| format!("{name} ({fields})")).collect();
        writeln!(
            out,
            "  Discloses {}",
            if fields.is_empty() { "no content".into() } else { plain(&fields.join(", ")) }
        )?;
    }
    out.flush()?;
    for name in field.iter().filter(|name| !disclosed.contains_key(*name)) {
        eprintln!("warning: no field named {:?} was disclosed", plain(name));
    }
    warn_of_others(&ledger, &hold).await;
    if issued.provisional {
        eprintln!(
            "warning: no witness answered, so the extract is PROVISIONAL. Send it if time is short, and issue another once they do."
        );
    }
    Ok(Verdict::Fine)
}
