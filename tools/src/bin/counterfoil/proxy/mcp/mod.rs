//! `proxy mcp`: starting a stdio server, standing between it and its client, and ending as it does.

mod calls;
mod message;
mod session;

use std::{
    ffi::OsString,
    os::unix::process::ExitStatusExt,
    pin::pin,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use anyhow::{Context, Result};
use counterfoil_proto::event::Outcome;
use futures_util::FutureExt;
use rustix::process::{Pid, Signal, kill_process};
use session::Session;
use tokio::{
    io::{AsyncWrite, AsyncWriteExt, BufReader, stdin, stdout},
    process::{Child, Command},
    sync::mpsc,
    task::{LocalSet, spawn_local},
    time::timeout,
};

use super::{Keeper, Terms, signalled, warn};
use crate::{
    Verdict,
    options::{CREDENTIALS, Options},
    output::count,
};

/// How long the last steps may each take. Clients kill a server two seconds after SIGTERM.
const HURRY: Duration = Duration::from_millis(600);
/// The same, where no signal has come.
const PATIENCE: Duration = Duration::from_secs(6);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    terms: Terms,
    /// The server's command, after --
    #[arg(required = true, last = true, value_name = "SERVER")]
    server: Vec<OsString>,
}

/// Exits with the server's status, or with 2 if the proxy could not do its job.
pub async fn run(args: Args, options: &Options) -> Result<Verdict> {
    let (keeper, signalled) = (Keeper::new(args.terms, options)?, signalled()?);
    let mut command = Command::new(&args.server[0]);
    command.args(&args.server[1..]).stdin(Stdio::piped()).stdout(Stdio::piped());
    // The server is what is being watched, and must not write as the proxy.
    CREDENTIALS.iter().for_each(|name| _ = command.env_remove(name));
    let server = command.spawn().with_context(|| format!("cannot start {}", args.server[0].display()))?;
    // A read of standard input cannot be called off, and would keep the runtime from ending.
    std::process::exit(match LocalSet::new().run_until(serve(keeper, server, signalled)).await {
        Ok(status) => status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)),
        Err(error) => {
            warn(format_args!("{error:#}"));
            2
        }
    })
}

async fn serve(keeper: Keeper, mut server: Child, signalled: impl Future<Output = ()>) -> Result<ExitStatus> {
    let (input, output) = server.stdin.take().zip(server.stdout.take()).context("the server has no pipes")?;
    let ((to_server, for_server), (to_client, for_client)) = (mpsc::channel(16), mpsc::channel(16));
    let (session, signalled) = (Session::new(keeper, to_server, to_client), signalled.shared());
    spawn_local(write(for_server, input));
    let written = spawn_local(write(for_client, stdout()));

    let mut has_client_left = false;
    let mut answers = pin!(session.read_server(BufReader::new(output)).fuse());
    let requests = async {
        session.read_client(BufReader::new(stdin())).await?;
        has_client_left = true;
        drop(timeout(PATIENCE, session.settled()).await);
        drop(session.to_server.send(Vec::new()).await);
        std::future::pending().await
    };
    // The server's own children may keep its output open.
    let gone = async {
        drop(server.wait().await);
        tokio::time::sleep(HURRY).await;
    };
    let (passed, is_signalled) = tokio::select! {
        passed = requests => (passed, false),
        passed = &mut answers => (passed, false),
        () = gone => (Ok(()), false),
        () = signalled.clone() => (Ok(()), true),
    };
    let status = tokio::select! {
        status = end(&mut server, is_signalled || passed.is_err()) => status,
        never = answers.then(|_| std::future::pending()) => never,
    };

    session.withdraw().await;
    let outcome = if has_client_left || is_signalled { Outcome::Cancelled } else { Outcome::Failed };
    if let open @ 1.. = session.calls.borrow_mut().abandon(outcome) {
        warn(format_args!("the server left {} unfinished; the record keeps that open", count(open as u64, "task")));
    }
    let delivered = async {
        drop(session.to_client.send(Vec::new()).await);
        drop(written.await);
    };
    let flushed = async { tokio::join!(delivered, session.keeper.client.close(PATIENCE)) };
    tokio::select! { _ = timeout(PATIENCE, flushed) => (), () = signalled => () }
    session.keeper.close(HURRY).await?;
    passed.and(status)
}

async fn end(server: &mut Child, is_urgent: bool) -> Result<ExitStatus> {
    if !is_urgent && let Ok(status) = timeout(HURRY, server.wait()).await {
        return Ok(status?);
    }
    if let Some(process) = server.id().and_then(|id| Pid::from_raw(id as i32)) {
        kill_process(process, Signal::TERM)?;
    }
    if timeout(HURRY, server.wait()).await.is_err() {
        server.kill().await?;
    }
    Ok(server.wait().await?)
}

/// Writes until an empty line comes, or the reader has gone.
async fn write(mut lines: mpsc::Receiver<Vec<u8>>, mut to: impl AsyncWrite + Unpin) -> std::io::Result<()> {
    while let Some(line) = lines.recv().await.filter(|line| !line.is_empty()) {
        to.write_all(&line).await?;
        to.flush().await?;
    }
    Ok(())
}
