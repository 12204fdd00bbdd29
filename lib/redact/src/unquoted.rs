//! Values that have no quotes and go on past a space: in YAML, on a line of their own and in a connection string.

use std::ops::Range;

use crate::{
    marker::Kind,
    scan::Scan,
    values::{Link, is_blank},
    view::{View, is_quote},
    vocabulary::{Class, is_among, looks_generated},
};

/// No password with spaces is longer.
const PHRASE_BYTES: usize = 128;
/// Words that show a line to be a sentence about a password.
const SENTENCE: [&str; 16] =
    ["a", "and", "for", "here", "if", "in", "is", "must", "no", "not", "of", "or", "the", "to", "was", "your"];

impl View {
    /// The end of the line at `at`, or of the string of this `depth` around it.
    fn line_end(&self, at: usize, depth: u8) -> usize {
        let ends = |end: &usize| match self.rest(*end) {
            // A string of Python's `repr` ends so.
            [b'\n' | b'\r', ..] | [b'\'', b',' | b')' | b']' | b'}', ..] => true,
            _ => self.leaves(*end, depth),
        };
        (at..).find(ends).unwrap_or(at)
    }

    /// Where the text starts on the line after the one that ends at `end`, if it is indented by more than `column`.
    fn deeper_line(&self, end: usize, column: usize) -> Option<usize> {
        let line = Some(self.skip(end, |byte| matches!(byte, b'\n' | b'\r'))).filter(|line| *line > end)?;
        Some(self.skip(line, is_blank)).filter(|text| text - line > column)
    }

    /// The short text at `at` that ends before one of `ends`, a double quote or the end of the line.
    fn phrase(&self, at: usize, ends: &[u8]) -> Option<Range<usize>> {
        let is_end = |byte: u8| byte < b' ' || byte == b'"' || ends.contains(&byte);
        let end = (at..at + PHRASE_BYTES).find(|end| is_end(self.byte(*end)))?;
        Some(at..self.skip_back(end, end - at, |byte| is_blank(byte) || byte == b'\\'))
            .filter(|phrase| !is_quote(self.byte(at)) && self.bytes[phrase.clone()].contains(&b' '))
    }
}

impl Scan<'_> {
    /// Looks at what follows, at `at`, a name that starts its line in this `column`. Says whether that settles the value.
    pub fn rest_of_entry(&mut self, at: usize, column: usize, class: Class) -> bool {
        let (view, depth) = (self.view, self.view.depth(at));
        if matches!(view.byte(at), b'|' | b'>') {
            let header = view.skip(at + 1, |byte| matches!(byte, b'+' | b'-' | b' '));
            let Some(start) = view.deeper_line(header, column) else { return false };
            let mut end = view.line_end(start, depth);
            while let Some(next) = view.deeper_line(end, column) {
                end = view.line_end(next, depth);
            }
            self.pass_over(&(start..end), class);
            return self.take_if_held(start..end, class);
        }
        if let Some(start) = view.deeper_line(at, column) {
            // A line with a space or a last colon is a further key, an item or a sentence.
            let line = view.bytes[start..view.line_end(start, depth)].trim_ascii_end();
            if !line.ends_with(b":") && (view.opens(start) && !line.contains(&b':') || !line.contains(&b' ')) {
                self.value(start, class, Link::Colon { starts_line: true });
            }
            return true;
        }
        let Some(phrase) = view.phrase(at, b"#").filter(|_| class.kind == Kind::Password) else { return false };
        let text = &view.bytes[phrase.clone()];
        let words = || text.split(|byte| *byte == b' ');
        let is_sentence = text.ends_with(b".") || words().any(|word| is_among(&SENTENCE, word));
        let is_plain = !text.iter().any(|byte| b";|&:=,(){}<>'`".contains(byte));
        is_plain
            && (!is_sentence || words().next_back().is_some_and(looks_generated))
            && self.take_if_held(phrase, class)
    }

    /// Takes the value at `at` up to its `;`, if `name` is the password of a connection string, and says whether it did.
    pub fn setting(&mut self, name: &Range<usize>, at: usize, class: Class) -> bool {
        let view = self.view;
        if !is_among(&["password", "pwd"], &view.bytes[name.clone()]) || matches!(view.byte(at), b'{' | b' ') {
            return false;
        }
        view.phrase(at, b";'").is_some_and(|phrase| {
            let is_followed = view.byte(phrase.end) == b';' && view.has_assignment(phrase.end + 1);
            let is_plain = !view.bytes[phrase.clone()].iter().any(|byte| b"=|&".contains(byte));
            (is_followed || view.before(name.start) == b';') && is_plain && self.take_if_held(phrase, class)
        })
    }
}
