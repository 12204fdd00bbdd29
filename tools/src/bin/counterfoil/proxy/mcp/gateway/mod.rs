//! The transport over Streamable HTTP: listening for any number of clients, in front of one remote server.

mod exchange;
mod front;
mod headers;
mod reply;
mod server;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, atomic::AtomicU64},
    time::Duration,
};

use anyhow::{Context, Result};
use axum::{Router, serve::ListenerExt};
use counterfoil_proto::event::Outcome;
use reqwest::Url;
use tokio::{
    net::TcpListener,
    sync::{Semaphore, mpsc, oneshot},
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{
    exchange::{Cursor, Exchange, Resumed},
    server::Server,
};
use super::{
    broker::{Broker, Outbox},
    calls::OPEN,
};
use crate::{
    Exit,
    proxy::{MESSAGE_BYTES, signalled, visitors::Visitors, warn},
};

/// How long each of the last steps may take.
const PATIENCE: Duration = Duration::from_secs(5);
const ENDING: &str = "Counterfoil cancelled this call, because the gateway is shutting down.";

struct Gateway {
    broker: Arc<Broker>,
    server: Server,
    visitors: Visitors,
    /// One for each HTTP request that may be served at a time.
    seats: Arc<Semaphore>,
    /// One for each byte of the requests that are being read, decided on or sent.
    room: Arc<Semaphore>,
    numbers: AtomicU64,
    /// The requests whose streams the server has closed, for their clients to resume.
    interrupted: Mutex<HashMap<Cursor, oneshot::Sender<Resumed>>>,
    /// What must be done before the gateway ends: decisions, and its own cancellations.
    unfinished: TaskTracker,
    ending: CancellationToken,
}

pub async fn run(broker: Arc<Broker>, mut outbox: Outbox, to: Url, listen: &str, visitors: Visitors) -> Result<Exit> {
    let (server, signalled) = (Server::new(to)?, signalled()?);
    let listener = TcpListener::bind(listen)
        .await
        .with_context(|| format!("cannot listen on {listen}; give another address with --listen"))?;
    let address = listener.local_addr()?;
    if !address.ip().is_loopback() {
        warn(
            "whoever reaches this address can have calls recorded, and it has no TLS; put a proxy that authenticates in front",
        );
    }
    broker.calls().save_tasks_in(broker.keeper.tasks(&format!("mcp {}", server.url), Some(&address.to_string()))?);
    broker.home();
    println!("listening on http://{address}");

    let (seats, room) = (Semaphore::new(OPEN).into(), Semaphore::new(4 * MESSAGE_BYTES).into());
    let (numbers, interrupted, unfinished, ending) = Default::default();
    let gateway = Arc::new(Gateway { broker, server, visitors, seats, room, numbers, interrupted, unfinished, ending });
    let own = gateway.clone();
    gateway.broker.take_over(move |headers, is_modern| own.peer(headers, is_modern, mpsc::unbounded_channel().0));
    let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
    let served = axum::serve(listener, Router::new().fallback(front::serve).with_state(gateway.clone()));
    let served = tokio::spawn(served.with_graceful_shutdown(gateway.ending.clone().cancelled_owned()).into_future());
    let speak = async {
        while let Some(own) = outbox.recv().await {
            Exchange::speak(&gateway, own);
        }
    };
    tokio::select! { () = speak => (), () = signalled => () }

    let broker = &gateway.broker;
    gateway.seats.close();
    broker.calls().withdraw_all();
    broker.calls().interrupt_all(ENDING);
    while let Ok(own) = outbox.try_recv() {
        Exchange::speak(&gateway, own);
    }
    gateway.ending.cancel();
    gateway.unfinished.close();
    drop(timeout(PATIENCE, async { tokio::join!(gateway.unfinished.wait(), served) }).await);
    broker.finish(Outcome::Cancelled, ENDING);
    broker.keeper.close(PATIENCE).await?;
    Ok(Exit::Fine)
}
