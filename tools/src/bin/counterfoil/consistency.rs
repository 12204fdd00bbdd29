//! `consistency`: checking with the witness that a tree only grew.

use std::path::Path;

use anyhow::{Result, ensure};
use counterfoil::Witness;
use counterfoil_tlog::{EventProof, GoalKey, Hash, Policy, SignedCheckpoint, TlogProof, merkle};
use serde_json::json;

use crate::{
    Exit, input,
    options::{Options, goal_key},
    output::{count, time},
    report::{self, Failure, Report, refused},
};

#[derive(clap::Args)]
pub struct Args {
    /// The earlier size, or a proof or checkpoint file that you kept from then
    old: String,
    /// The later size [default: the witness's latest]
    new: Option<u64>,
    /// Check this goal's tree, given by id or key, and not the root log
    #[arg(long)]
    goal: Option<String>,
    /// Print the result, with the proof, as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, options: &Options) -> Result<Exit> {
    report::print(check(&args, options).await, args.json)
}

async fn check(args: &Args, options: &Options) -> Result<Report> {
    let (policy, origin, witness) = (options.policy()?, options.origin()?, &options.witnesses()?[0]);
    let goal = match &args.goal {
        Some(name) => Some(goal_key(witness, name).await?),
        None => None,
    };
    let signed = witness.checkpoint(goal).await?;
    let (who, when) = cosigner(&signed, &policy, &origin, goal)?;
    let (latest, leaves) = ((signed.claim().size, signed.claim().root), if goal.is_some() { "event" } else { "head" });

    let old = match args.old.parse() {
        Ok(size) => {
            ensure!(
                latest.0 > 0,
                "the witness has seen nothing of {}",
                if goal.is_some() { "that goal" } else { "this ledger" }
            );
            ensure!(
                (1..=latest.0).contains(&size),
                "the earlier size must be from 1 to the {} that the witness has seen",
                count(latest.0, leaves)
            );
            (size, witness.root(goal, size).await?)
        }
        Err(_) => kept(Path::new(&args.old), &policy, &origin, goal)?,
    };
    if old.0 > latest.0 {
        return Err(refused(format!(
            "your file shows {}, and the witness has only {}",
            count(old.0, leaves),
            latest.0
        ))
        .into());
    }
    let new = match args.new {
        Some(size) => {
            ensure!((old.0..=latest.0).contains(&size), "the later size must be from {} to {}", old.0, latest.0);
            (size, witness.root(goal, size).await?)
        }
        None => latest,
    };
    // Only the latest root is signed. The second proof is what ties the other two to it.
    let proof = grew(witness, goal, old, new).await?;
    grew(witness, goal, new, latest).await?;

    let tree = goal.map_or("the root log".into(), |goal| format!("goal {goal}"));
    let proof: Vec<String> = proof.iter().map(Hash::to_string).collect();
    Ok(Report {
        refusal: None,
        headline: format!("{tree} only grew from {} to {}", old.0, count(new.0, leaves)),
        rows: vec![
            ("Old root", old.1.to_string()),
            ("New root", new.1.to_string()),
            ("Witness", format!("{who} cosigned a tree of size {} that begins with both, at {}", latest.0, time(when))),
        ],
        json: json!({"old_size": old.0, "old_root": old.1.to_string(), "new_size": new.0, "new_root": new.1.to_string(), "proof": proof}),
    })
}

/// The witness of the policy that cosigned `signed`, and when.
fn cosigner(
    signed: &SignedCheckpoint,
    policy: &Policy,
    origin: &str,
    goal: Option<GoalKey>,
) -> Result<(String, u64), Failure> {
    check_tree(signed, policy, origin, goal)?;
    for witness in policy.witnesses() {
        if let Some((_, time)) = witness.key.check(signed.note())? {
            return Ok((witness.key.name().to_owned(), time));
        }
    }
    Err(refused("no witness of the policy cosigned the checkpoint that this witness gave"))
}

/// Checks that `signed` is about the tree in question, with the signature that such a checkpoint must have.
fn check_tree(signed: &SignedCheckpoint, policy: &Policy, origin: &str, goal: Option<GoalKey>) -> Result<(), Failure> {
    match goal {
        Some(goal) if policy.verify_goal(signed, origin, goal)?.cosigned().is_empty() => {
            Err(refused("no witness of the policy cosigned the goal checkpoint"))
        }
        Some(_) => Ok(()),
        None if signed.claim().origin != origin => {
            Err(refused(format!("the checkpoint is not one of the root log of {origin}")))
        }
        None => Ok(policy.verify_log(signed)?),
    }
}

/// The size and root that a kept file shows for the tree.
fn kept(path: &Path, policy: &Policy, origin: &str, goal: Option<GoalKey>) -> Result<(u64, Hash)> {
    let text = counterfoil_verify::signed_text(input::open(path)?)?;
    ensure!(
        !text.starts_with('{'),
        "give a proof or a checkpoint, not an export; `jq -j .last_proof` takes the proof out of one"
    );
    let signed = if text.contains(TlogProof::MAGIC) {
        let proof = text.parse::<EventProof>().map_err(refused)?;
        check_tree(&proof.checkpoint, policy, origin, None)?;
        proof.verify_paths().map_err(refused)?;
        if let Some(goal) = goal {
            ensure!(goal == proof.head.goal, "{} is a proof in another goal", path.display());
            return Ok((proof.head.size, proof.head.root));
        }
        proof.checkpoint
    } else {
        text.parse().map_err(refused)?
    };
    check_tree(&signed, policy, origin, goal)?;
    ensure!(signed.claim().size > 0, "{} shows an empty tree, with which every tree is consistent", path.display());
    Ok((signed.claim().size, signed.claim().root))
}

async fn grew(witness: &Witness, goal: Option<GoalKey>, old: (u64, Hash), new: (u64, Hash)) -> Result<Vec<Hash>> {
    let proof = witness.consistency(goal, old.0, new.0).await?;
    merkle::verify_consistency((old.0, &old.1), (new.0, &new.1), &proof).map_err(refused)?;
    Ok(proof)
}
