//! One run: a calm start, a storm of faults under load, and then calm until all is well.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::future::join_all;
use tokio::sync::oneshot;

use crate::{clients::Client, faults::Storm, upgrade::upgrade, verdict, world::World};

const CLIENTS: usize = 3;
const STORM: Duration = Duration::from_secs(60);
/// The longest that a late request is on its way, or a fault lasts.
const AFTERMATH: Duration = Duration::from_secs(16);
/// Work must be done within so long once the faults have ended.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Report {
    /// How often each fault struck.
    pub struck: BTreeMap<String, u64>,
    pub seconds: u64,
    /// A hash of which task ran when.
    pub trace: u64,
}

/// Says what went wrong, if anything did.
pub fn run(seed: u64) -> Result<Report, String> {
    let world = World::new(seed).map_err(|why| format!("{why:#}"))?;
    let outcome = phases(&world);
    world.hosts.iter().for_each(|host| host.kill());
    world.executor.clear();
    let mut promises = world.oracle.promises();
    promises.violation.take().map_or(outcome, Err)?;
    let (struck, seconds) = (std::mem::take(&mut promises.struck), world.executor.now().as_secs());
    Ok(Report { struck, seconds, trace: world.executor.trace() })
}

fn phases(world: &Arc<World>) -> Result<(), String> {
    let mut storm = Storm::new(world);
    if world.dice.one_in(3) {
        storm.jump_clock();
    }
    finish(world, &mut storm, start(world, Client::new(world, CLIENTS).begin()))
        .ok_or("the first goal got no answer")?;
    // The clocks must have agreed once, or nobody can tell which day it is.
    while !storm.is_repaired() {
        wait(world, &mut storm);
    }
    finish(world, &mut storm, start(world, world.executor.sleep(Duration::from_secs(12))))
        .ok_or("time stands still")?;
    finish(world, &mut storm, start(world, Client::new(world, CLIENTS + 1).spend()))
        .ok_or("the spending got no answer")?;

    world.is_stormy.store(true, Relaxed);
    let clients = start(world, join_all((0..CLIENTS).map(|number| Client::new(world, number).work())));
    // Some storms leave the services time to recover between faults, and some do not.
    let (end, calm) = (world.executor.now() + STORM, 1 + world.dice.below(6));
    let upgrade_at = end - world.up_to(STORM.as_millis() as u64);
    while world.executor.now() < end && world.oracle.promises().violation.is_none() {
        wait(world, &mut storm);
        if world.dice.one_in(calm) {
            storm.strike();
        }
        if world.executor.now() >= upgrade_at && world.is_old.swap(false, Relaxed) {
            upgrade(world).map_err(|why| format!("{why:#}"))?;
        }
    }
    world.is_stormy.store(false, Relaxed);
    storm.end();
    finish(world, &mut storm, clients).ok_or("the clients' requests got no answer after the faults had ended")?;
    while world.executor.now() < end + AFTERMATH {
        wait(world, &mut storm);
    }

    let deadline = world.executor.now() + PATIENCE;
    loop {
        world.spare().into_iter().for_each(|spare| spare.start(world));
        (0..10).for_each(|_| wait(world, &mut storm));
        match finish(world, &mut storm, start(world, verdict::check(world.clone())))
            .ok_or("the checks got no answer")?
        {
            Err(why) if world.executor.now() < deadline => tracing::warn!("not yet: {why:#}"),
            checked => return checked.map_err(|why| format!("{why:#}")),
        }
    }
}

fn wait(world: &World, storm: &mut Storm) {
    world.executor.run_for(world.up_to(500));
    storm.repair();
}

fn start<T: Send + 'static>(world: &World, work: impl Future<Output = T> + Send + 'static) -> oneshot::Receiver<T> {
    let (reply, output) = oneshot::channel();
    world.executor.spawn(&world.outside, async move { drop(reply.send(work.await)) });
    output
}

/// Lets time pass until there is an `output`, unless that takes too long or a promise is broken.
fn finish<T>(world: &World, storm: &mut Storm, mut output: oneshot::Receiver<T>) -> Option<T> {
    let deadline = world.executor.now() + PATIENCE;
    while world.executor.now() < deadline && world.oracle.promises().violation.is_none() {
        wait(world, storm);
        if let Ok(output) = output.try_recv() {
            return Some(output);
        }
    }
    None
}
