//! The transport over standard input and output: starting a server, standing between it and its client, and ending as it does.

use std::{
    ffi::OsString,
    os::unix::process::ExitStatusExt,
    pin::pin,
    process::{ExitStatus, Stdio},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use counterfoil_proto::event::Outcome;
use futures_util::FutureExt;
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, stdin, stdout},
    process::{Child, Command},
    sync::mpsc,
    time::timeout,
};
use tokio_util::task::TaskTracker;

use super::{
    broker::{Broker, Decision, Forward, Outbox, Refusal, Request},
    message::{Message, is_batch},
    peer::{Channel, Peer},
};
use crate::{
    Exit,
    options::CREDENTIALS,
    proxy::{MESSAGE_BYTES, signalled, warn},
};

/// How long the last steps may each take. Clients kill a server two seconds after SIGTERM.
const HURRY: Duration = Duration::from_millis(600);
/// The same, where no signal has come.
const PATIENCE: Duration = Duration::from_secs(6);
const SPOOL: &str = "COUNTERFOIL_SPOOL";
/// The requests that a client may make before the server is ready for others.
const HANDSHAKE: [&str; 3] = ["initialize", "server/discover", "ping"];

struct Pipes {
    broker: Arc<Broker>,
    client: Peer,
    /// An empty line closes that side.
    to_server: mpsc::Sender<Vec<u8>>,
    to_client: mpsc::Sender<Vec<u8>>,
    /// The requests that wait for the ledger.
    undecided: TaskTracker,
}

/// Exits with the server's status, or with 2 if the proxy could not do its job.
pub async fn run(broker: Arc<Broker>, outbox: Outbox, program: &OsString, arguments: &[OsString]) -> Result<Exit> {
    let (mut command, signalled) = (Command::new(program), signalled()?);
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped());
    // The server is what is being watched, and must not write as the proxy.
    CREDENTIALS.iter().for_each(|name| _ = command.env_remove(name));
    command.env_remove("COUNTERFOIL_ACKS");
    if std::env::var_os(SPOOL).is_some_and(|spool| spool != "off") {
        command.env_remove(SPOOL);
    }
    // Otherwise any process of the same user could read the proxy's environment and memory, through `/proc` or `ptrace`.
    #[cfg(target_os = "linux")]
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)
        .context("cannot keep the server from reading the proxy's memory")?;
    let identity = format!("mcp {:?} {program:?} {arguments:?}", std::env::current_dir().unwrap_or_default());
    broker.calls().save_tasks_in(broker.keeper.tasks(&identity, None)?);
    let server = command.spawn().with_context(|| format!("cannot start {}", program.display()))?;
    // A read of standard input cannot be called off, and would keep the runtime from ending.
    std::process::exit(match serve(broker, outbox, server, signalled).await {
        Ok(status) => status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)),
        Err(error) => {
            warn(format_args!("{error:#}"));
            2
        }
    })
}

async fn serve(
    broker: Arc<Broker>,
    outbox: Outbox,
    mut server: Child,
    signalled: impl Future<Output = ()>,
) -> Result<ExitStatus> {
    let (input, output) = server.stdin.take().zip(server.stdout.take()).context("the server has no pipes")?;
    let ((to_server, for_server), (to_client, for_client)) = (mpsc::channel(16), mpsc::channel(16));
    let ((answers, own_answers), (credentials, is_accepted, headers)) = (mpsc::unbounded_channel(), Default::default());
    let client = Peer { channel: Channel::Stdio, credentials, is_accepted, headers, answers };
    let pipes = Arc::new(Pipes { broker: broker.clone(), client, to_server, to_client, undecided: TaskTracker::new() });
    tokio::spawn(interject(outbox, |(_, own, _)| own.line, pipes.to_server.clone()));
    tokio::spawn(interject(own_answers, |line| line, pipes.to_client.clone()));
    tokio::spawn(write(for_server, input));
    let (written, signalled) = (tokio::spawn(write(for_client, stdout())), signalled.shared());

    let mut has_client_left = false;
    let mut answers = pin!(pipes.read_server(BufReader::new(output)).fuse());
    let requests = async {
        pipes.read_client(BufReader::new(stdin())).await?;
        has_client_left = true;
        drop(timeout(PATIENCE, pipes.settled()).await);
        drop(pipes.to_server.send(Vec::new()).await);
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

    broker.calls().withdraw_all();
    pipes.undecided.close();
    drop(timeout(HURRY, pipes.undecided.wait()).await);
    let outcome = if has_client_left || is_signalled { Outcome::Cancelled } else { Outcome::Failed };
    broker.finish(outcome, "The server ended before it answered.");
    let delivered = async {
        // It queues behind the answers that the proxy has given itself.
        drop(pipes.client.answers.send(Vec::new()));
        drop(written.await);
    };
    let flushed = async { tokio::join!(delivered, broker.keeper.client.close(PATIENCE)) };
    tokio::select! { _ = timeout(PATIENCE, flushed) => (), () = signalled => () }
    broker.keeper.close(HURRY).await?;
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

/// Queues the proxy's `own` messages behind the lines that have passed. A peer that is blocked on its output takes no input, so
/// whoever reads that output must not wait here.
async fn interject<T>(mut own: mpsc::UnboundedReceiver<T>, line_of: fn(T) -> Vec<u8>, lines: mpsc::Sender<Vec<u8>>) {
    while let Some(message) = own.recv().await {
        drop(lines.send(line_of(message)).await);
    }
}

/// The next line with its end, or `None` after the last.
async fn next_line(from: &mut (impl AsyncBufRead + Unpin), side: &str) -> Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    let size = from.take(MESSAGE_BYTES as u64).read_until(b'\n', &mut line).await?;
    ensure!(size < MESSAGE_BYTES, "a message of the {side}'s is past the limit of {MESSAGE_BYTES} bytes");
    Ok((size > 0).then_some(line))
}

fn read(line: &[u8]) -> Result<Message<'_>, String> {
    // Some servers would take it for several lines.
    if line.trim_ascii().contains(&b'\r') {
        return Err("it has a carriage return inside".into());
    }
    Message::read(line)
}

impl Pipes {
    async fn read_server(&self, mut server: impl AsyncBufRead + Unpin) -> Result<()> {
        while let Some(line) = next_line(&mut server, "server").await? {
            let hear = |message| self.broker.hear_server(&self.client, &line, &message, None);
            match Message::read(&line).map_or(Forward::AsItIs, hear) {
                Forward::AsItIs => drop(self.to_client.send(line).await),
                Forward::Changed(json) => drop(self.to_client.send([&json[..], b"\n"].concat()).await),
                Forward::Nothing => (),
            }
        }
        Ok(())
    }

    /// Without `--enforce`, messages keep their order. With it, others pass a request that waits for the ledger.
    async fn read_client(self: &Arc<Self>, mut client: impl AsyncBufRead + Unpin) -> Result<()> {
        let mut is_ready = false;
        while let Some(line) = next_line(&mut client, "client").await? {
            let (id, heard) = match read(&line) {
                Ok(message) => {
                    let request = message.method.as_deref().filter(|_| message.id.is_some());
                    if !is_ready && request.is_some_and(|method| !HANDSHAKE.contains(&method)) {
                        is_ready = true;
                        let client = self.client.clone();
                        self.broker.take_over(move |_, _| client.clone());
                    }
                    (message.id.clone(), self.broker.hear_client(&self.client, &message))
                }
                Err(_) if line.trim_ascii().is_empty() => (None, Ok(None)),
                Err(why) => (None, Err(Refusal::Unreadable(why))),
            };
            match heard {
                Ok(Some(request)) if request.may_wait => drop(self.undecided.spawn(self.clone().pass(request, line))),
                Ok(Some(request)) => self.clone().pass(request, line).await,
                Ok(None) => drop(self.to_server.send(line).await),
                Err(Refusal::Unreadable(why)) if !self.broker.keeper.terms.enforce && !is_batch(&line) => {
                    self.broker.note_unread(&line, &why);
                    drop(self.to_server.send(line).await);
                }
                Err(refusal) => drop(self.to_client.send(refusal.answer(id.as_ref())).await),
            }
        }
        Ok(())
    }

    async fn pass(self: Arc<Self>, request: Request, line: Vec<u8>) {
        match self.broker.decide(request).await {
            Decision::Pass(begun) => {
                drop(self.to_server.send(line).await);
                self.broker.follow(begun);
            }
            Decision::Refuse(answer) => drop(self.to_client.send(answer).await),
            Decision::Withdrawn => (),
        }
    }

    /// Waits until no request is undecided, and no cancellation is unanswered.
    async fn settled(&self) {
        while !self.undecided.is_empty() || self.broker.calls().is_busy() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}
