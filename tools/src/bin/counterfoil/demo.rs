//! `demo`: the whole story, with the real services and the real commands, in a directory that is then removed.

use std::{env, fs, process::Command};

use anyhow::{Context, Result, ensure};
use counterfoil::local::{ANY_PORT, Pair};
use serde_json::Value;

use crate::Verdict;

const TRACE: &[u8] = include_bytes!("../../../../examples/pydantic-ai/traces.jsonl");
/// Its trace id.
const GOAL: &str = "daf8a09799af0d93a040bccbfd23beb7";

pub fn run() -> Result<Verdict> {
    let scratch = tempfile::tempdir()?;
    let dir = scratch.path();
    println!("1. Start a ledger and a witness: two processes, each with its own keys and store.\n");
    let pair = Pair::prepare(dir)?;
    let (mut ledger, mut witness) = pair.start(ANY_PORT, ANY_PORT)?;
    println!(
        "ledger   {}  process {}\nwitness  {}  process {}",
        ledger.url,
        ledger.child.id(),
        witness.url,
        witness.child.id()
    );

    let urls = [("COUNTERFOIL_LEDGER", ledger.url.clone()), ("COUNTERFOIL_WITNESS", witness.url.clone())];
    let counterfoil = |line: &str, expected: i32| {
        println!("\n$ counterfoil {line}");
        let mut command = Command::new(env::current_exe()?);
        command.args(line.split(' ')).current_dir(dir).envs(urls.clone()).env_remove("COUNTERFOIL_ORIGIN");
        let status = command.env("COUNTERFOIL_POLICY", pair.policy()).status()?;
        ensure!(
            status.code() == Some(expected),
            "that should have ended with exit status {expected}, and ended with {status}"
        );
        Ok(())
    };

    println!("\n2. Stream a real pydantic-ai trace over gRPC. Four agents try to pay an invoice.");
    fs::write(dir.join("trace.jsonl"), TRACE)?;
    counterfoil("import trace.jsonl --witnessed", 0)?;
    counterfoil(&format!("show {GOAL}"), 0)?;

    println!("\n3. Save the goal as evidence, then stop the ledger.");
    counterfoil(&format!("export {GOAL} -o goal.json"), 0)?;
    println!("\nThe ledger has stopped ({}).", ledger.stop()?);
    let mut evidence: Value = serde_json::from_slice(&fs::read(dir.join("goal.json"))?)?;
    let honest = evidence["events"].as_array().context("the evidence has no events")?.clone();
    let failed =
        honest.iter().position(|entry| entry["event"]["tool_call"]["outcome"] == "failed").context("no call failed")?;
    fs::write(dir.join("payment.json"), honest[failed].to_string())?;

    println!("\n4. Get the proof of the failed payment from the witness alone, then stop the witness too.");
    counterfoil(&format!("prove {GOAL} {failed} -o payment.tlog-proof"), 0)?;
    println!("\nThe witness has stopped ({}).", witness.stop()?);

    println!("\n5. Verify offline, trusting nothing but the two public keys in the policy.");
    counterfoil("verify payment.tlog-proof --event payment.json", 0)?;
    counterfoil("verify goal.json", 0)?;

    println!("\n6. Edit the evidence so that the payment looks as if it had worked.");
    evidence["events"][failed]["event"]["tool_call"]["outcome"] = "ok".into();
    fs::write(dir.join("edited.json"), evidence.to_string())?;
    counterfoil("verify edited.json", 1)?;

    println!("\n7. Cut the evidence off just before the payment.");
    evidence["events"] = honest[..failed].into();
    fs::write(dir.join("shortened.json"), evidence.to_string())?;
    counterfoil("verify shortened.json", 1)?;

    println!("\nBoth forgeries were refused. To record your own agents, run `counterfoil up`.");
    Ok(Verdict::Fine)
}
