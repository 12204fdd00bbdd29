//! What an incident's extracts disclose: checking a choice, and showing what it comes to.

use std::collections::BTreeSet;

use counterfoil_extract::{Chosen, Statement};
use counterfoil_forest::Goal;
use counterfoil_proto::{
    Timestamp,
    event::Entry,
    ledger::{Disclosure, GoalContent, PreviewExtractRequest, PreviewExtractResponse},
};

use super::{
    Custody, Named,
    extract::{all_entries, unmade},
};
use crate::{Cause, RequestError};

impl Custody {
    /// The first `size` events of `goal`, and which of their content is chosen.
    pub(super) async fn choose(
        &self,
        goal: Goal,
        size: u64,
        (stated, now): (&Statement, Timestamp),
        disclosure: &Disclosure,
    ) -> Result<(Vec<Entry>, Chosen), RequestError> {
        let (id, groups) = (Named::of(&goal).id, self.reader.groups.clone());
        let read =
            self.replica.with(move |replica, forest| all_entries(replica, forest, &groups, &goal, 0..size, false));
        let (entries, stated, disclosure) = (read.await?, stated.clone(), disclosure.clone());
        let choose = move || Chosen::new(&id, &entries, &stated, now, &disclosure).map(|chosen| (entries, chosen));
        self.replica.scheduler.blocking(move || choose().map_err(unmade)).await
    }

    /// The content of `goals` that is chosen as they stand now. Each field that is named must be among it.
    pub(super) async fn survey(
        &self,
        goals: &[Named],
        stated: &Statement,
        disclosure: &Disclosure,
    ) -> Result<Vec<GoalContent>, RequestError> {
        let mut all = Vec::new();
        for Named { id, key } in goals {
            let goal = self.reader.find(&key.exact()).await?;
            let tree_id = goal.tree_id;
            let size = self.replica.with_goal(*key, move |_, forest| forest.tree(tree_id).size()).await?;
            let (entries, chosen) =
                self.choose(goal, size, (stated, self.replica.clock.timestamp()), disclosure).await?;
            let preview = self.replica.scheduler.blocking(move || Ok::<_, RequestError>(chosen.preview(&entries)));
            all.push(GoalContent { goal: id.clone(), events: preview.await? });
        }
        let fields = all.iter().flat_map(|goal| &goal.events).flat_map(|event| &event.fields);
        let found: BTreeSet<&String> = fields.map(|field| &field.name).collect();
        match disclosure.fields.iter().find(|name| !disclosure.withhold_content && !found.contains(name)) {
            Some(name) => Err(Cause::Invalid.with(format!(
                "fields: the chosen branches have no content named {:?}. A preview that names no fields shows those that they have",
                format!("{name:.256}")
            ))),
            None => Ok(all),
        }
    }

    /// All the parts of the answer as one.
    pub(crate) async fn preview_extract(
        &self,
        PreviewExtractRequest { goals, incident_file, disclosure }: PreviewExtractRequest,
    ) -> Result<PreviewExtractResponse, RequestError> {
        let (stated, _alone) = (self.statement(&incident_file)?, self.issuing.lock().await);
        let (known, goals, choice) = self.look_up_incident(&goals, &stated, disclosure).await?;
        let disclosure = choice.or(known.disclosure).unwrap_or_default();
        Ok(PreviewExtractResponse {
            goals: self.survey(&goals, &stated, &disclosure).await?,
            disclosure: Some(disclosure),
        })
    }
}
