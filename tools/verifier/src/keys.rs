//! The policy that the page holds.

use counterfoil_tlog::{Policy, origin_hash};
use counterfoil_verify::Failure;

/// A witness does not say whom it follows. It gives each ledger's key as a comment, with the hash of the name in the name's place.
const UNNAMED_LOG: &str = "# log ";

/// The policy in `text`, for a file that claims to come from the ledger `origin`.
pub fn policy(text: &str, origin: impl FnOnce() -> Option<String>) -> Result<Policy, Failure> {
    let mut text = text.trim_start_matches('\u{feff}').to_owned();
    if text.lines().any(|line| line.starts_with(UNNAMED_LOG)) {
        // A file with no name in it is refused for its own faults, whichever key it is held against.
        let (origin, unnamed) = (origin(), text.clone());
        let hash = origin.as_deref().map(|origin| origin_hash(origin).hex());
        let keys = unnamed.lines().filter_map(|line| line.strip_prefix(UNNAMED_LOG)?.split_once('+'));
        let own = keys.filter(|(known, _)| hash.as_deref() == Some(known));
        let logs =
            String::from_iter(own.map(|(_, key)| format!("log {}+{key}\n", origin.as_deref().unwrap_or_default())));
        if let Some(origin) = origin.filter(|_| logs.is_empty() && !text.lines().any(|line| line.starts_with("log "))) {
            return Err(
                format!("it claims to come from the ledger {origin:.200}, which this witness does not follow").into()
            );
        }
        text = logs + &text;
    }
    text.parse().map_err(|why| Failure::Unable(format!("the policy cannot be read: {why}")))
}
