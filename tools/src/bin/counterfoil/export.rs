//! `export`: saving a whole goal as evidence, or what is held about a person.

use std::path::PathBuf;

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser as NonEmpty;
use counterfoil::Error;
use counterfoil_proto::ledger::{ExportSubjectRequest, GetEvidenceRequest};

use crate::{Exit, options::Options, output::Destination, subject};

#[derive(clap::Args)]
pub struct Args {
    /// The goal's id or key
    #[arg(required_unless_present = "subject")]
    goal: Option<String>,
    /// Where to save it [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Leave all content out. The evidence still verifies
    #[arg(long, conflicts_with = "subject")]
    withhold_content: bool,
    /// Export no evidence, but what the goal, or every goal, holds about this person, as text that they can read
    #[arg(long, value_name = "ID", value_parser = NonEmpty::new())]
    subject: Option<String>,
    /// With --subject, also give the fields that share text with an event about someone else
    #[arg(long, requires = "subject")]
    with_quotes: bool,
    /// With --subject, write a line of JSON for each goal
    #[arg(long, requires = "subject")]
    json: bool,
}

pub async fn run(args: Args, options: &Options) -> Result<Exit> {
    let (mut destination, ledger) = (Destination::open(args.output.as_deref())?, options.ledger().await?);
    if let Some(subject) = args.subject {
        let request = ExportSubjectRequest { subject, with_quotes: args.with_quotes, ..Default::default() };
        subject::export(&ledger, request, args.goal, args.json, &mut destination.out).await?;
    } else {
        let request =
            GetEvidenceRequest { goal: args.goal.unwrap_or_default(), withhold_content: args.withhold_content };
        let mut parts = ledger.rpc().get_evidence(request).await.map_err(Error::from)?.into_inner();
        while let Some(part) = parts.message().await.map_err(Error::from)? {
            destination.out.write_all(&part.data)?;
        }
    }
    destination.finish()?;
    Ok(Exit::Fine)
}
