//! Keys in an HSM, which is SoftHSM here. `make test-hsm` runs these, with the variable SOFTHSM naming its module.

#![cfg(target_os = "linux")]

use std::{
    fs::{self, File},
    path::Path,
    process::Command,
};

use counterfoil::local::Service;
use tempfile::TempDir;
use tonic::Code;

use crate::{
    bucket::cluster::{Cluster, leads, one_by_one},
    world::*,
};

const PIN: &str = "pin-27182818";

/// A token of its own, with its PIN in a file.
struct Token(TempDir);

impl Token {
    fn new() -> Self {
        let token = Self(tempfile::tempdir().unwrap());
        fs::create_dir(token.path("tokens")).unwrap();
        fs::write(token.path("conf"), format!("directories.tokendir = {}\n", token.path("tokens"))).unwrap();
        token.set_pin(PIN);
        let init = ["--init-token", "--free", "--label", "test token", "--pin", PIN, "--so-pin", "officer"];
        token.run(Command::new("softhsm2-util").args(init)).says(0, "initialized");
        token
    }

    fn module() -> String {
        std::env::var("SOFTHSM").expect("SOFTHSM names libsofthsm2.so")
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    fn uri(&self) -> String {
        format!("pkcs11:token=test%20token?module-path={}&pin-source={}", Self::module(), self.path("pin"))
    }

    fn set_pin(&self, pin: &str) {
        fs::write(self.path("pin.new"), format!("{pin}\n"))
            .and(fs::rename(self.path("pin.new"), self.path("pin")))
            .unwrap();
    }

    fn unplug(&self) {
        fs::rename(self.path("tokens"), self.path("away")).and(fs::create_dir(self.path("tokens"))).unwrap();
    }

    fn plug_in(&self) {
        fs::rename(self.path("away"), self.path("tokens")).unwrap();
    }

    fn reach<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.env("SOFTHSM2_CONF", self.path("conf"))
    }

    fn run(&self, command: &mut Command) -> Ran {
        Ran::of(self.reach(command))
    }

    fn admin(&self, world: &World, line: &str) -> Ran {
        self.run(&mut service_command(world, line))
    }

    /// Serves with all that is logged going to the file `log`.
    fn serve(&self, mut command: Command) -> Service {
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        Service::start(self.reach(&mut command).env("RUST_LOG", "trace").stderr(log))
            .unwrap_or_else(|_| panic!("{}", self.log()))
    }

    fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap()
    }

    /// What other software sees of the private keys.
    fn private_keys(&self) -> String {
        let list = ["--module", &Self::module(), "--login", "--pin", PIN, "--list-objects", "--type", "privkey"];
        self.run(Command::new("pkcs11-tool").args(list)).says(0, "")
    }
}

/// A world whose services are set up anew, each with its keys in a token.
fn world_in(ledger: &Token, witness: &Token) -> World {
    let mut world = World::new();
    for (service, name) in [(&mut world.ledger, "ledger"), (&mut world.witness, "witness")] {
        service.stop().unwrap();
        fs::remove_dir_all(world.pair.dir.join(name)).unwrap();
    }
    ledger.admin(&world, &format!("ledger init ledger --origin hsm.example --pkcs11 {}", ledger.uri())).says(0, "");
    witness.admin(&world, &format!("witness init witness --name w.example --pkcs11 {}", witness.uri())).says(0, "");
    // This runs `keys`, with no HSM in reach.
    world.pair = counterfoil::local::Pair::prepare(&world.pair.dir).unwrap();
    world.witness = witness.serve(world.pair.witness(world.witness.address()));
    world.write_policy("policy", &[&world.local_line(), "quorum local"]);
    world.ledger = ledger.serve(world.pair.ledger(world.ledger.address()));
    world
}

fn holds(path: &Path, text: &str) -> bool {
    Command::new("grep").args(["-rqF", text]).arg(path).status().unwrap().success()
}

fn wait_for_probe(service: &Service, status: u16, text: &str) {
    let probe = || get(&format!("{}/readyz", service.url));
    eventually(text, || matches!(probe(), (found, said) if found == status && said.contains(text)));
}

#[test]
#[ignore = "needs SoftHSM"]
fn both_services_sign_with_keys_that_are_in_no_directory_and_no_backup() {
    let token = Token::new();
    let mut world = world_in(&token, &token);
    world.append_witnessed(&calls("a", 0..3));
    world.cli("export a -o a.json").says(0, "");
    world.cli("verify a.json").says(0, "yes, as of");
    assert_eq!(token.private_keys().matches("sensitive, always sensitive, never extractable, local").count(), 3);

    world.admin("ledger backup ledger ledger-copy").says(0, "");
    world.admin("witness backup witness witness-copy").says(0, "");
    world.admin("ledger check ledger-copy").says(0, "No damage");
    assert!(holds(&world.pair.dir.join("ledger-copy"), "pkcs11:token=test%20token;id="));
    assert!(!holds(&world.pair.dir, "PRIVATE+KEY") && !holds(&world.pair.dir, PIN) && !token.log().contains(PIN));

    assert!(world.ledger.stop().unwrap().success());
    world.replace("ledger", "ledger-copy");
    Token::new().run(&mut world.pair.ledger(&own_address())).says(2, "it has no private key");
    world.ledger = token.serve(world.pair.ledger(world.ledger.address()));
    world.append_witnessed(&calls("a", 3..4));
    assert!(world.witness.stop().unwrap().success());
}

#[test]
#[ignore = "needs SoftHSM"]
fn an_hsm_that_goes_away_shows_in_health_and_nothing_is_lost_when_it_is_back() {
    let (of_ledger, of_witness) = (Token::new(), Token::new());
    let world = world_in(&of_ledger, &of_witness);
    world.append_witnessed(&calls("a", 0..1));

    of_witness.unplug();
    world.append(&calls("a", 1..2));
    wait_for_probe(&world.witness, 503, "the HSM does not sign");
    eventually("the ledger says why", || world.standing("local")["problem"].as_str().unwrap().contains("HSM"));
    assert_eq!(world.ask_witness_of("a", "checkpoint").0, 503);
    assert!(of_witness.log().contains("the module has no such token"));
    of_witness.plug_in();
    world.append_witnessed(&calls("a", 2..3));
    wait_for_probe(&world.witness, 200, "ok");

    of_ledger.unplug();
    wait_for_probe(&world.ledger, 503, "HSM does not sign");
    assert_eq!(world.try_append(&calls("a", 3..4)).unwrap_err().code(), Code::Unavailable);
    world.cli("status").says(1, "HSM does not sign");
    assert_eq!(world.ledger_json("/v1/goals/a")["witnessed_events"], 3);

    // It comes back with a PIN that the file does not have yet.
    of_ledger.set_pin("mistaken");
    of_ledger.plug_in();
    eventually("the PIN is refused", || of_ledger.log().contains("it refuses the PIN"));
    of_ledger.set_pin(PIN);
    wait_for_probe(&world.ledger, 200, "ok");
    world.append_witnessed(&calls("a", 3..4));
    world.cli("export a -o a.json").says(0, "");
    world.cli("verify a.json").says(0, "Verified: 4 events");
    assert!(world.alarms().is_empty() && !of_ledger.log().contains("mistaken"));
}

#[test]
#[ignore = "needs SoftHSM"]
fn an_hsm_that_hangs_holds_up_no_request_for_good() {
    let (of_ledger, of_witness) = (Token::new(), Token::new());
    let world = world_in(&of_ledger, &of_witness);
    world.append_witnessed(&calls("a", 0..1));
    // SoftHSM reads its configuration again when it is initialized, and a pipe keeps it waiting there.
    let (conf, settings) = (of_witness.path("conf"), fs::read(of_witness.path("conf")).unwrap());
    fs::rename(&conf, of_witness.path("conf.kept")).unwrap();
    Ran::of(Command::new("mkfifo").arg(&conf)).says(0, "");
    of_witness.unplug();
    assert_eq!(world.ask_witness_of("new", "checkpoint").0, 503);
    wait_for_probe(&world.witness, 503, "the HSM does not sign");
    assert!(of_witness.log().contains("it has not answered for 5s"));
    ok(world.ask_witness_of("a", "proof/0"));

    of_witness.plug_in();
    let mut pipe = File::options().write(true).open(&conf).unwrap();
    fs::rename(of_witness.path("conf.kept"), &conf).unwrap();
    std::io::Write::write_all(&mut pipe, &settings).unwrap();
    drop(pipe);
    world.append_witnessed(&calls("a", 1..2));
}

#[test]
#[ignore = "needs SoftHSM"]
fn keys_move_into_an_hsm_by_rotation_and_their_successors_stay_there() {
    let (token, mut world) = (Token::new(), World::new());
    world.append_witnessed(&calls("a", 0..1));
    world.ledger.stop().and(world.witness.stop()).unwrap();
    let old = world.pair.ledger_key.clone();
    token.admin(&world, &format!("ledger rotate ledger --pkcs11 {}", token.uri())).says(0, "");
    token.admin(&world, "ledger rotate ledger").says(0, "");
    token.admin(&world, &format!("witness rekey witness --pkcs11 {}", token.uri())).says(0, "");
    token.admin(&world, "witness rekey witness").says(0, "the old key is still in its HSM");
    assert!(!world.read("witness/keys").contains("PRIVATE"));

    world.pair = counterfoil::local::Pair::prepare(&world.pair.dir).unwrap();
    world.witness = token.serve(world.pair.witness(world.witness.address()));
    world.write_policy("policy", &[&format!("log {old}"), &world.local_line(), "quorum local"]);
    world.ledger = token.serve(world.pair.ledger(world.ledger.address()));
    world.append_witnessed(&calls("a", 1..2));
    assert_eq!(ok(world.ask_ledger("/log/checkpoint")).matches(&format!("— {} ", world.origin())).count(), 3);

    world.ledger.stop().unwrap();
    world.admin(&format!("ledger retire ledger {old}")).says(0, "");
    assert!(!world.read("ledger/keys").contains("PRIVATE"));
    world.admin("ledger rotate ledger --no-pkcs11").says(0, "");
    assert!(world.read("ledger/keys").contains("PRIVATE"));
}

#[test]
#[ignore = "needs SoftHSM"]
fn a_mistake_in_setting_up_is_explained_and_leaves_nothing_behind() {
    let (token, mut world) = (Token::new(), World::new());
    let init = |uri: &str| token.admin(&world, &format!("ledger init new --origin new.example --pkcs11 {uri}"));
    assert!(!init(&format!("{}&pin-value={PIN}", token.uri())).says(2, "put it in a file").contains(PIN));
    init(&token.uri().replace("test%20token", "other")).says(2, "no such token");
    init(&token.uri().replace(&Token::module(), "/no/module.so")).says(2, "cannot load the PKCS#11 module");
    init(&token.uri().replace(&token.path("pin"), &token.path("none"))).says(2, "cannot read the PIN");
    token.set_pin("mistaken");
    init(&token.uri()).says(2, "refuses the PIN");
    token.set_pin(PIN);
    let with = |line: &str| token.admin(&world, &format!("{line} --pkcs11 {}", token.uri()));
    with("ledger init ledger --origin new.example").says(2, "already set up");
    with("witness init new --name w.example --key-type ml-dsa-44").says(2, "only Ed25519");
    assert!(!token.private_keys().contains("Private Key Object"));
    let key = init(&token.uri()).says(0, "new.example+");
    assert_eq!(init(&token.uri()).says(0, ""), key);
    assert_eq!(token.private_keys().matches("Private Key Object").count(), 1);
    init(&token.uri().replace("test%20token", "other")).says(2, "and not in pkcs11:token=other");
    world.admin("ledger init new --origin new.example").says(2, "and not in the directory");

    world.ledger.stop().unwrap();
    world.write("ledger/pin", PIN);
    let inside = token.uri().replace(&token.path("pin"), &world.pair.dir.join("ledger/pin").display().to_string());
    token.admin(&world, &format!("ledger rotate ledger --pkcs11 {inside}")).says(2, "every backup would have it");

    // The file `keys` pairs the token's key with another public key.
    let uri = world.read("new/keys").split_once(' ').unwrap().1.to_owned();
    world.write("ledger/keys", format!("{} {uri}", world.pair.ledger_key));
    token.run(&mut world.pair.ledger(&own_address())).says(2, "its signature does not verify");
}

#[test]
#[ignore = "needs SoftHSM and MinIO"]
fn a_leader_whose_hsm_fails_leaves_the_lead_to_a_standby() {
    let [first, second, of_witness] = [(); 3].map(|()| Token::new());
    let cluster = Cluster::unmoved(world_in(&first, &of_witness));
    // The second machine's HSM is a replica of the first's.
    fs::remove_dir_all(second.path("tokens")).unwrap();
    Ran::of(Command::new("cp").args(["-a", &first.path("tokens"), &second.path("tokens")])).says(0, "");
    let serve = |token: &Token, dir| {
        let mut command = cluster.command(dir, &cluster.store.server.url);
        command.args(["--takeover-after", "3s"]);
        token.serve(command)
    };
    let leader = serve(&first, "ledger");
    let mut acks = one_by_one(&leader, &calls("a", 0..3));
    let standby = serve(&second, "standby");

    first.unplug();
    wait_for_probe(&leader, 503, "HSM does not sign");
    eventually("the standby leads", || leads(&standby));
    acks.extend(one_by_one(&standby, &calls("a", 3..6)));
    cluster.require_witnessed(&standby, &acks);
    first.plug_in();
    wait_for_probe(&leader, 503, "is a standby");
}
