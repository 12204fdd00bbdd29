//! How often checkpoints are made, how much is kept in memory, and how long requests and content last.

use std::{num::NonZeroU64, time::Duration};

use counterfoil_proto::time::{duration_between, from_duration, parse_duration};
use counterfoil_rules::retention::RetentionPolicy;

/// What `serve` is told about checkpoints, memory and time.
#[derive(Clone, Copy, Debug, clap::Parser)]
pub struct Tuning {
    /// The least time between two checkpoints, unless a goal is being read. Less makes events witnessed sooner, and takes more disk
    #[arg(long, value_name = "DURATION", default_value = "100ms", value_parser = duration_between("0s", "1s"))]
    pub checkpoint_interval: Duration,
    /// Memory for the goals that are being written to, which take 640 bytes each and 4 to 20 an event
    #[arg(long, value_name = "MIB", default_value_t = 256, value_parser = mebibytes::<u16>)]
    pub goal_cache: u16,
    /// Memory for the goals that requests are made in, which take about 1.5 KiB an event, and more with long scopes
    #[arg(long, value_name = "MIB", default_value_t = 256, value_parser = mebibytes::<u16>)]
    pub account_cache: u16,
    /// Memory for the goals that were shown, searched or erased in the last ten minutes, which take as much
    #[arg(long, value_name = "MIB", default_value_t = 1024, value_parser = mebibytes::<u16>)]
    pub read_cache: u16,
    /// Memory for the goals that are judged as they grow, which take as much
    #[arg(long, value_name = "MIB", default_value_t = 512, value_parser = mebibytes::<u16>)]
    pub judge_cache: u16,
    /// Alert when work that was allowed, or holds a reservation, has given no sign of life for so long
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = duration_between("1s", "365d"))]
    pub silent_after: Duration,
    /// How many stored events a second are checked for damage in the background, or 0 for none
    #[arg(long, value_name = "EVENTS", default_value_t = 1000)]
    pub check_rate: u32,
    /// How long a held request waits for a person, at most seven days
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = duration_between("1s", "7d"))]
    pub lapse_after: Duration,
    /// Move a goal's events from the journal into a compressed pack once the oldest of them is so old
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = duration_between("1s", "30d"))]
    pub pack_after: Duration,
    /// Erase content this long after it arrived, such as 400d, where its scope states no retention [default: never]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub retention: Option<Duration>,
    /// Let a handover's scope shorten the retention below it, down to this [default: it cannot]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub min_retention: Option<Duration>,
    /// Remove a goal with its records and ids this long after its last event, such as 3650d. Its hashes stay [default: never]
    #[arg(long, value_name = "DURATION", value_parser = duration_between("1s", "36500d"))]
    pub retire_after: Option<Duration>,
}

/// Reads an option that is a size in MiB.
pub(crate) fn mebibytes<T: TryFrom<u64>>(text: &str) -> Result<T, &'static str> {
    let size: NonZeroU64 =
        text.parse().or(Err("write a whole number of MiB above 0, with no unit, such as 4096 for 4 GiB"))?;
    size.get().try_into().or(Err("that is too many MiB; write 4096 for 4 GiB"))
}

impl Tuning {
    pub(crate) fn retention_policy(&self) -> RetentionPolicy {
        RetentionPolicy { default: self.retention.map(from_duration), minimum: self.min_retention.map(from_duration) }
    }
}

impl Default for Tuning {
    fn default() -> Self {
        clap::Parser::parse_from([""])
    }
}
