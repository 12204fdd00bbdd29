//! `counterfoil monitor`. The split view between two witnesses is with the other lies, in `dishonest.rs`.

use std::{fs, process::Stdio};

use counterfoil::local::Service;

use crate::{forger::*, peers::Peer, world::*};

/// Makes `dir` an old copy of itself that does not know it, by doing `meanwhile` and forgetting that.
fn roll_back(world: &mut World, dir: &str, meanwhile: impl FnOnce(&mut World)) {
    world.admin(&format!("{dir} backup {dir} copy")).says(0, "");
    fs::remove_file(world.pair.dir.join("copy/restored")).unwrap();
    meanwhile(world);
    world.ledger.stop().and(world.witness.stop()).unwrap();
    world.replace(dir, "copy");
}

fn grow_and_look(world: &mut World) {
    world.append_witnessed(&calls("a", 1..2));
    world.cli("monitor --once").says(0, "the ledger at 2, witness local at 2");
}

#[test]
fn honest_growth_passes_with_witnesses_of_both_kinds() {
    let mut world = World::new();
    let plain = Peer::plain(&world, "plain");
    world.adopt(&[&world.local_line(), &plain.line, "group g all local plain", "quorum g"], &[]);
    for size in 0..4 {
        world
            .cli("monitor --once --stale-after 0s")
            .says(0, &format!("the ledger at {size}, witness local at {size}, witness plain at {size}"));
        world.append_witnessed(&[call("a", size)]);
    }
    world.ledger.stop().unwrap();
    world.cli("monitor --once").says(2, "not checked: the ledger: cannot reach");
}

#[test]
fn a_witness_that_has_gone_back_is_found_every_time() {
    let mut world = World::new();
    world.append_witnessed(&calls("a", 0..1));
    roll_back(&mut world, "witness", grow_and_look);
    world.restart_witness();
    (0..2).for_each(|_| {
        drop(
            world
                .cli("monitor --once")
                .says(1, "ROLLBACK: witness local signed a checkpoint of size 2, and now has size 1"),
        )
    });
}

#[test]
fn a_ledger_that_has_gone_back_is_found_and_so_is_the_fork_that_follows() {
    let mut world = World::new();
    world.append_witnessed(&calls("a", 0..1));
    roll_back(&mut world, "ledger", grow_and_look);
    world.restart_ledger(&[]);
    world.cli("monitor --once").says(1, "ROLLBACK: the ledger signed a checkpoint of size 2, and now has size 1");
    world.append(&[call("b", 0), call("c", 0)]);
    world.cli("monitor --once").says(1, "SPLIT-VIEW");

    // With its witness back, the ledger sees that too.
    world.restart_witness();
    eventually("it halts", || world.ask_ledger("/healthz").1.contains("has halted"));
}

#[test]
fn a_running_monitor_ends_when_a_witness_goes_stale() {
    let mut world = World::new();
    world.append_witnessed(&calls("a", 0..1));
    let mut command = world.command("monitor --interval 20ms --stale-after 300ms");
    command.stdout(fs::File::create(world.pair.dir.join("said")).unwrap()).stderr(Stdio::null());
    let mut monitor = Service { child: command.spawn().unwrap(), url: String::new() };
    eventually("it has looked", || world.read("said").contains("witness local at 1"));
    assert_eq!(monitor.child.try_wait().unwrap(), None);
    world.witness.stop().unwrap();
    eventually("it ends", || monitor.child.try_wait().unwrap().is_some());
    assert!(monitor.child.wait().unwrap().code() == Some(1) && world.read("said").contains("STALE: witness local"));
}

#[test]
fn a_witness_that_answers_but_is_shown_nothing_new_is_stale() {
    let mut world = World::new();
    world.append_witnessed(&calls("a", 0..1));
    world.write("auditor", world.read("policy"));
    world.adopt(&["quorum none"], &[]);
    world.append(&calls("a", 1..2));
    world.cli("monitor --once --policy auditor").says(0, "the ledger at 2, witness local at 1");
    world.cli("monitor --once --policy auditor --stale-after 1h").says(0, "");
    world
        .cli("monitor --once --policy auditor --stale-after 0s")
        .says(1, "STALE: witness local has not been seen to cosign size 2");
}

#[test]
fn a_problem_with_one_witness_does_not_stop_the_monitor_remembering_the_others() {
    let mut world = World::new();
    let mut gone = Peer::goals(&world, "gone");
    gone.service.stop().unwrap();
    world.adopt(&[&world.local_line(), &gone.line, "group g any local gone", "quorum g"], &[]);
    world.append_witnessed(&calls("a", 0..1));
    world.cli("monitor --once").says(2, "not checked: witness gone");
    roll_back(&mut world, "witness", |world| {
        world.append_witnessed(&calls("a", 1..2));
        world.cli("monitor --once --stale-after 0s").says(1, "STALE: witness gone");
    });
    world.restart_witness();
    world.cli("monitor --once").says(1, "ROLLBACK: witness local");
}

#[test]
fn a_larger_checkpoint_that_nobody_can_prove_hides_no_split_among_the_rest() {
    let mut world = World::new();
    let (forger, other) = (Forger::new(&mut world), Peer::goals(&world, "other"));
    forger.clone().grow("a", "one").cosigned_by(&world.witness.url, 0);
    forger.clone().grow("a", "another").cosigned_by(&other.service.url, 0);
    world.write_policy("policy", &[&world.local_line(), &other.line, "quorum local"]);
    fs::create_dir(world.pair.dir.join("counterfoil-monitor")).unwrap();
    world.write(
        "counterfoil-monitor/ledger.checkpoint",
        forger.clone().grow("b", "1").grow("b", "2").checkpoint().to_string(),
    );
    world.cli("monitor --once").says(1, "SPLIT-VIEW");
}
