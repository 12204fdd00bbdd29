//! `init`, run again: on a directory that is set up, after it was cut short, and with the keys of another directory.

use std::{
    fs,
    path::{Path, PathBuf},
    time::SystemTime,
};

use counterfoil::local::{ANY_PORT, Service};

use crate::world::*;

const INITS: [(&str, &str); 2] = [("ledger", "--origin"), ("witness", "--name")];

/// Every file below `path`, with its bytes and when it was written.
fn files(path: &Path) -> Vec<(PathBuf, Vec<u8>, SystemTime)> {
    if !path.is_dir() {
        let bytes = if path.is_file() { fs::read(path).unwrap() } else { Vec::new() };
        return vec![(path.into(), bytes, path.metadata().unwrap().modified().unwrap())];
    }
    let mut all = Vec::from_iter(fs::read_dir(path).unwrap().flat_map(|entry| files(&entry.unwrap().path())));
    all.sort();
    all
}

#[test]
fn init_again_changes_nothing_and_names_what_differs() {
    let world = World::new();
    for (service, flag) in INITS {
        let init = |rest: &str| world.admin(&format!("{service} init new-{service} {flag} {rest}"));
        let (keys, dir) = (init("a.example").says(0, "a.example+"), world.pair.dir.join(format!("new-{service}")));
        let before = files(&dir);
        assert_eq!(init("a.example").says(0, ""), keys);
        init("b.example").says(2, &format!("{} is a.example, and not b.example", &flag[2..]));
        init("a.example --pkcs11 pkcs11:token=t?module-path=/m.so&pin-source=/pin").says(2, "not in an HSM");
        if service == "witness" {
            init("a.example --key-type ml-dsa-44").says(2, "--key-type ed25519, and not ml-dsa-44");
        }
        assert!(files(&dir) == before);

        let served = world.admin(&format!("{service} keys {service}")).says(0, "");
        let name = served.split('+').next().unwrap();
        assert_eq!(world.admin(&format!("{service} init {service} {flag} {name}")).says(0, ""), served);
    }
    world.admin("ledger init new-witness --origin a.example").says(2, "not a directory of counterfoil-ledger");
    world.append_witnessed(&calls("a", 0..1));
}

#[test]
fn init_finishes_its_own_work_and_no_other() {
    let world = World::new();
    for ((service, flag), store) in INITS.into_iter().zip(["db", "logs"]) {
        let init = |dir: &str, name: &str| world.admin(&format!("{service} init {dir} {flag} {name}"));
        let path = |name: &str| world.pair.dir.join(service.to_owned() + "-cut").join(name);
        let dir = format!("{service}-cut");

        // It was killed while it wrote its first file, and then while it made the store.
        fs::create_dir(path("")).unwrap();
        ["lock", "format.init.new"].into_iter().for_each(|name| fs::write(path(name), "").unwrap());
        let keys = init(&dir, "a.example").says(0, "a.example+");
        fs::rename(path("format"), path("format.init")).unwrap();
        fs::write(path(store).join("CURRENT"), "MANIF").unwrap();
        init(&dir, "b.example").says(2, "is a.example, and not b.example");
        assert_eq!(init(&dir, "a.example").says(0, ""), keys);
        let policy = if service == "ledger" { " --policy alone" } else { "" };
        world.write("alone", format!("log {}\nquorum none\n", keys.lines().next().unwrap()));
        let serve = format!("{service} serve {dir} --listen {ANY_PORT}{policy}");
        Service::start(&mut service_command(&world, &serve)).unwrap().stop().unwrap();

        // A backup that was cut short looks like this too. Its keys have signed, so they must not start from nothing.
        fs::remove_file(path("format")).unwrap();
        let before = files(&path(""));
        init(&dir, "a.example").says(2, "not empty");
        assert!(files(&path("")) == before);
    }
}

#[test]
fn a_ledger_with_given_keys_starts_a_log_only_when_told_and_follows_a_change_of_key() {
    let world = World::new();
    let old = world.admin("ledger init first --origin a.example").says(0, "");
    let init = |rest: &str| world.admin(&format!("ledger init second --origin a.example --keys {rest}"));
    init("ledger/keys").says(2, "and not a.example");
    init("witness/keys").says(2, "a ledger's key");
    world.write("empty", "");
    init("empty").says(2, "no key");
    assert_eq!(init("first/keys --authenticate").says(0, ""), old);

    world.write("alone", format!("log {old}quorum none\n"));
    let serve = format!("ledger serve second --listen {ANY_PORT} --policy alone");
    world.admin(&serve).says(2, "second/db");
    assert_eq!(init("first/keys --bootstrap").says(0, ""), old);
    let mut second = Service::start(&mut service_command(&world, &serve)).unwrap();
    world.cli(&format!("goals --ledger {}", second.url)).says(2, "needs a token");
    second.stop().unwrap();
    world.admin("ledger token create second --name kept").says(0, "cft_");
    let before = files(&world.pair.dir.join("second"));
    assert_eq!(init("first/keys --bootstrap --authenticate").says(0, ""), old);

    let other = world.admin("ledger init other --origin a.example").says(0, "");
    assert!(init("other/keys").says(2, old.trim()).contains(other.trim()));
    assert!(files(&world.pair.dir.join("second")) == before);

    world.write("only-old", world.read("first/keys"));
    let new = world.admin("ledger rotate first").says(0, "");
    assert_eq!(init("first/keys").says(0, ""), format!("{old}{new}"));
    init("only-old").says(2, "After `rotate` or `retire` here");
    world.write("both", world.read("first/keys"));
    world.admin(&format!("ledger retire first {}", old.trim())).says(0, "");
    assert_eq!(init("first/keys").says(0, ""), new);
    init("both").says(2, "After `rotate` or `retire` here");
    assert_eq!(world.admin("ledger keys second").says(0, ""), new);
}
