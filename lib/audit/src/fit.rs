//! Keeping an event whose content is too large.

use counterfoil_proto::event::Event;
use counterfoil_tlog::Hash;

use crate::limits::CONTENT_BYTES;

const NOTE: &str = "omitted";

/// Content that is past the limit would lose the whole event. So the largest fields give way, and the field `omitted`
/// has a line for each, with its size and hash.
pub fn fit(event: &mut Event) {
    loop {
        let text = event.content.iter().map(|(name, text)| (text.len(), name));
        let fields = text.chain(event.binary_content.iter().map(|(name, data)| (data.len(), name)));
        if fields.clone().map(|(size, _)| size).sum::<usize>() <= CONTENT_BYTES {
            return;
        }
        let largest = fields.filter(|(_, name)| *name != NOTE).max().map(|(size, name)| (size, name.clone()));
        let Some((size, name)) = largest else { return };
        let digest = match event.content.remove(&name) {
            Some(text) => Hash::of(&[text.as_bytes()]),
            None => Hash::of(&[&event.binary_content.remove(&name).unwrap_or_default()]),
        };
        let note = format!("{name}: {size} bytes with SHA-256 {}\n", digest.hex());
        event.content.entry(NOTE.into()).or_default().push_str(&note);
    }
}
