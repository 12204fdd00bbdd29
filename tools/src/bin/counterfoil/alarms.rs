//! Getting a witness's alarms, each with all that proves it.

use counterfoil::{Error, Witness};
use counterfoil_verify::alarm::Alarm;
use serde_json::Value;

/// As many as a witness keeps.
pub const MOST: usize = 100;

#[derive(clap::Args)]
pub struct Known {
    /// The id of a true alarm that has been dealt with, as after a restore from a backup. It may be given several times
    #[arg(long = "known-alarm", value_name = "ID")]
    pub ids: Vec<String>,
}

/// The alarm that `witness` has `listed`, with its push if it has one.
pub async fn complete(witness: &Witness, listed: Value) -> Result<Alarm, Error> {
    let alarm: Alarm = serde_json::from_value(listed).map_err(|why| Error::Garbled(why.to_string()))?;
    Ok(match witness.alarm_push(&alarm.id).await? {
        Some(push) => alarm.with_push(&push),
        None => alarm,
    })
}
