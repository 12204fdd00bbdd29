//! Runs ledgers, witnesses and clients, with their production code, on simulated clocks, disks, a bucket and a network. One seed
//! decides every choice, so a run that fails can be replayed. docs/testing.md says what goes wrong in a run, and what is checked.

mod bucket;
mod clients;
mod dice;
mod disk;
mod executor;
mod faults;
mod host;
mod network;
mod oracle;
mod process;
mod run;
mod upgrade;
mod verdict;
mod world;

use std::{
    collections::BTreeMap,
    panic::catch_unwind,
    process::ExitCode,
    sync::{Mutex, MutexGuard, PoisonError},
};

use clap::Parser;
use counterfoil_service::{LogFormat, log};

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs seeds one after the other, and exits with 1 at the first that fails.
#[derive(Parser)]
struct Options {
    /// The first seed
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Go on until so many faults have struck. With 0, only the first seed is run
    #[arg(long, default_value_t = 0)]
    faults: u64,
    /// Print each fault, and the services' logs
    #[arg(long)]
    log: bool,
}

fn main() -> ExitCode {
    let options = Options::parse();
    if options.log {
        log(Some(LogFormat::Text));
    }
    let (mut struck, mut seconds) = (BTreeMap::<String, u64>::new(), 0);
    for seed in options.seed.. {
        let before: u64 = struck.values().sum();
        let report = match catch_unwind(|| run::run(seed)).unwrap_or_else(|_| Err("it panicked".into())) {
            Ok(report) => report,
            Err(why) => {
                println!("FAILED: seed {seed}, after {before} faults in earlier seeds: {why}");
                println!("Replay it with: make simulate SEED={seed} FAULTS=0 LOG=1");
                return ExitCode::FAILURE;
            }
        };
        report.struck.into_iter().for_each(|(fault, times)| *struck.entry(fault).or_default() += times);
        seconds += report.seconds;
        let total: u64 = struck.values().sum();
        if total >= options.faults {
            struck.iter().for_each(|(fault, times)| println!("{times:>8}  {fault}"));
            let first = options.seed;
            println!("Passed: {total} faults in seeds {first} to {seed}, over {seconds} simulated seconds.");
            println!("The last run's trace: {:016x}", report.trace);
            break;
        }
    }
    ExitCode::SUCCESS
}

#[cfg(test)]
mod tests {
    use super::run::run;

    #[test]
    fn a_few_seeds_pass_and_have_faults() {
        for seed in 0..6 {
            let report = run(seed).unwrap_or_else(|why| panic!("seed {seed}: {why}"));
            assert!(report.struck.values().sum::<u64>() >= 20, "seed {seed}: {:?}", report.struck);
        }
    }

    #[test]
    fn a_seed_replays_its_run_exactly_and_no_other() {
        let [first, again, other] = [7, 7, 8].map(|seed| run(seed).unwrap().trace);
        assert_eq!(first, again);
        assert_ne!(first, other);
    }
}
