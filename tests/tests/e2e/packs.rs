//! Packing: in the background, and by `counterfoil-ledger compact`.

use std::{
    fs,
    io::Read,
    path::{Path, PathBuf},
};

use counterfoil_proto::{event::Event, ledger::Reason};
use memchr::memmem;
use serde_json::{Value, json};

use crate::{goal::*, world::*};

/// Whether `text` is in `bytes`, or in a zstd frame anywhere among them.
pub fn has_text(bytes: &[u8], text: &str) -> bool {
    let mut all = bytes.to_vec();
    for start in memmem::find_iter(bytes, &[0x28, 0xb5, 0x2f, 0xfd]) {
        drop(zstd::Decoder::new(&bytes[start..]).unwrap().single_frame().read_to_end(&mut all));
    }
    memmem::find(&all, text.as_bytes()).is_some()
}

/// Every file under `path`. A running ledger may remove any of them.
pub fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().flat_map(|entry| files(&entry.path())).collect(),
        Err(_) => Vec::from_iter(path.is_file().then(|| path.to_owned())),
    }
}

impl World {
    /// The folders of the directory `dir` in which a file has `text`, compressed or not.
    pub fn folders_with(&self, dir: &str, text: &str) -> Vec<String> {
        let top = self.pair.dir.join(dir);
        let found = files(&top).into_iter().filter(|file| has_text(&fs::read(file).unwrap_or_default(), text));
        let folder = |file: PathBuf| file.strip_prefix(&top).unwrap().iter().next().unwrap().display().to_string();
        std::collections::BTreeSet::from_iter(found.map(folder)).into_iter().collect()
    }

    pub fn bytes_in(&self, folder: &str) -> u64 {
        files(&self.pair.dir.join(folder)).iter().filter_map(|file| Some(file.metadata().ok()?.len())).sum()
    }

    pub fn compact(&self) {
        self.admin("ledger compact ledger").says(0, "are in packs");
    }

    /// All that is shown of `goal`: its events, its tree and a proof.
    pub fn answers(&self, goal: &str) -> [Value; 3] {
        let proof = ok(self.ask_ledger(&format!("/v1/goals/{goal}/proof/1")));
        let [events, mut tree] = ["events", "tree"].map(|it| self.ledger_json(&format!("/v1/goals/{goal}/{it}")));
        [events, tree["tree"].take(), proof.into()]
    }
}

pub const NOWHERE: [&str; 0] = [];

#[test]
fn a_quiet_goal_is_packed_by_itself_and_is_read_resent_and_continued_as_before() {
    let mut world = World::new();
    let first = [vec![opening("g", small_debits()), debit("g", "debit", "open", 500)], calls("g", 0..40)].concat();
    let (acks, before) = (world.append_witnessed(&first), world.answers("g"));
    assert_eq!(world.folders_with("ledger", "private 39"), ["content"]);
    world.restart_ledger(&["--pack-after", "1s"]);
    let is_cold = |world: &World, content, id| {
        world.folders_with("ledger", content) == ["packs"] && world.folders_with("ledger", id) == ["packs"]
    };
    eventually("it is packed and freed", || is_cold(&world, "private 39", "\u{12}\u{3}e39"));

    world.restart_ledger(&["--pack-after", "1s"]);
    assert_eq!(world.answers("g"), before);
    assert_eq!(rules(&world.shown("g")["findings"]), ["outside-intent"]);
    let again = world.append(&first);
    assert!(again.iter().all(|ack| stored(ack).resent) && leaves(&again) == leaves(&acks));
    let changed = Event { content: [("arguments".into(), "other".into())].into(), ..call("g", 7) };
    assert_eq!(refusal(&world.append(&[changed])[0]).reason(), Reason::Conflict);
    world.authorize(&[event("g", "late", "open", json!({"tool_call": {"tool": "bank.debit"}}))], "").says(1, "denied");
    assert_eq!(stored(&world.append_witnessed(&calls("g", 40..41))[0]).index, 44);
    eventually("the late events are packed too", || is_cold(&world, "private 40", "\u{12}\u{3}e40"));
    world.export_whole("g");
    world.cli("verify g.json").says(0, "Verified: 45 events");
    world.ledger.stop().unwrap();
    world.admin("ledger check ledger").says(0, "No damage. Events: 45. Goals: 1.");
}

#[test]
fn erasure_expiry_and_holds_reach_into_packs_and_spare_the_rest() {
    let mut world = World::new();
    crate::quotes::customers(&world, "quoted");
    world.append_witnessed(&[calls("a", 100..103), calls("held", 200..202), calls("expiring", 300..302)].concat());
    world.cli("erase a --event e100 --reason asked").says(0, "");
    world.cli("hold held --reason lawsuit").says(0, "");
    world.compact();
    assert_eq!(world.folders_with("ledger", "private 100"), NOWHERE);
    assert_eq!(world.folders_with("ledger", "Plantedmann"), ["packs"]);

    world.cli("erase a --event e101 --reason asked").says(0, "erased 1 field");
    world.cli("erase quoted --event ann --reason asked").says(0, "1 field elsewhere");
    world.cli("erase held --reason asked").says(2, "on hold");
    for (text, folders) in [("private 101", 0), ("Plantedmann", 0), ("private 102", 1), ("kept-on-file", 1)] {
        assert_eq!(world.folders_with("ledger", text).len(), folders, "{text}");
    }
    assert!(!world.cli("events a 1").says(0, "erased").contains("private"));
    assert!(world.append(&calls("a", 100..103)).iter().all(|ack| stored(ack).resent));

    world.restart_ledger(&["--retention", "1s"]);
    eventually("it expires", || world.folders_with("ledger", "private 30").is_empty());
    assert_eq!(world.folders_with("ledger", "private 201"), ["packs"]);
    world.export_whole("expiring");
    world.cli("verify expiring.json").says(0, "Verified");
    world.ledger.stop().unwrap();
    world.admin("ledger check ledger").says(0, "No damage");
}

#[test]
fn a_stopped_ledger_is_compacted_and_a_large_goal_spans_packs() {
    let mut world = World::new();
    let large = |number: usize| {
        let text = format!("large {number};").repeat(80_000);
        Event { content: [("text".into(), text)].into(), ..call("large", number) }
    };
    (0..14).for_each(|number| drop(world.append_witnessed(&[large(number), call("small", number)])));
    let before = [world.answers("large"), world.answers("small")];
    world.ledger.stop().unwrap();
    (0..2).for_each(|_| world.compact());
    assert!(files(&world.pair.dir.join("ledger/packs")).len() > 1);
    assert!(world.bytes_in("ledger/content") == 0 && world.bytes_in("ledger/packs") < 20_000);
    world.admin("ledger check ledger").says(0, "No damage. Events: 28. Goals: 2.");
    world.admin("ledger compact examples").says(2, "is not set up");

    world.restart_ledger(&[]);
    assert_eq!([world.answers("large"), world.answers("small")], before);
    world.cli("erase large --event e13 --reason asked").says(0, "");
    assert_eq!(["large 13;", "large 12;"].map(|text| world.folders_with("ledger", text).len()), [0, 1]);
    world.append_witnessed(&calls("small", 50..51));
    world.admin("ledger backup ledger copy").says(0, "");
    world.admin("ledger check copy").says(0, "No damage. Events: 30.");
}

#[test]
fn a_pack_that_a_backup_took_after_its_snapshot_is_removed_before_any_erasure() {
    let mut world = World::new();
    world.append_witnessed(&calls("a", 0..2));
    world.admin("ledger backup ledger copy").says(0, "");
    world.compact();
    world.ledger.stop().unwrap();
    fs::rename(world.pair.dir.join("ledger/packs"), world.pair.dir.join("copy/packs")).unwrap();
    world.admin("ledger compact copy").says(2, "is a backup");
    world.replace("ledger", "copy");
    world.restart_ledger(&[]);
    eventually("it erases", || world.cli("erase a --reason asked").0 == 0);
    assert_eq!(world.folders_with("ledger", "private"), NOWHERE);
}

#[test]
fn damage_in_a_pack_is_named_stays_with_its_goal_and_keeps_an_erasure_open() {
    let mut world = World::new();
    world.append_witnessed(&[calls("a", 0..3), calls("b", 10..13)].concat());
    world.ledger.stop().unwrap();
    world.compact();
    let pack = files(&world.pair.dir.join("ledger/packs")).remove(0);
    let good = fs::read(&pack).unwrap();
    // The last bytes are the checksum of the content of `b`.
    fs::write(&pack, [&good[..good.len() - 1], &[!good[good.len() - 1]]].concat()).unwrap();
    world.admin("ledger check ledger").says(1, "goal \"b\", event 0: pack 0 is damaged");
    world.restart_ledger(&[]);
    assert_eq!(["a", "b"].map(|goal| world.ask_ledger(&format!("/v1/goals/{goal}/events")).0), [200, 500]);
    world.cli("erase b --reason asked").says(2, "damaged");
    fs::write(&pack, good).unwrap();
    eventually("it is finished", || world.folders_with("ledger", "private 11").is_empty());
    assert_eq!(world.folders_with("ledger", "private 2"), ["packs"]);
}

#[test]
fn a_file_from_an_old_backup_loses_again_what_was_erased_or_retired_since() {
    for folder in ["content", "packs"] {
        let mut world = World::new();
        crate::quotes::customers(&world, "quoted");
        world.append_witnessed(&[calls("a", 100..102), calls("b", 200..201), calls("c", 300..301)].concat());
        if folder == "packs" {
            world.compact();
        }
        let file = files(&world.pair.dir.join("ledger").join(folder)).remove(0);
        let old = fs::read(&file).unwrap();
        world.cli("erase a --event e100 --reason asked").says(0, "");
        world.cli("erase quoted --event ann --reason asked").says(0, "1 field elsewhere");
        let mut gone = vec!["private 100", "Plantedmann"];
        if folder == "packs" {
            world.cli("retire b --early --reason old").says(0, "retired");
            gone.push("private 200");
        }
        world.ledger.stop().unwrap();
        fs::write(&file, &old).unwrap();
        let said = world.admin("ledger check ledger").says(1, "goal \"a\": it has content that was erased");
        assert!(said.contains("goal \"quoted\"") && said.contains("a goal that was retired") == (folder == "packs"));
        fs::write(&file, vec![0; old.len()]).unwrap();
        world.restart_ledger(&["--check-rate", "0"]);
        assert_eq!(world.ask_ledger("/v1/goals/c/events").0, 500);
        eventually("it is named", || ok(world.ask_ledger("/metrics")).contains("damaged_events{"));
        fs::write(&file, old).unwrap();
        eventually("they go again", || gone.iter().all(|text| world.folders_with("ledger", text).is_empty()));
        for kept in ["private 101", "private 300", "kept-on-file"] {
            assert_eq!(world.folders_with("ledger", kept), [folder]);
        }
        world.ledger.stop().unwrap();
        // The old content file lacks the reasons for the erasures.
        let said = world.admin("ledger check ledger").says((folder == "content").into(), "");
        assert!(!said.contains("was erased") && !said.contains("was retired"), "{said}");
    }
}

#[test]
fn a_draft_that_damage_has_held_up_is_used_again_and_compacting_removes_a_stray_pack() {
    let mut world = World::new();
    world.append_witnessed(&calls("a", 0..2));
    let [content, packs] = ["content", "packs/00000000"].map(|it| world.pair.dir.join("ledger").join(it));
    crate::check::edit_files(&content, b"private 1", b"private 9");
    world.admin("ledger compact ledger").says(2, "damaged");
    crate::check::edit_files(&content, b"private 9", b"private 1");
    world.compact();
    assert_eq!(files(&packs), [packs.join("000000000000.pack")]);

    world.ledger.stop().unwrap();
    fs::write(packs.join("000000000099.pack"), "stray").unwrap();
    world.compact();
    assert_eq!(files(&packs), [packs.join("000000000000.pack")]);
}

#[test]
fn a_goal_is_not_called_gone_while_its_pack_is_lost_and_a_damaged_pack_goes_with_its_last_goal() {
    let world = World::new();
    world.append_witnessed(&[calls("a", 0..1), calls("b", 10..11), calls("c", 20..21)].concat());
    world.compact();
    let pack = files(&world.pair.dir.join("ledger/packs")).remove(0);
    let good = fs::read(&pack).unwrap();
    fs::remove_file(&pack).unwrap();
    world.cli("retire a --early --reason old").says(2, "a is retired, but a pack that has it is damaged or missing");
    world.append_witnessed(&calls("unrelated", 30..31));
    world.cli("retire unrelated --early --reason old").says(0, "retired");
    fs::write(&pack, good).unwrap();
    world.cli("retire a --early --reason old").says(0, "retired");
    assert_eq!(["private 0", "private 10"].map(|text| world.folders_with("ledger", text)), [&[][..], &["packs"]]);

    fs::write(&pack, &fs::read(&pack).unwrap()[1..]).unwrap();
    world.cli("retire b --early --reason old").says(2, "damaged or missing");
    world.cli("retire b c --early --reason old").says(0, "retired");
    assert_eq!(world.folders_with("ledger", "private"), NOWHERE);
}

#[test]
fn a_damaged_goal_is_not_packed_and_holds_packing_up_until_it_is_retired() {
    let mut world = World::new();
    world.append_witnessed(&[calls("a", 0..3), calls("b", 10..13)].concat());
    world.ledger.stop().unwrap();
    crate::check::edit_files(&world.pair.dir.join("ledger/content"), b"private 11", b"private 99");
    world.admin("ledger compact ledger").says(2, &format!("{} cannot be packed", counterfoil_tlog::GoalKey::of("b")));
    world.restart_ledger(&[]);
    world.admin("ledger compact ledger").says(2, "damaged");
    assert_eq!(world.folders_with("ledger", "private 12"), ["content"]);
    world.cli("retire b --early --reason damaged").says(0, "retired");
    assert_eq!(["private 2", "private 12"].map(|text| world.folders_with("ledger", text)), [&["packs"][..], &[]]);
}

#[test]
fn real_traces_take_a_fifth_of_their_room_in_packs() {
    let mut world = World::new();
    let mut batches = files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("traces"));
    batches.retain(|path| path.to_string_lossy().ends_with(".binpb.gz") && !crate::planting::is_of_logs(path));
    Ran::of(world.command("import").args(&batches)).says(0, "0 refused");
    let content = world.bytes_in("ledger/content");
    world.ledger.stop().unwrap();
    world.compact();
    let packed = world.bytes_in("ledger/packs");
    println!("{content} bytes of content take {packed} with their records");
    assert!(
        content > 3_000_000 && world.bytes_in("ledger/content") == 0 && 5 * packed < content,
        "{packed} of {content}"
    );
}
