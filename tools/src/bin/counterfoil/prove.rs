//! `prove`: getting the proof of one event.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use counterfoil::{Error, Witness};
use counterfoil_proto::ledger::GetInclusionProofRequest;
use counterfoil_tlog::{EventProof, GoalKey, Policy};
use futures_util::future::join_all;

use crate::{
    Exit,
    options::{Options, Source, goal_key},
    output::{Destination, plain},
};

/// An event that was just appended reaches the witness a moment later, or some two seconds later from an overloaded ledger.
const PATIENCE: Duration = Duration::from_secs(3);
/// How many checkpoints are tried in search of one that a quorum cosigned.
const ROUNDS: usize = 64;

#[derive(clap::Args)]
pub struct Args {
    /// The goal's id or key
    goal: String,
    /// The event's index, counted from 0. `show` prints it after a #
    #[arg(value_parser = crate::input::parse_index)]
    index: u32,
    /// Where to save the proof [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Whom to ask. If the witnesses' answers do not meet the policy, the ledger is asked too
    #[arg(long, value_name = "SERVICE", default_value = "witness")]
    from: Source,
}

pub async fn run(args: Args, options: &Options) -> Result<Exit> {
    let (policy, index) = (options.optional_policy()?, u64::from(args.index));
    let mut destination = Destination::open(args.output.as_deref())?;
    let proof = match args.from {
        Source::Witness => {
            let witnesses = options.witnesses()?;
            let first = first_proof(&witnesses, &args.goal, index).await?;
            match &policy {
                Some(policy) if first.verify(policy).is_err() => {
                    let better = match with_quorum(&witnesses, &first, policy).await {
                        None => with_plain_witnesses(&witnesses, &first, policy, options).await,
                        found => found,
                    };
                    match better {
                        Some(proof) => proof,
                        None if options.names_only_witness => first,
                        None => from_ledger(&args, options)
                            .await
                            .ok()
                            .filter(|it| it.verify(policy).is_ok())
                            .unwrap_or(first),
                    }
                }
                _ => first,
            }
        }
        Source::Ledger => from_ledger(&args, options).await?,
    };
    let is_asked = proof.index == index && GoalKey::candidates(&args.goal).any(|key| key == proof.head.goal);
    ensure!(is_asked, "the answer is the proof of another event");
    write!(destination.out, "{proof}")?;
    destination.finish()?;
    if let Some(Err(why)) = policy.map(|policy| proof.verify(&policy)) {
        eprintln!("The proof was written, but your policy does not accept it: {}", plain(&why.to_string()));
        eprintln!(
            "Give each witness of the policy its URL after its key, or name the ledger with --ledger. It keeps all cosignatures."
        );
        return Ok(Exit::Wrong);
    }
    Ok(Exit::Fine)
}

async fn from_ledger(args: &Args, options: &Options) -> Result<EventProof> {
    let request = GetInclusionProofRequest { goal: args.goal.clone(), index: args.index };
    let answer = options.ledger().await?.rpc().get_inclusion_proof(request).await.map_err(Error::from)?;
    Ok(answer.into_inner().proof.parse()?)
}

/// The same event's proof under the latest checkpoint of a plain witness. Such a witness serves no proof, and no earlier checkpoint.
async fn with_plain_witnesses(
    witnesses: &[Witness],
    wanted: &EventProof,
    policy: &Policy,
    options: &Options,
) -> Option<EventProof> {
    let (origin, started) = (&wanted.checkpoint.claim().origin, Instant::now());
    let urls = policy
        .witnesses()
        .iter()
        .filter(|witness| !witness.checks_goals())
        .filter_map(|witness| witness.url.as_deref());
    let plain = Vec::from_iter(urls.filter_map(|url| options.witness(url, origin).ok()));
    loop {
        let latest =
            Vec::from_iter(join_all(plain.iter().map(|witness| witness.checkpoint(None))).await.into_iter().flatten());
        for signed in &latest {
            let asking =
                witnesses.iter().map(|witness| witness.proof(wanted.head.goal, wanted.index, signed.claim().size));
            let proofs = Vec::from_iter(join_all(asking).await.into_iter().flatten());
            let Some(mut proof) = proofs.iter().find(|proof| proof.checkpoint.claim() == signed.claim()).cloned()
            else {
                continue;
            };
            let agreeing = latest
                .iter()
                .chain(proofs.iter().map(|proof| &proof.checkpoint))
                .filter(|it| it.claim() == signed.claim());
            proof.checkpoint.add(agreeing.flat_map(|it| it.note().signatures.clone()).collect::<Vec<_>>());
            if proof.verify(policy).is_ok() {
                return Some(proof);
            }
        }
        if latest.is_empty() || started.elapsed() > PATIENCE {
            return None;
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

/// The proof from the first witness that has one, or else the first witness's error.
async fn first_proof(witnesses: &[Witness], goal: &str, index: u64) -> Result<EventProof, Error> {
    let ask = async |witness: &Witness| witness.proof(goal_key(witness, goal).await?, index, 0).await;
    let started = Instant::now();
    loop {
        let error = match ask(&witnesses[0]).await {
            Ok(proof) => return Ok(proof),
            Err(error) => error,
        };
        if let Some(proof) = join_all(witnesses[1..].iter().map(ask)).await.into_iter().flatten().next() {
            return Ok(proof);
        }
        if !error.is_unknown_to_witness() || started.elapsed() > PATIENCE {
            return Err(error);
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// The same event's proof under the earliest checkpoint that enough witnesses cosigned, with their signatures merged.
async fn with_quorum(witnesses: &[Witness], wanted: &EventProof, policy: &Policy) -> Option<EventProof> {
    let (mut witnesses, mut from): (Vec<&Witness>, _) = (witnesses.iter().collect(), 0);
    for _ in 0..ROUNDS {
        let answers =
            join_all(witnesses.iter().map(|witness| witness.proof(wanted.head.goal, wanted.index, from))).await;
        witnesses = witnesses
            .into_iter()
            .zip(&answers)
            .filter_map(|(witness, answer)| answer.is_ok().then_some(witness))
            .collect();
        let mut by_size = BTreeMap::new();
        for proof in answers.into_iter().flatten().filter(|proof| policy.verify_log(&proof.checkpoint).is_ok()) {
            let signatures = proof.checkpoint.note().signatures.clone();
            let claim = proof.checkpoint.claim();
            by_size.entry((claim.size, claim.root)).or_insert(proof).checkpoint.add(signatures);
        }
        if let Some(proof) = by_size.values().find(|proof| proof.verify(policy).is_ok()) {
            return Some(proof.clone());
        }
        let mut sizes = by_size.keys().map(|(size, _)| *size);
        from = sizes.next()?.saturating_add(1).max(sizes.next().unwrap_or(0));
    }
    None
}
