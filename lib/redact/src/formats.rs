//! Secrets that are known by their form, wherever they stand.

use crate::{marker::Kind, scan::Scan, view::is_quote};

/// A prefix, the bytes that may follow it, and how many must.
struct Format(&'static str, fn(u8) -> bool, usize, Kind);

const FORMATS: [Format; 37] = [
    // Counterfoil's tokens, and signing keys as it and other users of signed notes store them.
    Format("cft_", is_alphanumeric, 32, Kind::Token),
    Format("PRIVATE+KEY+", is_of_note_key, 40, Kind::PrivateKey),
    // OpenAI, Anthropic and the many that follow them, Groq, xAI, Perplexity, Hugging Face, LangSmith and Tavily.
    Format("sk-", is_base64url, 16, Kind::Key),
    Format("gsk_", is_alphanumeric, 32, Kind::Key),
    Format("xai-", is_alphanumeric, 32, Kind::Key),
    Format("pplx-", is_alphanumeric, 32, Kind::Key),
    Format("hf_", is_alphanumeric, 30, Kind::Token),
    Format("lsv2_", is_base64url, 32, Kind::Key),
    Format("tvly-", is_base64url, 24, Kind::Key),
    // AWS and Google.
    Format("AKIA", is_capital, 16, Kind::Key),
    Format("ASIA", is_capital, 16, Kind::Key),
    Format("AIza", is_base64url, 30, Kind::Key),
    Format("ya29.", is_dotted, 20, Kind::Token),
    Format("GOCSPX-", is_base64url, 20, Kind::Secret),
    // GitHub, GitLab, npm and PyPI.
    Format("ghp_", is_alphanumeric, 20, Kind::Token),
    Format("gho_", is_alphanumeric, 20, Kind::Token),
    Format("ghu_", is_alphanumeric, 20, Kind::Token),
    Format("ghs_", is_alphanumeric, 20, Kind::Token),
    Format("ghr_", is_alphanumeric, 20, Kind::Token),
    Format("github_pat_", is_base64url, 20, Kind::Token),
    Format("glpat-", is_dotted, 20, Kind::Token),
    Format("npm_", is_alphanumeric, 30, Kind::Token),
    Format("pypi-AgE", is_base64url, 30, Kind::Token),
    // Discord and Slack.
    Format("discord.com/api/webhooks/", is_of_webhook, 30, Kind::Token),
    Format("discordapp.com/api/webhooks/", is_of_webhook, 30, Kind::Token),
    Format("xox", is_base64url, 20, Kind::Token),
    Format("xapp-", is_base64url, 20, Kind::Token),
    Format("hooks.slack.com/services/", is_path, 30, Kind::Token),
    // Stripe, SendGrid, Shopify, DigitalOcean, Vault and age.
    Format("sk_live_", is_alphanumeric, 16, Kind::Key),
    Format("sk_test_", is_alphanumeric, 16, Kind::Key),
    Format("rk_live_", is_alphanumeric, 16, Kind::Key),
    Format("whsec_", is_path, 24, Kind::Secret),
    Format("SG.", is_dotted, 60, Kind::Key),
    Format("shpat_", is_alphanumeric, 32, Kind::Token),
    Format("dop_v1_", is_alphanumeric, 32, Kind::Token),
    Format("hvs.", is_base64url, 24, Kind::Token),
    Format("AGE-SECRET-KEY-1", is_capital, 50, Kind::PrivateKey),
];

fn is_alphanumeric(byte: u8) -> bool {
    byte.is_ascii_alphanumeric()
}

fn is_capital(byte: u8) -> bool {
    byte.is_ascii_uppercase() || byte.is_ascii_digit()
}

fn is_base64url(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_')
}

fn is_dotted(byte: u8) -> bool {
    is_base64url(byte) || byte == b'.'
}

fn is_path(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'/' | b'+' | b'=')
}

fn is_of_webhook(byte: u8) -> bool {
    is_base64url(byte) || byte == b'/'
}

fn is_of_note_key(byte: u8) -> bool {
    byte > b' ' && !is_quote(byte) && !b"\\,)]}".contains(&byte)
}

/// Whether `text` is words in one case and small numbers, such as `learn-pipeline-tutorial-2` or `2026-Q1-PLAN`.
fn is_words(text: &[u8]) -> bool {
    let is_word = |word: &[u8]| {
        word.len() < 3
            || word.len() < 16 && (word.iter().all(u8::is_ascii_lowercase) || word.iter().all(u8::is_ascii_uppercase))
            || word.len() < 5 && word.iter().all(u8::is_ascii_digit)
    };
    text.split(|byte| b"-_.".contains(byte)).all(is_word)
}

pub(crate) fn prefixes() -> impl Iterator<Item = &'static str> {
    FORMATS.iter().map(|format| format.0)
}

pub(crate) fn has_prefix(format: usize, text: &[u8]) -> bool {
    text.starts_with(FORMATS[format].0.as_bytes())
}

impl Scan<'_> {
    /// Whether a word starts at `at`. It may follow `%20`, or in binary data a tag and a length that reads as a letter.
    fn starts_word(&self, at: usize) -> bool {
        match self.view.bytes[..at] {
            [.., b'%', _, _] | [.., 0..0x20, _] => true,
            _ => !self.view.before(at).is_ascii_alphanumeric(),
        }
    }

    /// Looks at the prefix of a format at `at`.
    pub fn format(&mut self, at: usize, format: usize) {
        let Format(prefix, is_part, least, kind) = FORMATS[format];
        if at < self.format_read || !has_prefix(format, self.view.rest(at)) || !self.starts_word(at) {
            return;
        }
        let tail = at + prefix.len()..self.view.skip(at + prefix.len(), is_part);
        if tail.len() >= least {
            self.format_read = tail.end;
            // AWS's keys have one length, and their prefixes also start words.
            let is_too_long = matches!(prefix, "AKIA" | "ASIA") && tail.len() > least;
            if !is_too_long && !is_words(&self.view.bytes[tail.clone()]) {
                self.found(at..tail.end, kind);
            }
        }
    }

    /// Looks for Telegram's token after the `/bot` at `at`.
    pub fn bot(&mut self, at: usize) {
        let (view, start) = (self.view, at + "/bot".len());
        let colon = view.skip(start, |byte| byte.is_ascii_digit());
        let end = view.skip(colon + 1, is_base64url);
        if colon >= start + 5 && view.byte(colon) == b':' && end > colon + 16 {
            self.found(start..end, Kind::Token);
        }
    }

    /// Looks for a JSON Web Token at `at`. Encoded JSON with no further parts is as a rule a cursor.
    pub fn jwt(&mut self, at: usize) {
        let view = self.view;
        if at < self.jwt_read || !view.rest(at).starts_with(b"eyJ") || !self.starts_word(at) {
            return;
        }
        self.jwt_read = view.skip(at, is_dotted);
        let parts = view.bytes[at..self.jwt_read].split(|byte| *byte == b'.').count();
        let token = at..view.skip_back(self.jwt_read, 1, |byte| byte == b'.');
        if parts >= 3 && token.len() >= 24 {
            self.found(token, Kind::Token);
        }
    }

    /// Looks at what follows the word "Bearer" at `at`.
    pub fn bearer(&mut self, at: usize) {
        let (view, after) = (self.view, at + "bearer".len());
        let start = match view.rest(after) {
            [b' ', ..] => view.skip(after, |byte| byte == b' '),
            [b'%', b'2', b'0', ..] => after + 3,
            _ => return,
        };
        let end = view.skip(start, |byte| is_dotted(byte) || is_path(byte) || byte == b'~');
        let token = start..view.skip_back(end, end - start, |byte| byte == b'.');
        let text = &view.bytes[token.clone()];
        let has_digit = text.iter().any(u8::is_ascii_digit) && text.iter().any(u8::is_ascii_alphabetic);
        if text.len() >= 6 && has_digit || text.len() >= 16 && !is_words(text) {
            self.found(token, Kind::Token);
        }
    }
}
