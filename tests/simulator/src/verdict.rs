//! What must hold once the faults have ended. Each check says what is wrong, which may yet come right by itself.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use counterfoil_proto::{
    event::{Decision, Entry, Event, event::Kind},
    ledger::{GetConsistencyProofRequest, Goal, ReadFeedRequest, Topic},
    time,
};
use counterfoil_tlog::SignedCheckpoint;

use crate::{
    clients::{BUDGET, PRICE, SPENT, ask, read, secret, shown},
    host::{Host, START_NANOS, Service},
    lock,
    world::World,
};

const DAY_NANOS: u64 = 24 * 3600 * 1_000_000_000;

pub async fn check(world: Arc<World>) -> Result<()> {
    let goals: BTreeSet<String> = world.oracle.promises().acknowledged.keys().map(|(goal, _)| goal.clone()).collect();
    let retired = world.oracle.promises().retired.clone();
    for host in world.ledgers() {
        let mut entries = BTreeMap::new();
        for goal in &retired {
            retirement(&world, host, goal).await.with_context(|| format!("{goal} at {}", host.name))?;
        }
        for goal in goals.difference(&retired) {
            let read = read(&world, host, goal).await.with_context(|| format!("{} cannot read {goal}", host.name))?;
            entries.insert(goal.as_str(), read);
        }
        let checked = events(&world, &entries).and(budgets(&world, &entries)).and(content(&world, &entries));
        let checked = checked.and(feed(&world, host, &entries).await);
        checked.and(checkpoints(&world, host).await).with_context(|| format!("at {}", host.name))?;
    }
    ensure!(
        world.ledgers().iter().any(|host| host.ledger().is_some_and(|it| it.trouble().is_none())),
        "no ledger takes events"
    );
    for host in &world.hosts {
        if let Service::Witness(witness) = host.service().with_context(|| format!("{} is not running", host.name))? {
            ensure!(
                witness.alarm_count() == 0 && witness.trouble().is_none(),
                "{} has an alarm, or does not sign",
                host.name
            );
        }
    }
    traces(&world)?;
    packed(&world)
}

/// A retired goal says so, has the hashes of all its events, and shows none of them.
async fn retirement(world: &World, host: &Host, goal: &str) -> Result<()> {
    let name = goal.to_owned();
    let found =
        ask(world, host, async move |ledger| ledger.reader.get_goal(&name).await).await.context("no answer")??;
    let Goal { goal: id, events, retirement, .. } = found.goal.context("no goal")?;
    let last = world.oracle.promises().acknowledged.iter().filter(|((of, _), _)| of == goal).map(|(_, it)| it.0).max();
    ensure!(id.is_empty() && retirement.is_some() && Some(events - 1) > last, "it is not retired whole");
    ensure!(read(world, host, goal).await.is_none(), "its events are still shown");
    Ok(())
}

/// In the end no content is left outside the packs, on any disk or in the bucket.
fn packed(world: &World) -> Result<()> {
    let is_hot = |bytes: &[u8]| memchr::memmem::find(bytes, b"secret of ").is_some();
    for host in world.ledgers() {
        for (path, inode) in host.volume.files().into_iter().filter(|(path, _)| path.starts_with("data/content")) {
            ensure!(!inode.with(is_hot), "{} at {} has not been freed", path.display(), host.name);
        }
    }
    for (name, (bytes, _)) in world.bucket.iter().flat_map(|bucket| lock(bucket).objects.clone()) {
        ensure!(name.starts_with("packs/") || !is_hot(&bytes), "{name} has not been emptied");
    }
    Ok(())
}

/// Nothing that was acknowledged is lost, moved or doubled.
fn events(world: &World, entries: &BTreeMap<&str, Vec<Entry>>) -> Result<()> {
    for ((goal, id), (index, leaf)) in &world.oracle.promises().acknowledged {
        let Some(entries) = entries.get(goal.as_str()) else { continue };
        let found = entries.iter().filter(|entry| entry.event.as_ref().is_some_and(|it| it.id == *id));
        let found: Vec<_> = found.map(|entry| (entry.index(), &entry.leaf_hash)).collect();
        ensure!(found == [(*index, leaf)], "{id} of {goal} was acknowledged at {index}, and is now at {found:?}");
    }
    Ok(())
}

/// No budget is overrun, no held request lapses before its time, and each answer `allowed` is on the record.
fn budgets(world: &World, entries: &BTreeMap<&str, Vec<Entry>>) -> Result<()> {
    let (mut allowed, mut total, mut today) = (BTreeSet::new(), 0, SPENT);
    for (goal, entry) in entries.iter().flat_map(|(goal, entries)| entries.iter().map(move |entry| (*goal, entry))) {
        let Some(event) = &entry.event else { continue };
        ensure!(
            !matches!(&event.kind, Some(Kind::Decided(decided)) if decided.lapsed),
            "a request in {goal} has lapsed days early"
        );
        if matches!(&event.kind, Some(Kind::Decided(decided)) if decided.decision() == Decision::Allowed) {
            allowed.insert((goal.to_owned(), event.parent.clone()));
            total += if goal.starts_with("total") { PRICE } else { 0 };
            today += if goal.starts_with("daily") { PRICE } else { 0 };
        }
    }
    // What a retired goal was allowed still counts.
    let promises = world.oracle.promises();
    let (retired, kept): (Vec<_>, Vec<_>) =
        promises.allowed.iter().partition(|(goal, _)| promises.retired.contains(goal));
    total += PRICE * retired.len() as u64;
    ensure!(total <= BUDGET && today <= BUDGET, "of two budgets of {BUDGET}, {total} and {today} were used");
    let lost = kept.into_iter().find(|request| !allowed.contains(request));
    ensure!(lost.is_none(), "{lost:?} was allowed, and that is not on the record");
    Ok(())
}

/// The feed has one alert for each request that was denied or held, and no other of those.
async fn feed(world: &World, host: &Host, entries: &BTreeMap<&str, Vec<Entry>>) -> Result<()> {
    let alerts = ask(world, host, async |ledger| {
        let (mut alerts, mut after) = (Vec::new(), String::new());
        loop {
            let request = ReadFeedRequest { after, page_size: 1000, wait: None };
            let page = ledger.reader.read_feed(request, &Default::default()).await?;
            alerts.extend(page.alerts);
            after = page.cursor;
            if page.caught_up {
                return Ok(alerts);
            }
        }
    });
    let alerts = alerts.await.context("no feed")??.into_iter();
    let alerts =
        alerts.filter(|it| matches!(it.topic(), Topic::Denial | Topic::Held) && entries.contains_key(&*it.goal));
    let mut told: Vec<_> = alerts.map(|it| (it.topic(), it.goal, it.event.unwrap_or_default().id)).collect();
    let events = entries.values().flatten().filter_map(|entry| entry.event.as_ref());
    let refusal = |event: &Event| match &event.kind {
        Some(Kind::Decided(decided)) if decided.decision() != Decision::Allowed => {
            let topic = if decided.decision() == Decision::Held { Topic::Held } else { Topic::Denial };
            Some((topic, event.goal.clone(), event.parent.clone()))
        }
        _ => None,
    };
    let mut decided: Vec<_> = events.filter_map(refusal).collect();
    told.sort();
    decided.sort();
    ensure!(told == decided, "the feed has {told:?}, and the record {decided:?}");
    Ok(())
}

/// Content that a ledger has taken with a wrong clock and no witness expires by that date.
fn is_dated_ahead(entry: &Entry) -> bool {
    time::to_nanos(&entry.received_time.unwrap_or_default()) > START_NANOS + DAY_NANOS
}

/// Content is there unless it was erased or has expired, and is gone if so.
fn content(world: &World, entries: &BTreeMap<&str, Vec<Entry>>) -> Result<()> {
    let promises = world.oracle.promises();
    for (goal, entry) in entries.iter().flat_map(|(goal, entries)| entries.iter().map(move |entry| (*goal, entry))) {
        let Some(step) = entry.event.as_ref().filter(|event| matches!(event.kind, Some(Kind::Step(_)))) else {
            continue;
        };
        let (secret, is_fleeting) = (secret(&step.id), goal.starts_with("fleeting"));
        if promises.erased.contains(&secret) || is_fleeting && !is_dated_ahead(entry) {
            ensure!(shown(entry).is_none(), "{secret:?} of {goal} is still shown");
        } else if !is_fleeting {
            ensure!(shown(entry) == Some(&secret), "{secret:?} of {goal} is gone");
        }
    }
    Ok(())
}

/// All that was ever signed is one history, and a quorum has cosigned the whole of it.
async fn checkpoints(world: &World, host: &Host) -> Result<()> {
    let answer =
        ask(world, host, async |ledger| ledger.reader.checkpoints().await).await.context("no checkpoint")??;
    let (latest, witnessed): (SignedCheckpoint, SignedCheckpoint) = (answer.latest.parse()?, answer.witnessed.parse()?);
    let now = (START_NANOS + world.executor.now().as_nanos() as u64) / 1_000_000_000;
    ensure!(world.keys().policy.at(now).verify(&witnessed)?.checkpoint() == latest.claim(), "not all is witnessed");
    let mut signed = world.oracle.promises().signed.clone();
    // A standby looks at the bucket before each answer. If it has the last root, it has the leader's others too.
    if host.ledger().is_some_and(|ledger| ledger.trouble().is_some()) {
        signed = signed.pop_last().into_iter().collect();
    }
    let roots = ask(world, host, async move |ledger| {
        for (size, root) in signed {
            let request = GetConsistencyProofRequest { goal: String::new(), old_size: size, new_size: size };
            if ledger.reader.consistency_proof(request).await?.old_root != root.0[..] {
                return Ok(Some(size));
            }
        }
        Ok(None)
    });
    let forked = roots.await.context("no roots")??;
    ensure!(forked.is_none(), "another root was signed at size {forked:?}");
    Ok(())
}

/// Erased content and the ids of retired goals are in no file and in no object.
fn traces(world: &World) -> Result<()> {
    let find = |bytes: &[u8]| world.oracle.erased_in(bytes).or_else(|| world.oracle.retired_in(bytes));
    for host in world.ledgers() {
        for (path, inode) in host.volume.files() {
            let left = inode.with(find);
            ensure!(left.is_none(), "{left:?} is still in {} at {}", path.display(), host.name);
        }
    }
    for (name, (bytes, _)) in world.bucket.iter().flat_map(|bucket| lock(bucket).objects.clone()) {
        let left = find(&bytes);
        ensure!(left.is_none(), "{left:?} is still in the object {name}");
    }
    Ok(())
}
