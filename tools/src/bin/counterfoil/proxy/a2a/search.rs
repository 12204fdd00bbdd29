//! Finding a task whose id never came, because the agent's answer was lost. The agent lists its tasks with their messages.

use std::time::Duration;

use anyhow::{Result, bail};
use counterfoil_proto::time;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{follow::Followed, remote::Remote};

/// The errors "method not found" and "unsupported operation".
const UNSUPPORTED: [i64; 2] = [-32601, -32004];
/// So many pages are read in one look. The agent lists its latest tasks first.
const PAGES: usize = 10;
const PAGE_SIZE: usize = 100;
/// The agent's clock may be behind by so many seconds.
const SKEW_SECONDS: i64 = 300;
/// A task that is not listed so many seconds after its message was never begun.
const LATE_SECONDS: i64 = 600;
/// An agent that gives no list is asked for so many seconds.
const PATIENCE_SECONDS: i64 = 24 * 3600;
/// The agent has just failed, so the pauses begin at a second. They double.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// The message that began a handover.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Sent {
    pub message_id: String,
    pub context_id: Value,
}

/// What came of offering the listed tasks to a handover.
pub enum Adoption {
    Taken,
    /// None is listed, or each is another handover's.
    NoneLeft,
    /// The client has sent the message again, and that handover does not know its task yet.
    TooEarly,
}

/// Looks for the task of `followed` until `adopt` has given it one of the ids that are found, or there is none to find.
pub async fn search(followed: &Followed, remote: &Remote, adopt: impl Fn(&Sent, Vec<String>) -> Adoption) {
    let (work, sent) = {
        let task = followed.task();
        (task.work.clone(), task.sent.clone())
    };
    let Some(sent) = sent else { return };
    let sent_at = work.event().time.map_or(0, |time| time.seconds);
    let (mut pause, mut is_stopped) = (FIRST_PAUSE, false);
    let why = loop {
        tokio::select! {
            () = sleep(pause) => pause = (pause * 2).min(LONGEST_PAUSE),
            () = work.stopped(), if !is_stopped => (is_stopped, pause) = (true, FIRST_PAUSE),
        }
        let age = time::now().seconds - sent_at;
        match list(followed, remote, &sent, sent_at).await.map(|ids| ids.map(|ids| adopt(&sent, ids))) {
            Ok(Some(Adoption::Taken)) => return,
            Ok(Some(Adoption::NoneLeft)) if age > LATE_SECONDS => {
                break "The agent lists no task for this message.".into();
            }
            Ok(None) => break "The agent cannot list its tasks, so no stop reaches one that it has begun.".into(),
            Err(why) if age > PATIENCE_SECONDS => {
                break format!("The agent has not listed its tasks for a day: {why:#}");
            }
            _ => (),
        }
    };
    followed.tell(|task| task.give_up_search(why));
}

/// The ids of the tasks that have the message in their history. `None` if the agent does not support listing.
async fn list(followed: &Followed, remote: &Remote, sent: &Sent, sent_at: i64) -> Result<Option<Vec<String>>> {
    let is_older = |task: &Value| {
        let changed = task["status"]["timestamp"].as_str().and_then(|time| time.parse::<jiff::Timestamp>().ok());
        changed.is_some_and(|changed| changed.as_second() < sent_at - SKEW_SECONDS)
    };
    let has_message = |task: &Value| {
        task["history"].as_array().into_iter().flatten().any(|message| message["messageId"] == *sent.message_id)
    };
    let (mut ids, mut token) = (Vec::new(), Value::Null);
    for _ in 0..PAGES {
        let params = followed.request(json!({"contextId": sent.context_id, "pageSize": PAGE_SIZE, "pageToken": token}));
        let answer = remote.call(&followed.caller(), "ListTasks", params).await?;
        match answer.get("error").filter(|error| !error.is_null()) {
            Some(error) if UNSUPPORTED.iter().any(|code| error["code"] == *code) => return Ok(None),
            Some(error) => bail!("it answers {error}"),
            None => (),
        }
        let tasks = answer["result"]["tasks"].as_array().map(Vec::as_slice).unwrap_or_default();
        let found = tasks.iter().filter(|task| has_message(task) && !is_older(task));
        ids.extend(found.filter_map(|task| task["id"].as_str()).map(str::to_owned));
        token = answer["result"]["nextPageToken"].clone();
        if token.as_str().is_none_or(str::is_empty) || tasks.last().is_none_or(is_older) {
            break;
        }
    }
    Ok(Some(ids))
}
