//! The flood of a producer that signs: it checks each record and signs for it, with the Rust client's own code.

use std::{cell::RefCell, collections::VecDeque, time::Instant};

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use counterfoil::safeguards::{
    check::check_copy,
    signer::{Draft, Signer},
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

/// The id of the goal, with which each of the workload's events begins.
fn goal_of(event: &[u8]) -> Option<&str> {
    let (&[_key, length], rest) = event.split_first_chunk()?;
    str::from_utf8(rest.get(..length.into())?).ok()
}

/// Sends `events` as fast as the ledger takes them. Once the last signature is witnessed, it returns how many there were.
pub async fn flood(channel: Channel, workload: &mut Workload, events: u64, batch: u64) -> Result<u64> {
    let key = SignerKey::from_seed("load", KeyKind::Log, &rand::random())?;
    let (signer, unanswered, mut signatures) = (RefCell::new(Signer::default()), RefCell::new(VecDeque::new()), 0);
    let mut sign = |drafts: Vec<Draft>, wait: Wait| {
        signatures += drafts.len() as u64;
        let events = Vec::from_iter(drafts.into_iter().map(|draft| Bytes::from(draft.sign(&key).encode_to_vec())));
        let request =
            |events: &[Bytes]| RawAppendRequest { events: events.into(), wait: wait.into(), ..Default::default() };
        Vec::from_iter(events.chunks(batch as usize).map(request))
    };
    let requests = (0..events).step_by(batch as usize).flat_map(|sent| {
        let mut requests = sign(signer.borrow_mut().due(Instant::now()), Wait::Synced);
        requests
            .push(RawAppendRequest { with_records: true, ..request(workload, batch.min(events - sent), Wait::Synced) });
        requests
    });
    let remember = |request: &RawAppendRequest| {
        unanswered.borrow_mut().push_back(request.with_records.then(|| request.events.clone()))
    };
    let check = |acks: Vec<Ack>| {
        let (sent, mut signer, now) =
            (unanswered.borrow_mut().pop_front().flatten(), signer.borrow_mut(), Instant::now());
        for (event, ack) in sent.into_iter().flatten().zip(acks) {
            let Some(ack::Result::Stored(stored)) = ack.result else { continue };
            let leaf =
                check_copy(&event, &stored.copy.context("no record came")?, false).map_err(|why| anyhow!(why))?;
            signer.add(goal_of(&event).context("an event has no goal")?, stored.index, leaf, false, now);
        }
        Ok(())
    };
    append(channel.clone(), stream::iter(requests).inspect(remember), check).await?;
    let last = sign(signer.borrow_mut().finish(), Wait::Witnessed);
    append(channel, stream::iter(last), |_| Ok(())).await?;
    Ok(signatures)
}
