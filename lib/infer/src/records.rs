//! Log records beside the spans that tell of the same work.

use std::collections::{HashMap, HashSet, VecDeque};

use counterfoil_proto::event::{Cost, Decision, Likeness, Outcome, event::Kind};
use counterfoil_record::Fact;

use crate::{LOGGED, NAMELESS_RUN, UNSURE_CALL};
use crate::{Top, Trace, links::cut_cycles};

/// A record of a model call may be written so many seconds before or after its span.
const SLACK: i64 = 2;

/// Whether `fact` was read from an OTLP log record.
pub fn is_log_record(fact: &Fact) -> bool {
    fact.traced.is_some() && fact.event.id.starts_with(LOGGED)
}

impl Trace {
    fn is_record(&self, at: usize) -> bool {
        is_log_record(&self.facts[at])
    }

    fn spans_of(&self, operation: &str) -> Vec<usize> {
        let is_one = |at: &usize| self.facts[*at].step().is_some_and(|step| step.operation == operation);
        (0..self.facts.len()).filter(|at| self.traced(*at).is_some()).filter(is_one).collect()
    }

    pub(crate) fn join_records(&mut self) {
        self.name_runs();
        self.doubt_calls();
        if (0..self.facts.len()).any(|at| self.is_record(at)) {
            self.place_early_records();
            self.pair_calls();
            self.pair_model_calls();
        }
    }

    /// A span of a run that names no agent gives its work to the record inside it that does. With none, it is unread.
    fn name_runs(&mut self) {
        let mut runs: HashMap<usize, Option<usize>> =
            self.spans_of(NAMELESS_RUN).into_iter().map(|at| (at, None)).collect();
        if runs.is_empty() {
            return;
        }
        for at in self.in_order(|at| self.is_record(at) && self.run(at).is_some()) {
            if let Some(run) = self.parent(at).and_then(|span| runs.get_mut(&span)) {
                run.get_or_insert(at);
            }
        }
        let inside = self.nearest(|at| runs.contains_key(&at));
        for (at, span) in inside.into_iter().enumerate().filter_map(|(at, span)| Some((at, span?))) {
            // Such spans all carry the name of the program.
            self.edit(at).agent.clear();
            if let Some(run) = runs[&span].filter(|run| *run != at && self.parent(at) == Some(span)) {
                self.parents[at] = Ok(run);
            }
        }
        for (span, _) in runs.into_iter().filter(|(_, run)| run.is_none()) {
            self.mark_unread(span, Likeness::Agent, "gen_ai.operation.name");
        }
    }

    /// A span of a call that may not have run is unread, unless a record inside it reports the call.
    fn doubt_calls(&mut self) {
        let records = (0..self.facts.len()).filter(|at| self.call(*at).is_some() && self.is_record(*at));
        let told: HashSet<usize> = records.filter_map(|at| self.parent(at)).collect();
        for span in self.spans_of(UNSURE_CALL).into_iter().filter(|span| !told.contains(span)) {
            self.mark_unread(span, Likeness::Call, "tool_name");
        }
    }

    /// A record that comes before the spans above it waits beside the span of its call, or else in the first agent of its
    /// trace. Left at the top, it would count as more work.
    fn place_early_records(&mut self) {
        let is_rooted = self.rooted();
        let (records, spans): (Vec<usize>, Vec<usize>) =
            self.in_order(|at| self.traced(at).is_some()).into_iter().partition(|at| self.is_record(*at));
        let key = |at: usize| self.call(at).filter(|call| !call.call_id.is_empty()).map(|it| (&it.tool, &it.call_id));
        let calls: HashMap<_, usize> = spans.iter().filter_map(|at| Some((key(*at)?, *at))).collect();
        let first_runs = spans.iter().filter(|at| self.run(**at).is_some() && self.parent(**at).is_none());
        let first_runs: HashMap<&str, usize> =
            first_runs.filter_map(|at| Some((self.facts[*at].event.id.split_once('-')?.0, *at))).collect();
        let moves = records.into_iter().filter_map(|at| {
            let fact = &self.facts[at];
            // The records of one call name different spans, and must stay together.
            let is_adrift = key(at).is_some() && fact.parent.is_empty() && !is_rooted[at];
            let is_early = is_adrift || self.parents[at] == Err(Top::Root) && !fact.span.is_empty();
            let span = key(at).and_then(|key| calls.get(&key)).filter(|span| is_early || !is_rooted[**span]);
            let is_its_agent = |run: &&usize| fact.agent.is_empty() || self.agent(**run) == Some(&fact.agent);
            let run = || first_runs.get(fact.span.split_once('-')?.0).filter(|_| is_early).filter(is_its_agent);
            let parent = span.map(|span| self.parents[*span]).or_else(|| Some(Ok(*run()?)));
            Some((at, parent.or(is_adrift.then_some(Err(Top::Root)))?))
        });
        for (at, parent) in moves.collect::<Vec<_>>() {
            self.parents[at] = parent;
        }
        cut_cycles(&self.facts, &mut self.parents);
    }

    /// A record with no call id, and a span of the same tool beside it, get one id. That makes them one call.
    fn pair_calls(&mut self) {
        let key = |at: usize| self.parent(at).zip(self.call(at)).map(|(up, call)| (up, &call.tool, call.outcome()));
        let (records, spans): (Vec<usize>, Vec<usize>) =
            self.in_order(|at| self.traced(at).and(key(at)).is_some()).into_iter().partition(|at| self.is_record(*at));
        let mut waiting = HashMap::<_, VecDeque<usize>>::new();
        spans.into_iter().for_each(|span| waiting.entry(key(span)).or_default().push_back(span));
        let lacks_id =
            |at: &usize| self.call(*at).is_some_and(|it| it.call_id.is_empty() && it.decision() != Decision::Denied);
        let pairs = records.into_iter().filter(lacks_id).filter_map(|record| {
            let unsaid = key(record).map(|(up, tool, _)| (up, tool, Outcome::Unspecified));
            let span = [key(record), unsaid].iter().find_map(|key| waiting.get_mut(key)?.pop_front())?;
            let id = Some(&self.call(span)?.call_id).filter(|id| !id.is_empty()).unwrap_or(&self.facts[span].event.id);
            Some(([record, span], id.clone()))
        });
        for (reports, id) in pairs.collect::<Vec<_>>() {
            for at in reports {
                if let Some(Kind::ToolCall(call)) = &mut self.edit(at).kind {
                    call.call_id.clone_from(&id);
                }
            }
        }
    }

    /// The tokens of a model call, in and out.
    fn tokens(&self, at: usize) -> Option<(u64, u64)> {
        self.traced(at).filter(|traced| !traced.instrumentation.is_empty())?;
        self.facts[at].step()?.cost.as_ref().map(|cost| (cost.input_tokens, cost.output_tokens))
    }

    /// The first and the last second of a fact.
    fn seconds(&self, at: usize) -> (i64, i64) {
        let start = self.facts[at].event.time.map_or(0, |time| time.seconds);
        (start, self.facts[at].event.end_time.map_or(start, |time| time.seconds))
    }

    /// A record of a model call repeats the span of one that it lies in, or else one at that time with the same input.
    /// The span keeps the tokens, unless the record has more: some spans leave out those that the model thought with.
    fn pair_model_calls(&mut self) {
        let (records, spans): (Vec<usize>, Vec<usize>) =
            self.in_order(|at| self.tokens(at).is_some()).into_iter().partition(|at| self.is_record(*at));
        let around = |at: usize| self.parent(at).filter(|up| self.tokens(*up).is_some() && !self.is_record(*up));
        let input = |at: usize| self.tokens(at).map(|(input, _)| input);
        let taken: HashSet<usize> = records.iter().filter_map(|at| around(*at)).collect();
        let mut waiting = HashMap::<_, VecDeque<usize>>::new();
        for span in spans.into_iter().filter(|span| !taken.contains(span)) {
            waiting.entry(input(span)).or_default().push_back(span);
        }
        let mut beside = |record: usize| {
            let (spans, (start, end)) = (waiting.get_mut(&input(record))?, self.seconds(record));
            while spans.front().is_some_and(|span| self.seconds(*span).1 + SLACK < start) {
                spans.pop_front();
            }
            let is_same =
                |span: &&usize| self.seconds(**span).0 <= end + SLACK && self.tokens(**span) <= self.tokens(record);
            spans.front().filter(is_same)?;
            spans.pop_front()
        };
        let repeats = records.into_iter().filter_map(|record| {
            let span = around(record).or_else(|| beside(record))?;
            let (logged, traced) = self.tokens(record).zip(self.tokens(span))?;
            let most = (logged.0.max(traced.0), logged.1.max(traced.1));
            Some(if most == traced { [(record, (0, 0)), (span, most)] } else { [(span, (0, 0)), (record, most)] })
        });
        for (at, (input_tokens, output_tokens)) in repeats.flatten().collect::<Vec<_>>() {
            if let Some(Kind::Step(step)) = &mut self.edit(at).kind {
                step.cost = step.cost.take().map(|cost| Cost { input_tokens, output_tokens, ..cost });
            }
        }
    }

    /// The agent of a conversation in which nothing was called or handed over, if all its records that name one agree.
    pub(crate) fn talker(&self, tops: &[Option<Top>]) -> Option<String> {
        let mut at_top = (0..self.facts.len()).filter(|at| tops[*at] == Some(Top::Root));
        let mut names = at_top
            .clone()
            .filter(|at| self.is_record(*at))
            .map(|at| &self.facts[at].agent)
            .filter(|name| !name.is_empty());
        let first = names.next()?;
        (names.all(|name| name == first) && !at_top.any(|at| self.is_work(at))).then(|| first.clone())
    }
}
