//! Signed acknowledgements as a client keeps them, and the proof that the ledger has broken one.

use std::{
    collections::BTreeSet,
    io::{BufRead, Read},
};

use counterfoil_record::text::count;
use counterfoil_tlog::{Acknowledgement, EventProof, GoalKey, Note, Policy, Promise, SignedCheckpoint};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::json;

use crate::{
    Failure,
    report::{Report, names, time},
};

/// The `format` of each line in a file of acknowledgements.
pub const ACKS_FORMAT: &str = "counterfoil/acknowledgement/v1";
/// The `format` of the proof of a broken promise.
pub const BROKEN_FORMAT: &str = "counterfoil/broken-promise/v1";
/// The most bytes in either. The largest batch takes under half of that.
pub const MAX_BYTES: usize = 8 << 20;

/// What the ledger signed for one response. Nothing in it has been checked.
#[derive(Clone, Debug)]
pub struct SignedAck {
    /// The signed note.
    pub note: Note,
    /// What that is over.
    pub promises: Vec<Promise>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct PromiseJson {
    goal: String,
    index: u32,
    leaf_hash: String,
}

/// Both formats. An acknowledgement has only the first three fields.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Json {
    format: String,
    note: String,
    events: Vec<PromiseJson>,
    #[serde(skip_serializing_if = "Option::is_none")]
    broken: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    proof: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    goal_checkpoints: Vec<String>,
}

impl Json {
    fn parse(text: &[u8], format: &str) -> Result<(SignedAck, Self), Failure> {
        let json: Self =
            serde_json::from_slice(text).map_err(|why| format!("it is not {format}: {:.300}", why.to_string()))?;
        if json.format != format {
            return Err(format!("its format is {:.80?}, and this release reads {format}", json.format).into());
        }
        let promise = |it: &PromiseJson| {
            Ok::<_, Failure>(Promise { goal: it.goal.parse()?, index: it.index, leaf: it.leaf_hash.parse()? })
        };
        let promises = json.events.iter().map(promise).collect::<Result<_, _>>()?;
        Ok((SignedAck { note: json.note.parse()?, promises }, json))
    }
}

impl SignedAck {
    /// Reads one line of a file of acknowledgements.
    pub fn parse(line: &[u8]) -> Result<Self, Failure> {
        Ok(Json::parse(line, ACKS_FORMAT)?.0)
    }

    /// That line, with its newline.
    pub fn line(&self) -> String {
        serde_json::to_string(&self.json(ACKS_FORMAT)).expect("it has only strings and numbers") + "\n"
    }

    /// Checks the ledger's signature.
    pub fn verify(&self, policy: &Policy) -> Result<Acknowledgement, counterfoil_tlog::Error> {
        Acknowledgement::verify(&self.note, &self.promises, policy)
    }

    fn json(&self, format: &str) -> Json {
        let promise =
            |it: &Promise| PromiseJson { goal: it.goal.to_string(), index: it.index, leaf_hash: it.leaf.to_string() };
        let (format, note, events) =
            (format.into(), self.note.to_string(), self.promises.iter().map(promise).collect());
        Json { format, note, events, broken: None, proof: None, goal_checkpoints: Vec::new() }
    }
}

/// What stands against a promise.
#[derive(Clone, Debug)]
pub enum Rebuttal {
    /// The ledger has signed a checkpoint with another leaf at that index.
    Other(Box<EventProof>),
    /// After the promise was due, these witnesses had not seen the goal reach that index.
    Missing(Vec<SignedCheckpoint>),
}

/// The claim that a ledger has not kept one promise of an acknowledgement.
#[derive(Clone, Debug)]
pub struct BrokenPromise {
    /// The acknowledgement.
    pub ack: SignedAck,
    /// The position of that promise in it.
    pub position: usize,
    /// What shows it.
    pub rebuttal: Rebuttal,
}

impl BrokenPromise {
    /// Reads the file that [`Self::file`] makes.
    pub fn read(file: impl Read) -> Result<Self, Failure> {
        let mut text = Vec::new();
        let read = counterfoil_text::decode(file).take(MAX_BYTES as u64 + 1).read_to_end(&mut text);
        if read.map_err(|why| Failure::Unable(why.to_string()))? > MAX_BYTES {
            return Err(format!("it is past the limit of {MAX_BYTES} bytes").into());
        }
        let (ack, Json { broken, proof, goal_checkpoints, .. }) = Json::parse(&text, BROKEN_FORMAT)?;
        let rebuttal = match (proof, &goal_checkpoints[..]) {
            (Some(proof), []) => Rebuttal::Other(Box::new(proof.parse()?)),
            (None, [_, ..]) => {
                Rebuttal::Missing(goal_checkpoints.iter().map(|it| it.parse()).collect::<Result<_, _>>()?)
            }
            _ => return Err("it needs either a proof or goal_checkpoints".into()),
        };
        Ok(Self { ack, position: broken.ok_or("it does not say which promise is broken")?, rebuttal })
    }

    /// The claim as a file.
    pub fn file(&self) -> String {
        let mut json = Json { broken: Some(self.position), ..self.ack.json(BROKEN_FORMAT) };
        match &self.rebuttal {
            Rebuttal::Other(proof) => json.proof = Some(proof.to_string()),
            Rebuttal::Missing(all) => json.goal_checkpoints = all.iter().map(ToString::to_string).collect(),
        }
        serde_json::to_string(&json).expect("it has only strings and numbers") + "\n"
    }

    /// Checks the claim with the keys of `policy`, and says what it proves.
    pub fn report(&self, policy: &Policy) -> Result<Report, Failure> {
        let signed = self.ack.verify(policy)?;
        let promise = self.ack.promises.get(self.position).ok_or("its acknowledgement has no such promise")?;
        let (Promise { goal, index, leaf }, origin) = (promise, &signed.origin);
        let (kind, headline, shown) = match &self.rebuttal {
            Rebuttal::Other(proof) => {
                check_other(proof, promise, origin, policy)?;
                let shown = format!("a checkpoint that the ledger signed has {} there", proof.leaf);
                ("replaced", "has another event in its place", shown)
            }
            Rebuttal::Missing(checkpoints) => {
                ("missing", "was not witnessed when it was due", check_missing(checkpoints, promise, &signed, policy)?)
            }
        };
        let rows = vec![
            ("Ledger", origin.clone()),
            ("Goal key", goal.to_string()),
            ("Promised", format!("event {index} has the leaf hash {leaf}, and is witnessed by {}", time(signed.due))),
            ("But", shown),
        ];
        let json = json!({
            "kind": "broken-promise", "broken": kind, "origin": origin, "key": goal.to_string(), "index": index,
            "leaf_hash": leaf.to_string(), "due": time(signed.due),
        });
        let headline = format!("the ledger has BROKEN A PROMISE: event {index}, which it acknowledged, {headline}");
        Ok(Report::new(headline, rows, json))
    }
}

/// The ledger stands accused by its own key, so no witness need have cosigned.
fn check_other(proof: &EventProof, promise: &Promise, origin: &str, policy: &Policy) -> Result<(), Failure> {
    policy.verify_log(&proof.checkpoint).and_then(|()| proof.verify_paths())?;
    let place: (&str, GoalKey, u64) = (&proof.checkpoint.claim().origin, proof.head.goal, proof.index);
    if place != (origin, promise.goal, promise.index.into()) {
        return Err("its proof is not about the place that was promised".into());
    }
    if proof.leaf == promise.leaf {
        return Err("its proof shows that the promise was kept".into());
    }
    Ok(())
}

/// The witnesses that lacked the event must be so many that no quorum can have had it.
fn check_missing(
    checkpoints: &[SignedCheckpoint],
    promise: &Promise,
    signed: &Acknowledgement,
    policy: &Policy,
) -> Result<String, Failure> {
    let mut late = Vec::new();
    for checkpoint in checkpoints.iter().take(policy.witnesses().len()) {
        let seen = policy.verify_goal(checkpoint, &signed.origin, promise.goal)?;
        let lacks_it = seen.head().size <= promise.index.into();
        late.extend(seen.cosigned().iter().filter(|it| lacks_it && it.time > signed.due).cloned());
    }
    let lacking = BTreeSet::from_iter(late.iter().map(|it| it.witness));
    match late.iter().map(|it| it.time).min() {
        Some(at) if !policy.is_met(|witness| !lacking.contains(&witness)) => Ok(format!(
            "as of {}, {} had not seen the goal reach that index. The event was dropped, or the ledger could not or would \
             not pass it on",
            time(at),
            names(&late)
        )),
        _ => Err("it does not show that every quorum of the policy lacked the event after it was due".into()),
    }
}

/// Checks the signature of each acknowledgement in `file`, and gives it to `each` with the time at which it is due.
pub fn acknowledgements(
    file: impl Read,
    policy: &Policy,
    mut each: impl FnMut(SignedAck, u64),
) -> Result<Report, Failure> {
    let (mut file, mut line) = (counterfoil_text::decode(file), Vec::new());
    let (mut origin, mut responses, mut events, mut torn) = (None, 0, 0, 0);
    for number in 1.. {
        line.clear();
        let read = file.by_ref().take(MAX_BYTES as u64 + 1).read_until(b'\n', &mut line);
        match read.map_err(|why| Failure::Unable(why.to_string()))? {
            0 => break,
            size if size > MAX_BYTES => {
                return Err(format!("line {number} is past the limit of {MAX_BYTES} bytes").into());
            }
            _ if line.trim_ascii().is_empty() => continue,
            _ => (),
        }
        let ack = match SignedAck::parse(&line) {
            Err(_) if serde_json::from_slice::<IgnoredAny>(line.trim_ascii()).is_err_and(|why| why.is_eof()) => {
                torn += 1;
                continue;
            }
            ack => ack.map_err(|why| format!("line {number}: {why}"))?,
        };
        let signed = ack.verify(policy).map_err(|why| format!("line {number}: {why}"))?;
        if *origin.get_or_insert_with(|| signed.origin.clone()) != signed.origin {
            return Err(Failure::Unable(format!("line {number} is from another ledger; keep a file for each")));
        }
        (responses, events) = (responses + 1, events + ack.promises.len());
        each(ack, signed.due);
    }
    let origin = origin.ok_or("it holds no whole acknowledgement")?;
    let torn_row = format!("{} cut short, as by a crash, and so not checked", count(torn, "line"));
    let rows =
        [("Ledger", origin.clone())].into_iter().chain((torn > 0).then_some(("NOT checked", torn_row))).collect();
    let json = json!({
        "kind": "acknowledgements", "origin": origin, "acknowledgements": responses, "events": events, "torn_lines": torn,
    });
    let headline =
        format!("the ledger has signed {} for {}", count(responses, "acknowledgement"), count(events, "event"));
    Ok(Report::new(headline, rows, json))
}

/// What is said of acknowledgements that have not been held against the witnesses.
pub fn not_asked() -> (&'static str, String) {
    (
        "Kept",
        "NOT checked: only a witness can say whether it got those events; use `counterfoil verify --online`".into(),
    )
}
