//! Recording the spans or the log records of one request, and saying what became of them.

use std::{collections::HashMap, io::Read as _};

use counterfoil_proto::ledger::{Reason, Refusal, ack};
use counterfoil_record::{limits, text::count};
use counterfoil_service::blocking;
use counterfoil_traces::{Item, Signal, next_log_id, read_export};
use flate2::bufread::MultiGzDecoder;
use tokio::sync::OwnedSemaphorePermit;
use tonic::Status;

use super::{Answer, Body, Call};
use crate::{Arrivals, Intake};

/// A large request goes to the sequencer in parts of this size.
const PART_BYTES: usize = 4 << 20;
/// About what a span has of that, for making room beforehand.
const SPAN_BYTES: usize = 1 << 10;
/// So many different warnings about its items go into an answer.
const WARNINGS: usize = 3;
/// A request is read again, for its log records that need another id, until that has taken so many bytes.
const REREAD_BYTES: usize = 4 * limits::OTLP_REQUEST_BYTES;

/// The ids to try for log records that look like others in their goals, by their positions.
type LookAlikes = HashMap<u32, String>;

#[derive(Default)]
struct Tally {
    /// For each item of the latest reading that was submitted: its position in the request, from 1, and any id to try next.
    submitted: Vec<(u32, Option<String>)>,
    /// The bytes that all readings have decoded and submitted.
    bytes: usize,
    /// The log records that are about no agent.
    passed_over: u32,
    refused: u32,
    first_refusal: Option<String>,
    secrets: u64,
    warnings: Vec<String>,
}

impl Tally {
    fn warn(&mut self, warning: String) {
        if !warning.is_empty() && self.warnings.len() < WARNINGS && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    fn refuse(&mut self, position: u32, refusal: &Refusal) {
        let why = || format!("{position} of the request: {}: {}", refusal.field, refusal.message);
        self.first_refusal.get_or_insert_with(why);
        self.refused += 1;
    }

    fn answer(mut self, signal: Signal) -> Answer {
        let (rejected_name, noun) = match signal {
            Signal::Traces => ("rejectedSpans", "span"),
            Signal::Logs => ("rejectedLogRecords", "log record"),
        };
        let rejected = self.refused + self.passed_over;
        self.warnings
            .extend((self.secrets > 0).then(|| format!("the ledger removed {}", count(self.secrets, "secret"))));
        let (refusal, warnings) = (self.first_refusal.map(|why| format!("{noun} {why}")), self.warnings.join(", and "));
        let passed_over = (self.passed_over > 0).then(|| {
            format!("not stored: {} of no model call, tool call or agent", count(self.passed_over, "log record"))
        });
        let message = match rejected {
            0 if self.submitted.is_empty() => format!("nothing is stored, since the request holds no {noun}"),
            0 if warnings.is_empty() => warnings,
            0 => format!("every {noun} is recorded, but {warnings}"),
            _ => {
                let warnings = Some(warnings).filter(|warnings| !warnings.is_empty());
                [refusal, passed_over, warnings].into_iter().flatten().collect::<Vec<_>>().join("; ")
            }
        };
        Answer { rejected_name, rejected: rejected.into(), message }
    }
}

/// The spans or log records of a request, each with its position.
type Items = Box<dyn Iterator<Item = (Item, u32)> + Send>;

/// A request that has been decoded.
struct Reading {
    /// Those that are left, unless they have ended.
    items: Option<Items>,
    tally: Tally,
    intake: Intake,
    /// That of the request as it came.
    size: usize,
    _turn: Option<OwnedSemaphorePermit>,
}

impl Reading {
    fn next_part(mut self) -> (Self, Arrivals) {
        // A span's content is the span with its resource, and some of its attributes again.
        let room = PART_BYTES.min(self.size + self.size / 2);
        let (mut batch, tally) = (self.intake.arrivals(room / SPAN_BYTES, room), &mut self.tally);
        while batch.bytes() < PART_BYTES {
            match self.items.as_mut().and_then(Iterator::next) {
                Some((Some(read), position)) => {
                    tally.submitted.push((position, read.as_ref().ok().and_then(|it| next_log_id(&it.event.id))));
                    batch.push(read.map(|imported| {
                        imported.warning.into_iter().for_each(|warning| tally.warn(warning));
                        imported.event
                    }));
                }
                Some((None, _)) => tally.passed_over += 1,
                None => {
                    self.items = None;
                    break;
                }
            }
        }
        tally.bytes += batch.bytes();
        (self, batch)
    }
}

/// Only the `wanted` items, each with its new id.
fn renamed(items: Items, mut wanted: LookAlikes) -> Items {
    Box::new(items.filter_map(move |(item, position)| {
        let (id, mut imported) = (wanted.remove(&position)?, item?.ok()?);
        imported.event.id = id;
        Some((Some(Ok(imported)), position))
    }))
}

impl Call {
    /// Answers once all that is stored is synced.
    pub(super) async fn export(&self, signal: Signal, body: Body) -> Result<Answer, Status> {
        let _held = self.allowance.hold(body.bytes.len())?;
        let (mut tally, mut look_alikes) = self.store(signal, body.clone(), Tally::default(), None).await?;
        let allowance = tally.bytes + REREAD_BYTES;
        // Events can be far larger than their request, so they are made again and not kept.
        while !look_alikes.is_empty() && tally.bytes < allowance {
            let wanted = look_alikes.into_iter().map(|(position, id, _)| (position, id)).collect();
            (tally, look_alikes) = self.store(signal, body.clone(), tally, Some(wanted)).await?;
        }
        look_alikes.iter().for_each(|(position, _, refusal)| tally.refuse(*position, refusal));
        let redactor = &self.replica.secrets.redactor;
        tally.warnings.iter_mut().for_each(|warning| *warning = redactor.text(warning).into_owned());
        Ok(tally.answer(signal))
    }

    /// Stores the request's items, or `only` some. Also returns the position, the next id and the refusal of each log record
    /// whose id another one has.
    async fn store(
        &self,
        signal: Signal,
        body: Body,
        mut tally: Tally,
        only: Option<LookAlikes>,
    ) -> Result<(Tally, Vec<(u32, String, Refusal)>), Status> {
        let turn = self.turns.decoded_traces.clone().acquire_owned().await.ok();
        let (intake, size) = (self.intake.clone(), body.bytes.len());
        // Most requests are one part. That is decoded, sealed and freed on one thread, while it is still in the CPU's caches.
        let first = move || {
            let bytes = if body.is_packed { unpack(&body.bytes)?.into() } else { body.bytes };
            let items =
                read_export(signal, body.encoding, &bytes).map_err(|why| Status::invalid_argument(why.to_string()))?;
            let items: Items = Box::new(items.zip(1_u32..));
            let items = Some(match only {
                Some(wanted) => renamed(items, wanted),
                None => items,
            });
            tally.submitted.clear();
            tally.bytes += bytes.len();
            Ok(Reading { items, tally, intake, size, _turn: turn }.next_part())
        };
        let (mut next, mut parts) = (blocking(first).await?, Vec::new());
        let mut tally = loop {
            let (reading, batch) = next;
            if batch.bytes() > 0 {
                parts.push(self.intake.submit(batch).await);
            }
            if reading.items.is_none() {
                break reading.tally;
            }
            next = blocking(move || Ok(reading.next_part())).await?;
        };

        let (mut acknowledged, mut look_alikes) = (0, Vec::new());
        for part in parts {
            for ack in part.synced().await?.0 {
                match ack.result {
                    Some(ack::Result::Stored(stored)) => {
                        tally.secrets += u64::from(stored.secrets_removed);
                        tally.warn(stored.warning);
                    }
                    Some(ack::Result::Refusal(refusal)) => match tally.submitted[acknowledged].clone() {
                        (position, Some(id)) if refusal.reason() == Reason::Conflict => {
                            look_alikes.push((position, id, refusal));
                        }
                        (position, _) => tally.refuse(position, &refusal),
                    },
                    None => (),
                }
                acknowledged += 1;
            }
        }
        Ok((tally, look_alikes))
    }
}

/// A gzip file may have several members, and a decoder that stops at the first would lose spans in silence.
fn unpack(body: &[u8]) -> Result<Vec<u8>, Status> {
    let (mut unpacked, limit) = (Vec::new(), limits::OTLP_REQUEST_BYTES);
    match std::io::Read::take(MultiGzDecoder::new(body), limit as u64 + 1).read_to_end(&mut unpacked) {
        Ok(size) if size <= limit => Ok(unpacked),
        Ok(_) => Err(Status::resource_exhausted(format!(
            "the request is past the limit of {limit} bytes, unpacked; send less at a time"
        ))),
        Err(why) => Err(Status::invalid_argument(format!("the body is not gzip: {why}"))),
    }
}
