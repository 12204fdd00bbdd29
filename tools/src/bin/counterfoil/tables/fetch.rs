//! Reading a goal from the ledger for its rows.

use anyhow::{Context, Result, bail, ensure};
use counterfoil::{Error, Ledger};
use counterfoil_proto::{
    event::{Absence, Entry, content::Value},
    ledger::{Finding, GetTreeResponse, Goal, ListEventsRequest, Score},
    time,
};
use counterfoil_record::{Fields, read_record};
use counterfoil_rules::GoalState;
use counterfoil_views::Judged;

const PAGE_SIZE: usize = 1000;

/// A goal as `show` has it.
pub struct Fetched {
    pub listed: Goal,
    pub group: String,
    /// From the records alone, since `GetTree` only counts model calls.
    pub judged: Judged,
    /// These two are the ledger's, since it has the content on which some findings rest.
    pub findings: Vec<Finding>,
    pub score: Score,
}

async fn entries(ledger: &Ledger, request: ListEventsRequest) -> Result<(Vec<Entry>, String)> {
    let page = ledger.rpc().list_events(request).await.map_err(Error::from)?.into_inner();
    Ok((page.entries, page.next_page_token))
}

impl Fetched {
    /// Reads the goal with this `key`, and none of its content.
    pub async fn get(ledger: &Ledger, key: &str) -> Result<Self> {
        // Judged as of before the ledger's answer, a grace period that ends in between is still seen to be running.
        let now = time::now();
        let GetTreeResponse { goal, score, mut findings, unknown, .. } = ledger.tree(key, "").await?;
        let (listed, mut state) = (goal.unwrap_or_default(), GoalState::new(Default::default()));
        let (no_content, mut page_token) = (|_| Fields::new(), String::new());
        while state.size() < listed.events {
            let (goal, page_size) = (key.to_owned(), PAGE_SIZE as u32);
            let request =
                ListEventsRequest { goal, page_size, page_token, withhold_content: true, ..Default::default() };
            let (page, next) = entries(ledger, request).await?;
            ensure!(
                page.first().map(Entry::index) == Some(state.size()),
                "the ledger lists other events than it judged"
            );
            for entry in page.iter().take_while(|entry| entry.index() < listed.events) {
                state.push(read_record(&entry.record)?, &no_content);
            }
            page_token = next;
        }
        findings.extend(unknown);
        let judged = state.judge(now, &no_content).into();
        Ok(Self { listed, group: state.group().to_owned(), judged, findings, score: score.unwrap_or_default() })
    }

    /// Gives `take` the index, the name and the text of each field of the events at `indexes`, a page at a time. The ledger records
    /// that as a disclosure.
    pub async fn read_content(
        &self,
        ledger: &Ledger,
        mut indexes: &[u32],
        mut take: impl FnMut(u32, &str, &str) -> Result<()>,
    ) -> Result<()> {
        while !indexes.is_empty() {
            let asked = indexes[..indexes.len().min(PAGE_SIZE)].to_vec();
            let request = ListEventsRequest { goal: self.listed.key.clone(), indexes: asked, ..Default::default() };
            let (page, _) = entries(ledger, request).await?;
            let given: Vec<u32> = page.iter().map(Entry::index).collect();
            let rest = indexes.strip_prefix(&given[..]).filter(|_| !given.is_empty());
            indexes = rest.context("the ledger gave other events than were asked for")?;
            for (entry, field) in page.iter().flat_map(|entry| entry.content.iter().map(move |field| (entry, field))) {
                match &field.value {
                    Some(Value::Text(text)) => take(entry.index(), &field.name, text)?,
                    Some(Value::Absent(why)) if *why == i32::from(Absence::Withheld) => {
                        bail!("the ledger withholds content from you; leave out --content, or use a role that sees it")
                    }
                    _ => (),
                }
            }
        }
        Ok(())
    }
}
