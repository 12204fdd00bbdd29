//! Private keys in PEM. Only base64 is removed, so nothing else can be hidden between the two lines.

use std::ops::Range;

use memchr::memmem;

use crate::{marker::Kind, scan::Scan, values::is_space, vocabulary::is_number};

const DASHES: &[u8] = b"-----";
/// A shorter run of base64 may be a word.
const LINE_BYTES: usize = 16;
/// No key is longer.
const KEY_BYTES: usize = 32 << 10;

fn is_base64(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/' | b'=')
}

impl Scan<'_> {
    /// The end of the line at `at` that begins or ends a private key.
    fn armor_end(&self, at: usize) -> Option<usize> {
        let label = self.view.rest(at).strip_prefix(DASHES)?;
        let label = &label[..label.iter().take(64).take_while(|it| it.is_ascii_alphanumeric() || **it == b' ').count()];
        let end = at + DASHES.len() + label.len();
        (memmem::find(label, b"PRIVATE KEY").is_some() && self.view.rest(end).starts_with(DASHES))
            .then_some(end + DASHES.len())
    }

    /// The lines of base64 within `range`.
    fn lines(&self, range: Range<usize>) -> Vec<Range<usize>> {
        let (mut lines, mut at) = (Vec::new(), range.start);
        for run in self.view.bytes[range].split(|byte| !is_base64(*byte)) {
            if (run.len() >= LINE_BYTES || run.ends_with(b"=")) && !is_number(run) {
                lines.push(at..at + run.len());
            }
            at += run.len() + 1;
        }
        lines
    }

    /// Looks at the `-----BEGIN` at `at`.
    pub fn pem(&mut self, at: usize) {
        let Some(body) = self.armor_end(at) else { return };
        let end = self.view.skip(body, |byte| is_base64(byte) || is_space(byte) || byte == b'\\');
        let rest = self.view.rest(body);
        let next = memmem::find(&rest[..rest.len().min(KEY_BYTES)], DASHES).map(|ahead| body + ahead);
        let footer = next.filter(|next| self.view.rest(*next).starts_with(b"-----END"));
        match footer.zip(footer.and_then(|footer| self.armor_end(footer))) {
            Some((footer, after)) if footer == end => self.found(at..after, Kind::PrivateKey),
            // It has headers, or its lines are numbered or quoted one by one.
            Some((footer, _)) => {
                self.lines(body..footer).into_iter().for_each(|line| self.found(line, Kind::PrivateKey))
            }
            // It was cut short.
            None => self.lines(body..end).pop().into_iter().for_each(|last| self.found(at..last.end, Kind::PrivateKey)),
        }
    }
}
