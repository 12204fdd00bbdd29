//! Where the value under a secret's name ends: a string, a number, a list or an object, or bare text.

use std::ops::Range;

use crate::{
    marker::{self, Kind},
    scan::{Scan, Secret},
    view::{View, ends_word, is_quote},
    vocabulary::{Class, Values, is_among, is_name_byte, is_number, is_scheme, is_stand_in, looks_generated},
};

/// Bare text that is longer is not read a second time for names inside it, which keeps the time linear.
const REREAD_BYTES: usize = 256;
/// What follows an option's name where a sentence mentions it.
const PROSE: [&str; 14] =
    ["and", "argument", "flag", "for", "if", "in", "instead", "is", "on", "option", "or", "parameter", "to", "with"];

/// What stands between a name and its value, which says how far bare text is believed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Link {
    /// `name=value`
    Equals,
    /// `"name": value`, with this quote.
    Member(u8),
    /// `name: value`, which may be prose, unless the name starts its line and the value ends it.
    Colon { starts_line: bool },
    /// `name:value`, which may be the name of something else.
    TightColon,
    /// `--name value`
    Option,
}

fn is_bare(byte: u8) -> bool {
    byte > b' ' && !is_quote(byte)
}

pub(crate) fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

pub(crate) fn is_space(byte: u8) -> bool {
    byte.is_ascii_whitespace()
}

impl View {
    /// Whether `name=` follows at `at`.
    pub(crate) fn has_assignment(&self, at: usize) -> bool {
        let name =
            self.rest(at).iter().take(48).take_while(|byte| is_name_byte(**byte) || b" []".contains(byte)).count();
        name > 0 && self.byte(at + name) == b'='
    }

    /// The end of the bare text at `start`. A password may hold `&`, `;` or `,`, so those end it only before another setting.
    pub(crate) fn bare_end(&self, start: usize) -> usize {
        let ends = |at: &usize| match self.byte(*at) {
            b'&' if self.byte(at + 1) == b'&' => true,
            b'&' | b';' | b',' => self.has_assignment(at + 1),
            b'<' => self.byte(at + 1) == b'/',
            byte => byte <= b' ' || ends_word(self.rest(*at)),
        };
        (start..).find(ends).unwrap_or(start)
    }

    /// `range` without the punctuation at its end that belongs to the text around it.
    pub(crate) fn trim(&self, range: Range<usize>) -> Range<usize> {
        range.start..self.skip_back(range.end, range.len(), |byte| b")]},;&\\".contains(&byte))
    }

    /// The end of `a=1; b="2", c=3`, as in a cookie or a `Digest`.
    fn parameters_end(&self, start: usize) -> usize {
        let mut end = self.skip(start, is_bare);
        loop {
            if self.before(end) == b'=' && self.byte(end) == b'"' && self.opens(end) && is_bare(self.byte(end + 1)) {
                end = self.skip(self.string(end).1, |byte| matches!(byte, b',' | b';'));
            }
            let gap = usize::from(self.byte(end) == b' ');
            if !matches!(self.before(end), b',' | b';')
                || !is_bare(self.byte(end + gap))
                || !self.has_assignment(end + gap)
            {
                return end;
            }
            end = self.skip(end + gap, is_bare);
        }
    }

    /// The position of the quote that opens a string at `at`, perhaps after Python's `b`.
    pub(crate) fn opening(&self, at: usize) -> Option<usize> {
        let at = at + usize::from(matches!(self.byte(at), b'b' | b'\\'));
        self.opens(at).then_some(at)
    }

    /// The end of a short `{...}` or `<...>` at `start`.
    fn bracketed_end(&self, start: usize) -> Option<usize> {
        let closing = match self.byte(start) {
            b'{' => b'}',
            b'<' => b'>',
            _ => return None,
        };
        let inside = self.rest(start).iter().take(REREAD_BYTES).take_while(|it| ![closing, b'"', b'\n'].contains(it));
        Some(start + inside.count() + 1).filter(|end| self.before(*end) == closing)
    }
}

impl Scan<'_> {
    /// Looks at the value at `at`, whose name has this `class`.
    pub fn value(&mut self, at: usize, class: Class, link: Link) {
        let view = self.view;
        if let Some(quote) = view.opening(at).or_else(|| view.wrapped(at)) {
            let value = view.string(quote).0;
            // Prose may have a quote that is never closed.
            let value = if matches!(link, Link::Member(_)) { value } else { view.first_line(value) };
            // In `input('Password: ')`, the quote ends a string.
            let is_end = !matches!(link, Link::Member(_))
                && matches!(
                    view.rest(value.start),
                    [b'\n' | b'\r' | b' ', ..] | [b')'] | [b')', ..=b' ' | b')' | b'.' | b',' | b';' | b'"', ..]
                );
            if !is_end && class.holds(&view.bytes[value.clone()]) {
                self.take(value, class);
            }
        } else if self.has_container(at, link) {
            self.container(at, class);
        } else if let Link::Member(quote) = link {
            let value = at..view.skip(at, |byte| is_bare(byte) && !b",}])".contains(&byte));
            self.pass_over(&value, class);
            match &view.bytes[value.clone()] {
                digits if is_number(digits) => self.number(value, class, quote),
                b"true" | b"false" | b"null" | b"True" | b"False" | b"None" => (),
                text if class.holds(text) && !view.has_call(at) => self.take(value, class),
                _ => (),
            }
        } else if !view.has_call(at) {
            self.bare(at, class, link);
        }
    }

    fn take(&mut self, value: Range<usize>, class: Class) {
        self.read_up_to(value.end, class);
        self.found(value, class.kind);
    }

    /// Takes `value` if it is a secret under a name of this `class`, and says whether it is.
    pub fn take_if_held(&mut self, value: Range<usize>, class: Class) -> bool {
        let is_held = class.holds(&self.view.bytes[value.clone()]);
        if is_held {
            self.take(value, class);
        }
        is_held
    }

    fn read_up_to(&mut self, end: usize, class: Class) {
        let read = &mut self.read[usize::from(class.is_custom())];
        *read = end.max(*read);
    }

    pub fn pass_over(&mut self, value: &Range<usize>, class: Class) {
        if value.len() > REREAD_BYTES {
            self.read_up_to(value.end, class);
        }
    }

    fn number(&mut self, range: Range<usize>, class: Class, quote: u8) {
        if class.holds_number(&self.view.bytes[range.clone()]) {
            self.secrets.push(Secret { range, kind: class.kind, quote: Some(quote) });
        }
    }

    fn bare(&mut self, at: usize, class: Class, link: Link) {
        let view = self.view;
        let mut end = view.bare_end(at);
        match (class.values, view.byte(at)) {
            (Values::Authorization, _) if view.byte(end) == b' ' => {
                let next = end + 1..view.skip(end + 1, is_bare);
                if !next.is_empty() && (is_scheme(&view.bytes[at..end]) || looks_generated(&view.bytes[next])) {
                    end = view.parameters_end(end + 1);
                }
            }
            (Values::Login, _) if view.byte(end) == b' ' && is_scheme(&view.bytes[at..end]) => {
                end = view.bare_end(end + 1)
            }
            (Values::Cookie, _) if view.has_assignment(at) => end = view.parameters_end(at),
            _ => (),
        }
        self.pass_over(&(at..end), class);
        let bracketed = view.bracketed_end(at);
        if bracketed.is_some_and(|end| is_stand_in(&view.bytes[at..end])) && !class.is_custom() {
            return;
        }
        let mut value = view.trim(at..end);
        // ODBC puts braces around a password with a `;` or a space.
        value.end = value.end.max(bracketed.filter(|_| view.byte(at) == b'{').unwrap_or(at));
        let text = &view.bytes[value.clone()];
        let is_word = || {
            text.len() < 16 && text.iter().all(|it| it.is_ascii_alphabetic() || !it.is_ascii() || b".-/(".contains(it))
        };
        let ends_line = || matches!(view.byte(end), 0 | b'\n' | b'\r' | b'"' | b'\'');
        let is_believed = match link {
            _ if class.is_custom() => true,
            _ if is_stand_in(&view.bytes[at..(value.end + 1).min(end)]) || view.rest(at).starts_with(b"{{") => false,
            Link::Colon { .. } if is_number(text) => text.len() >= 4,
            Link::Colon { starts_line } => !is_word() || starts_line && ends_line(),
            Link::TightColon => text.iter().any(u8::is_ascii_digit) && text.len() >= 4 || text.contains(&b' '),
            Link::Option => !text.starts_with(b"-") && !is_among(&PROSE, text),
            Link::Equals | Link::Member(_) => true,
        };
        if is_believed && class.holds(text) {
            self.take(value, class);
        }
    }

    fn has_container(&self, at: usize, link: Link) -> bool {
        let view = self.view;
        if !matches!(view.byte(at), b'{' | b'[' | b'(') || marker::at_start(view.rest(at)).is_some() {
            return false;
        }
        matches!(link, Link::Member(_))
            || view.opening(view.skip(at + 1, |it| is_space(it) || b"{[(".contains(&it))).is_some()
    }

    /// Looks at each value in the list or the object at `start`. Its keys and its shape stay, so no bound loses its argument.
    fn container(&mut self, start: usize, class: Class) {
        let (view, class) = (self.view, class.inside(self.view.byte(start) != b'{'));
        // One inside another is read again only if its name says more.
        let strength = usize::from(class.values == Values::All) + usize::from(class.is_custom());
        if start < self.containers_read[strength] {
            return;
        }
        let (mut at, mut open, mut is_description, depth) = (start + 1, 1_usize, false, view.depth(start));
        while open > 0 && !view.leaves(at, depth) {
            at = match view.byte(at) {
                _ if view.opens(at) => {
                    let (text, after) = view.string(at);
                    if view.byte(view.skip(after, is_space)) == b':' {
                        is_description = class.is_described_by(&view.bytes[text]);
                    } else if !is_description && class.holds(&view.bytes[text.clone()]) {
                        self.found(text, class.kind);
                    }
                    after
                }
                byte if is_name_byte(byte) => {
                    let word = at..view.skip(at, |byte| is_name_byte(byte) || byte == b'+');
                    if !is_description && is_number(&view.bytes[word.clone()]) {
                        self.number(word.clone(), class, b'"');
                    }
                    word.end
                }
                byte => {
                    open = open + usize::from(b"{[(".contains(&byte)) - usize::from(b"}])".contains(&byte));
                    at + 1
                }
            };
        }
        self.containers_read[strength] = at;
    }
}

/// Whether `text`, which has markers and is the value of the argument at `path`, may have been a number. A built-in rule removes
/// a number only whole, and only under a secret's name or as the `value` that is paired with one.
pub fn may_be_number(path: &str, text: &str) -> bool {
    let takes_numbers = |key: &str| {
        let values = Class::of(key.as_bytes()).map(|class| class.values);
        matches!(values, Some(Values::All | Values::NoPaths | Values::Cookie))
            || key.to_ascii_lowercase().ends_with("value")
    };
    let is_numeric = |part: &&str| part.bytes().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte));
    match marker::around(text).as_slice() {
        parts if marker::all(text.as_bytes()).all(|(_, kind)| matches!(kind, Kind::Custom(_))) => {
            parts.iter().all(is_numeric)
        }
        ["", ""] => path.split('.').any(takes_numbers),
        _ => false,
    }
}
