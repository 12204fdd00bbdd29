//! `audit`: checking all the goals of a period, or a sample of them, and keeping the evidence.
//!
//! It first fixes what is to be checked in a [`Plan`], then gathers the files for that into a [`Folder`], and last examines only what
//! lies there. So it can be resumed, and anyone can repeat the last step offline.

mod examine;
mod folder;
mod gather;
mod housekeeping;
mod mandates;
mod plan;
mod retirement;
mod summary;

use std::{io::Write, num::NonZeroUsize, path::PathBuf};

use anyhow::{Result, ensure};
use folder::Folder;
use gather::Gatherer;
use indicatif::{ProgressBar, ProgressStyle};
use plan::{Plan, Wish};

use crate::{
    Exit,
    alarms::Known,
    input,
    options::Options,
    output::{self, json_line},
};

#[derive(clap::Args)]
pub struct Args {
    /// The folder of an earlier audit, to check its evidence again with no network
    #[arg(value_name = "DIR", required_unless_present = "since", conflicts_with_all = ["since", "until", "sample", "seed", "output", "withhold_content"])]
    saved: Option<PathBuf>,
    /// The goals that began or grew from then on: a time with its offset, a date in UTC, or how long ago, as 90d
    #[arg(long, value_name = "TIME", requires = "output")]
    since: Option<String>,
    /// And before then [default: now]
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// Check the evidence of only so many goals, drawn at random. The lists are still compared whole
    #[arg(long, value_name = "N")]
    sample: Option<NonZeroUsize>,
    /// Draw the sample of an earlier audit again. Keep it from the ledger's operator until the period is over
    #[arg(long, requires = "sample")]
    seed: Option<String>,
    /// Ask for no content. Rules that need some are then unknown
    #[arg(long)]
    withhold_content: bool,
    /// The folder for the evidence and the reports. The same command again resumes an audit that was cut short
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Say who signed the goals' events, and require that these keys have signed all but the ledger's own. One public key a line
    #[arg(long, value_name = "FILE")]
    producers: Option<PathBuf>,
    #[command(flatten)]
    known: Known,
    /// Print the report for programs
    #[arg(long)]
    json: bool,
}

/// It shows only on a terminal.
fn progress(doing: &'static str, goals: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {human_pos} of {human_len} goals, {eta} left");
    let bar = ProgressBar::new(goals as u64).with_message(doing).with_finish(indicatif::ProgressFinish::AndClear);
    bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}

pub async fn run(args: Args, options: &Options) -> Result<Exit> {
    let Args { saved, since, until, sample, seed, withhold_content, output, producers, known, json } = args;
    let (policy, producers) = (options.policy()?, producers.as_deref().map(input::producers).transpose()?);
    let is_new = saved.is_none();
    let (folder, plan) = match since.zip(output) {
        Some((since, path)) => {
            ensure!(
                policy.requires_goal_witness(),
                "an audit needs a policy whose quorum cannot be met without a witness that checks goals; `counterfoil policy` gets one"
            );
            let (folder, wish) = (Folder::new(path), Wish { since, until, sample, seed, withhold_content });
            let (ledger, witnesses) = (options.ledger().await?, options.witnesses()?);
            let plan = match folder.resume(&wish, &options.origin()?)? {
                Some(plan) => plan,
                None => folder.begin(Plan::draw_up(wish, options.origin()?, &ledger, &witnesses[0], &policy).await?)?,
            };
            Gatherer { plan: &plan, ledger: &ledger, witness: &witnesses[0], policy: &policy, folder: &folder }
                .evidence()
                .await?;
            gather::alarms(&witnesses, &folder).await?;
            (folder, plan)
        }
        None => {
            let folder = Folder::new(saved.unwrap_or_default());
            let plan = folder.plan()?;
            (folder, plan)
        }
    };
    let report = examine::examine(&plan, &folder, &policy, producers.as_ref(), &known.ids)?;
    if is_new {
        folder.save_reports(&summary::page(&report)?, &report)?;
    }
    let mut out = output::stdout();
    if json { json_line(&mut out, &report) } else { summary::print(&mut out, &report, is_new.then(|| folder.path())) }?;
    out.flush()?;
    Ok(if report.problems.is_empty() { Exit::Fine } else { Exit::Wrong })
}
