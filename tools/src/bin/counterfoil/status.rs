//! `status`: whether all is well, in one screen.

use std::{io::Write, time::Duration};

use anyhow::{Context, Result};
use counterfoil::{Error, Ledger};
use counterfoil_proto::{
    Timestamp,
    ledger::{Damage, GetStatusRequest, GetStatusResponse, Identity, ListHeldRequestsRequest, Witness},
    time,
};
use counterfoil_tlog::PolicyWitness;
use serde::Serialize;
use serde_json::json;
use tokio::time::timeout;

use crate::{
    Exit,
    options::Options,
    output::{self, count, json_line, plain},
};

const PATIENCE: Duration = Duration::from_secs(10);
/// A witness that is behind, and has cosigned nothing for so many seconds beyond its pace, is stuck.
const STUCK: i64 = 60;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Check {
    what: String,
    ok: bool,
    detail: String,
}

fn check(what: impl Into<String>, ok: bool, detail: impl Into<String>) -> Check {
    Check { what: what.into(), ok, detail: detail.into() }
}

fn seconds_until(time: Timestamp) -> i64 {
    time.seconds - time::now().seconds
}

fn witness(witness: &Witness) -> Check {
    let (what, ago) = (format!("Witness {}", witness.name), witness.cosigned_time.map(|time| -seconds_until(time)));
    let behind = format!("{} behind", count(witness.lag, "head"));
    let pace = witness.pace.map_or(0, |pace| pace.seconds);
    let paced = if pace > 1 { format!("; asked at most every {pace} s") } else { String::new() };
    match ago {
        _ if !witness.alarm.is_empty() => check(what, false, format!("ALARM: {}", witness.alarm)),
        Some(ago) if witness.problem.is_empty() => {
            let is_well = witness.lag == 0 || ago < STUCK.saturating_add(pace);
            check(what, is_well, format!("{behind}; last cosigned {} s ago{paced}", ago.max(0)))
        }
        None if witness.problem.is_empty() => check(what, true, format!("waits for its turn since the start{paced}")),
        _ => check(what, false, format!("{behind}; {}", witness.problem)),
    }
}

fn damage(damage: &Damage) -> Check {
    let Damage { goal, goal_key, event, events, message, .. } = damage;
    let mut place = match (goal.as_str(), goal_key.as_str()) {
        (_, "") => "the ledger's store".to_owned(),
        ("", key) => format!("the goal with the key {key}"),
        (id, _) => format!("goal {id:?}"),
    };
    place.extend(event.map(|event| format!(", event {event}")));
    place.extend((*events > 1).then(|| format!(" and {} more", events - 1)));
    check("Damage", false, if message.is_empty() { place } else { format!("{place}: {message}") })
}

fn caller(identity: Option<&Identity>) -> String {
    let Some(Identity { name, roles, expiry_time, limited, groups, .. }) = identity else {
        return "anyone: this ledger authenticates nobody, and listens only on loopback".into();
    };
    let until = expiry_time.map(|time| format!(", until {time}")).unwrap_or_default();
    let limit = match &groups[..] {
        _ if !limited => String::new(),
        [] => ", limited to no group, so you see no goal".into(),
        [group] => format!(", limited to the group {group}"),
        groups => format!(", limited to the groups {}", groups.join(", ")),
    };
    format!("{name}, with {}{limit}{until}", if roles.is_empty() { "no role".into() } else { roles.join(", ") })
}

fn own_word(status: &GetStatusResponse, url: &str) -> Vec<Check> {
    let GetStatusResponse { origin, version, trouble, standby, heads, witnessed_heads, .. } = status;
    let about = format!("{origin} at {url}, version {version}");
    let mut checks = vec![
        check(
            "Ledger",
            trouble.is_empty() || *standby,
            if trouble.is_empty() { about } else { format!("{about}: {trouble}") },
        ),
        check("Root log", true, format!("{}, of which a quorum has cosigned {witnessed_heads}", count(*heads, "head"))),
    ];
    checks.extend(status.witnesses.iter().map(witness));
    checks.extend(status.damage.iter().map(damage));
    let expiry = |time| check("Certificate", seconds_until(time) > 0, format!("expires {time}"));
    checks.extend(status.certificate_expiry_time.map(expiry));
    checks.push(check("You", true, caller(status.caller.as_ref())));
    checks
}

/// What waits for a person.
async fn waiting(ledger: &Ledger) -> Result<Vec<Check>, Error> {
    let held = ledger
        .rpc()
        .list_held_requests(ListHeldRequestsRequest { page_size: 1000, ..Default::default() })
        .await?
        .into_inner();
    let more = if held.next_page_token.is_empty() { "" } else { " or more" };
    let mut incidents = ledger.holds().await?;
    incidents.retain(|hold| hold.incident.is_some());
    let unreported = incidents.iter().filter(|hold| hold.issued.is_none()).filter_map(|hold| hold.due_time).min();
    let due = unreported.map(|time| format!("; the next first report is due {time}")).unwrap_or_default();
    Ok(vec![
        check("Approvals", true, format!("{}{more} waiting", held.requests.len())),
        check(
            "Incidents",
            unreported.is_none_or(|time| seconds_until(time) > 0),
            format!("{} open{due}", incidents.len()),
        ),
    ])
}

/// A ledger that cheats would not tell of the alarms that it caused, so the witnesses of a policy are asked themselves.
async fn alarms(origin: &str, options: &Options) -> Result<Vec<Check>> {
    let policy = options.optional_policy()?;
    let can_be_asked = |witness: &PolicyWitness| witness.checks_goals() && witness.url.is_some();
    if !policy.is_some_and(|policy| policy.witnesses().iter().any(can_be_asked)) && options.witness_url().is_none() {
        return Ok(Vec::new());
    }
    let mut checks = Vec::new();
    for witness in options.witnesses_of(origin)? {
        checks.push(match witness.alarms().await {
            Ok(alarms) => check("Alarms", alarms.is_empty(), format!("{} at {}", alarms.len(), witness.url())),
            Err(why) => check("Alarms", false, why.to_string()),
        });
    }
    Ok(checks)
}

pub async fn run(args: &Args, options: &Options) -> Result<Exit> {
    let ask = async {
        let ledger = options.ledger().await?;
        let status = ledger.rpc().get_status(GetStatusRequest {}).await.map_err(Error::from)?.into_inner();
        let may_read = status.caller.as_ref().is_none_or(|caller| caller.roles.iter().any(|role| role != "writer"));
        anyhow::Ok((status, if may_read { waiting(&ledger).await? } else { Vec::new() }))
    };
    let (status, waiting) = timeout(PATIENCE, ask).await.context("the ledger does not answer")??;
    let mut checks = own_word(&status, options.ledger_url());
    checks.extend(alarms(&status.origin, options).await?.into_iter().chain(waiting));
    let (mut out, wrong) = (output::stdout(), checks.iter().filter(|check| !check.ok).count());
    if args.json {
        json_line(&mut out, &json!({"ok": wrong == 0, "checks": checks, "ledger": status}))?;
    } else {
        let width = checks.iter().map(|check| check.what.chars().count()).max().unwrap_or(0);
        for Check { what, ok, detail } in &checks {
            writeln!(out, "{:5}  {:width$}  {}", if *ok { "ok" } else { "WRONG" }, plain(what), plain(detail))?;
        }
        writeln!(
            out,
            "\n{}",
            if wrong == 0 { "All is well.".into() } else { format!("{} wrong.", count(wrong as u64, "thing")) }
        )?;
    }
    out.flush()?;
    Ok(if wrong == 0 { Exit::Fine } else { Exit::Wrong })
}
