//! A relay on loopback in front of the object store of `AWS_ENDPOINT`, which makes that seem far away and counts the reads of packs.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use bytes::BytesMut;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    runtime::Runtime,
    sync::mpsc,
    time::{Instant, sleep_until},
};

/// What it adds to a round trip.
pub const DISTANCE: Duration = Duration::from_millis(30);

pub struct Relay {
    pub url: String,
    pack_reads: Arc<AtomicU64>,
    /// Its own, since the load's thread waits for the ledger to start. Only `drop` takes it.
    runtime: Option<Runtime>,
}

impl Relay {
    pub fn start() -> Result<Self> {
        let endpoint = std::env::var("AWS_ENDPOINT").ok().and_then(|it| Some(it.strip_prefix("http://")?.to_owned()));
        let store = endpoint.context("this needs a store whose AWS_ENDPOINT is http://HOST:PORT")?;
        let (listener, pack_reads) = (std::net::TcpListener::bind("127.0.0.1:0")?, Arc::<AtomicU64>::default());
        let (url, reads) = (format!("http://{}", listener.local_addr()?), pack_reads.clone());
        listener.set_nonblocking(true)?;
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        runtime.spawn(accept(listener, store, reads));
        Ok(Self { url, pack_reads, runtime: Some(runtime) })
    }

    pub fn pack_reads(&self) -> u64 {
        self.pack_reads.load(Ordering::SeqCst)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

async fn accept(listener: std::net::TcpListener, store: String, pack_reads: Arc<AtomicU64>) -> Result<()> {
    let listener = TcpListener::from_std(listener)?;
    loop {
        let (near, far) = (listener.accept().await?.0, TcpStream::connect(&store).await?);
        near.set_nodelay(true).and(far.set_nodelay(true))?;
        let ((from_near, to_near), (from_far, to_far)) = (near.into_split(), far.into_split());
        tokio::spawn(pass(from_near, to_far, pack_reads.clone()));
        tokio::spawn(pass(from_far, to_near, Arc::default()));
    }
}

/// Passes all on, half of the distance later.
async fn pass(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, pack_reads: Arc<AtomicU64>) -> Result<()> {
    let (sender, mut on_the_way) = mpsc::unbounded_channel::<(Instant, BytesMut)>();
    tokio::spawn(async move {
        while let Some((due, bytes)) = on_the_way.recv().await {
            sleep_until(due).await;
            to.write_all(&bytes).await?;
        }
        anyhow::Ok(())
    });
    loop {
        let mut bytes = BytesMut::with_capacity(64 << 10);
        if from.read_buf(&mut bytes).await? == 0 {
            return Ok(());
        }
        let first_line = bytes.strip_prefix(b"GET ").and_then(|rest| rest.split(|byte| *byte == b' ').next());
        let is_for_a_pack = first_line.is_some_and(|path| String::from_utf8_lossy(path).contains("/packs/"));
        pack_reads.fetch_add(is_for_a_pack.into(), Ordering::SeqCst);
        sender.send((Instant::now() + DISTANCE / 2, bytes))?;
    }
}
