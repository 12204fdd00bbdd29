//! Finding goals by what their events say. The write path keeps no index for this. A goal is summed up when a search first
//! meets it, and again if it has grown since.

use std::{collections::BTreeSet, sync::Arc};

use counterfoil_audit::matches;
use counterfoil_forest::{self as forest, Table};
use counterfoil_proto::ledger::{Goal, ListGoalsRequest, ListGoalsResponse, Phase, Summary};
use serde::{Deserialize, Serialize};
use tonic::Status;

use super::judged::{room_for, tree};
use crate::Ledger;

/// Birth → a [`Digest`] in JSON. Any row may be lost.
const DIGESTS: Table = Table::small(b'U');
/// A page ends early once so many events have been read for it.
const EVENTS_READ: u32 = 500_000;

#[derive(Serialize, Deserialize)]
struct Digest {
    events: u32,
    summary: Summary,
    agents: BTreeSet<String>,
    tools: BTreeSet<String>,
}

impl Digest {
    fn fits(&self, request: &ListGoalsRequest) -> bool {
        let has = |names: &BTreeSet<String>, pattern: &str| {
            pattern.is_empty() || names.iter().any(|name| matches(pattern, name))
        };
        (request.person.is_empty() || request.person == self.summary.person)
            && (request.state() == Phase::Unspecified || request.state == self.summary.state)
            && has(&self.agents, &request.agent)
            && has(&self.tools, &request.tool)
    }
}

pub(super) fn is_search(request: &ListGoalsRequest) -> bool {
    let ListGoalsRequest { person, agent, tool, .. } = request;
    request.with_summary
        || request.state() != Phase::Unspecified
        || [person, agent, tool].iter().any(|text| !text.is_empty())
}

impl Ledger {
    /// Those of one page's `goals` that fit `request`, with their summaries.
    pub(super) async fn search(
        self: &Arc<Self>,
        request: &ListGoalsRequest,
        goals: Vec<(forest::Goal, Goal)>,
        mut next_page_token: String,
    ) -> Result<ListGoalsResponse, Status> {
        let births: Vec<u64> = goals.iter().map(|(found, _)| found.birth).collect();
        let rows =
            self.with(move |_, forest| births.iter().map(|birth| forest.get(DIGESTS, &birth.to_be_bytes())).collect());
        let (rows, mut fitting, mut fresh, mut read): (Vec<_>, _, _, u32) = (rows.await?, Vec::new(), Vec::new(), 0);
        for ((found, goal), row) in goals.into_iter().zip(rows) {
            let known = row.and_then(|row| serde_json::from_slice::<Digest>(&row).ok());
            let digest = match known.filter(|digest| digest.events == goal.events) {
                Some(digest) => digest,
                None if read > EVENTS_READ => {
                    next_page_token = found.page_token();
                    break;
                }
                None => {
                    read += goal.events;
                    let digest = self.digest(found.birth, goal.events).await?;
                    fresh.extend(serde_json::to_vec(&digest).map(|row| (found.birth, row)));
                    digest
                }
            };
            fitting.extend(digest.fits(request).then_some(Goal { summary: Some(digest.summary), ..goal }));
        }
        if !fresh.is_empty() {
            let saved = self.with(move |_, forest| {
                let mut batch = forest.batch();
                fresh.iter().for_each(|(birth, row)| batch.put(DIGESTS, &birth.to_be_bytes(), row));
                forest.write(batch)
            });
            // The answer stands even if the disk is full.
            drop(saved.await);
        }
        Ok(ListGoalsResponse { goals: fitting, next_page_token })
    }

    async fn digest(self: &Arc<Self>, birth: u64, events: u32) -> Result<Digest, Status> {
        let room = room_for(events).await?;
        self.with(move |_, forest| {
            let ((tree, _), _room) = (tree(forest, birth, events)?, room);
            let owned = |names: BTreeSet<&str>| names.into_iter().map(str::to_owned).collect();
            Ok(Digest {
                events,
                summary: tree.summary(),
                agents: owned(tree.agents().collect()),
                tools: owned(tree.tools().collect()),
            })
        })
        .await
    }
}
