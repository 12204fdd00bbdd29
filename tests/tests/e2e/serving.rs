//! Configuring and watching the services.

use counterfoil::local::Service;
use serde_json::json;

use crate::{secured::*, world::*};

#[test]
fn the_ledger_goes_beyond_loopback_only_with_authentication_and_tls() {
    let world = World::new();
    // The directory is in use, so this could not start even if it were let through.
    let serve = |more: &str| world.admin(&format!("ledger serve ledger --policy policy --listen 0.0.0.0:0{more}"));
    serve("")
        .says(2, "only on loopback, and 0.0.0.0:0 is not. Make a token with `counterfoil-ledger token create ledger");
    serve(" --behind-tls-proxy").says(2, "only on loopback");
    world
        .admin("ledger serve ledger --policy policy --listen 127.0.0.1:0 --behind-tls-proxy")
        .says(2, "would let anyone in");
    world.admin("ledger token create ledger --name a").says(0, "");
    serve("").says(2, "Give --tls-cert and --tls-key");
    serve(" --behind-tls-proxy").says(2, "is in use by another process");
}

#[test]
fn the_first_token_closes_a_running_ledger_and_nothing_opens_it_again() {
    let world = World::new();
    world.cli("goals").says(0, "");
    let (batches, stream) = tokio::sync::mpsc::unbounded_channel();
    let opened = run(world.client().rpc().append(tokio_stream::wrappers::UnboundedReceiverStream::new(stream)));
    world.admin("ledger token create ledger --name a").says(0, "");
    batches
        .send(counterfoil_proto::ledger::AppendRequest { events: calls("g", 0..1), wait: 0, ..Default::default() })
        .unwrap();
    assert!(run(opened.unwrap().into_inner().message()).unwrap_err().message().contains("has begun to authenticate"));
    world.cli("goals").says(2, "needs a token or a client certificate");
    std::fs::remove_file(world.pair.dir.join("ledger/tokens")).unwrap();
    world.cli("goals").says(2, "needs a token or a client certificate");
}

#[test]
fn a_web_page_cannot_reach_a_ledger() {
    let world = World::new();
    let ask =
        |name: &str, value: &str| send(http().get(format!("{}/v1/goals", world.ledger.url)).header(name, value)).0;
    for (name, value) in [
        ("host", "rebound.example:7420"),
        ("host", "localhost.example"),
        ("origin", "https://site.example"),
        ("origin", "null"),
        ("origin", "http://localhost:3000"),
    ] {
        assert_eq!(ask(name, value), 403, "{name}: {value}");
    }
    for (name, value) in [("host", "LOCALHOST:7420"), ("host", "[::1]:7420"), ("origin", &world.ledger.url)] {
        assert_eq!(ask(name, value), 200, "{name}: {value}");
    }
    let (secured, who) = (Secured::new(), As::Workload("guard"));
    assert_eq!(send(secured.request(&who, "GET /v1/goals").header("origin", "https://site.example")).0, 403);
}

#[test]
fn a_flag_wins_over_a_variable_and_that_over_the_file() {
    let mut world = World::new();
    world.witness.stop().unwrap();
    let [filed, set, typed] = [(); 3].map(|()| own_address());
    std::fs::create_dir(world.pair.dir.join("etc")).unwrap();
    world.write(
        "etc/w.toml",
        format!("\u{feff}dir = '../witness'\r\nlisten = '{filed}'\r\nledger = ['{}']\r\n", world.pair.ledger_key),
    );
    let host = |flags: &str, variable: Option<&String>| {
        let mut serve = service_command(&world, &format!("witness serve --config etc/w.toml{flags}"));
        let witness =
            Service::start(serve.envs(variable.map(|it| ("COUNTERFOIL_WITNESS_LISTEN", it))).env("RUST_LOG", "off"))
                .unwrap();
        ok(get(&format!("{}/{}/policy", witness.url, counterfoil_tlog::Hash::of(&[world.origin().as_bytes()]).hex())));
        format!("{}:0", witness.address().split(':').next().unwrap())
    };
    assert_eq!(
        [host("", None), host("", Some(&set)), host(&format!(" --listen {typed}"), Some(&set))],
        [filed, set, typed]
    );
}

#[test]
fn a_mistake_in_the_file_is_named() {
    let world = World::new();
    let workload = "[[workload]]\nroles = ['writer']\nid = 'spiffe://a.org/x'\n";
    for (text, said) in [
        ("listn = 'x'".to_owned(), "the key `listn` is not known; there are dir, listen"),
        ("goal-cache = 0".into(), "l.toml: invalid value '0' for '--goal-cache"),
        ("behind-tls-proxy = 'yes'".into(), "behind-tls-proxy: write true or false"),
        ("listen = ".into(), "l.toml, line 3"),
        (format!("{workload}listen = 'x'"), "line 6: unknown field `listen`"),
        (workload.replace("writer", "boss"), "unknown variant `boss`"),
        (format!("{workload}{}", workload.replace("a.org", "b.org")), "one trust domain"),
        (workload.into(), "needs `tls-client-ca`"),
        ("[oidc]\nissuer = 'http://id.invalid'\naudience = 'a'".into(), "must start with https://"),
        ("tls-cert = 'policy'\ntls-key = 'policy'".into(), "policy holds no certificates in PEM"),
    ] {
        world.write("l.toml", format!("dir = 'ledger'\npolicy = 'policy'\n{text}"));
        world.admin("ledger serve --config l.toml").says(2, said);
    }
    world.write("w.toml", "[oidc]");
    world.admin("witness serve witness --config w.toml").says(2, "the key `oidc` is not known");
}

#[test]
fn status_and_metrics_show_a_witness_that_has_gone() {
    let mut world = World::new();
    world.append_witnessed(&[call("a", 0), call("a", 0), call("", 0)]);
    world.cli("status").says(0, "All is well.");
    world.witness.stop().unwrap();
    world.append(&calls("b", 0..1));
    eventually("the lag shows", || world.cli("status").1.contains("WRONG  Witness local  1 head behind; Unavailable"));
    let report: serde_json::Value = serde_json::from_str(&world.cli("status --json").says(1, "")).unwrap();
    assert_eq!((&report["ok"], &report["ledger"]["heads"]), (&json!(false), &json!("2")));
    let metrics = ok(world.ask_ledger("/metrics"));
    for line in [
        r#"events_total{outcome="stored"} 2"#,
        r#"events_total{outcome="resent"} 1"#,
        r#"events_total{outcome="refused"} 1"#,
        "commit_seconds_count 2",
        r#"witness_lag_heads{witness="local"} 1"#,
        r#"witness_up{witness="local"} 0"#,
        "alarms 0",
    ] {
        assert!(metrics.contains(&format!("counterfoil_ledger_{line}\n")), "{line} is not in {metrics}");
    }
    assert_eq!(["/livez", "/readyz"].map(|probe| world.ask_ledger(probe).0), [200, 200]);
    world.ledger.stop().unwrap();
    world.cli("status").says(2, "cannot reach the ledger");
}

#[test]
fn an_idle_ledger_notices_a_witness_that_has_gone_and_after_a_restart_knows_how_far_it_was() {
    let mut world = World::new();
    world.append_witnessed(&calls("a", 0..1));
    world.witness.stop().unwrap();
    eventually("it shows", || world.cli("status").1.contains("WRONG  Witness local  0 heads behind; Unavailable"));
    world.restart_ledger(&[]);
    world.cli("status").says(1, "WRONG  Witness local  0 heads behind");
}

#[test]
fn each_program_completes_its_commands_in_a_real_shell() {
    let world = World::new();
    for (program, typed, expected) in [
        ("counterfoil", "stat", "status"),
        ("counterfoil-ledger", "tok", "token"),
        ("counterfoil-witness", "rek", "rekey"),
    ] {
        world.write("script", Ran::of(counterfoil::local::program(program).args(["completions", "bash"])).says(0, ""));
        let complete = format!(
            "source ./script; COMP_WORDS=({program} {typed}); COMP_CWORD=1; f=$(complete -p {program} | grep -o -- '-F [^ ]*'); \
             ${{f#-F }} {program} {typed} {program}; echo ${{COMPREPLY[@]}}"
        );
        let mut bash = std::process::Command::new("bash");
        assert_eq!(Ran::of(bash.args(["-c", &complete]).current_dir(&world.pair.dir)).says(0, "").trim(), expected);
    }
}
