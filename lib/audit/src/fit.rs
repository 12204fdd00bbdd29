//! Keeping an event whose content is too large.

use counterfoil_proto::event::Event;

use crate::limits::CONTENT_BYTES;

const NOTE: &str = "omitted";

/// Content that is past the limit would lose the whole event. So the largest fields give way, and the field `omitted`
/// says so.
pub fn fit(event: &mut Event) {
    loop {
        let text = event.content.iter().map(|(name, text)| (text.len(), name));
        let fields = text.chain(event.binary_content.iter().map(|(name, data)| (data.len(), name)));
        if fields.clone().map(|(size, _)| size).sum::<usize>() <= CONTENT_BYTES {
            return;
        }
        let largest = fields.filter(|(_, name)| *name != NOTE).max().map(|(size, name)| (size, name.clone()));
        let Some((size, name)) = largest else { return };
        drop((event.content.remove(&name), event.binary_content.remove(&name)));
        let note = format!("{name}: {size} bytes, and one event may have {CONTENT_BYTES}\n");
        event.content.entry(NOTE.into()).or_default().push_str(&note);
    }
}
