//! The handoffs that wait for a run to take them up.

use std::collections::{HashMap, HashSet, VecDeque};

use counterfoil_proto::{Timestamp, ledger::Inference, time::to_nanos};

/// So many waiting handoffs to one agent are looked at for each run.
const COMPARED: usize = 64;
/// By so many nanoseconds a run may seem to begin before the handoff that names it, if its clock is another.
const SKEW: u64 = 250_000_000;

/// The run, call or workflow that several runs lie in. `None` is the top of the goal.
pub(crate) type Circle = Option<usize>;

#[derive(Clone, Copy)]
pub(crate) struct Offer {
    pub handoff: usize,
    /// Which of the handoff's targets it is.
    pub target: usize,
    pub giver: usize,
    pub time: Timestamp,
}

#[derive(Default)]
pub(crate) struct Offers {
    /// By the agent's name. The empty one stands for whoever runs next.
    waiting: HashMap<(Circle, String), VecDeque<Offer>>,
    taken: HashSet<(usize, usize)>,
    /// For each giver, the last of its handoffs that was taken up.
    followed: HashMap<usize, usize>,
}

/// A name as it is spelt inside a tool's name.
pub(crate) fn plain(name: &str) -> String {
    name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "_")
}

impl Offers {
    pub fn add(&mut self, circle: Circle, name: &str, offer: Offer) {
        self.waiting.entry((circle, plain(name))).or_default().push_back(offer);
    }

    /// The handoff to a run that began at `start` and goes by one of `names`, or else one that names nobody.
    pub fn take(&mut self, circle: Circle, names: &[&str], start: Timestamp) -> Option<(Offer, Inference)> {
        let named = names.iter().find_map(|name| self.choose((circle, plain(name)), start, SKEW));
        let unnamed = || Some((self.choose((circle, String::new()), start, 0)?, Inference::Time));
        let (offer, how) = named.map(|offer| (offer, Inference::Name)).or_else(unnamed)?;
        self.taken.insert((offer.handoff, offer.target));
        self.followed.insert(offer.giver, offer.handoff);
        Some((offer, how))
    }

    /// The giver that has waited longest, and of its handoffs the last: an agent may change its mind. So a handoff whose
    /// giver has been followed elsewhere comes after all others, and one that names nobody then no longer counts.
    fn choose(&mut self, key: (Circle, String), start: Timestamp, skew: u64) -> Option<Offer> {
        let is_overtaken = |it: &Offer| self.followed.get(&it.giver).is_some_and(|handoff| *handoff != it.handoff);
        let is_gone =
            |it: &Offer| self.taken.contains(&(it.handoff, it.target)) || key.1.is_empty() && is_overtaken(it);
        let waiting = self.waiting.get_mut(&key)?;
        while waiting.front().is_some_and(|it| is_gone(it) || is_overtaken(it) && waiting.len() > COMPARED) {
            waiting.pop_front();
        }
        let open = || {
            waiting
                .iter()
                .take(COMPARED)
                .filter(|it| !is_gone(it) && to_nanos(&it.time) <= to_nanos(&start).saturating_add(skew))
        };
        let rank = |it: &Offer| (it.time > start, is_overtaken(it));
        let first = open().min_by_key(|it| (rank(it), it.time))?;
        open().filter(|it| it.giver == first.giver && rank(it) == rank(first)).max_by_key(|it| it.time).copied()
    }
}
