//! Gathering a run's goals from files and from the ledger, and judging each.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, HashMap},
    io::BufRead,
    mem::take,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use counterfoil::{Error, Ledger};
use counterfoil_proto::{
    Timestamp,
    event::{Absence, Event, Record, Scope, content::Value},
    ledger::{ListEventsRequest, Refusal, Verdict},
    time,
};
use counterfoil_record::{
    CheckedEntry, Fields, Stamp, check_entry, evidence, fields_in, limits, read_record, seal, unsealed, validate,
};
use counterfoil_redact::{Redactor, is_same_record};
use counterfoil_tlog::Hash;
use counterfoil_traces::next_log_id;
use counterfoil_views::{Judged, judge};
use prost::bytes::Bytes;
use serde::{Deserialize, de::IgnoredAny};

use super::{RESULT_VERSION, Scored, format::Format};
use crate::{goals::Filter, import, input, options::Options};

/// The content that rules read. The rest is not kept.
const READ: [&str; 3] = ["arguments", "task", "result"];

#[derive(Default)]
struct Goal {
    id: String,
    /// The name of a file that holds this goal alone.
    file: Option<String>,
    records: Vec<Record>,
    /// As lists, since a map of one field takes most of a kilobyte.
    contents: Vec<Vec<(String, Option<Bytes>)>>,
    /// The position of each event, by id.
    seen: HashMap<String, usize>,
    /// By position, a hash of the content that is not kept, for a file's log records that nothing else may tell apart.
    dropped: HashMap<usize, Hash>,
    /// The events of a ledger's goal whose content rules may read, and that has not been asked for.
    unfetched: BTreeSet<u32>,
    /// How many of its first events an export has proven, and as of when that showed it whole.
    verified: Option<(u64, Option<u64>)>,
}

/// What tells the lines of `gate --json` apart.
#[derive(Deserialize)]
struct Heading {
    version: Option<u64>,
    comparison: Option<IgnoredAny>,
}

pub(super) struct Run<'a> {
    scopes: &'a BTreeMap<String, Scope>,
    trust_claims: bool,
    /// The goals of the files, any of which may go on in the next file.
    open: Vec<Goal>,
    positions: HashMap<String, usize>,
    /// The goals in the file that is being read.
    touched: BTreeSet<usize>,
    scored: Vec<Scored>,
    /// Results that were read as they are.
    pub earlier: Vec<Scored>,
    unused_scopes: BTreeSet<&'a str>,
}

impl Goal {
    /// Takes the next record, unless it is a resend. One from a ledger has an `index`, and none may be left out.
    fn add(&mut self, mut record: Record, mut fields: Fields, index: Option<u32>) -> Result<()> {
        let event = record.event.as_mut().context("its record has no event")?;
        let dropped = (index.is_none() && next_log_id(&event.id).is_some()).then(|| {
            let others = fields.iter().filter(|(name, _)| !READ.contains(&name.as_str()));
            others.fold(Hash::default(), |so_far, (name, value)| {
                Hash::of(&[&so_far.0, name.as_bytes(), b"\n", value.as_deref().unwrap_or_default()])
            })
        });
        fields.retain(|name, _| READ.contains(&name.as_str()));
        let next = self.contents.len();
        // One copy may be from a file, and the other from a ledger that has removed its secrets.
        let is_alike = |name: &str, a: &[u8], b: &[u8]| {
            Redactor::default().is_same_field(name, a, b) || Redactor::default().is_same_field(name, b, a)
        };
        while let Some(at) = self.seen.get(&event.id) {
            let is_same = self.contents[*at].iter().map(|(name, _)| name).eq(fields.keys())
                && self.contents[*at]
                    .iter()
                    .zip(fields.values())
                    .all(|((name, a), b)| a.as_ref().zip(b.as_ref()).is_none_or(|(a, b)| is_alike(name, a, b)))
                && self.dropped.get(at).zip(dropped).is_none_or(|(earlier, dropped)| *earlier == dropped)
                && self.records[*at].event.as_ref().is_some_and(|earlier| is_same_record(earlier, event));
            if is_same {
                return Ok(());
            }
            // A log record that only looks like another gets the id that a ledger would give it.
            let next = next_log_id(&event.id).filter(|_| index.is_none());
            event.id = next.with_context(|| format!("id: the goal has another event with the id {:?}", event.id))?;
        }
        ensure!(
            index.is_none_or(|index| index as usize == next),
            "event {next} of the goal is missing or out of order"
        );
        ensure!(next < limits::GOAL_EVENTS, "the goal is past the limit of {} events", limits::GOAL_EVENTS);
        self.seen.insert(event.id.clone(), next);
        self.dropped.extend(dropped.map(|hash| (next, hash)));
        let mut kept = Vec::with_capacity(fields.len());
        kept.extend(fields);
        self.contents.push(kept);
        self.records.push(record);
        Ok(())
    }

    fn fields(&self, index: u32) -> Fields {
        self.contents[index as usize].iter().cloned().collect()
    }

    /// Goes on with the records of the ledger's goal `name`, until it has `size` of them or all.
    async fn fetch(&mut self, ledger: &Ledger, name: &str, size: u32) -> Result<()> {
        let start = self.records.len() as u32;
        let ask = |page_token| {
            let request = ListEventsRequest {
                goal: name.into(),
                start,
                page_size: 1000,
                page_token,
                withhold_content: true,
                indexes: Vec::new(),
            };
            let mut rpc = ledger.rpc();
            tokio::spawn(async move { rpc.list_events(request).await })
        };
        let mut asked = (start < size).then(|| ask(String::new()));
        while let Some(page) = asked {
            let page = page.await?.map_err(Error::from)?.into_inner();
            let is_short = self.records.len() + page.entries.len() < size as usize;
            // The next page comes while this one is read.
            asked = Some(page.next_page_token).filter(|token| is_short && !token.is_empty()).map(ask);
            for entry in page.entries.into_iter().take_while(|entry| entry.index() < size) {
                self.unfetched.extend(entry.index.filter(|_| entry.content.iter().any(|it| READ.contains(&&*it.name))));
                self.add(read_record(&entry.record)?, fields_in(&entry), entry.index)?;
                self.id = entry.event.unwrap_or_default().goal;
            }
        }
        Ok(())
    }

    /// Gets the content of the events at `indexes`, and says whether the ledger gave it all.
    async fn fetch_content(&mut self, ledger: &Ledger, name: &str, mut indexes: &[u32]) -> Result<bool> {
        let withheld = Some(Value::Absent(Absence::Withheld.into()));
        while !indexes.is_empty() {
            let asked = indexes[..indexes.len().min(1000)].to_vec();
            let request = ListEventsRequest { goal: name.into(), indexes: asked, ..Default::default() };
            let entries = ledger.rpc().list_events(request).await.map_err(Error::from)?.into_inner().entries;
            let given: Vec<u32> = entries.iter().map(|entry| entry.index()).collect();
            let rest = indexes.strip_prefix(&given[..]).filter(|_| !given.is_empty());
            indexes = rest.context("the ledger gave other events than were asked for; it may be an older release")?;
            for entry in &entries {
                let read = fields_in(entry).into_iter().filter(|(name, _)| READ.contains(&name.as_str()));
                self.contents[entry.index() as usize] = read.collect();
                self.unfetched.remove(&entry.index());
            }
            if entries.iter().flat_map(|entry| &entry.content).any(|field| field.value == withheld) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// The scopes in the TOML file at `path`, by agent name.
pub(super) fn scopes(path: &Path) -> Result<BTreeMap<String, Scope>> {
    input::settings(path, counterfoil_traces::scopes::from_toml)
}

/// Refuses what a ledger that does not authenticate would refuse of one event.
fn check(event: &Event) -> Result<(), Refusal> {
    // No time of arrival takes more bytes than this one.
    let stamp = Stamp { received_time: Timestamp { nanos: 999_999_999, ..time::now() }, ..Stamp::default() };
    validate(event)?;
    seal(event.clone(), &stamp, &mut rand::rng(), &mut Vec::new(), &mut Vec::new()).map(drop)
}

impl<'a> Run<'a> {
    pub fn new(scopes: &'a BTreeMap<String, Scope>, trust_claims: bool) -> Self {
        let (open, positions, touched, scored, earlier) = Default::default();
        Self {
            scopes,
            trust_claims,
            open,
            positions,
            touched,
            scored,
            earlier,
            unused_scopes: scopes.keys().map(String::as_str).collect(),
        }
    }

    pub fn read_files(&mut self, paths: &[PathBuf], options: &Options) -> Result<()> {
        for path in paths {
            let earlier = self.earlier.len();
            match self.read(input::open(path)?, options) {
                Err(why) if why.is::<import::NothingToStore>() && paths.len() > 1 => {
                    eprintln!("{}: {why}", path.display());
                    continue;
                }
                read => read.with_context(|| path.display().to_string())?,
            }
            let touched = take(&mut self.touched);
            ensure!(!touched.is_empty() || self.earlier.len() > earlier, "{} holds nothing to judge", path.display());
            if let (Some(goal), 1, Some(stem)) =
                (touched.first(), touched.len(), path.file_stem().filter(|_| path != Path::new("-")))
            {
                self.open[*goal].file.get_or_insert_with(|| stem.to_string_lossy().into_owned());
            }
        }
        Ok(())
    }

    fn read(&mut self, file: Box<dyn BufRead>, options: &Options) -> Result<()> {
        let (format, file) = Format::of(file)?;
        let mut sink = |place: String, event: Result<Event, String>| {
            let event =
                event.and_then(|event| check(&event).map(|()| event).map_err(|refusal| input::describe(&refusal)));
            let (record, fields) = unsealed(event.map_err(|why| anyhow!("{place}: {why}"))?);
            self.add(record, fields, None).context(place)
        };
        match format {
            Format::Events => input::read_events(file, &mut sink),
            Format::Other => import::read(file, &mut sink),
            Format::Evidence => {
                let opened = evidence::open(input::text(file), options.optional_policy()?.as_ref())?;
                let Some(verified) = opened.verified else {
                    return opened.entries.into_iter().try_for_each(|entry| self.add_entry(entry));
                };
                // An event that another file gave first stands for the export's own, so it must have been proven too.
                let is_proven = |goal: &Goal| goal.verified.map_or(0, |(size, _)| size) == goal.records.len() as u64;
                let follows_proof = self.positions.get(&verified.goal).is_none_or(|at| is_proven(&self.open[*at]));
                opened.entries.into_iter().try_for_each(|entry| self.add_entry(entry))?;
                let proven = (verified.last.head.size, verified.seen.and_then(|seen| seen.whole_as_of()));
                let goal = &mut self.open[self.positions[&verified.goal]];
                goal.verified = goal.verified.max(follows_proof.then_some(proven));
                Ok(())
            }
            Format::Entries | Format::Results => input::lines(file, input::PIECE_BYTES, |number, line| {
                let line = line.map_err(anyhow::Error::msg);
                line.and_then(|line| self.read_line(line, format == Format::Entries))
                    .with_context(|| format!("line {number}"))
            }),
        }
    }

    fn add_entry(&mut self, entry: CheckedEntry) -> Result<()> {
        anyhow::ensure!(
            !entry.is_newer,
            "event {} is of a later version, and cannot be judged by this one; use a newer release",
            entry.index
        );
        self.add(entry.record, entry.fields, Some(entry.index))
    }

    /// A line that `events` or `gate --json` printed.
    fn read_line(&mut self, line: &[u8], is_entry: bool) -> Result<()> {
        if is_entry {
            return self.add_entry(check_entry(str::from_utf8(line)?)?);
        }
        let not_one = "it is not a result as `gate --json` prints them";
        match serde_json::from_slice(line).context(not_one)? {
            Heading { version: None, comparison: Some(_) } => (),
            Heading { version: Some(version), .. } if version > RESULT_VERSION.into() => anyhow::bail!(
                "this result has version {version}, and this counterfoil reads {RESULT_VERSION}; use a newer release, or make the baseline again"
            ),
            _ => self.earlier.push(serde_json::from_slice(line).context(not_one)?),
        }
        Ok(())
    }

    fn add(&mut self, record: Record, fields: Fields, index: Option<u32>) -> Result<()> {
        let id = record.event.as_ref().map_or("", |event| &event.goal);
        let at = *self.positions.entry(id.to_owned()).or_insert_with(|| {
            self.open.push(Goal { id: id.to_owned(), ..Goal::default() });
            self.open.len() - 1
        });
        self.touched.insert(at);
        self.open[at].add(record, fields, index)
    }

    /// Judges the goals `named`, and those that fit `filter`, one at a time.
    pub async fn fetch(&mut self, ledger: &Ledger, named: &[String], filter: Option<&Filter>) -> Result<()> {
        let mut names = named.to_vec();
        if let Some(filter) = filter {
            filter
                .each(ledger, Default::default(), |goal| {
                    names.push(goal.key);
                    Ok(())
                })
                .await?;
        }
        let mut fetched = BTreeSet::new();
        for name in names {
            let mut goal = Goal::default();
            goal.fetch(ledger, &name, u32::MAX).await?;
            if !fetched.insert(goal.id.clone()) {
                continue;
            }
            self.judge_fetched(ledger, &name, goal).await?;
        }
        Ok(())
    }

    /// Content is asked for only where a rule reads it, since the ledger records each disclosure in the goal.
    async fn judge_fetched(&mut self, ledger: &Ledger, name: &str, mut goal: Goal) -> Result<()> {
        loop {
            let wanted = RefCell::new(BTreeSet::new());
            let contents = |index: u32| {
                wanted.borrow_mut().extend(goal.unfetched.get(&index));
                goal.fields(index)
            };
            let judged = judge(goal.records.iter().cloned(), self.options(), time::now(), &contents);
            let wanted = Vec::from_iter(wanted.into_inner());
            if wanted.is_empty() {
                let scored = self.score(goal.id, None, &judged);
                self.scored.push(scored);
                return Ok(());
            }
            drop(judged);
            if !goal.fetch_content(ledger, name, &wanted).await? {
                return self.judge_without_content(ledger, name, goal).await;
            }
        }
    }

    async fn judge_without_content(&mut self, ledger: &Ledger, name: &str, mut goal: Goal) -> Result<()> {
        // The goal may have grown meanwhile, and the ledger's word holds for the events that it judged.
        let statement = ledger.tree(name, "").await?;
        let size = statement.goal.as_ref().map_or(0, |judged| judged.events);
        goal.fetch(ledger, name, size).await?;
        ensure!(goal.records.len() == size as usize, "the ledger judged other events of {name} than it lists");
        let (records, now) = (take(&mut goal.records), time::now());
        let (contents, has_options) = (|index: u32| goal.fields(index), self.trust_claims || !self.scopes.is_empty());
        let by_default = has_options.then(|| judge(records.iter().cloned(), Default::default(), now, &contents));
        let judged = judge(records, self.options(), now, &contents);
        let mut scored = self.score(goal.id, None, &judged);
        scored.take_statement(statement, &judged, by_default.as_ref());
        self.scored.push(scored);
        Ok(())
    }

    fn options(&self) -> counterfoil_rules::Options {
        counterfoil_rules::Options { trust_claims: self.trust_claims, declared: self.scopes.clone() }
    }

    /// The result for the goal with this `id`. `file` is the name of a file that holds it alone.
    fn score(&mut self, id: String, file: Option<String>, judged: &Judged) -> Scored {
        judged.tree().agents().for_each(|agent| _ = self.unused_scopes.remove(agent));
        let (findings, unknown) =
            judged.whole().findings().into_iter().partition(|finding| finding.verdict() == Verdict::Fail);
        let score = judged.score();
        let case = Some(score.case_id.clone()).filter(|case| !case.is_empty()).or(file).unwrap_or_else(|| id.clone());
        let (version, verdict) = (RESULT_VERSION, score.verdict());
        let (tree, stated) = (judged.tree(), Vec::new());
        let has_work = tree.tools().next().is_some() || tree.branches().iter().any(|it| !it.handed.name().is_empty());
        let has_scope = tree.has_scope();
        Scored {
            version,
            goal: id,
            case,
            verdict,
            findings,
            unknown,
            score,
            stated,
            verified: false,
            whole_as_of: None,
            has_scope,
            has_work,
        }
    }

    /// Every goal's result, and the agents in the declared scopes that no goal has.
    pub fn finish(mut self) -> (Vec<Scored>, BTreeSet<&'a str>) {
        for mut goal in take(&mut self.open) {
            let proven = goal.verified.filter(|(size, _)| *size == goal.records.len() as u64);
            let whole_as_of = proven.and_then(|(_, whole)| jiff::Timestamp::from_second(whole?.try_into().ok()?).ok());
            let judged = judge(take(&mut goal.records), self.options(), time::now(), &|index| goal.fields(index));
            let scored = self.score(goal.id, goal.file, &judged);
            self.scored.push(Scored { verified: proven.is_some(), whole_as_of, ..scored });
        }
        self.scored.append(&mut self.earlier);
        (self.scored, self.unused_scopes)
    }
}
