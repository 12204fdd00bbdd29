//! `goals`: listing goals, to the last page.

use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use counterfoil::{Error, Ledger};
use counterfoil_proto::ledger::{self, Goal, ListGoalsRequest, Order, Phase};
use counterfoil_rules::Rule;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    Exit,
    options::{Options, Source},
    output::{self, json_line, plain},
};

const PAGE_SIZE: u32 = 1000;

/// Which of the ledger's goals.
#[derive(clap::Args, Default, PartialEq)]
pub struct Filter {
    /// Only goals first seen at or after this time, or this long ago, as 7d
    #[arg(long, value_name = "TIME", value_parser = crate::input::parse_moment)]
    since: Option<Timestamp>,
    /// Only goals first seen before this time, or this long ago
    #[arg(long, value_name = "TIME", value_parser = crate::input::parse_moment)]
    until: Option<Timestamp>,
    /// Only goals that this person gave
    #[arg(long)]
    person: Option<String>,
    /// Only goals with an event that has this id among its `subjects`
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    subject: Option<String>,
    /// Only goals with this agent, in whose name * stands for any text
    #[arg(long)]
    agent: Option<String>,
    /// Only goals with this version of --agent, or without that of any agent
    #[arg(long, value_name = "VERSION", value_parser = NonEmptyStringValueParser::new())]
    agent_version: Option<String>,
    /// Only goals with a call of this tool, in whose name * stands for any text
    #[arg(long)]
    tool: Option<String>,
    /// Only goals that stand so
    #[arg(long)]
    state: Option<State>,
    /// Only goals that break this rule
    #[arg(long, value_name = "NAME")]
    rule: Option<Rule>,
    /// Only goals with this verdict
    #[arg(long)]
    verdict: Option<Judgement>,
    /// Only goals that draw on this mandate
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    mandate: Option<String>,
    /// Only goals in which this ban has stopped work
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    ban: Option<String>,
    /// Only goals of this group of writers
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    group: Option<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Judgement {
    Pass,
    Fail,
    Unknown,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum State {
    Open,
    Stopped,
    Closed,
}

impl Filter {
    pub fn about(subject: &str) -> Self {
        Self { subject: Some(subject.into()), ..Self::default() }
    }

    /// The request for the goals that fit. `rest` has what else is asked.
    fn request(&self, rest: ListGoalsRequest) -> ListGoalsRequest {
        let state = match self.state {
            None => Phase::Unspecified,
            Some(State::Open) => Phase::Open,
            Some(State::Stopped) => Phase::Stopped,
            Some(State::Closed) => Phase::Closed,
        };
        let verdict = match self.verdict {
            None => ledger::Verdict::Unspecified,
            Some(Judgement::Pass) => ledger::Verdict::Pass,
            Some(Judgement::Fail) => ledger::Verdict::Fail,
            Some(Judgement::Unknown) => ledger::Verdict::Unknown,
        };
        ListGoalsRequest {
            since: self.since.map(Into::into),
            until: self.until.map(Into::into),
            person: self.person.clone().unwrap_or_default(),
            subject: self.subject.clone().unwrap_or_default(),
            agent: self.agent.clone().unwrap_or_default(),
            agent_version: self.agent_version.clone().unwrap_or_default(),
            tool: self.tool.clone().unwrap_or_default(),
            state: state.into(),
            rule: self.rule.map(|rule| rule.to_string()).unwrap_or_default(),
            verdict: verdict.into(),
            mandate: self.mandate.clone().unwrap_or_default(),
            ban: self.ban.clone().unwrap_or_default(),
            group: self.group.clone().unwrap_or_default(),
            ..rest
        }
    }

    /// How many goals fit. `request` has what else is asked.
    async fn count(&self, ledger: &Ledger, request: ListGoalsRequest) -> Result<u64> {
        let request = self.request(ListGoalsRequest { page_size: 1, with_count: true, ..request });
        let page = ledger.rpc().list_goals(request).await.map_err(Error::from)?.into_inner();
        page.count.context("the ledger gives no count; it may be an older release")
    }

    /// Gives `take` each goal that fits. `request` has what else is asked.
    pub async fn each(
        &self,
        ledger: &Ledger,
        request: ListGoalsRequest,
        mut take: impl FnMut(Goal) -> Result<()>,
    ) -> Result<()> {
        let mut request = self.request(ListGoalsRequest { page_size: PAGE_SIZE, ..request });
        loop {
            let page = ledger.rpc().list_goals(request.clone()).await.map_err(Error::from)?.into_inner();
            page.goals.into_iter().try_for_each(&mut take)?;
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() {
                return Ok(());
            }
        }
    }

    fn reads_events(&self) -> bool {
        *self != Self { since: self.since, until: self.until, ..Self::default() }
    }
}

#[derive(clap::Args)]
pub struct Args {
    /// Whom to ask. The witness knows goals by key alone, and the operator cannot hide one from its list
    /// [default: the ledger, unless only --witness is given]
    #[arg(long, value_name = "SERVICE")]
    from: Option<Source>,
    #[command(flatten)]
    filter: Filter,
    /// Also give each goal's state, person, first agent and verdict, and the rules that it breaks
    #[arg(long)]
    long: bool,
    /// Print only how many goals fit
    #[arg(long, conflicts_with = "long")]
    count: bool,
    /// Also list traces that show no agent and no tool call
    #[arg(long)]
    all: bool,
    /// List the newest first
    #[arg(long)]
    newest: bool,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
}

/// One line of the listing. Without `summary` it is short.
fn line(
    out: &mut impl Write,
    first_seen: &str,
    events: &str,
    summary: Option<[&str; 5]>,
    goal: &str,
) -> io::Result<()> {
    write!(out, "{first_seen:20}  {events:>8}  ")?;
    if let Some([state, person, agent, verdict, rules]) = summary {
        write!(out, "{state:7}  {person:12}  {agent:16}  {verdict:7}  {rules:16}  ")?;
    }
    writeln!(out, "{goal}")
}

fn print_goal(out: &mut impl Write, goal: &Value, is_long: bool) -> io::Result<()> {
    let text = |field: &Value| plain(field.as_str().filter(|text| !text.is_empty()).unwrap_or("-"));
    let [state, person, agent, verdict] = ["state", "person", "agent", "verdict"].map(|it| text(&goal["summary"][it]));
    let rules: Vec<String> = goal["summary"]["rules"].as_array().into_iter().flatten().map(text).collect();
    let rules = if rules.is_empty() { "-".into() } else { rules.join(",") };
    let summary = is_long.then_some([&*state, &person, &agent, &verdict, &rules]);
    line(
        out,
        &format!("{:.19}Z", text(&goal["first_seen"])),
        &goal["events"].to_string(),
        summary,
        &text(&goal["goal"]),
    )
}

pub async fn run(args: Args, options: &Options) -> Result<Exit> {
    let (mut out, mut listed, is_long) = (output::stdout(), 0, args.long || args.filter.reads_events());
    let mut print = |goal: Value| {
        listed += 1;
        if args.count {
            return Ok(());
        }
        if args.json {
            return json_line(&mut out, &goal);
        }
        if listed == 1 {
            let summary = is_long.then_some(["STATE", "PERSON", "AGENT", "VERDICT", "RULES BROKEN"]);
            line(&mut out, "FIRST SEEN", "EVENTS", summary, "GOAL")?;
        }
        print_goal(&mut out, &goal, is_long)
    };
    if args.from.map_or(options.names_only_witness, |from| from == Source::Witness) {
        ensure!(!is_long, "a witness knows nothing of people, agents, tools, states or findings; ask the ledger");
        from_witness(&args, options, &mut print).await?;
    } else {
        let order = if args.newest { Order::Newest } else { Order::Oldest }.into();
        let request = ListGoalsRequest {
            order,
            with_summary: is_long,
            with_plain_traces: args.all || args.filter.subject.is_some(),
            ..ListGoalsRequest::default()
        };
        let ledger = options.ledger().await?;
        if args.count {
            listed = args.filter.count(&ledger, request).await?;
        } else {
            args.filter.each(&ledger, request, |goal| Ok(print(serde_json::to_value(goal)?)?)).await?;
        }
    }
    if args.count {
        writeln!(out, "{listed}")?;
    } else if listed == 0 && !args.json {
        eprintln!("No goals.{}", if args.all { "" } else { " Traces with no agent in them are listed with --all." });
    }
    out.flush()?;
    Ok(Exit::Fine)
}

async fn from_witness(args: &Args, options: &Options, mut print: impl FnMut(Value) -> io::Result<()>) -> Result<()> {
    let witness = &options.witnesses()?[0];
    let mut query = vec![("page_token", String::new()), ("page_size", PAGE_SIZE.to_string())];
    query.extend(args.filter.since.map(|time| ("since", time.to_string())));
    query.extend(args.filter.until.map(|time| ("until", time.to_string())));
    query.extend(args.newest.then(|| ("order", "newest".to_owned())));
    loop {
        let page = witness.goals(&query).await?;
        for goal in page.goals {
            print(json!({"goal": goal.key, "key": goal.key, "events": goal.events, "first_seen": goal.first_seen}))?;
        }
        if page.next_page_token.is_empty() {
            return Ok(());
        }
        query[0].1 = page.next_page_token;
    }
}
