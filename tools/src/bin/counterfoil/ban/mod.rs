//! `ban`, `bans`, and lifting a ban.

mod effect;

use std::{io::Write, time::Duration};

use anyhow::{Context, Result};
use clap::builder::NonEmptyStringValueParser as NonEmpty;
use counterfoil::Error;
use counterfoil_proto::{
    event::Ban,
    ledger::{BanRequest, BanResponse, LiftBanRequest},
    time,
};
use counterfoil_views::{banned_in_words, group_in_words};
use serde_json::json;

use self::effect::Effect;
use crate::{
    Exit,
    options::Options,
    output::{self, ListArgs, json_line, plain, table},
    person::Order,
};

/// How the id of every ban begins.
pub const ID_PREFIX: &str = "ban-";

// No value may be empty. An unset variable in a script would otherwise widen the ban.
#[derive(clap::Args)]
pub struct Args {
    /// The agent's name, in which * stands for any text
    #[arg(value_parser = NonEmpty::new())]
    agent: String,
    /// Only this version of it, and any run that states no version
    #[arg(long, value_name = "VERSION", value_parser = NonEmpty::new())]
    agent_version: Option<String>,
    /// Only in the goals of this group of writers [default: all groups, or the one that you are limited to]
    #[arg(long, value_parser = NonEmpty::new())]
    group: Option<String>,
    /// How long its work has to end, such as 30s or 2m, up to an hour [default: 5s]
    #[arg(long, value_name = "DURATION", value_parser = time::parse_duration)]
    grace: Option<Duration>,
    #[command(flatten)]
    order: Order,
}

fn target(ban: &Ban) -> String {
    format!("{} in {}", banned_in_words(ban), group_in_words(&ban.group))
}

pub async fn run(args: Args, options: &Options) -> Result<Exit> {
    let Args { agent, agent_version, group, grace, order: Order { reason, person, json } } = args;
    let [agent_version, group] = [agent_version, group].map(Option::unwrap_or_default);
    let (ledger, mut out, grace) = (options.ledger().await?, output::stdout(), grace.map(time::from_duration));
    let order = BanRequest { agent, agent_version, group, by: person.id(options), reason, grace };
    let BanResponse { ban, repeated, incomplete } = ledger.rpc().ban(order).await.map_err(Error::from)?.into_inner();
    let ban = ban.unwrap_or_default();
    if !json {
        let how = if repeated { "had been" } else { "is" };
        writeln!(
            out,
            "{}\n",
            plain(&format!("{} {how} banned, by {}. Its requests are denied.", target(&ban), ban.id))
        )?;
        out.flush()?;
    }
    let effect = Effect::of(&ledger, &ban.id).await;
    let mut effect = effect.with_context(|| format!("{} is in force, but its effect is not known", plain(&ban.id)))?;
    effect.is_incomplete |= incomplete;
    if json {
        let (goals, running) = (&effect.goals, effect.tally().running);
        let incomplete = effect.is_incomplete;
        let all =
            json!({"ban": ban, "repeated": repeated, "incomplete": incomplete, "goals": goals, "running": running});
        json_line(&mut out, &all)?;
    } else {
        effect.describe(&mut out)?;
    }
    out.flush()?;
    Ok(if effect.is_confirmed() { Exit::Fine } else { Exit::Wrong })
}

pub async fn list(args: ListArgs, options: &Options) -> Result<Exit> {
    let (bans, mut out) = (options.ledger().await?.limits().await?.bans, output::stdout());
    if args.json {
        bans.iter().try_for_each(|ban| json_line(&mut out, ban))?;
    } else if bans.is_empty() {
        writeln!(out, "No agent is banned.")?;
    } else {
        let or_all = |name: &str| if name.is_empty() { "(all)".into() } else { name.to_owned() };
        let row = |Ban { id, agent, agent_version, group, by, time, .. }| {
            [id, output::moment(time), by, agent, or_all(&agent_version), or_all(&group)]
        };
        table(&mut out, ["ID", "SINCE", "BY", "AGENT", "VERSION", "GROUP"], bans.into_iter().map(row))?;
    }
    out.flush()?;
    Ok(Exit::Fine)
}

pub async fn lift(id: String, Order { reason, person, json }: Order, options: &Options) -> Result<Exit> {
    let request = LiftBanRequest { id, by: person.id(options), reason };
    let lifted = options.ledger().await?.rpc().lift_ban(request).await.map_err(Error::from)?.into_inner();
    let (ban, mut out) = (lifted.ban.unwrap_or_default(), output::stdout());
    if json {
        json_line(&mut out, &ban)?;
    } else {
        writeln!(
            out,
            "{} no longer bans {}. What it has stopped stays stopped.",
            plain(&ban.id),
            plain(&target(&ban))
        )?;
    }
    out.flush()?;
    Ok(Exit::Fine)
}
