//! `proxy mcp`: standing between an MCP server and its clients. The [`broker`] decides and records, for [`stdio`] and for the [`gateway`].

mod broker;
mod calls;
mod catalog;
mod gateway;
mod listing;
mod message;
mod peer;
mod stdio;

use std::{ffi::OsString, path::PathBuf};

use anyhow::{Context, Result};
use reqwest::Url;

use self::{broker::Broker, catalog::Catalog};
use super::{Keeper, Terms, opening::Opening, upstream::web_address, visitors::Visitors};
use crate::{Exit, options::Options};

/// The `source` of its events.
const SOURCE: &str = "counterfoil proxy mcp";

#[derive(clap::Args)]
pub struct Args {
    /// A server that speaks Streamable HTTP, in place of a command. No other address is reached, whatever a redirect says
    #[arg(long, value_name = "URL", value_parser = web_address)]
    to: Option<Url>,
    /// With --to, where clients reach the proxy
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7423")]
    listen: String,
    #[command(flatten)]
    visitors: Visitors,
    /// Keep the tools' descriptions in this file, so that a change between two runs is recorded too
    #[arg(long, value_name = "FILE")]
    known_tools: Option<PathBuf>,
    #[command(flatten)]
    terms: Terms,
    /// The server's command, after --
    #[arg(last = true, value_name = "SERVER", required_unless_present = "to")]
    #[arg(conflicts_with_all = ["to", "listen", "allow_host", "allow_origin"])]
    server: Vec<OsString>,
}

pub async fn run(args: Args, options: &Options) -> Result<Exit> {
    let Args { to, listen, visitors, known_tools, terms, server } = args;
    let mut keeper = Keeper::new(terms, options)?;
    keeper.opening.iter_mut().filter(|_| to.is_some()).for_each(Opening::share);
    let (broker, outbox) = Broker::new(keeper, Catalog::open(known_tools)?);
    if let Some(to) = to {
        return gateway::run(broker, outbox, to, &listen, visitors).await;
    }
    let (program, arguments) = server.split_first().context("give the server's command after --")?;
    stdio::run(broker, outbox, program, arguments).await
}
