//! `extract`: seeing what an extract would disclose, having the ledger issue it, and saving it.

use std::{
    io::{self, IsTerminal, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use counterfoil::{Error, Ledger};
use counterfoil_extract::Statement;
use counterfoil_proto::ledger::{
    Disclosure, IssueExtractRequest, IssueExtractResponse, PreviewExtractRequest, field_content::Value,
};

use crate::{
    Exit, content,
    incident::{Reported, read, tell, warn_of_others},
    options::Options,
    output::{self, Destination, count, json_line, plain},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    reported: Reported,
    /// Where to save the zip file
    #[arg(short, long, value_name = "FILE", required_unless_present = "dry_run")]
    output: Option<PathBuf>,
    /// Only print the content that would go out, decoded. It opens no incident, and saves no choice
    #[arg(long)]
    dry_run: bool,
    #[command(flatten, next_help_heading = "What to disclose [default: as last chosen for the incident]")]
    choice: Choice,
}

#[derive(clap::Args)]
struct Choice {
    /// The content of the incident's branch and its ancestors, as a first report has it
    #[arg(long, conflicts_with = "branch")]
    incident_branch: bool,
    /// This branch's content, and not that of the incident's branch and its ancestors. It may be given several times
    #[arg(long)]
    branch: Vec<String>,
    /// Only the content fields with this name, such as `arguments`. It may be given several times
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    field: Vec<String>,
    /// Also the fields that quote a branch which is not chosen
    #[arg(long)]
    with_quotes: bool,
    /// No content at all
    #[arg(long, conflicts_with_all = ["incident_branch", "branch", "field", "with_quotes"])]
    withhold_content: bool,
}

pub async fn run(args: Args, options: &Options) -> Result<Exit> {
    let Args { reported: Reported { goals, incident, person, json }, output, dry_run, choice } = args;
    let Choice { incident_branch, branch: branches, field: fields, with_quotes, withhold_content } = choice;
    let (incident_file, stated) = read(&incident)?;
    let by = person.id(options);
    let request = IssueExtractRequest {
        goals,
        incident_file,
        by,
        branches,
        fields,
        withhold_content,
        with_quotes,
        incident_branch,
    };
    match output.filter(|_| !dry_run) {
        Some(output) => issue(request, &stated, &output, json, options).await,
        None => preview(&options.ledger().await?, request, json).await,
    }?;
    Ok(Exit::Fine)
}

fn in_words(Disclosure { branches, fields, withhold_content, with_quotes }: &Disclosure) -> String {
    if *withhold_content {
        return "no content".into();
    }
    let what = if fields.is_empty() { "the text".into() } else { format!("the fields {}", fields.join(", ")) };
    let whose = match branches.is_empty() {
        true => "the incident's branch and those above it".into(),
        false => format!("the branches {}", branches.join(", ")),
    };
    plain(&format!("{what} of {whose}{}", if *with_quotes { ", even where it quotes other branches" } else { "" }))
}

async fn preview(ledger: &Ledger, request: IssueExtractRequest, json: bool) -> Result<()> {
    let (disclosure, IssueExtractRequest { goals, incident_file, .. }) = (request.choice(), request);
    let request = PreviewExtractRequest { goals, incident_file, disclosure };
    let mut parts = ledger.rpc().preview_extract(request).await.map_err(Error::from)?.into_inner();
    let (mut out, mut goal, mut given, mut withheld) = (output::stdout(), None, 0, 0);
    while let Some(part) = parts.message().await.map_err(Error::from)? {
        if json {
            json_line(&mut out, &part)?;
            continue;
        }
        if let Some(disclosure) = &part.disclosure {
            writeln!(out, "Chosen: {}.", in_words(disclosure))?;
        }
        for chosen in part.goals {
            if goal.replace(chosen.goal.clone()).as_ref() != Some(&chosen.goal) {
                writeln!(out, "\nGoal {}", plain(&chosen.goal))?;
            }
            for event in &chosen.events {
                content::write(&mut out, event, "in a branch that is not chosen")?;
                let texts = event.fields.iter().filter(|field| matches!(field.value, Some(Value::Text(_)))).count();
                (given, withheld) = (given + texts, withheld + event.fields.len() - texts);
            }
        }
    }
    if !json {
        let (given, withheld) = (count(given, "field"), count(withheld, "chosen field"));
        writeln!(
            out,
            "\nThe extract would disclose {given} and withhold {withheld}. It would also have the incident file's"
        )?;
        writeln!(out, "statement and every record of its goals. Nothing was issued.")?;
    }
    Ok(out.flush()?)
}

async fn issue(
    request: IssueExtractRequest,
    stated: &Statement,
    output: &Path,
    json: bool,
    options: &Options,
) -> Result<()> {
    let is_piped = output == Path::new("-");
    ensure!(
        !is_piped || !json && !io::stdout().is_terminal(),
        "a zip file can go to standard output only alone, and in a pipe"
    );
    let (mut file, ledger) = (Destination::open(Some(output))?, options.ledger().await?);
    let mut parts = ledger.rpc().issue_extract(request).await.map_err(Error::from)?.into_inner();
    let mut first = None;
    while let Some(part) = parts.message().await.map_err(Error::from)? {
        file.out.write_all(&part.data)?;
        first.get_or_insert(part);
    }
    let IssueExtractResponse { hold, disclosed, withheld_quotes, withheld_binary, .. } = first.unwrap_or_default();
    let hold = hold.context("the ledger sent no extract")?;
    file.finish()?;
    let (issued, mut out) = (hold.issued.clone().unwrap_or_default(), output::stdout());
    if json {
        json_line(&mut out, &hold)?;
    } else if !is_piped {
        writeln!(out, "Wrote {}: report {} ({}).", output.display(), issued.number, plain(&issued.report_type))?;
        tell(&mut out, &hold, stated)?;
        writeln!(out, "  Chosen    {}", in_words(&hold.disclosure.clone().unwrap_or_default()))?;
        let fields: Vec<String> = disclosed.iter().map(|(name, fields)| format!("{name} ({fields})")).collect();
        writeln!(
            out,
            "  Discloses {}",
            if fields.is_empty() { "no content".into() } else { plain(&fields.join(", ")) }
        )?;
        let reasons = [
            (withheld_quotes, "for quoting other branches, which --dry-run names"),
            (withheld_binary, "that the report cannot show"),
        ];
        for (fields, why) in reasons.into_iter().filter(|(fields, _)| *fields > 0) {
            writeln!(out, "  Withholds {} {why}", count(fields, "field"))?;
        }
    }
    out.flush()?;
    warn_of_others(&ledger, &hold).await;
    if issued.provisional {
        eprintln!(
            "warning: no witness answered, so the extract is PROVISIONAL. Send it if time is short, and issue another once they do."
        );
    }
    Ok(())
}
