//! The text of an XML element that has a secret's name.

use std::ops::Range;

use crate::{
    scan::Scan,
    vocabulary::{Class, is_name_byte},
};

const CDATA: &[u8] = b"<![CDATA[";
/// Only so much of a tag's attributes is read.
const TAG_BYTES: usize = 256;

impl Scan<'_> {
    /// Looks at the element that `name` starts, and says whether there is one.
    pub fn element(&mut self, name: &Range<usize>, class: Class) -> bool {
        let view = self.view;
        let tag = view.skip_back(name.start, 32, |byte| is_name_byte(byte) || byte == b':');
        if view.before(tag) != b'<' || !matches!(view.byte(name.end), b'>' | b' ') {
            return false;
        }
        let depth = view.depth(name.start);
        let end =
            (name.end..name.end + TAG_BYTES).find(|at| b"<>".contains(&view.byte(*at)) || view.leaves(*at, depth));
        let Some(end) = end.filter(|end| view.byte(*end) == b'>' && view.before(*end) != b'/') else { return false };
        let inner = view.skip(end + 1, |byte| byte.is_ascii_whitespace());
        let (text, closing) = if view.rest(inner).starts_with(CDATA) {
            let start = inner + CDATA.len();
            let ends = |at: &usize| {
                view.rest(*at).starts_with(b"]]>") || view.rest(*at).starts_with(CDATA) || view.leaves(*at, depth)
            };
            (start..(start..).find(ends).unwrap_or(start), &b"]]>"[..])
        } else {
            (inner..view.skip(inner, |byte| !matches!(byte, b'<' | b'>' | b'"')), &b"</"[..])
        };
        let is_closed = view.rest(text.end).starts_with(closing);
        if is_closed && class.holds(&view.bytes[text.clone()]) {
            self.found(text, class.kind);
        }
        is_closed
    }
}
