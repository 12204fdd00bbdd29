//! Reading text and events from files.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use counterfoil_proto::{event::Event, from_json, ledger::Refusal, time};
use counterfoil_record::{limits::EVENT_JSON_BYTES, signatures::Producers};
use counterfoil_text::NOT_UTF8;
pub use counterfoil_text::decode as text;
use jiff::Timestamp;

/// The longest line, and the largest file that is read as one piece.
pub const PIECE_BYTES: usize = 256 << 20;

/// Takes what was read at a place such as `line 3`: an event, or why it is none.
pub type Sink<'a> = &'a mut dyn FnMut(String, Result<Event, String>) -> Result<()>;

/// The file at `path`, or for `-` standard input.
pub fn open(path: &Path) -> Result<Box<dyn BufRead>> {
    if path == "-" {
        return Ok(Box::new(io::stdin().lock()));
    }
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(Box::new(BufReader::with_capacity(1 << 16, file)))
}

/// What `parse` makes of the file of settings at `path`.
pub fn settings<T>(path: &Path, parse: impl FnOnce(&str) -> Result<T, String>) -> Result<T> {
    let file = open(path)?;
    let read = || parse(&counterfoil_text::read(file, counterfoil_text::SETTINGS_BYTES)?).map_err(anyhow::Error::msg);
    read().with_context(|| path.display().to_string())
}

/// The public keys in the producers file at `path`.
pub fn producers(path: &Path) -> Result<Producers> {
    settings(path, str::parse)
}

/// Gives `each` the lines that are not blank, with their numbers. One of more than `limit` bytes is passed over, and
/// `each` is told so. One that is past [`PIECE_BYTES`] may never end, and stops the reading.
pub fn lines(
    file: impl Read,
    limit: usize,
    mut each: impl FnMut(usize, Result<&[u8], String>) -> Result<()>,
) -> Result<()> {
    let (mut file, mut line) = (text(file), Vec::new());
    for number in 1.. {
        line.clear();
        let mut piece = file.by_ref().take(PIECE_BYTES as u64 + 1);
        if piece.by_ref().take(limit as u64 + 1).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        if line.len() > limit && !line.ends_with(b"\n") {
            piece.skip_until(b'\n')?;
            ensure!(piece.limit() > 0, "line {number} is past the limit of {limit} bytes");
            each(number, Err(format!("it is past the limit of {limit} bytes")))?;
        } else if !line.trim_ascii().is_empty() {
            each(number, Ok(line.trim_ascii()))?;
        }
    }
    Ok(())
}

pub fn describe(refusal: &Refusal) -> String {
    format!("{}: {}", refusal.field, refusal.message)
}

/// JSON Lines of events. A bad line is refused alone, unless it shows that the file is something else.
pub fn read_events(file: Box<dyn BufRead>, sink: Sink<'_>) -> Result<()> {
    let mut is_first = true;
    lines(file, EVENT_JSON_BYTES, |number, line| {
        let event = line.clone().and_then(parse_event);
        if let (true, Ok(line), Err(why)) = (std::mem::take(&mut is_first), line, &event) {
            ensure!(
                line != b"{" && !line.starts_with(b"["),
                "each event must be on a line of its own, as `jq -c` writes them"
            );
            ensure!(!line.contains(&b'\r'), "its lines end in CR alone; save it with LF or CR LF");
            let is_foreign =
                ["`resourceSpans`", "`specversion`", "`agent_did`", "`action`"].iter().any(|key| why.contains(key));
            ensure!(!is_foreign, "this is a trace or an audit log; use `counterfoil import`");
        }
        sink(format!("line {number}"), event)
    })
}

fn parse_event(line: &[u8]) -> Result<Event, String> {
    from_json(str::from_utf8(line).map_err(|_| NOT_UTF8)?)
}

/// An event's index, with or without the # that `show` puts before it.
pub fn parse_index(text: &str) -> Result<u32, &'static str> {
    text.strip_prefix('#')
        .unwrap_or(text)
        .parse()
        .map_err(|_| "write an event's index, such as 4; `show` prints it after a #")
}

/// A time, a date, or how long ago.
pub fn parse_moment(text: &str) -> Result<Timestamp, String> {
    time::parse_time(text).or_else(|advice| {
        let ago = time::parse_duration(text).map_err(|_| format!("{advice}, or how long ago, as 7d or 12h"))?;
        Ok(Timestamp::now().checked_sub(ago).unwrap_or_default().max(Timestamp::UNIX_EPOCH))
    })
}
