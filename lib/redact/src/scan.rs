//! What the families of rules share while they read one text.

use std::ops::Range;

use crate::{marker::Kind, view::View};

/// A part of the view that a marker is to replace.
pub(crate) struct Secret {
    pub range: Range<usize>,
    pub kind: Kind,
    /// For a number, the quote that makes its marker a string.
    pub quote: Option<u8>,
}

/// One round over a text. Each family of rules notes how far it has read and never starts before that again, which keeps the
/// time linear.
pub(crate) struct Scan<'a> {
    pub view: &'a View,
    pub secrets: Vec<Secret>,
    /// By the built-in names, and by the operator's.
    pub read: [usize; 2],
    pub containers_read: [usize; 3],
    pub format_read: usize,
    pub jwt_read: usize,
    pub user_read: usize,
    pub client_read: usize,
    pub pair_read: usize,
    pub reads_names: bool,
}

impl<'a> Scan<'a> {
    pub fn new(view: &'a View) -> Self {
        let (secrets, read, containers_read, format_read, jwt_read, user_read) = Default::default();
        let (client_read, pair_read, reads_names) = Default::default();
        Self {
            view,
            secrets,
            read,
            containers_read,
            format_read,
            jwt_read,
            user_read,
            client_read,
            pair_read,
            reads_names,
        }
    }

    pub fn found(&mut self, range: Range<usize>, kind: Kind) {
        if !range.is_empty() {
            self.secrets.push(Secret { range: self.view.whole_characters(range), kind, quote: None });
        }
    }
}
