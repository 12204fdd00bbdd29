//! Credentials in the options of a command: `-u user:password`, and curl's `-b name=value`.

use std::ops::Range;

use crate::{
    marker::Kind,
    scan::Scan,
    view::is_quote,
    vocabulary::{is_name_byte, is_phrase, looks_generated},
};

/// curl's options that take no value, and so may stand before another in one word.
const FLAGS: &[u8] = b"fgGiIkLNOsSv";

/// Whether `program` is one to which `-u` gives a user and a password.
pub(crate) fn is_client(program: &[u8]) -> bool {
    matches!(program.rsplit(|byte| *byte == b'/').next(), Some(b"curl" | b"curl.exe" | b"wget" | b"http"))
}

/// The password in the `user:password` that follows `-u`. To a program that is no client, the option may give a group, a path
/// or a format, so the password must then look generated.
pub(crate) fn password_of_user(value: &[u8], is_of_client: bool) -> Option<Range<usize>> {
    let colon = value.iter().position(|byte| *byte == b':')?;
    let (user, password) = (&value[..colon], &value[colon + 1..]);
    let is_generated = |text: &[u8]| {
        looks_generated(text)
            && (is_of_client || !is_phrase(text) && !value.starts_with(b"+") && !value.contains(&b'/'))
    };
    match password {
        // Some APIs take a key as the user.
        [] => Some(0..colon).filter(|_| is_generated(user)),
        [b'/' | b'\\' | b'$', ..] => None,
        _ if user == password || value.iter().all(|byte| byte.is_ascii_digit() || *byte == b':') => None,
        _ => Some(colon + 1..value.len()).filter(|_| is_of_client || is_generated(password)),
    }
}

impl Scan<'_> {
    /// Looks at the command whose program is named at `at`, and notes where it ends.
    pub fn client(&mut self, at: usize) {
        let view = self.view;
        if at < self.client_read || is_name_byte(view.before(at)) {
            return;
        }
        let name = at..view.skip(at, is_name_byte);
        if !is_client(&view.bytes[name.clone()]) {
            return;
        }
        // In a list of arguments, the command goes on after the string that names the program.
        let is_list = is_quote(view.byte(name.end));
        let depth = view.depth(at).saturating_sub(u8::from(view.byte(name.end) == b'"'));
        let ends = |end: &usize| match view.rest(*end) {
            [b'\n', b' ' | b'\t' | b'-', ..] => false,
            [b'\n', ..] => !is_list,
            [b']', ..] => is_list && view.before(*end) != b']' && !view.before(*end).is_ascii_alphanumeric(),
            rest => rest.starts_with(b"&&") || view.leaves(*end, depth),
        };
        self.client_read = (name.end..).find(ends).unwrap_or(name.end);
        if view.byte(at) == b'c' {
            self.curl_options(name.end..self.client_read);
        }
    }

    /// Looks at `-b`, and at a `-u` that shares its word with other options or with its value.
    fn curl_options(&mut self, command: Range<usize>) {
        let (view, mut read) = (self.view, 0);
        for dash in command.filter(|at| view.byte(*at) == b'-' && view.before(*at) == b' ') {
            let letter = view.skip(dash + 1, |byte| FLAGS.contains(&byte));
            if dash < read || !matches!(view.byte(letter), b'u' | b'b') {
                continue;
            }
            let value = self.argument(view.skip(letter + 1, |byte| byte == b' '));
            read = value.end;
            if view.byte(letter) == b'u' {
                self.login(value, true);
            } else if view.bytes[value.clone()].contains(&b'=') {
                self.found(value, Kind::Cookie);
            }
        }
    }

    /// The word or the string at `at`, as far as it lies on one line.
    fn argument(&self, at: usize) -> Range<usize> {
        let view = self.view;
        match view.opening(at) {
            Some(quote) => view.first_line(view.string(quote).0),
            None => view.trim(at..view.skip(at, |byte| byte > b' ' && !is_quote(byte))),
        }
    }

    fn login(&mut self, value: Range<usize>, is_of_client: bool) {
        if let Some(password) = password_of_user(&self.view.bytes[value.clone()], is_of_client) {
            self.found(value.start + password.start..value.start + password.end, Kind::Password);
        }
    }

    /// Looks at the option `-u` or `--user` at `at`.
    pub fn user(&mut self, at: usize) {
        let view = self.view;
        let end = at + if view.rest(at).starts_with(b"--") { "--user".len() } else { "-u".len() };
        let value = match view.byte(end) {
            _ if at < self.user_read || is_name_byte(view.before(at)) => None,
            b' ' | b'=' => Some(self.argument(end + 1)),
            quote if is_quote(quote) => self.next_item(end).map(|(item, _)| item),
            _ => None,
        };
        let Some(value) = value else { return };
        self.user_read = value.end;
        self.login(value, at < self.client_read);
    }
}
