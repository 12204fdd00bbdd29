//! Calls that need input: recording what the server asked and what the client answered, and knowing a retry for the same call.

use counterfoil::{Context, Work};
use counterfoil_proto::event::{Event, Outcome, Step, event::Kind};
use counterfoil_tlog::Hash;
use serde_json::{Value, value::RawValue};

use super::{About, Call, Calls, Stage, Ticket};
use crate::proxy::{
    TREE,
    mcp::{
        SOURCE,
        message::{self, Message, Report},
        peer::Peer,
    },
};

/// What a retry must repeat to continue a call that needed input.
#[derive(Clone)]
pub struct Retry {
    /// Of the method, the name, the arguments and the client's name.
    digest: Hash,
    state: Option<Hash>,
    /// The goal and the branch, if the request names them. A client that traces with no span around its requests begins a new
    /// trace with each, so a trace's id names nothing.
    named: Option<Context>,
    has_run: bool,
}

fn digest(text: &str) -> Hash {
    Hash::of(&[text.as_bytes()])
}

impl Retry {
    pub fn of(method: &str, call: &message::Call<'_>, client: &str, named: Option<Context>) -> Self {
        let arguments = call.arguments.map_or("{}", RawValue::get);
        let tree = TREE.check(arguments).ok().and_then(|()| serde_json::from_str(arguments).ok());
        let mut all = Value::Array(vec![
            method.into(),
            (*call.name).into(),
            client.into(),
            tree.unwrap_or_else(|| arguments.into()),
        ]);
        all.sort_all_objects();
        Self {
            digest: digest(&all.to_string()),
            state: call.request_state.as_deref().map(digest),
            named,
            has_run: false,
        }
    }

    /// That of a task which an earlier proxy began. No request repeats it.
    pub(super) fn none() -> Self {
        Self { digest: Hash::default(), state: None, named: None, has_run: true }
    }

    fn repeats(&self, earlier: &Self) -> bool {
        (self.digest, self.state, &self.named) == (earlier.digest, earlier.state, &earlier.named)
    }

    /// Whether the server has worked on an earlier request of the call.
    pub(super) fn has_run(&self) -> bool {
        self.has_run
    }
}

/// A step that records something which is no work of its own.
pub fn note(place: &Context, operation: &str, content: impl IntoIterator<Item = (&'static str, String)>) -> Event {
    let step = Step { operation: operation.into(), outcome: Outcome::Ok.into(), ..Step::default() };
    let content = content.into_iter().map(|(name, text)| (name.to_owned(), text)).collect();
    Event { source: SOURCE.into(), content, ..place.event(Kind::Step(step)) }
}

fn under(work: &Work) -> Context {
    let mut place = work.context();
    place.branch.clone_from(&work.event().id);
    place
}

impl Calls {
    fn note_question(&self, place: &Context, question: &RawValue) {
        self.billing.client.record(note(place, "input_required", [("question", question.get().to_owned())]));
    }

    fn note_answer(&self, place: &Context, answer: &str) {
        self.billing.client.record(note(place, "input_given", [("input", answer.to_owned())]));
    }

    pub(super) fn asked_in(&self, number: u64, question: &RawValue) {
        self.all.get(&number).inspect(|call| self.note_question(&under(&call.work), question));
    }

    pub fn answered_in(&self, number: u64, answer: &str) {
        self.all.get(&number).inspect(|call| self.note_answer(&under(&call.work), answer));
    }

    pub(super) fn needs_input(&mut self, number: u64, report: &Report<'_>) {
        let Some(call) = self.all.get_mut(&number) else { return };
        call.stage = Stage::NeedsInput;
        (call.retry.state, call.retry.has_run) = (report.request_state.as_deref().map(digest), true);
        let is_stopped = call.has_met_stop();
        report.input_requests.inspect(|question| self.asked_in(number, question));
        if is_stopped {
            self.stop(number);
        }
    }

    /// The number of the call that the request continues, at best one in `goal`. It then needs no decision of its own.
    pub fn resume(&mut self, peer: &Peer, ticket: &Ticket, retry: &Retry, goal: &str) -> Option<u64> {
        let is_continued = |call: &Call| {
            matches!(call.stage, Stage::NeedsInput)
                && retry.repeats(&call.retry)
                && peer.is(&call.peer)
                && !call.work.is_stopped()
        };
        let continued = self.all.iter_mut().filter(|(_, call)| is_continued(call));
        let (&number, call) = continued.max_by_key(|(_, call)| call.work.event().goal == goal)?;
        (call.stage, call.peer) = (Stage::Asked(ticket.clone()), peer.clone());
        self.pass_as(ticket, About::Call(number));
        Some(number)
    }

    /// Whether the request continues a call that a stop has reached. It may come in a new trace, and so in a goal with no stop.
    pub fn is_barred(&self, peer: &Peer, retry: &Retry) -> bool {
        let unended =
            self.all.values().filter(|call| matches!(call.stage, Stage::NeedsInput) && call.work.is_stopped());
        let ended = self.barred.iter().map(|(retry, client)| (retry, client));
        let mut stopped = unended.map(|call| (&call.retry, &call.peer)).chain(ended);
        stopped.any(|(earlier, client)| retry.repeats(earlier) && peer.is(client))
    }

    /// In the earlier revision the server asks in a request of its own. That belongs to its task, or to the call on whose `stream` it
    /// comes. Standard output does not say which call asks, so with several it goes to the top of their goal, or else `home`.
    pub fn elicited(
        &mut self,
        peer: &Peer,
        request: &Message<'_>,
        stream: Option<&Ticket>,
        home: impl FnOnce() -> Context,
    ) {
        let (Some(id), Ok(question)) = (&request.id, request.params()) else { return };
        let of_task = request.meta().related_task().and_then(|task| self.call_of_task(peer, &task));
        let of_stream = stream.and_then(|ticket| match self.awaited.get(&ticket.key)?.about {
            About::Call(number) => Some(number),
            _ => None,
        });
        let calls = match of_task.or(of_stream).and_then(|number| self.all.get(&number)) {
            Some(call) => vec![call],
            None => self.all.values().filter(|call| call.peer.channel == peer.channel).collect(),
        };
        let place = match &calls[..] {
            [call] => under(&call.work),
            [first, rest @ ..] if rest.iter().all(|call| call.work.event().goal == first.work.event().goal) => {
                Context::new(&first.work.event().goal)
            }
            _ => home(),
        };
        self.note_question(&place, question);
        self.elicited.put(peer.key(id), (peer.clone(), place));
    }

    /// A client's response to a request of the server's.
    pub fn hear_answer(&mut self, peer: &Peer, id: &Value, response: &Message<'_>) {
        let key = peer.key(id);
        if self.elicited.peek(&key).is_some_and(|(asked, _)| peer.is(asked))
            && let Some(((_, place), answer)) = self.elicited.pop(&key).zip(response.result.or(response.error))
        {
            self.note_answer(&place, answer.get());
        }
    }
}
