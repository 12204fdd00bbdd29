//! `demo`: the whole story, with the real services and the real commands, in a directory that is then removed.

use std::{fs, path::PathBuf, pin::pin};

use anyhow::{Context, Result, ensure};
use counterfoil::{
    Ledger,
    local::{ANY_PORT, Pair, Service},
};
use counterfoil_proto::{event::Event, ledger::Wait, time};
use futures_util::{TryStreamExt, stream};
use serde_json::Value;
use tokio::task::spawn_blocking;

use crate::{
    Exit,
    examples::{INCIDENT, OVERSTEP, OVERSTEP_COVER_UP, OVERSTEP_ENDS, OVERSTEP_REQUEST, TRACE, command},
};

/// The id of [`TRACE`].
const GOAL: &str = "daf8a09799af0d93a040bccbfd23beb7";

pub async fn run(keep: Option<PathBuf>) -> Result<Exit> {
    let scratch = tempfile::tempdir()?;
    let pair = Pair::prepare(scratch.path())?;
    let runtime = tokio::runtime::Handle::current();
    spawn_blocking(move || {
        prove(&pair)?;
        oversee(&pair, |url| drop(runtime.spawn(obey_stop(url))))?;
        let Some(dir) = keep else { return Ok(()) };
        fs::create_dir_all(&dir)?;
        ["extract.zip", "policy"]
            .iter()
            .try_for_each(|name| fs::copy(pair.dir.join(name), dir.join(name)).map(drop))?;
        println!("\nextract.zip and its policy are in {}. Unpack it, and open report.pdf.", dir.display());
        anyhow::Ok(())
    })
    .await??;
    println!("\nTo record your own agents, run `counterfoil up`.");
    Ok(Exit::Fine)
}

/// Shows and runs command lines against these services, and checks each one's exit status.
fn shell<'a>(pair: &'a Pair, ledger: &Service, witness: &Service) -> impl Fn(&str, i32) -> Result<()> + use<'a> {
    let urls = [ledger.url.clone(), witness.url.clone()];
    move |line, expected| {
        println!("\n$ counterfoil {line}");
        let status = command(pair, &urls)?.args(line.split(' ')).status()?;
        ensure!(
            status.code() == Some(expected),
            "that should have ended with exit status {expected}, and ended with {status}"
        );
        Ok(())
    }
}

fn prove(pair: &Pair) -> Result<()> {
    let dir = &pair.dir;
    println!("1. Start a ledger and a witness: two processes, each with its own keys and store.\n");
    let (mut ledger, mut witness) = pair.start(ANY_PORT, ANY_PORT)?;
    println!(
        "ledger   {}  process {}\nwitness  {}  process {}",
        ledger.url,
        ledger.child.id(),
        witness.url,
        witness.child.id()
    );

    let counterfoil = shell(pair, &ledger, &witness);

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

    println!("\nBoth forgeries were refused.");
    Ok(())
}

fn oversee(pair: &Pair, start_runtime: impl FnOnce(String)) -> Result<()> {
    println!("\n8. Start the services again. In another goal, a clerk that may only read orders takes money.");
    let (mut ledger, mut witness) = pair.start(ANY_PORT, ANY_PORT)?;
    let counterfoil = shell(pair, &ledger, &witness);
    fs::write(pair.dir.join("refund.jsonl"), OVERSTEP)?;
    counterfoil("append refund.jsonl --witnessed", 0)?;
    counterfoil("show refund-1", 0)?;

    println!(
        "\n9. The clerk tries to acquit itself. It sends the debit again as a harmless read, and then backdates an"
    );
    println!("opening of the goal that allows everything.");
    fs::write(pair.dir.join("cover-up.jsonl"), OVERSTEP_COVER_UP)?;
    counterfoil("append cover-up.jsonl --witnessed", 1)?;
    counterfoil("gate --goal refund-1", 1)?;
    println!("\nThe first was refused, and the second is a finding of its own. The breach still stands.");

    println!("\n10. Stop the clerk. Its runtime hears of that on the Watch stream, ends its work and says so.");
    start_runtime(ledger.url.clone());
    counterfoil("stop refund-1 --branch clerk --as user-17 --reason overstepped --grace 1m", 0)?;

    println!("\n11. The clerk may do no more, and there is a plan for undoing what it did.");
    fs::write(
        pair.dir.join("request.jsonl"),
        OVERSTEP_REQUEST.replace("2026-12-25T10:00:06Z", &time::now().to_string()),
    )?;
    counterfoil("authorize request.jsonl", 1)?;
    counterfoil("show refund-1 --undo", 0)?;

    println!("\n12. Report the incident. From now on the goal's content cannot be erased.");
    let an_hour_ago = jiff::Timestamp::from_second(jiff::Timestamp::now().as_second() - 3600)?;
    fs::write(pair.dir.join("incident.toml"), INCIDENT.replace("2026-12-25T11:30:00+01:00", &an_hour_ago.to_string()))?;
    counterfoil("extract refund-1 --incident incident.toml --as officer-3 -o extract.zip", 0)?;
    counterfoil("erase refund-1 --reason embarrassing", 2)?;

    println!("\n13. Switch both services off, and verify the extract as its authority would.");
    ledger.stop().and(witness.stop())?;
    counterfoil("verify extract.zip", 0)
}

/// Plays the clerk's runtime.
async fn obey_stop(url: String) -> Result<()> {
    let mut ends: Vec<Event> = OVERSTEP_ENDS.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    let ledger = Ledger::connect(&url, Default::default()).await?;
    pin!(ledger.watch("refund-1", 0)).try_next().await?;
    ends.iter_mut().for_each(|end| end.time = Some(time::now()));
    Ok(ledger.append(stream::iter([ends]), Wait::Synced, |_, _| ()).await?)
}
