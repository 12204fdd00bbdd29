//! Reading events and traces from files.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use counterfoil_proto::{event::Event, ledger::Refusal};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde_json::{Value, value::RawValue};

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
    let line = str::from_utf8(line).map_err(|_| "it is not UTF-8; save the file as UTF-8")?;
    serde_json::from_str(line).or_else(|strict| {
        let in_line = |why: serde_json::Error| why.to_string().replace(" at line 1 column ", " at column ");
        let mut value = serde_json::from_str(line).map_err(|why| format!("it is not JSON: {}", in_line(why)))?;
        let was_loose = tighten(&mut value);
        match serde_path_to_error::deserialize(value) {
            Ok(event) if was_loose => Ok(event),
            Ok(_) => Err(in_line(strict)),
            Err(why) => Err(explain(&why.path().to_string(), &why.inner().to_string())),
        }
    })
}

/// Protobuf's JSON allows null for a field that is left out, and 3.0 for 3. The generated parser does not. Says whether
/// there was any of either.
fn tighten(value: &mut Value) -> bool {
    match value {
        Value::Object(fields) => {
            let before = fields.len();
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().map(tighten).filter(|changed| *changed).count() > 0 || fields.len() < before
        }
        Value::Array(items) => items.iter_mut().map(tighten).filter(|changed| *changed).count() > 0,
        Value::Number(number) if number.is_f64() => {
            let whole = number.as_f64().filter(|float| float.fract() == 0.0 && float.abs() < 2_f64.powi(53));
            whole.map(|whole| *number = (whole as i64).into()).is_some()
        }
        _ => false,
    }
}

/// Puts the generated parser's least helpful messages in the user's terms.
fn explain(field: &str, why: &str) -> String {
    match field {
        "." => why.to_owned(),
        _ if why.contains("untagged enum") || why.contains("invalid digit") => {
            format!("{field}: must be a whole number in its range")
        }
        _ => format!("{field}: {why}"),
    }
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
