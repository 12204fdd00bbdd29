//! `feed`: the alerts of all goals.

use std::{
    io::{self, Write},
    pin::pin,
    time::{Duration, Instant},
};

use anyhow::Result;
use counterfoil::Ledger;
use counterfoil_proto::ledger::Alert;
use futures_util::TryStreamExt;

use crate::{
    Exit,
    options::Options,
    output::{self, count, json_line, plain, word},
};

/// How long `--once` waits for the judge. On a busy ledger that always has something left.
const PATIENCE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Args {
    /// Start after the alert with this cursor, or with `now` after the latest [default: at the first]
    #[arg(long, value_name = "CURSOR", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    after: Option<String>,
    /// Print the alerts that there are, and end
    #[arg(long)]
    once: bool,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
}

fn print(out: &mut impl Write, alert: &Alert, json: bool) -> io::Result<()> {
    if json {
        return json_line(out, alert);
    }
    let Alert { cursor, goal, rule, message, .. } = alert;
    let (time, topic) = (output::time(alert.time.unwrap_or_default().seconds.unsigned_abs()), word(alert.topic()));
    let event = alert.event.as_ref().map(|event| format!(" #{}", event.index)).unwrap_or_default();
    let about: String =
        [&format!("{goal}{event}"), rule].iter().filter(|it| !it.is_empty()).map(|it| format!("{it}: ")).collect();
    writeln!(out, "{}", plain(&format!("{cursor:>4}  {time}  {topic:11}  {about}{message}")))
}

async fn print_once(ledger: &Ledger, out: &mut impl Write, mut after: String, json: bool) -> Result<()> {
    let started = Instant::now();
    loop {
        let page = ledger.feed_page(&after, Duration::ZERO).await?;
        page.alerts.iter().try_for_each(|alert| print(out, alert, json))?;
        out.flush()?;
        after = page.cursor;
        if !page.caught_up {
            continue;
        }
        if page.unjudged == 0 {
            return Ok(());
        }
        if started.elapsed() > PATIENCE {
            let (heads, after) = (count(page.unjudged, "head"), plain(&after));
            eprintln!("The ledger has yet to judge {heads}. Their alerts will come with --after {after}.");
            return Ok(());
        }
        tokio::time::sleep(PAUSE).await;
    }
}

pub async fn run(args: Args, options: &Options) -> Result<Exit> {
    let (ledger, mut out, after) = (options.ledger().await?, output::stdout(), args.after.unwrap_or_default());
    if args.once {
        return print_once(&ledger, &mut out, after, args.json).await.map(|()| Exit::Fine);
    }
    let mut alerts = pin!(ledger.feed(&after));
    while let Some(alert) = alerts.try_next().await? {
        print(&mut out, &alert, args.json)?;
        out.flush()?;
    }
    Ok(Exit::Fine)
}
