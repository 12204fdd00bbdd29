//! `proxy a2a`: standing in front of one remote agent, in the JSON-RPC binding of A2A 1.0.

mod artifacts;
mod card;
mod follow;
mod front;
mod payload;
mod relay;
mod remote;
mod saved;
mod search;
mod task;

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail};
use axum::serve::ListenerExt;
use card::Keys;
use front::Front;
use remote::Remote;
use reqwest::Url;
use tokio::net::TcpListener;

use super::{Keeper, Terms, saved::TAKEOVER, signalled, upstream::web_address, warn};
use crate::{Exit, options::Options, output::count};

const LAST_FLUSH: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// The agent. No other address is reached, whatever its card or a redirect says
    #[arg(long, value_name = "URL", value_parser = web_address)]
    to: Url,
    /// Public keys that may sign its card, in PEM or as JSON Web Keys. Without any, it is recorded as not verified
    #[arg(long, value_name = "FILE")]
    keys: Vec<PathBuf>,
    /// Where clients reach the proxy
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7422")]
    listen: String,
    /// The address to put in the card, if there is another proxy in front of this one
    #[arg(long, value_name = "URL", value_parser = web_address)]
    public_url: Option<Url>,
    #[command(flatten)]
    terms: Terms,
}

pub async fn run(args: Args, options: &Options) -> Result<Exit> {
    let Args { to, keys, listen, public_url, terms } = args;
    let (keys, keeper, signalled) = (Keys::read(&keys)?, Keeper::new(terms, options)?, signalled()?);
    if keys.is_empty() && keeper.terms.enforce {
        bail!("the ledger denies every handover to an agent whose card is not verified; give --keys FILE");
    } else if keys.is_empty() {
        warn("with no --keys, each task raises the finding identity-unverified");
    }
    let remote = Remote::new(to.clone(), keys)?;
    if let Some(doubt) = &remote.known().await?.doubt {
        bail!("{doubt}");
    }
    let listener = TcpListener::bind(&listen)
        .await
        .with_context(|| format!("cannot listen on {listen}; give another address with --listen"))?;
    let address = listener.local_addr()?.to_string();
    let folder = keeper.tasks(&format!("a2a {to}"), Some(&address))?;
    println!("listening on http://{address}");
    if keeper.terms.goal.is_none() {
        warn(format_args!("tasks that name no goal are recorded in the goal {}", keeper.home.goal));
    }

    let front = Front::new(keeper, remote, public_url.map(String::from), folder);
    front.take_over();
    let take_over = async {
        loop {
            tokio::time::sleep(TAKEOVER).await;
            front.take_over();
        }
    };
    tokio::spawn(front.clone().confirm_stop());
    let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
    tokio::select! {
        served = axum::serve(listener, front.clone().routes()) => served?,
        () = signalled => (),
        () = take_over => (),
    }
    if let open @ 1.. = front.open_tasks() {
        let fate = if front.folder.is_some() { "the next proxy will follow" } else { "no stop will reach now" };
        warn(format_args!("{} left unfinished, which {fate}", count(open as u64, "task")));
    }
    front.folder.iter().for_each(|folder| folder.close());
    if !front.has_open_task_at_home() {
        front.keeper.close_unnamed_goal();
    }
    front.keeper.close(LAST_FLUSH).await?;
    Ok(Exit::Fine)
}
