//! Sharing what is scarce. One client may have a quarter, so that it cannot hold up the others.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use tonic::Status;

const SHARES: usize = 4;

/// Whose allowance a request draws on: its credential's if it has one, and else its address's.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Client(pub Arc<str>);

#[derive(Default)]
struct Used {
    total: usize,
    by_client: HashMap<Client, usize>,
    refusals: u64,
}

pub(crate) struct Quota {
    /// What is counted, and the option that limits it.
    names: [&'static str; 2],
    limit: usize,
    used: Mutex<Used>,
}

/// A part of a quota, until it is dropped.
pub struct Permit {
    quota: Arc<Quota>,
    client: Client,
    amount: usize,
}

impl Quota {
    pub fn new(unit: &'static str, option: &'static str, limit: usize) -> Arc<Self> {
        Arc::new(Self { names: [unit, option], limit, used: Mutex::default() })
    }

    fn used(&self) -> MutexGuard<'_, Used> {
        self.used.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// How much is in use, and how often it has been refused.
    pub fn counts(&self) -> (usize, u64) {
        let used = self.used();
        (used.total, used.refusals)
    }

    /// Nothing yet, to which more can be added.
    pub fn open(self: &Arc<Self>, client: &Client) -> Permit {
        Permit { quota: self.clone(), client: client.clone(), amount: 0 }
    }

    pub fn take(self: &Arc<Self>, client: &Client, amount: usize) -> Result<Permit, Status> {
        let mut held = self.open(client);
        held.add(amount).map(|()| held)
    }
}

impl Permit {
    /// It is refused once the limit has been reached without it. So one thing that is larger than an allowance still passes.
    pub(crate) fn add(&mut self, amount: usize) -> Result<(), Status> {
        let (mut used, limit, [unit, option]) = (self.quota.used(), self.quota.limit, self.quota.names);
        let others = used.by_client.get(&self.client).map_or(0, |own| own - self.amount);
        let reached = match limit.div_ceil(SHARES) {
            allowance if others >= allowance => format!("one client may have {allowance} {unit}, a quarter of"),
            _ if used.total - self.amount >= limit => format!("the service may have {limit} {unit}, by"),
            _ if amount == 0 => return Ok(()),
            _ => {
                used.total += amount;
                *used.by_client.entry(self.client.clone()).or_default() += amount;
                self.amount += amount;
                return Ok(());
            }
        };
        used.refusals += 1;
        Err(Status::unavailable(format!("past a limit: {reached} {option}; try again shortly")))
    }

    /// Takes over `other`, which is the same client's.
    pub fn merge(&mut self, mut other: Self) {
        self.amount += std::mem::take(&mut other.amount);
    }

    /// Whether its client has used less than half of its allowance, with this.
    pub fn leaves_room(&self) -> bool {
        let used = self.quota.used();
        used.by_client.get(&self.client).is_none_or(|own| 2 * own < self.quota.limit / SHARES)
    }

    pub(crate) fn release(&mut self) {
        if let amount @ 1.. = std::mem::take(&mut self.amount) {
            let mut used = self.quota.used();
            used.total -= amount;
            match used.by_client.get_mut(&self.client) {
                Some(own) if *own > amount => *own -= amount,
                _ => drop(used.by_client.remove(&self.client)),
            }
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.release();
    }
}
