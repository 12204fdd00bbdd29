//! Credentials before the `@` of a URL or a connection string. Those in a query are found by their names.

use crate::{
    marker::Kind,
    scan::Scan,
    view::{ends_word, is_quote},
    vocabulary::{is_stand_in, looks_generated, looks_random},
};

/// A user's name that is this long and looks generated is a token.
const TOKEN_BYTES: usize = 20;

/// What follows the `://` with which `text` starts, up to the URL's end or the next URL.
fn after_scheme(text: &[u8]) -> &[u8] {
    let rest = &text[3..];
    let ends = |at: &usize| rest[*at] <= b' ' || ends_word(&rest[*at..]) || rest[*at..].starts_with(b"://");
    &rest[..(0..rest.len()).find(ends).unwrap_or(rest.len())]
}

pub(crate) fn may_have_userinfo(text: &[u8]) -> bool {
    after_scheme(text).contains(&b'@')
}

/// The position of the `@` that ends the user and the password with which `url` starts.
fn userinfo_end(url: &[u8], is_web: bool) -> Option<usize> {
    let authority = &url[..url.iter().position(|byte| b"/?#".contains(byte)).unwrap_or(url.len())];
    authority.iter().rposition(|byte| *byte == b'@').or_else(|| {
        // People do not escape the `/` in a password. What follows the colon is then no port.
        let port = &authority[authority.iter().position(|byte| *byte == b':')? + 1..];
        let end = url.iter().position(|byte| *byte == b'@')?;
        // A password may also start with digits, but a database's name is not random and has no `@` after it.
        let path = &url[authority.len() + 1..end];
        let is_password = !is_web && looks_random(path) && !path.iter().any(|byte| b"/?=".contains(byte));
        let is_port =
            port.iter().all(u8::is_ascii_digit) && !is_password || port.starts_with(b"${") || is_stand_in(port);
        Some(end).filter(|_| !authority.starts_with(b"[") && !is_port)
    })
}

impl Scan<'_> {
    /// Looks at the URL whose `://` is at `at`.
    pub fn url(&mut self, at: usize) {
        let is_web = [&b"http"[..], b"https"].iter().any(|scheme| self.view.bytes[..at].ends_with(scheme));
        if let Some(length) = userinfo_end(after_scheme(self.view.rest(at)), is_web) {
            self.userinfo(at + 3, at + 3 + length);
        }
    }

    /// Looks at `user:password@tcp(host)`, whose `@` is at `at`.
    pub fn dsn(&mut self, at: usize) {
        // The start does not depend on the length, which a marker changes. The `(` of an earlier one keeps the time linear.
        let start = self.view.skip_back(at, at, |byte| byte > b' ' && !is_quote(byte) && byte != b'(');
        if !self.view.bytes[start..at].windows(3).any(|bytes| bytes == b"://") {
            self.userinfo(start, at);
        }
    }

    /// Looks at `jdbc:oracle:thin:user/password@host`, which starts at `at`.
    pub fn oracle(&mut self, at: usize) {
        let view = self.view;
        let driver = view.skip(at + "jdbc:oracle:".len(), |byte| byte.is_ascii_alphanumeric());
        let slash = view.skip(driver + 1, |byte| byte.is_ascii_alphanumeric() || b"_$#".contains(&byte));
        if view.byte(driver) == b':' && view.byte(slash) == b'/' {
            let password =
                slash + 1..view.skip(slash + 1, |byte| byte > b' ' && !is_quote(byte) && !b"@:".contains(&byte));
            if view.byte(password.end) == b'@' && !is_stand_in(&view.bytes[password.clone()]) {
                self.found(password, Kind::Password);
            }
        }
    }

    fn userinfo(&mut self, start: usize, end: usize) {
        let text = &self.view.bytes[start..end];
        let user = &text[..text.iter().position(|byte| *byte == b':').unwrap_or(text.len())];
        if user.len() >= TOKEN_BYTES && looks_generated(user) && user.iter().any(u8::is_ascii_digit) {
            self.found(start..end, Kind::Token);
        } else if text.get(user.len() + 1..).is_some_and(|password| !is_stand_in(password)) {
            self.found(start + user.len() + 1..end, Kind::Password);
        }
    }
}
