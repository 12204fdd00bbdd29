//! Services that have lost their last writes, or are old copies, and must not sign a second history.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use counterfoil::local::Service;
use counterfoil_tlog::{AddCheckpoint, Hash};
use tonic::Code;

use crate::{
    forger::*,
    peers::{Peer, mock},
    world::*,
};

/// Every file below `directory`, with its bytes.
fn files(directory: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let mut paths: Vec<_> = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let below = |path: PathBuf| match path.is_dir() {
        true => files(&path),
        false => Vec::from_iter(fs::read(&path).ok().map(|bytes| (path, bytes))),
    };
    paths.into_iter().flat_map(below).collect()
}

/// The write-ahead logs below `directory` that have records.
fn logs(directory: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let is_log =
        |(path, bytes): &(PathBuf, Vec<u8>)| path.extension().is_some_and(|it| it == "log") && !bytes.is_empty();
    files(directory).into_iter().filter(is_log).collect()
}

/// Where the last record of a write-ahead log of one block starts.
fn last_record(log: &[u8]) -> usize {
    let next = |start: &usize| Some(start + 7 + usize::from(u16::from_le_bytes([log[start + 4], log[start + 5]])));
    std::iter::successors(Some(0), |start| next(start).filter(|next| *next < log.len())).last().unwrap()
}

/// The ways in which a log loses records with no error from RocksDB, or with one that looks like a power cut.
const LOSSES: [fn(&Path, Vec<u8>); 4] = [
    |path, _| fs::remove_file(path).unwrap(),
    |path, mut log| {
        log[5] ^= 0x40;
        fs::write(path, log).unwrap();
    },
    |path, log| fs::write(path, &log[..last_record(&log)]).unwrap(),
    |path, mut log| {
        let start = last_record(&log);
        log[start + 9..].fill(0);
        fs::write(path, log).unwrap();
    },
];

fn kill(service: &mut Service) {
    service.child.kill().and(service.child.wait()).unwrap();
}

/// Damages the logs in `directory` in each way, has `refused` run, and puts them back. It must have changed nothing.
fn with_each_loss(directory: &Path, refused: impl Fn()) {
    let whole = logs(directory);
    assert!(!whole.is_empty());
    for lose in LOSSES {
        whole.iter().for_each(|(path, log)| lose(path, log.clone()));
        let stores = whole.iter().map(|(path, _)| path.with_file_name(""));
        let kept: Vec<_> = stores.chain([directory.join("content")]).filter(|it| it.exists()).collect();
        let before: Vec<_> = kept.iter().map(|it| files(it)).collect();
        refused();
        assert!(kept.iter().map(|it| files(it)).eq(before));
        whole.iter().for_each(|(path, log)| fs::write(path, log).unwrap());
    }
}

#[test]
fn a_witness_that_has_lost_writes_does_not_start_and_then_cannot_be_led_down_another_history() {
    let mut world = World::new();
    let (mut honest, url) = (Forger::new(&mut world), world.witness.url.clone());
    honest.grow("a", "1").cosigned_by(&url, 0);
    world.restart_witness();
    let mut fork = honest.clone();
    honest.grow("a", "paid").cosigned_by(&url, 1);
    world.write("last", ok(world.ask_witness("checkpoint")));
    kill(&mut world.witness);
    let directory = world.pair.dir.join("witness");
    with_each_loss(&directory, || {
        let said = Ran::of(&mut world.pair.witness(&own_address())).says(2, "writes that it had synced");
        assert!(said.contains("--restored, and --resume-from"), "{said}");
    });

    logs(&directory).iter().for_each(|(path, _)| fs::remove_file(path).unwrap());
    let serve = |world: &mut World, flags: &[&str]| {
        world.witness.stop().unwrap();
        let mut command = world.pair.witness(world.witness.address());
        world.witness =
            Service::start(command.args(flags).current_dir(&world.pair.dir).env("RUST_LOG", "off")).unwrap();
    };
    let accepts = |world: &World| {
        let is_ready = get(&format!("{}/readyz", world.witness.url)).0 == 200;
        let gauge = format!("counterfoil_witness_accepting {}\n", u8::from(is_ready));
        assert!(ok(get(&format!("{}/metrics", world.witness.url))).contains(&gauge));
        is_ready
    };
    let forked = fork.grow("a", "refused").request(1);
    serve(&mut world, &["--restored"]);
    assert_eq!((push(&url, forked.clone()).unwrap_err().code(), accepts(&world)), (Code::Unavailable, false));
    serve(&mut world, &["--resume-from", "last"]);
    assert_eq!((push(&url, forked).unwrap_err().code(), accepts(&world)), (Code::FailedPrecondition, false));
    honest.cosigned_by(&url, 1);
    assert!(accepts(&world));
}

#[test]
fn a_witness_does_not_forget_a_plain_logs_checkpoint_either() {
    let mut world = World::new();
    let (mut forger, mut plain) = (Forger::new(&mut world), Peer::plain(&world, "plain"));
    let request = AddCheckpoint { old_size: 0, proof: vec![], checkpoint: forger.grow("a", "1").checkpoint() };
    assert_eq!(send(http().post(format!("{}/add-checkpoint", plain.service.url)).body(request.to_string())).0, 200);
    kill(&mut plain.service);
    with_each_loss(&world.pair.dir.join("plain"), || drop(world.admin("witness serve plain").says(2, "had synced")));
    plain.restart(&world, &[]);
    let origin = Hash::of(&[world.origin().as_bytes()]).hex();
    assert!(ok(get(&format!("{}/{origin}/checkpoint", plain.service.url))).contains("\n1\n"));
}

#[test]
fn a_ledger_that_has_lost_writes_fails_its_check_does_not_start_and_cuts_nothing() {
    let mut world = World::new();
    world.append_witnessed(&calls("a", 0..3));
    world.restart_ledger(&[]);
    world.append_witnessed(&calls("a", 3..6));
    // A write of the judge's that the kill cut short would lie beyond the watermark, and nobody would miss it.
    world.alerts();
    kill(&mut world.ledger);
    let directory = world.pair.dir.join("ledger");
    with_each_loss(&directory, || {
        world.admin("ledger check ledger").says(1, "writes that it had synced");
        Ran::of(&mut world.pair.ledger(&own_address())).says(2, "once with --restored");
    });
    assert!(
        std::process::Command::new("cp").args(["-a", "ledger", "whole"]).current_dir(&world.pair.dir).status().is_ok()
    );
    world.admin("ledger check whole").says(0, "No damage. Events: 6.");

    logs(&directory).iter().for_each(|(path, _)| fs::remove_file(path).unwrap());
    world.restart_ledger(&["--restored"]);
    eventually("it halts", || world.ask_ledger("/readyz").1.contains("halted"));
    assert!(world.try_append(&calls("a", 6..7)).is_err() && world.alarms().is_empty() && world.is_on_disk("private 5"));
}

#[test]
fn an_older_copy_of_a_store_or_a_missing_watermark_is_refused() {
    let mut world = World::new();
    world.append_witnessed(&calls("a", 0..3));
    world.admin("ledger backup ledger copy").says(0, "");
    world.append_witnessed(&calls("a", 3..6));
    world.ledger.stop().unwrap();
    world.replace("ledger/db", "copy/db");
    world.admin("ledger check ledger").says(1, "or it is an older copy");
    fs::remove_file(world.pair.dir.join("ledger/db.watermark")).unwrap();
    Ran::of(&mut world.pair.ledger(&own_address())).says(2, "db.watermark is missing");
}

#[test]
fn the_zeros_that_a_power_cut_leaves_keep_neither_service_from_starting() {
    let mut world = World::new();
    // Zeros alone, and the start of a record whose rest did not reach the disk.
    for (round, start) in [&[][..], &[9, 9, 9, 9, 200, 0, 1, 7, 7]].into_iter().enumerate() {
        world.append_witnessed(&calls("a", round..round + 1));
        kill(&mut world.ledger);
        kill(&mut world.witness);
        let content = (world.pair.dir.join("ledger/content/00000000.dat"), Vec::new());
        for (path, _) in logs(&world.pair.dir.join("ledger"))
            .into_iter()
            .chain(logs(&world.pair.dir.join("witness")))
            .chain([content])
        {
            fs::File::options().append(true).open(path).unwrap().write_all(&[start, &[0; 40_000]].concat()).unwrap();
        }
        world.restart_witness();
        world.restart_ledger(&[]);
    }
    world.append_witnessed(&calls("a", 2..3));
    world.cli("export a -o a.json").says(0, "");
    world.cli("verify a.json --online").says(0, "3 events");
}

#[test]
fn a_ledger_pauses_while_its_quorum_needs_a_witness_that_says_it_is_ahead() {
    let mut world = World::new();
    world.append_witnessed(&calls("a", 0..3));
    // It has no route for its checkpoint, so it cannot prove what it says.
    let ahead = mock("ahead", "ahead.example", Some((409, "7\n".into())));
    world.adopt(&[&world.local_line(), &ahead, "group both all local ahead", "quorum both"], &[]);
    let refusal = world.try_append(&calls("fork", 0..1)).unwrap_err();
    assert!(refusal.message().contains("has seen a checkpoint that it lacks"), "{refusal}");
    assert_eq!((world.ask_ledger("/readyz").0, world.ask_ledger("/v1/goals/a/events").0), (503, 200));

    // It is no way out that the witness is down at the next start.
    let silent = mock("ahead", "ahead.example", Some((503, String::new())));
    world.adopt(&[&world.local_line(), &silent, "group both all local ahead", "quorum both"], &[]);
    assert!(world.try_append(&calls("fork", 0..1)).is_err());

    world.adopt(&[&world.local_line(), "quorum local"], &[]);
    world.append_witnessed(&calls("a", 3..4));
    world.adopt(&[&world.local_line(), &ahead, "group either any local ahead", "quorum either"], &[]);
    assert_eq!(stored(&world.try_append(&calls("a", 4..5)).unwrap()[0]).index, 4);
}

#[test]
fn a_root_mismatch_that_comes_as_409_with_no_body_is_an_alarm() {
    let mut world = World::new();
    let other = mock("other", "other.example", Some((409, String::new())));
    world.adopt(&[&world.local_line(), &other, "group either any local other", "quorum either"], &[]);
    eventually("it is alarmed", || world.standing("other")["alarm"].as_str().unwrap().contains("another root"));
    world.cli("status").says(1, "ALARM");
    assert!(world.try_append(&calls("a", 0..1)).is_ok());

    world.adopt(&[&other, "quorum other"], &[]);
    assert!(world.try_append(&calls("a", 1..2)).unwrap_err().message().contains("that it lacks"));
}
