//! The rules, one family to a file.
//!
//! Most are checked as a tree takes an event, and a request is tried against the same functions. The rest are surveyed when
//! a goal is judged: those about what is missing, and those that read only what no later event can take back, such as the
//! peak of a budget or the first report of an end.

pub(crate) mod approvals;
mod approvers;
pub(crate) mod attempt;
pub(crate) mod budgets;
mod capabilities;
pub(crate) mod ceilings;
pub(crate) mod conflicts;
mod contacts;
mod contracts;
mod ending;
mod handovers;
pub(crate) mod identity;
pub(crate) mod needs;
mod permission;
pub(crate) mod retries;
pub(crate) mod stops;
mod uncounted;
mod unread;

use counterfoil_proto::Timestamp;

use crate::tree::{Found, Tree};

/// All that a tree shows.
pub(crate) struct Survey {
    pub found: Vec<Found>,
    /// By item, what became of the work that a stop met.
    pub meetings: stops::Meetings,
}

impl Tree {
    /// `now` tells whether a stop's grace period is over.
    pub(crate) fn survey(&self, now: Timestamp) -> Survey {
        let mut survey = self.survey_breaches(now);
        for (item, doubts) in &self.doubts {
            survey.found.extend(doubts.iter().map(|doubt| Found::new(*item, doubt.clone())));
        }
        self.survey_unknown_scopes(&mut survey.found);
        self.survey_unread(&mut survey.found);
        self.survey_unpriced(&mut survey.found);
        self.survey_uncounted(&mut survey.found);
        survey
    }

    /// The same, without the checks that can only raise doubts.
    pub(crate) fn survey_breaches(&self, now: Timestamp) -> Survey {
        let mut found = self.breaches.clone();
        self.survey_messages(&mut found);
        self.survey_budgets(&mut found);
        self.survey_approvers(&mut found);
        self.survey_identities(&mut found);
        self.survey_ending(&mut found);
        Survey { meetings: self.survey_stops(now, &mut found), found }
    }
}
