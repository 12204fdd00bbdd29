//! A secret's name and its value in two members, as in `{"name": "DB_PASSWORD", "value": "..."}`, in JSON, YAML or an XML tag.

use std::ops::Range;

use crate::{
    scan::Scan,
    values::{Link, is_blank, is_space},
    view::{View, is_quote},
    vocabulary::{Class, is_name_byte},
};

/// Only so many members are read.
const MEMBERS: usize = 6;

fn ends_with(key: &[u8], word: &str) -> bool {
    key.len().checked_sub(word.len()).is_some_and(|start| key[start..].eq_ignore_ascii_case(word.as_bytes()))
}

impl View {
    /// Where the member starts whose value is `name`, if its key is such as `name` or `ParameterKey`.
    fn label_before(&self, name: usize) -> Option<usize> {
        let is_padding = |byte| is_blank(byte) || is_quote(byte);
        let link = self.skip_back(name, 8, is_padding);
        let end = self.skip_back(link.checked_sub(1)?, 8, is_padding);
        let start = self.skip_back(end, 32, is_name_byte);
        let is_label = ["name", "key"].iter().any(|word| ends_with(&self.bytes[start..end], word));
        (is_label && matches!(self.before(link), b':' | b'='))
            .then(|| start - usize::from(is_quote(self.byte(end)) && is_quote(self.before(start))))
    }

    /// Where the first member starts of the object or the tag around the `member`, if that is not before `limit`.
    fn first_member(&self, member: usize, limit: usize) -> Option<usize> {
        let is_bracket = |at: &usize| b"{}<>".contains(&self.byte(*at)) && self.depth(*at) <= self.depth(member);
        let bracket = (limit..member).rev().find(is_bracket)?;
        match self.byte(bracket) {
            b'{' if self.depth(bracket) == self.depth(member) => Some(bracket + 1),
            b'<' => Some(self.skip(bracket + 1, |byte| is_name_byte(byte) || byte == b':')),
            _ => None,
        }
    }

    /// The key of the member at or after `at`, what links it to its value, and where that starts.
    fn member(&self, at: usize) -> Option<(&[u8], Link, usize)> {
        let at = self.skip(at, |byte| is_space(byte) || byte == b',');
        let quotes = usize::from(self.opens(at));
        let key = at + quotes..self.skip(at + quotes, is_name_byte);
        let sign = self.skip(key.end + quotes, is_blank);
        let link = match self.byte(sign) {
            b':' if quotes == 1 && self.byte(key.end) == self.byte(at) => Link::Member(self.byte(at)),
            b':' if quotes == 0 => Link::Colon { starts_line: true },
            b'=' if quotes == 0 => Link::Equals,
            _ => return None,
        };
        Some((&self.bytes[key], link, self.skip(sign + 1, is_blank)))
    }

    /// The link and the start of the value, among the members from `at` on, that belongs to the `label`.
    fn paired_value(&self, mut at: usize, label: usize) -> Option<(Link, usize)> {
        let mut found = None;
        for _ in 0..MEMBERS {
            let (key, link, value) = self.member(at)?;
            found = found.or(ends_with(key, "value").then_some((link, value)));
            if found.is_some() && value > label {
                return found;
            }
            at = match self.opening(value) {
                Some(quote) => self.string(quote).1,
                None => value + self.rest(value).iter().take(64).take_while(|it| is_name_byte(**it)).count(),
            };
        }
        None
    }
}

impl Scan<'_> {
    /// Looks for the value that belongs to `name`, if that is itself the value of a member.
    pub fn pair(&mut self, name: &Range<usize>, class: Class) {
        let view = self.view;
        let Some(label) = view.label_before(name.start) else { return };
        let first = view.first_member(label, std::mem::replace(&mut self.pair_read, name.end));
        if let Some((link, value)) = first.into_iter().chain([label]).find_map(|at| view.paired_value(at, label)) {
            self.value(value, class, link);
        }
    }
}
