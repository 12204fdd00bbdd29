//! What is done to the hosts, and what their operators do about it. The bucket and the network have faults of their own.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use crate::{
    disk::{Inode, Mishap},
    host::{DIRECTORY, Host, Role},
    world::World,
};

/// How a fault ends.
enum Repair {
    Resume,
    Reconnect,
    SetClock,
    /// The file is put back as it was, if nothing has taken its place.
    PutBack(PathBuf, Arc<Inode>),
    /// The witness is started as restored, from the last checkpoint that it cosigned.
    Restore,
}

pub struct Storm {
    world: Arc<World>,
    hosts: Vec<Arc<Host>>,
    /// The one host whose clock goes wrong. Nothing can be told from several that are wrong together.
    wrong_clock: String,
    repairs: Vec<(Duration, Arc<Host>, Repair)>,
}

impl Storm {
    pub fn new(world: &Arc<World>) -> Self {
        let hosts = world.active_hosts();
        let wrong_clock = world.dice.pick(&hosts).map(|host| host.name.clone()).unwrap_or_default();
        Self { world: world.clone(), hosts, wrong_clock, repairs: Vec::new() }
    }

    /// Makes the repairs that are due, and starts each service that is not running.
    pub fn repair(&mut self) {
        let (world, now) = (&self.world, self.world.executor.now());
        for (_, host, repair) in self.repairs.extract_if(.., |(due, ..)| *due <= now) {
            match repair {
                Repair::Resume => {
                    host.process().into_iter().for_each(|process| process.is_paused.store(false, Relaxed))
                }
                Repair::Reconnect => {
                    [&host.is_cut_off, &host.is_cut_from_bucket].iter().for_each(|it| it.store(false, Relaxed))
                }
                Repair::SetClock => host.clock.error.store(0, Relaxed),
                Repair::PutBack(path, inode) => {
                    host.kill();
                    inode.unflip();
                    if host.volume.files().iter().all(|(other, _)| *other != path) {
                        host.volume.set_file(&path, Some(inode));
                    }
                }
                Repair::Restore => {
                    host.kill();
                    let last =
                        world.oracle.promises().cosigned.get(&host.name).map(ToString::to_string).unwrap_or_default();
                    let disk = host.volume.mount(&world.outside);
                    host.is_restored
                        .store(disk.replace(&Path::new(DIRECTORY).join("last"), last.as_bytes()).is_ok(), Relaxed);
                }
            }
        }
        self.hosts.iter().filter(|_| world.dice.one_in(2)).for_each(|host| host.start(world));
    }

    pub fn is_repaired(&self) -> bool {
        self.repairs.is_empty()
    }

    /// Lets no further fault strike that has been planned.
    pub fn end(&self) {
        self.hosts.iter().for_each(|host| host.volume.plan(None));
    }

    /// Lets one fault strike, mostly at a ledger that takes events.
    pub fn strike(&mut self) {
        let (world, dice) = (self.world.clone(), self.world.dice.clone());
        let leader = self.hosts.iter().find(|host| host.ledger().is_some_and(|ledger| ledger.trouble().is_none()));
        let Some(host) = leader.filter(|_| dice.one_in(3)).or(dice.pick(&self.hosts)).cloned() else { return };
        // With no bucket, damage on top of a power cut or of other damage can lose what no second copy has.
        let is_damaged = |(_, other, repair): &(_, Arc<Host>, _)| {
            other.name == host.name && matches!(repair, Repair::PutBack(..) | Repair::Restore)
        };
        let Some(process) =
            host.process().filter(|_| !self.repairs.iter().any(is_damaged) && !host.is_restored.load(Relaxed))
        else {
            return;
        };
        let on_bucket = host.role == Role::Ledger && world.bucket.is_some();
        let (fault, repair) = match dice.below(14) {
            0 => {
                host.kill();
                ("crash", None)
            }
            1 => {
                host.kill();
                host.volume.cut_power();
                ("power cut", None)
            }
            2..6 => {
                let mishap = dice.pick(&[Mishap::Lost, Mishap::StoredAfterAll, Mishap::Crash, Mishap::PowerCut]);
                return host.volume.plan(mishap.map(|mishap| (*mishap, 1 + dice.below(25))));
            }
            6 => {
                process.is_paused.store(true, Relaxed);
                ("pause", Some(Repair::Resume))
            }
            7 => {
                host.is_cut_off.store(true, Relaxed);
                ("partition from other hosts", Some(Repair::Reconnect))
            }
            8 if on_bucket => {
                host.is_cut_from_bucket.store(true, Relaxed);
                ("partition from the bucket", Some(Repair::Reconnect))
            }
            9 if on_bucket && dice.one_in(3) => {
                host.kill();
                host.volume.wipe(&["keys"]);
                ("machine lost", None)
            }
            10 | 11 => match self.damage(&host, on_bucket) {
                Some(struck) => struck,
                None => return,
            },
            _ => return self.jump_clock(),
        };
        process.struck(fault);
        self.repairs.extend(repair.map(|repair| (world.executor.now() + world.up_to(6000), host, repair)));
    }

    pub fn jump_clock(&mut self) {
        let (world, dice) = (&self.world, &self.world.dice);
        let Some(host) = self.hosts.iter().find(|host| host.name == self.wrong_clock) else { return };
        let seconds = 24 * 3600 * (2 + dice.below(600)) as i64;
        host.clock.error.store(if dice.one_in(2) { seconds } else { -seconds }, Relaxed);
        if dice.one_in(2) {
            host.kill();
        }
        world.oracle.struck(&host.name, "clock jump");
        self.repairs.push((world.executor.now() + world.up_to(8000), host.clone(), Repair::SetClock));
    }

    /// Deletes one of the host's files or flips a bit in it. A ledger on a bucket must mend that by itself.
    fn damage(&self, host: &Host, on_bucket: bool) -> Option<(&'static str, Option<Repair>)> {
        let (dice, kind) =
            (&self.world.dice, self.world.dice.pick(&[".log", ".log", ".sst", ".dat", ".watermark", "MANIFEST"])?);
        let mut files = host.volume.files();
        files.retain(|(path, inode)| path.to_string_lossy().ends_with(kind) && inode.with(|bytes| !bytes.is_empty()));
        let (path, inode) = dice.pick(&files).filter(|_| host.service().is_some())?.clone();
        if !on_bucket || dice.one_in(2) {
            host.volume.plan(None);
            host.kill();
            host.volume.sync_all();
        }
        tracing::warn!("the next fault strikes {}", path.display());
        let fault = if dice.one_in(2) {
            host.volume.set_file(&path, None);
            "file lost"
        } else {
            inode.flip(dice.below(inode.with(|bytes| bytes.len() as u64)) as usize);
            "bit flipped"
        };
        let has_cosigned = self.world.oracle.promises().cosigned.contains_key(&host.name);
        let repair = match *kind == ".log" && has_cosigned && dice.one_in(2) {
            true => Repair::Restore,
            false => Repair::PutBack(path, inode),
        };
        Some((fault, (!on_bucket).then_some(repair)))
    }
}
