//! `ceilings`: the most that agents may ever be granted.

use std::{
    collections::BTreeSet,
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Result, ensure};
use clap::builder::NonEmptyStringValueParser as NonEmpty;
use counterfoil::Error;
use counterfoil_proto::{
    event::{Ceiling, Ceilings},
    ledger::SetCeilingsRequest,
};
use counterfoil_traces::scopes::ceilings_from_toml;
use counterfoil_views::{ceiling_in_words, group_in_words};

use crate::{
    Exit, history, input,
    options::Options,
    output::{self, ListArgs, json_line, plain},
    person::Person,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Put the ceilings of a file in the place of those in force
    #[command(after_help = "Example:\n  counterfoil ceilings set examples/limits/ceilings.toml --reason 'change 12'")]
    Set {
        /// TOML with a table for each agent's name or pattern, or - for standard input
        file: PathBuf,
        #[command(flatten)]
        order: Order,
    },
    /// Print the ceilings that are in force
    #[command(after_help = "Example:\n  counterfoil ceilings show --json")]
    Show(ListArgs),
    /// Remove all the ceilings of one group, or those for all groups
    #[command(after_help = "Example:\n  counterfoil ceilings clear --group billing --reason 'change 13'")]
    Clear(Order),
    /// List who changed the ceilings, bans and prices, when and why
    #[command(after_help = "Example:\n  counterfoil ceilings history --group billing")]
    History(history::Args),
}

#[derive(clap::Args)]
pub struct Order {
    /// Only for the goals of this group of writers [default: all groups, or the one that you are limited to]
    // An unset variable in a script would otherwise replace the ceilings for all.
    #[arg(long, value_parser = NonEmpty::new())]
    group: Option<String>,
    /// Fail unless this version is still in force. It is 0 before the first
    #[arg(long, value_name = "VERSION")]
    replaces: Option<u32>,
    /// Why. It is recorded as content
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    person: Person,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(command: Command, options: &Options) -> Result<Exit> {
    match command {
        Command::Set { file, order } => {
            let items = input::settings(&file, ceilings_from_toml)?;
            ensure!(!items.is_empty(), "{} holds no ceiling; `ceilings clear` removes them all", file.display());
            set(items, order, options).await
        }
        Command::Clear(order) => set(Vec::new(), order, options).await,
        Command::Show(args) => show(args, options).await,
        Command::History(args) => history::run(args, options).await,
    }
}

async fn set(items: Vec<Ceiling>, order: Order, options: &Options) -> Result<Exit> {
    let Order { group, replaces, reason, person, json } = order;
    let (ledger, mut out) = (options.ledger().await?, output::stdout());
    let [group, reason] = [group, reason].map(Option::unwrap_or_default);
    let before = ledger.limits().await?.ceilings;
    let request = SetCeilingsRequest { group, items, by: person.id(options), reason, replaces };
    let response = ledger.rpc().set_ceilings(request).await.map_err(Error::from)?.into_inner();
    let now = response.ceilings.clone().unwrap_or_default();
    let (version, whose) = (now.version, plain(&group_in_words(&now.group)));
    if json {
        json_line(&mut out, &response)?;
    } else if response.unchanged && now.items.is_empty() {
        writeln!(out, "There were no ceilings for {whose}. Nothing has changed.")?;
    } else if response.unchanged {
        writeln!(out, "These are version {version} of the ceilings for {whose}. Nothing has changed.")?;
    } else {
        writeln!(out, "Version {version} of the ceilings for {whose} is in force.")?;
        let before = before.into_iter().find(|before| before.group == now.group).unwrap_or_default();
        if before.version + 1 != version {
            writeln!(out, "Someone else changed them meanwhile. This compares with version {}.", before.version)?;
        }
        changes(&mut out, &before.items, &now.items)?;
    }
    out.flush()?;
    Ok(Exit::Fine)
}

fn lines(ceiling: &Ceiling) -> Vec<String> {
    ceiling_in_words(ceiling).into_iter().map(|(label, limit)| plain(&format!("{label}: {limit}"))).collect()
}

/// Each agent whose ceiling differs, with the limits that have gone and come.
fn changes(out: &mut impl Write, before: &[Ceiling], now: &[Ceiling]) -> io::Result<()> {
    for agent in before.iter().chain(now).map(|ceiling| &ceiling.agent).collect::<BTreeSet<_>>() {
        let [old, new] = [before, now].map(|all| all.iter().find(|ceiling| ceiling.agent == *agent));
        let change = match (old, new) {
            _ if old == new => continue,
            (None, _) => "added",
            (_, None) => "removed",
            _ => "changed",
        };
        writeln!(out, "\n{}: {change}", plain(agent))?;
        let [old, new] = [old, new].map(|ceiling| ceiling.map(lines).unwrap_or_default());
        for (sign, these, others) in [('-', &old, &new), ('+', &new, &old)] {
            these.iter().filter(|line| !others.contains(line)).try_for_each(|line| writeln!(out, "  {sign} {line}"))?;
        }
    }
    Ok(())
}

async fn show(args: ListArgs, options: &Options) -> Result<Exit> {
    let (all, mut out) = (options.ledger().await?.limits().await?.ceilings, output::stdout());
    if args.json {
        all.iter().try_for_each(|ceilings| json_line(&mut out, ceilings))?;
    } else if all.is_empty() {
        writeln!(out, "No ceiling is set.")?;
    } else {
        writeln!(out, "{}", all.iter().map(describe).collect::<Vec<_>>().join("\n\n"))?;
    }
    out.flush()?;
    Ok(Exit::Fine)
}

fn describe(Ceilings { group, version, by, time, items }: &Ceilings) -> String {
    let (whose, time, none) =
        (group_in_words(group), output::moment(*time), if items.is_empty() { " none" } else { "" });
    let mut text = vec![plain(&format!("Version {version} for {whose}, set by {by} at {time}:{none}"))];
    for ceiling in items {
        text.push(format!("  {}", plain(&ceiling.agent)));
        text.extend(lines(ceiling).iter().map(|line| format!("    {line}")));
    }
    text.join("\n")
}
