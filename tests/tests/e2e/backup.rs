//! Backing up both services, and what keeps a restored one from signing a second history.

use std::{fs, thread};

use counterfoil::local::Service;
use counterfoil_proto::ledger::Wait;
use counterfoil_tlog::{AddCheckpoint, Hash, SignedCheckpoint};
use counterfoil_witness_proto::push_response::Result as Answer;
use tonic::Code;

use crate::{forger::*, peers::Peer, world::*};

fn serve_witness(world: &mut World, flags: &[&str]) {
    world.witness.stop().unwrap();
    let mut command = world.pair.witness(world.witness.address());
    world.witness = Service::start(command.args(flags).current_dir(&world.pair.dir).env("RUST_LOG", "off")).unwrap();
}

#[test]
fn a_backup_taken_under_load_is_whole_and_has_all_that_was_acknowledged_before_it() {
    let mut world = World::new();
    let before = world.append(&calls("a", 0..500));
    thread::scope(|scope| {
        scope.spawn(|| append(&world.ledger.url, &calls("a", 500..6000), 5, Wait::Synced));
        world.admin("ledger backup ledger copy").says(0, "");
    });
    world.admin("ledger backup ledger copy").says(2, "already set up");
    world.admin("ledger backup ledger ledger/inside").says(2, "cannot lie inside");
    world.admin("ledger check copy").says(0, "No damage");

    world.ledger.stop().unwrap();
    world.replace("ledger", "copy");
    world.write("policy", "quorum none\n");
    world.restart_ledger(&[]);
    let again = world.append(&calls("a", 0..500));
    assert!(again.iter().all(|ack| stored(ack).resent) && leaves(&again) == leaves(&before));
}

#[test]
fn a_restored_ledger_that_lacks_nothing_goes_on_once_its_witness_has_said_so() {
    let mut world = World::new();
    world.restart_ledger(&["--checkpoint-interval", "1000ms"]);
    append(&world.ledger.url, &calls("a", 0..2), 1, Wait::Synced);
    world.append(&calls("a", 2..3));
    world.admin("ledger backup ledger copy").says(0, "");
    world.ledger.stop().unwrap();
    world.replace("ledger", "copy");
    world.witness.stop().unwrap();
    world.restart_ledger(&[]);
    assert!(world.try_append(&calls("a", 3..4)).unwrap_err().message().contains("restored from a backup"));

    world.restart_witness();
    assert_eq!(stored(&world.append_witnessed(&calls("a", 3..4))[0]).index, 3);
    world.cli("export a -o a.json").says(0, "");
    world.cli("verify a.json").says(0, "4 events");
    assert!(!world.pair.dir.join("ledger/restored").exists());
}

#[test]
fn a_ledger_restored_from_an_old_copy_halts_and_says_what_to_do() {
    // Whichever kind of witness is ahead, and whether or not the copy says that it is one.
    for is_plain_and_unmarked in [false, true] {
        let mut world = World::new();
        let plain = Peer::plain(&world, "plain");
        if is_plain_and_unmarked {
            world.adopt(&[&plain.line, "quorum plain"], &[]);
        }
        world.append_witnessed(&calls("kept", 0..3));
        world.admin("ledger backup ledger copy").says(0, "");
        world.append_witnessed(&calls("lost", 0..3));
        world.ledger.stop().unwrap();
        world.replace("ledger", "copy");
        if is_plain_and_unmarked {
            fs::remove_file(world.pair.dir.join("ledger/restored")).unwrap();
        }
        world.restart_ledger(&[]);
        eventually("it halts", || world.ask_ledger("/healthz").1.contains("Serve a newer copy"));
        assert!(world.try_append(&calls("fork", 0..1)).unwrap_err().message().contains("would fork the log"));
        world.cli("export kept -o kept.json").says(0, "");
        world.cli("verify kept.json").says(0, "3 events");
        assert!(world.alarms().is_empty());

        world.witness.stop().unwrap();
        drop(plain);
        world.restart_ledger(&[]);
        assert_eq!((world.ask_ledger("/healthz").0, world.try_append(&calls("fork", 0..1)).is_err()), (503, true));
    }
}

#[test]
fn a_restored_witness_signs_nothing_until_it_is_back_at_a_checkpoint_from_the_monitor() {
    let mut world = World::new();
    world.append_witnessed(&calls("a", 0..3));
    world.admin("witness backup witness copy").says(0, "");
    world.append_witnessed(&calls("a", 3..6));
    world.cli("monitor --once --state seen").says(0, "witness local at 2");
    world.witness.stop().unwrap();
    world.replace("witness", "copy");

    // The ledger is honest here, but the witness cannot know that.
    for _ in 0..2 {
        serve_witness(&mut world, &[]);
        world.append(&calls("a", 6..7));
        eventually("the ledger is told", || {
            world.standing("local")["problem"].as_str().unwrap().contains("--resume-from")
        });
        assert_eq!(
            [
                world.ask_witness("checkpoint").0,
                world.ask_witness_of("a", "checkpoint").0,
                world.ask_witness_of("a", "proof/0").0
            ],
            [503; 3]
        );
    }
    world.witness.stop().unwrap();
    world.write("unwitnessed", world.ledger_json("/v1/checkpoint")["latest"].as_str().unwrap());
    Ran::of(world.pair.witness(&own_address()).args(["--resume-from", "unwitnessed"]).current_dir(&world.pair.dir))
        .says(2, "no cosignature by");

    let files = fs::read_dir(world.pair.dir.join("seen"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let kept = files.filter(|name| name.starts_with("local-") && name.ends_with(".checkpoint")).last().unwrap();
    serve_witness(&mut world, &["--resume-from", &format!("seen/{kept}")]);
    world.append_witnessed(&calls("a", 7..8));
    assert!(world.standing("local")["alarm"].as_str().unwrap().contains("has gone back to 1"));
    world.cli("export a -o a.json").says(0, "");
    world.cli("verify a.json").says(0, "8 events");
    world.cli("monitor --once --state seen").says(0, "");
}

#[test]
fn a_restored_witness_cannot_be_led_down_another_history() {
    let mut world = World::new();
    let (mut honest, url) = (Forger::new(&mut world), world.witness.url.clone());
    honest.grow("a", "1").cosigned_by(&url, 0);
    world.admin("witness backup witness copy").says(0, "");
    let (mut fork, halfway) = (honest.clone(), honest.grow("a", "2").request(1));
    honest.grow("a", "paid").cosigned_by(&url, 1);
    world.write("last", ok(world.ask_witness("checkpoint")));
    world.witness.stop().unwrap();
    world.replace("witness", "copy");
    fs::remove_file(world.pair.dir.join("witness/restored")).unwrap();

    serve_witness(&mut world, &["--restored"]);
    assert_eq!(push(&url, halfway.clone()).unwrap_err().code(), Code::Unavailable);
    serve_witness(&mut world, &["--resume-from", "last"]);
    assert!(matches!(push(&url, halfway), Ok(Answer::Unsigned(_))));
    assert_eq!(world.ask_witness_of("a", "checkpoint").0, 503);
    serve_witness(&mut world, &[]);
    assert_eq!(
        push(&url, fork.grow("a", "2").grow("a", "refused").grow("a", "4").request(2)).unwrap_err().code(),
        Code::FailedPrecondition
    );
    assert_eq!(world.alarms()[0]["earlier_checkpoint"], world.read("last"));
    honest.cosigned_by(&url, 2);
}

#[test]
fn a_restored_witness_with_new_keys_signs_at_once() {
    let mut world = World::new();
    world.append_witnessed(&calls("a", 0..3));
    world.witness.stop().unwrap();
    world.admin("witness backup witness copy").says(0, "");
    world.replace("witness", "copy");
    serve_witness(&mut world, &[]);
    world.witness.stop().unwrap();
    let keys = world.admin("witness rekey witness").says(0, "/goals+");
    assert!(!keys.contains(&world.pair.witness_keys[1]));
    world.pair.witness_keys[1] = keys.lines().last().unwrap().into();
    serve_witness(&mut world, &[]);
    world.adopt(&[&world.local_line(), "quorum local"], &[]);
    world.cli("export a -o a.json").says(0, "");
    world.cli("verify a.json").says(0, "yes, as of");
}

#[test]
fn a_restored_plain_witness_takes_up_its_last_checkpoint() {
    let mut world = World::new();
    let (mut forger, mut plain) = (Forger::new(&mut world), Peer::plain(&world, "plain"));
    let (url, origin) = (plain.service.url.clone(), Hash::of(&[world.origin().as_bytes()]).hex());
    let add = |checkpoint: SignedCheckpoint| {
        let request = AddCheckpoint { old_size: 0, proof: vec![], checkpoint };
        send(http().post(format!("{url}/add-checkpoint")).body(request.to_string()))
    };
    let fork = forger.clone().grow("a", "other").checkpoint();
    world.admin("witness backup plain copy").says(0, "");
    assert_eq!(add(forger.grow("a", "1").checkpoint()).0, 200);
    world.write("last", ok(get(&format!("{url}/{origin}/checkpoint"))));
    plain.service.stop().unwrap();
    world.replace("plain", "copy");
    plain.restart(&world, &[]);
    assert_eq!(add(fork.clone()).0, 503);
    plain.restart(&world, &["--resume-from", "last"]);
    assert_eq!(add(fork), (409, b"1\n".into()));
}

#[test]
fn a_checkpoint_that_is_older_than_the_backup_is_not_the_last() {
    let mut world = World::new();
    world.append_witnessed(&calls("a", 0..1));
    world.write("early", ok(world.ask_witness("checkpoint")));
    world.append_witnessed(&calls("a", 1..2));
    world.witness.stop().unwrap();
    let serve = |flags: &[&str]| Ran::of(world.pair.witness(&own_address()).args(flags).current_dir(&world.pair.dir));
    serve(&["--restored", "--resume-from", "early"]).says(2, "not the last that was cosigned");
    serve(&["--never-signed", world.origin()]).says(2, "has cosigned it at size 2");
}

#[test]
fn an_origin_that_the_backup_does_not_know_is_in_doubt_whenever_it_turns_up() {
    let mut world = World::new();
    let (mut forger, origin) = (Forger::new(&mut world), world.origin().to_owned());
    world.admin("witness init young --name young.example").says(0, "");
    world.admin("witness backup young copy").says(0, "");
    let serve = |flags: &str| {
        let line = format!("witness serve copy --listen {} {flags}", own_address());
        Service::start(service_command(&world, line.trim_end()).env("RUST_LOG", "off")).unwrap()
    };
    drop(serve(""));
    let (follow, request) = (format!("--ledger {}", world.pair.ledger_key), forger.grow("a", "1").request(0));
    assert_eq!(push(&serve(&follow).url, request).unwrap_err().code(), Code::Unavailable);
    forger.cosigned_by(&serve(&format!("{follow} --never-signed {origin}")).url, 0);
}
