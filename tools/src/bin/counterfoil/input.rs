//! Reading events and traces from files.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use counterfoil_proto::{event::Event, from_json, ledger::Refusal};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde_json::value::RawValue;

/// The longest line of JSON, and the largest protobuf file.
const PIECE_BYTES: u64 = 256 << 20;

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

/// Unsigned text in UTF-8, whichever Unicode encoding its byte order mark names.
pub fn text(bytes: impl Read) -> impl BufRead {
    BufReader::with_capacity(1 << 16, DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes))
}

/// Gives `each` the lines that are not blank, with their numbers.
pub fn lines(file: impl Read, mut each: impl FnMut(usize, &[u8]) -> Result<()>) -> Result<()> {
    let (mut file, mut line) = (text(file), Vec::new());
    for number in 1.. {
        line.clear();
        match file.by_ref().take(PIECE_BYTES).read_until(b'\n', &mut line)? as u64 {
            0 => break,
            PIECE_BYTES => bail!("line {number} is past the limit of {PIECE_BYTES} bytes"),
            _ if line.trim_ascii().is_empty() => (),
            _ => each(number, line.trim_ascii())?,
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
    lines(file, |number, line| {
        let event = parse_event(line);
        if let (true, Err(why)) = (std::mem::take(&mut is_first), &event) {
            ensure!(
                line != b"{" && !line.starts_with(b"["),
                "each event must be on a line of its own, as `jq -c` writes them"
            );
            ensure!(!line.contains(&b'\r'), "its lines end in CR alone; save it with LF or CR LF");
            ensure!(!why.contains("`resourceSpans`"), "this is an OTLP trace; use `counterfoil import`");
        }
        sink(format!("line {number}"), event)
    })
}

fn parse_event(line: &[u8]) -> Result<Event, String> {
    from_json(str::from_utf8(line).map_err(|_| "it is not UTF-8; save the file as UTF-8")?)
}

/// A request in protobuf starts with field 1 and soon has a field 2, whose tag is a byte that JSON cannot hold.
pub fn is_protobuf(start: &[u8]) -> bool {
    start.starts_with(&[0x0a]) && start.contains(&0x12)
}

/// OTLP export requests: one in protobuf, or any number in JSON.
pub fn read_traces(mut file: Box<dyn BufRead>, sink: Sink<'_>) -> Result<()> {
    let mut spans = 0;
    let mut take = |request| {
        counterfoil_import::events(request).try_for_each(|event| {
            spans += 1;
            sink(format!("span {spans}"), event.map_err(|refusal| describe(&refusal)))
        })
    };
    if is_protobuf(file.fill_buf()?) {
        let mut bytes = Vec::new();
        ensure!(
            (file.take(PIECE_BYTES).read_to_end(&mut bytes)? as u64) < PIECE_BYTES,
            "it is past the limit of {PIECE_BYTES} bytes"
        );
        return take(counterfoil_import::from_protobuf(&bytes)?);
    }
    for (request, number) in serde_json::Deserializer::from_reader(text(file)).into_iter::<Box<RawValue>>().zip(1..) {
        let request = request.context("it is not OTLP in JSON")?;
        take(counterfoil_import::from_json(request.get().as_bytes()).with_context(|| format!("JSON value {number}"))?)?;
    }
    Ok(())
}
