//! `events`: printing a goal's entries, to the last page.

use std::io::Write;

use anyhow::{Result, ensure};
use counterfoil::Error;
use counterfoil_proto::ledger::ListEventsRequest;

use crate::{
    Exit,
    options::Options,
    output::{self, json_line},
};

const PAGE_SIZE: u32 = 1000;

#[derive(clap::Args)]
pub struct Args {
    /// The goal's id or key
    goal: String,
    /// Only the event at this index, counted from 0
    #[arg(value_parser = crate::input::parse_index)]
    index: Option<u32>,
    /// Leave all content out
    #[arg(long)]
    withhold_content: bool,
}

pub async fn run(args: Args, options: &Options) -> Result<Exit> {
    let (mut rpc, mut out) = (options.ledger().await?.rpc(), output::stdout());
    let mut request = ListEventsRequest {
        indexes: Vec::new(),
        goal: args.goal,
        page_size: if args.index.is_some() { 1 } else { PAGE_SIZE },
        page_token: String::new(),
        start: args.index.unwrap_or(0),
        withhold_content: args.withhold_content,
    };
    loop {
        let page = rpc.list_events(request.clone()).await.map_err(Error::from)?.into_inner();
        ensure!(!page.entries.is_empty(), "the goal has no event {}; they are counted from 0", request.start);
        page.entries.iter().try_for_each(|entry| json_line(&mut out, entry))?;
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() || args.index.is_some() {
            out.flush()?;
            return Ok(Exit::Fine);
        }
    }
}
