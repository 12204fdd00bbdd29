//! Secrets that are known by their name: the ways in which a name and a value are written together.

use std::ops::Range;

use crate::{
    scan::Scan,
    values::{Link, is_blank, is_space},
    view::is_quote,
    vocabulary::{Class, Values, is_among, is_name_byte, is_phrase, looks_generated, name_at},
};

/// Whether `item` is a secret where it follows `name` in a list: an option's value, or a header's.
pub(crate) fn follows(name: &[u8], class: Class, item: &[u8], is_pair: bool) -> bool {
    // A list of columns or of required properties has such names too, and then more names.
    let is_a_name = item.iter().all(|byte| byte.is_ascii_alphabetic() || matches!(byte, b'_' | b'-'));
    let is_believed = match class.values {
        _ if name.starts_with(b"-") => !item.starts_with(b"-"),
        Values::Authorization | Values::Cookie => !is_a_name,
        _ => looks_generated(item) && (name.contains(&b'-') || is_pair && !is_a_name),
    };
    is_believed && class.holds(item)
}

impl Scan<'_> {
    /// Looks at the name around `at`.
    pub fn name(&mut self, at: usize) {
        if at < self.read[0] {
            return;
        }
        let Some((name, mut class)) = name_at(&self.view.bytes, at) else { return };
        self.read[0] = name.end;
        if class.values == Values::InQuery && matches!(self.view.before(name.start), b'?' | b'&') {
            class.values = Values::Generated;
        }
        self.after_name(name.clone(), class);
        self.pair(&name, class);
    }

    /// Finds the value that belongs to `name`.
    pub fn after_name(&mut self, name: Range<usize>, class: Class) {
        let view = self.view;
        let quote = name.end + usize::from(view.byte(name.end) == b'\\');
        if is_quote(view.byte(quote)) {
            return self.after_quoted_name(name, quote, class);
        }
        if self.element(&name, class) {
            return;
        }
        let at = view.skip(name.end, is_blank);
        let after = |length: usize| view.skip(at + length, is_blank);
        match view.rest(at) {
            // A comparison gives a secret away only with a string.
            [b'=', b'=', b' ', ..] if view.opening(after(2)).is_none() => (),
            [b'=', b'=' | b'>', b' ', ..] | [b':', b'=', ..] => self.assigned(&name, after(2), class),
            // `PASSWORD= command` sets an empty one.
            [b'=', ..] => self.assigned(&name, if at == name.end { at + 1 } else { after(1) }, class),
            [b'%', b'3', b'D' | b'd', ..] => self.assigned(&name, at + 3, class),
            [b':', b'*', b'*', b' ', ..] | [b'*', b'*', b':', ..] => self.after_colon(&name, after(3), class),
            [b':', next, ..] if is_space(*next) => self.after_colon(&name, after(1), class),
            [b':', next, ..] if is_quote(*next) || self.is_tight_link(&name, class) => {
                self.value(at + 1, class, Link::TightColon);
            }
            _ if at > name.end && self.is_set_by_space(&name, at) => self.value(at, class, Link::Option),
            _ => (),
        }
    }

    /// Whether a colon with no space gives `name` a value. In an ARN, a tool's name or `auth:user1`, it parts a namespace.
    fn is_tight_link(&self, name: &Range<usize>, class: Class) -> bool {
        let is_doubtful = matches!(class.values, Values::Generated | Values::Login | Values::Random | Values::Opaque);
        !self.reads_names && !is_doubtful && self.view.before(name.start) != b':'
    }

    /// Whether a space alone gives `name` the value at `at`: after an option, in a Dockerfile, after `set` or in SQL.
    fn is_set_by_space(&self, name: &Range<usize>, at: usize) -> bool {
        let (view, text) = (self.view, &self.view.bytes[name.clone()]);
        let gap = view.skip_back(name.start, 8, is_blank);
        let verb = &view.bytes[view.skip_back(gap, 8, is_name_byte)..gap];
        let is_sql = text == b"PASSWORD" || is_among(&["with", "encrypted", "login"], verb);
        let is_generated = || {
            let word = view.rest(at).iter().take(64).take_while(|byte| byte.is_ascii_graphic() && !is_quote(**byte));
            let word = &view.bytes[at..at + word.count()];
            looks_generated(word) && !is_phrase(word)
        };
        text.starts_with(b"-")
            || verb == b"ENV"
            || is_sql && text.eq_ignore_ascii_case(b"password") && view.byte(at) == b'\''
            || is_among(&["set", "setenv", "setx"], verb) && (view.opens(at) && text.contains(&b'_') || is_generated())
    }

    /// Looks at the value at `at`, which follows `name` and a sign such as `=`.
    fn assigned(&mut self, name: &Range<usize>, at: usize, class: Class) {
        let is_variable = !class.is_custom() && self.view.repeats(name, at);
        if !is_variable && !self.setting(name, at, class) {
            self.value(at, class, Link::Equals);
        }
    }

    /// Looks at what stands at `at`, after `name`, a colon and a space.
    fn after_colon(&mut self, name: &Range<usize>, at: usize, class: Class) {
        let view = self.view;
        if let Some(end) = view.type_end(at) {
            if view.byte(end) == b'=' {
                self.assigned(name, view.skip(end + 1, is_blank), class);
            }
            return;
        }
        let line = view.skip_back(name.start, 64, |byte| is_blank(byte) || matches!(byte, b'-' | b'*'));
        let starts_line = matches!(view.before(line), 0 | b'\n' | b'"' | b'\'');
        if !starts_line || !self.rest_of_entry(at, name.start - line, class) {
            self.value(at, class, Link::Colon { starts_line });
        }
    }

    fn after_quoted_name(&mut self, name: Range<usize>, quote: usize, class: Class) {
        let (view, link) = (self.view, Link::Member(self.view.byte(quote)));
        let at = view.skip(quote + 1, is_space);
        let length = match view.rest(at) {
            [b']', b' ', b'=', ..] => 3,
            [b']', b'=', ..] | [b'=', b'>', ..] => 2,
            [b':' | b'=', ..] => 1,
            [b',', ..] if is_quote(view.before(name.start)) => {
                let Some((item, after)) = self.next_item(quote) else { return };
                let (next, text) = (view.skip(after, is_space), &view.bytes[item.clone()]);
                let opening = view.skip_back(name.start - 1, 64, |byte| is_space(byte) || b"b\\".contains(&byte));
                let is_pair = matches!(view.before(opening), b'[' | b'(') && matches!(view.byte(next), b']' | b')');
                if view.byte(next) != b':' && follows(&view.bytes[name], class, text, is_pair) {
                    self.found(item, class.kind);
                } else if view.byte(next) == b':' && text.eq_ignore_ascii_case(b"value") {
                    // As in {"name": "Authorization", "value": "..."}.
                    self.value(view.skip(next + 1, is_space), class, link);
                }
                return;
            }
            _ => return,
        };
        self.value(view.skip(at + length, is_space), class, link);
    }

    /// The string that follows, in a list, the one that ends at `quote`, and the position after it.
    pub fn next_item(&self, quote: usize) -> Option<(Range<usize>, usize)> {
        let view = self.view;
        let comma = Some(view.skip(quote + 1, is_space)).filter(|at| view.byte(*at) == b',')?;
        Some(view.string(view.opening(view.skip(comma + 1, is_space))?))
    }
}
