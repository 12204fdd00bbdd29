//! The flood of a producer that signs. A second thread checks each record and signs for it, with the Rust client's own code.

use std::{
    cell::RefCell,
    collections::VecDeque,
    sync::mpsc::{Receiver, Sender, channel, sync_channel},
    thread,
    time::Instant,
};

use anyhow::{Context, Result};
use bytes::Bytes;
use counterfoil::{
    Ledger,
    safeguards::{
        check::check_copy,
        signer::{Draft, Signer},
    },
};
use counterfoil_benches::Workload;
use counterfoil_proto::{
    RawAppendRequest,
    ledger::{Ack, Wait, ack},
};
use counterfoil_tlog::{KeyKind, SignerKey};
use futures_util::{StreamExt, stream};
use prost::Message;
use tonic::transport::Channel;

use crate::drive::{append, request};

/// So many responses may wait for their check.
const UNCHECKED: usize = 16;

/// The id of the goal, with which each of the workload's events begins.
fn goal_of(event: &[u8]) -> Option<&str> {
    let (&[_key, length], rest) = event.split_first_chunk()?;
    str::from_utf8(rest.get(..length.into())?).ok()
}

/// Checks each batch against its acknowledgements, and sends its signatures to `signed` as they become due.
fn check_and_sign(answered: Receiver<(Vec<Bytes>, Vec<Ack>)>, signed: Sender<Bytes>) -> Result<()> {
    let (key, mut signer) = (SignerKey::from_seed("load", KeyKind::Log, &rand::random())?, Signer::default());
    let sign =
        |drafts: Vec<Draft>| drafts.into_iter().try_for_each(|it| signed.send(it.sign(&key).encode_to_vec().into()));
    for (events, acks) in answered {
        let now = Instant::now();
        for (event, ack) in events.iter().zip(&acks) {
            let Some(ack::Result::Stored(stored)) = &ack.result else { continue };
            let leaf = check_copy(event, stored.copy.as_ref().context("no record came")?, false)?;
            signer.add(goal_of(event).context("an event has no goal")?, stored.index, leaf, false, now);
        }
        sign(signer.due(now))?;
    }
    Ok(sign(signer.finish())?)
}

/// Sends `events` as fast as the ledger takes them. Once the last signature is witnessed, it returns how many there were.
pub async fn flood(ledger: Channel, workload: &mut Workload, events: u64, batch: u64) -> Result<u64> {
    let ((answered, to_check), (signed, to_send)) = (sync_channel(UNCHECKED), channel());
    let signing = thread::spawn(move || check_and_sign(to_check, signed));
    let (unanswered, mut count) = (RefCell::new(VecDeque::new()), 0);
    let mut signatures = |wait: Wait| {
        let events = Vec::from_iter(to_send.try_iter().take(Ledger::BATCH_EVENTS));
        count += events.len() as u64;
        (!events.is_empty()).then(|| RawAppendRequest { events, wait: wait.into(), ..Default::default() })
    };
    let requests = (0..events).step_by(batch as usize).flat_map(|sent| {
        let request = request(workload, batch.min(events - sent), Wait::Synced);
        signatures(Wait::Synced).into_iter().chain([RawAppendRequest { with_records: true, ..request }])
    });
    let remember =
        |it: &RawAppendRequest| unanswered.borrow_mut().push_back(it.with_records.then(|| it.events.clone()));
    let hand_over = |acks| {
        let sent = unanswered.borrow_mut().pop_front().flatten();
        // If the check has failed, its thread has the reason.
        drop(sent.map(|events| answered.send((events, acks))));
        Ok(())
    };
    append(ledger.clone(), stream::iter(requests).inspect(remember), hand_over).await?;
    drop(answered);
    signing.join().ok().context("the signing thread has failed")??;
    append(ledger, stream::iter(std::iter::from_fn(|| signatures(Wait::Witnessed))), |_| Ok(())).await?;
    Ok(count)
}
