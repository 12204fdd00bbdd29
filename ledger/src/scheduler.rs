//! Waiting, and work that blocks. The ledger's tasks are plain futures, which tokio runs in production and the simulator in a
//! seeded order. So they start no thread and no task of their own, and each `select!` among them is `biased`.

use std::{sync::LazyLock, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use rayon::{ThreadPool, ThreadPoolBuilder};
use tokio::{runtime::Handle, sync::oneshot};

use crate::{Cause, RequestError};

/// Work that goes on for as long as the ledger does.
pub type Task = BoxFuture<'static, ()>;

/// Threads that get about a tenth of a core while others want it. Linux gives each thread a priority of its own.
static BACKGROUND: LazyLock<ThreadPool> = LazyLock::new(|| {
    let pool = ThreadPoolBuilder::new().num_threads(2).thread_name(|_| "background".into());
    pool.start_handler(|_| _ = rustix::process::nice(10)).build().expect("the system starts two threads")
});

/// What runs the ledger's tasks.
pub trait Scheduler: Send + Sync {
    /// Ends once the monotonic clock has gone on by at least `duration`.
    fn sleep(&self, duration: Duration) -> Task;
    /// Runs `work` at some later time, where it holds up no task. It is dropped if the ledger stops first.
    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>);
    /// The same for work that should give way to all other.
    fn spawn_background(&self, work: Box<dyn FnOnce() + Send>) {
        self.spawn_blocking(work);
    }
}

impl Scheduler for Handle {
    fn sleep(&self, duration: Duration) -> Task {
        let _inside = self.enter();
        tokio::time::sleep(duration).boxed()
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        drop(Self::spawn_blocking(self, work));
    }

    /// The runtime waits for its own threads when it ends, so one of those waits for the work.
    fn spawn_background(&self, work: Box<dyn FnOnce() + Send>) {
        drop(Self::spawn_blocking(self, || BACKGROUND.install(work)));
    }
}

async fn outcome<T: Send + 'static>(
    spawn: impl FnOnce(Box<dyn FnOnce() + Send>),
    work: impl FnOnce() -> Result<T, RequestError> + Send + 'static,
) -> Result<T, RequestError> {
    let (reply, answer) = oneshot::channel();
    spawn(Box::new(move || drop(reply.send(work()))));
    answer.await.map_err(|_| Cause::Internal.with("the request failed; see the ledger's log"))?
}

impl dyn Scheduler {
    /// What `work` returns, which may wait for the disk or the bucket.
    pub(crate) async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, RequestError> + Send + 'static,
    ) -> Result<T, RequestError> {
        outcome(|work| self.spawn_blocking(work), work).await
    }

    /// The same for work that should give way to all other.
    pub(crate) async fn background<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, RequestError> + Send + 'static,
    ) -> Result<T, RequestError> {
        outcome(|work| self.spawn_background(work), work).await
    }

    /// The output of `future`, if it comes within `patience`.
    pub(crate) async fn timeout<T>(&self, patience: Duration, future: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            output = future => Some(output),
            () = self.sleep(patience) => None,
        }
    }
}
