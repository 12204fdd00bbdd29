//! `counterfoil-load`: measuring the real ledger and witness. docs/performance.md has the method and the figures.

mod audit;
mod authorize;
mod cold;
mod drive;
mod feed;
mod flood;
mod floor;
mod latency;
mod otlp;
mod read;
mod relay;
mod rig;
mod scale;
mod search;
mod signing;
mod takeover;
mod targets;
mod throughput;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Parser, Subcommand, value_parser};
use serde_json::Value;
use throughput::Shape;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const SPANS: u64 = 500_000;
const RATES: [u64; 7] = [5_000, STEADY_RATE, 50_000, 100_000, 150_000, 200_000, 250_000];
const SECONDS: u64 = 20;
/// At this rate, latency is also measured for long enough that RocksDB compacts.
const STEADY_RATE: u64 = 20_000;
const STEADY_SECONDS: u64 = 120;
const MANY_GOALS: u64 = 100_000;
const GROWN: u64 = 20_000_000;
const SEARCHED_GOALS: u64 = 1_000_000;
const AUDITED_GOALS: u64 = 2_000;
const FEED_SECONDS: u64 = 60;
/// A difference of a tenth shows only over several pairs of runs.
const FLOODS: u64 = 7;
/// One run differs from the next by a tenth or more on a shared machine.
const ROUNDS: usize = 3;
const TARGET_ROUNDS: u64 = 5;

/// Starts a ledger and a witness, and appends events over loopback until the last is witnessed. With no command, it sends the
/// standard workload as fast as it goes, and measures the floor.
#[derive(Parser)]
#[command(name = "counterfoil-load", version, args_conflicts_with_subcommands = true)]
struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    shape: Shape,
    /// Where to make the scratch directory. It must be on a real disk, or syncs cost nothing
    #[arg(long, global = true, default_value = ".")]
    dir: PathBuf,
    /// For throughput, latency, feed, takeover, cache and distance: commit to this object store. Each run leaves its objects under a new prefix
    #[arg(long, global = true, value_name = "URL")]
    bucket: Option<String>,
    /// Print each run's figures as a line of JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Send real traces over OTLP
    Otlp {
        /// How many spans
        #[arg(long, default_value_t = SPANS, value_parser = value_parser!(u64).range(1..))]
        spans: u64,
    },
    /// Ask to go ahead in 1,000 goals from 200 connections, at a steady rate and then as fast as it goes
    Authorize {
        /// How many requests are made as fast as they go
        #[arg(long, default_value_t = authorize::REQUESTS, value_parser = value_parser!(u64).range(1..=10_000_000))]
        requests: u64,
        /// The steady rate, in requests a second
        #[arg(long, default_value_t = authorize::RATE, value_parser = value_parser!(u64).range(1..=1_000_000))]
        rate: u64,
    },
    /// Time reading a goal just after a write, and with its content, on a ledger that authenticates
    Read {
        /// How many reads of each kind
        #[arg(long, default_value_t = read::READS, value_parser = value_parser!(u64).range(1..=100_000))]
        reads: u64,
    },
    /// Time events at steady rates
    Latency {
        /// Events a second, in whole thousands
        #[arg(long = "rate", default_values_t = RATES, value_parser = value_parser!(u64).range(1000..=1_000_000))]
        rates: Vec<u64>,
        /// How many goals are open at a time
        #[arg(long, default_value_t = Shape::STANDARD.goals, value_parser = value_parser!(u64).range(1..))]
        goals: u64,
        /// How long each rate is kept up
        #[arg(long, default_value_t = SECONDS, value_parser = value_parser!(u64).range(1..=3600))]
        seconds: u64,
        /// Draw the times against the rates, as SVG
        #[arg(long, value_name = "FILE")]
        plot: Option<PathBuf>,
    },
    /// Fill a ledger, and then time a restart, proofs and `verify`
    Scale {
        /// How many events. They take about 750 bytes of disk each
        #[arg(long, default_value_t = GROWN, value_parser = value_parser!(u64).range(100..=80_000_000))]
        events: u64,
    },
    /// Time breaches from their acknowledgement until their findings are read from the feed, under a steady load
    Feed {
        /// Events a second, in whole thousands
        #[arg(long, default_value_t = STEADY_RATE, value_parser = value_parser!(u64).range(1000..=1_000_000))]
        rate: u64,
        /// How long that is kept up
        #[arg(long, default_value_t = FEED_SECONDS, value_parser = value_parser!(u64).range(1..=3600))]
        seconds: u64,
    },
    /// Send the standard workload as fast as it goes, and see the judge fall behind and catch up
    Flood {
        /// How many events each run sends
        #[arg(long, default_value_t = Shape::STANDARD.events, value_parser = value_parser!(u64).range(1..))]
        events: u64,
        /// How many runs each ledger gets
        #[arg(long, default_value_t = FLOODS, value_parser = value_parser!(u64).range(1..=100))]
        rounds: u64,
        /// A folder with a ledger that does not judge, and its witness, to take turns with
        #[arg(long, value_name = "DIR")]
        against: Option<PathBuf>,
    },
    /// Fill a ledger with small goals, and time searches by rule, tool, pattern and text
    Search {
        /// How many goals
        #[arg(long, default_value_t = SEARCHED_GOALS, value_parser = value_parser!(u64).range(1..=20_000_000))]
        goals: u64,
    },
    /// Fill a ledger with small goals, and time `counterfoil audit`
    Audit {
        /// How many goals
        #[arg(long, default_value_t = AUDITED_GOALS, value_parser = value_parser!(u64).range(1..=1_000_000))]
        goals: u64,
        /// Also save an export and an extract of 100,000 events here, for benches/verifier.py
        #[arg(long, value_name = "DIR")]
        keep: Option<PathBuf>,
    },
    /// Lose the leader of a bucket under load, and time the standby. Also time a move, and the start of a new machine
    Takeover,
    /// Fill a ledger on a bucket to ten times its cache, and read its goals from a new machine that is 30 ms away
    Cache {
        /// How many events
        #[arg(long, default_value_t = cold::EVENTS, value_parser = value_parser!(u64).range(1000..=80_000_000))]
        events: u64,
    },
    /// Time `Authorize` with a bucket that is 30 ms away
    Distance,
    /// Measure each figure that has a target in turn with its reference, and print a table of the medians
    Targets {
        /// How many runs each gets
        #[arg(long, default_value_t = TARGET_ROUNDS, value_parser = value_parser!(u64).range(1..=100))]
        rounds: u64,
        /// How many events the ledger gets whose memory and proofs are measured. They take about 750 bytes of disk each
        #[arg(long, default_value_t = GROWN, value_parser = value_parser!(u64).range(100..=80_000_000))]
        events: u64,
    },
    /// Measure all else that the manual reports
    All {
        /// Draw the times against the rates, as SVG
        #[arg(long, value_name = "FILE")]
        plot: Option<PathBuf>,
        /// For the flood: a folder with a ledger that does not judge, and its witness
        #[arg(long, value_name = "DIR")]
        against: Option<PathBuf>,
    },
}

fn rounded(figure: f64) -> f64 {
    (figure * 1e3).round() / 1e3
}

impl Args {
    fn bucket(&self) -> Result<&str> {
        self.bucket.as_deref().context("this needs --bucket")
    }

    fn print(&self, run: &str, mut figures: Value) {
        if self.json {
            figures["run"] = run.into();
            return println!("{figures}");
        }
        println!("{run}");
        figures.as_object().into_iter().flatten().for_each(|(name, value)| println!("  {name:42} {value}"));
    }

    async fn latency(&self, rates: &[u64], goals: u64, seconds: u64, plot: Option<&Path>) -> Result<()> {
        let mut runs = Vec::new();
        for rate in rates {
            let figures =
                latency::measure(&self.dir, self.bucket.as_deref(), rate / 1000 * 1000, goals, seconds).await?;
            self.print("latency", figures.clone());
            runs.push(figures);
        }
        plot.map_or(Ok(()), |file| latency::plot(&runs, file))
    }

    async fn targets(&self, rounds: u64, events: u64) -> Result<()> {
        let mut all = Vec::new();
        for _ in 0..rounds {
            let round = targets::round(&self.dir, events).await?;
            self.print("targets", round.clone());
            all.push(round);
        }
        if !self.json {
            print!("\n{}", targets::table(&all)?);
        }
        Ok(())
    }

    async fn all(&self, plot: Option<&Path>, against: Option<&Path>) -> Result<()> {
        let standard = Shape::STANDARD;
        for _ in 0..ROUNDS {
            let mut first = None;
            for (run, shape) in [
                ("standard", standard),
                ("mutual TLS", Shape { tls: true, ..standard }),
                ("signed", Shape { signed: true, ..standard }),
                ("100,000 open goals", Shape { goals: MANY_GOALS, ..standard }),
                ("200 streams of single events", Shape::SINGLE),
            ] {
                let mut figures = throughput::measure_with_floor(&self.dir, self.bucket.as_deref(), shape).await?;
                let rate = figures["events_per_s"].as_f64().unwrap_or_default();
                figures["share_of_standard"] = rounded(rate / *first.get_or_insert(rate)).into();
                self.print(run, figures);
            }
            self.print("OTLP", otlp::measure(&self.dir, SPANS, true).await?);
        }
        self.latency(&RATES, standard.goals, SECONDS, plot).await?;
        self.latency(&[STEADY_RATE], standard.goals, STEADY_SECONDS, None).await?;
        self.latency(&[STEADY_RATE, 2 * STEADY_RATE], MANY_GOALS, SECONDS, None).await?;
        for _ in 0..ROUNDS {
            self.print("scale", scale::measure(&self.dir, GROWN).await?);
            self.print("audit", audit::measure(&self.dir, AUDITED_GOALS, None).await?);
        }
        self.print("feed", feed::measure(&self.dir, self.bucket.as_deref(), STEADY_RATE, FEED_SECONDS).await?);
        self.print("flood", flood::measure(&self.dir, standard.events, FLOODS, against).await?);
        self.print("search", search::measure(&self.dir, SEARCHED_GOALS).await?);
        Ok(())
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = Args::parse();
    match &args.command {
        None => args
            .print("throughput", throughput::measure_with_floor(&args.dir, args.bucket.as_deref(), args.shape).await?),
        Some(Command::Otlp { spans }) => args.print("OTLP", otlp::measure(&args.dir, *spans, true).await?),
        Some(Command::Authorize { requests, rate }) => {
            args.print("authorize", authorize::measure(&args.dir, *requests, *rate).await?)
        }
        Some(Command::Read { reads }) => args.print("read", read::measure(&args.dir, *reads).await?),
        Some(Command::Targets { rounds, events }) => args.targets(*rounds, *events).await?,
        Some(Command::Latency { rates, goals, seconds, plot }) => {
            args.latency(rates, *goals, *seconds, plot.as_deref()).await?
        }
        Some(Command::Scale { events }) => args.print("scale", scale::measure(&args.dir, *events).await?),
        Some(Command::Feed { rate, seconds }) => {
            args.print("feed", feed::measure(&args.dir, args.bucket.as_deref(), rate / 1000 * 1000, *seconds).await?)
        }
        Some(Command::Flood { events, rounds, against }) => {
            args.print("flood", flood::measure(&args.dir, *events, *rounds, against.as_deref()).await?)
        }
        Some(Command::Search { goals }) => args.print("search", search::measure(&args.dir, *goals).await?),
        Some(Command::Audit { goals, keep }) => {
            args.print("audit", audit::measure(&args.dir, *goals, keep.as_deref()).await?)
        }
        Some(Command::Takeover) => args.print("takeover", takeover::measure(&args.dir, args.bucket()?).await?),
        Some(Command::Cache { events }) => {
            args.print("cache", cold::measure_cache(&args.dir, args.bucket()?, *events).await?)
        }
        Some(Command::Distance) => args.print("distance", cold::measure_distance(&args.dir, args.bucket()?).await?),
        Some(Command::All { plot, against }) => args.all(plot.as_deref(), against.as_deref()).await?,
    }
    Ok(())
}
