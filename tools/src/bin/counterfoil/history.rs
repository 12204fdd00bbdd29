//! `ceilings history`: the events of the goal in which the ledger records each change of its limits.

use std::io::Write;

use anyhow::{Result, bail};
use counterfoil::Error;
use counterfoil_proto::{
    event::{content::Value, event::Kind},
    ledger::ListEventsRequest,
};
use counterfoil_tlog::GoalKey;
use counterfoil_views::{directive_in_words, group_in_words};
use tonic::Code;

use crate::{
    Exit,
    options::Options,
    output::{self, json_line, table},
};

#[derive(clap::Args)]
pub struct Args {
    /// The changes for this group of writers [default: those for all groups]
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    group: Option<String>,
    /// Print the entries as JSON Lines, each with all that it set
    #[arg(long)]
    json: bool,
}

pub async fn run(Args { group, json }: Args, options: &Options) -> Result<Exit> {
    let (ledger, mut out, mut rows) = (options.ledger().await?, output::stdout(), Vec::new());
    let suffix = group.as_ref().map(|group| format!(":{group}")).unwrap_or_default();
    let mut request = ListEventsRequest { goal: format!("{}limits{suffix}", GoalKey::PREFIX), ..Default::default() };
    loop {
        let page = match ledger.rpc().list_events(request.clone()).await {
            Err(status) if status.code() == Code::NotFound => {
                let whose = group_in_words(&group.unwrap_or_default());
                bail!("the limits for {whose} have never been changed, or you are limited to other groups")
            }
            page => page.map_err(Error::from)?.into_inner(),
        };
        for entry in &page.entries {
            // The goal also records who has read its reasons.
            let Some(event) = &entry.event else { continue };
            let Some(Kind::Directive(directive)) = &event.kind else { continue };
            let reason = entry.content.iter().find(|field| field.name == "reason").map(|field| match &field.value {
                Some(Value::Text(text)) => text.clone(),
                _ => "(withheld or erased)".into(),
            });
            if json {
                json_line(&mut out, entry)?;
            } else {
                let (index, time) = (format!("#{}", entry.index()), output::moment(event.time));
                rows.push([index, time, directive_in_words(directive), reason.unwrap_or_default()]);
            }
        }
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            break;
        }
    }
    if !json {
        table(&mut out, ["", "TIME", "CHANGE", "REASON"], rows.into_iter())?;
    }
    out.flush()?;
    Ok(Exit::Fine)
}
