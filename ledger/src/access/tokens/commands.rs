//! `token create`, `revoke`, `accept` and `list`. Each works on the directory's file. The ledger that serves the directory has the
//! way to the bucket, so a command waits for that to pass its change on.

use std::{
    path::Path,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use counterfoil_forest::local_disk;
use counterfoil_proto::time;
use jiff::Timestamp;

use super::{
    Grant, PREFIX,
    files::TokenFiles,
    hash,
    list::{State, Token, TokenList},
    sharing::LEASE,
};
use crate::storage::directory::FORMAT;

/// How long a command waits for its change to reach the bucket.
const PATIENCE: Duration = Duration::from_secs(15);
const GLANCE: Duration = Duration::from_millis(50);

/// How far a change to the tokens has come. It always holds in the directory in which it was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reached {
    /// The directory has not been served with a bucket.
    Directory,
    /// It is in the bucket, and holds on every ledger that can reach that.
    Bucket,
    /// It is not in the bucket, because no ledger serves the directory.
    NotServed,
    /// It is not known to be in the bucket, although a ledger serves the directory and goes on trying.
    NotYet,
}

fn open(directory: &Path) -> Result<TokenFiles> {
    FORMAT.check(&*local_disk(), directory).map(|_| TokenFiles(directory.into()))
}

/// Makes a `change`, which returns the tokens that it has touched, and waits for those to reach the bucket.
fn apply(directory: &Path, change: impl FnOnce(&mut TokenList) -> Result<TokenList>) -> Result<Reached> {
    let files = open(directory)?;
    files.suspend_if_restored(false)?;
    let (changed, started) = (files.change(change)?, Instant::now());
    if !files.has_bucket() {
        return Ok(Reached::Directory);
    }
    loop {
        // Asked first, so that what a ledger did just before it stopped is seen.
        let is_served = files.is_being_shared();
        match files.in_bucket().ok().flatten() {
            Some(stored) if stored.covers(&changed) => break,
            _ if !is_served => return Ok(Reached::NotServed),
            _ if started.elapsed() > PATIENCE => return Ok(Reached::NotYet),
            _ => sleep(GLANCE),
        }
    }
    sleep(LEASE);
    Ok(Reached::Bucket)
}

fn unknown(name: &str) -> String {
    format!("there is no token named {name}; `token list` shows those that there are")
}

/// Makes a token for the ledger in `directory`, and returns it. It cannot be had again.
pub fn create_token(directory: &Path, grant: Grant, life: Option<Duration>) -> Result<(String, Reached)> {
    grant.check()?;
    let (secret, created) =
        (format!("{PREFIX}{}", hex::encode(rand::random::<[u8; 32]>())), Timestamp::from_second(time::now().seconds)?);
    let expires = life.map(|life| created.checked_add(life)).transpose().context("--expires is too far off")?;
    let (sha256, state) = (hash(&secret).hex(), State::Active);
    let token = Token { grant, created, expires, sha256, state, unknown: Default::default() };
    let reached = apply(directory, |tokens| {
        let name = &token.grant.name;
        let is_taken = tokens.iter().any(|other| other.grant.name == *name && other.state != State::Revoked);
        ensure!(!is_taken, "there is a token named {name}; revoke it first");
        let mut made = TokenList::default();
        made.add(token);
        tokens.merge(&made);
        Ok(made)
    })?;
    Ok((secret, reached))
}

/// Revokes every token with this `name`, for good. It can be done again, to learn how far it has come.
pub fn revoke_token(directory: &Path, name: &str) -> Result<Reached> {
    apply(directory, |tokens| {
        let revoked = tokens.set(State::Revoked, |token| token.grant.name == name);
        ensure!(revoked.iter().next().is_some(), unknown(name));
        Ok(revoked)
    })
}

/// Says that the suspended or local tokens with these `names` are still good, or with `None` that all of them are.
pub fn accept_tokens(directory: &Path, names: Option<&[String]>) -> Result<Reached> {
    apply(directory, |tokens| {
        let is_left = |token: &Token| token.state != State::Revoked;
        for name in names.unwrap_or_default() {
            ensure!(tokens.iter().any(|token| is_left(token) && token.grant.name == *name), unknown(name));
        }
        let accepted = tokens
            .set(State::Active, |token| is_left(token) && names.is_none_or(|all| all.contains(&token.grant.name)));
        ensure!(accepted.iter().next().is_some(), "there is no token to accept");
        Ok(accepted)
    })
}

/// Each token that is not revoked as a line of JSON, without its hash.
pub fn list_tokens(directory: &Path) -> Result<Vec<String>> {
    let line = |token: &Token| {
        let mut fields = serde_json::to_value(token)?;
        fields.as_object_mut().map(|fields| fields.remove("sha256"));
        Ok(fields.to_string())
    };
    let tokens = open(directory)?.preview()?;
    tokens.in_order().into_iter().filter(|token| token.state != State::Revoked).map(line).collect()
}
