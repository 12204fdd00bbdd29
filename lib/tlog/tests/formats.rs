//! The text formats, and what a policy makes of them.

use counterfoil_tlog::{tile::Tile, *};

const ORIGIN: &str = "ledger.example/a";

fn key(name: &str, kind: KeyKind) -> SignerKey {
    SignerKey::from_seed(name, kind, &Hash::leaf(name.as_bytes()).0).expect("a key")
}

fn witness(name: &str) -> SignerKey {
    key(name, KeyKind::Cosigner)
}

/// A policy over the witnesses a and b, which check goals, and p, which is plain.
fn policy_text(rules: &str) -> String {
    let [a, b, p] = ["a/goals", "b/goals", "p"].map(|name| witness(name).verifier().clone());
    let log = key(ORIGIN, KeyKind::Log);
    format!("log {}\nwitness a {a} http://a.example\nwitness b {b}\nwitness p {p}\n{rules}\n", log.verifier())
}

fn policy(rules: &str) -> Policy {
    policy_text(rules).parse().expect("a policy")
}

fn cosign(mut signed: SignedCheckpoint, by: &[(&str, u64)]) -> SignedCheckpoint {
    let text = signed.note().text.clone();
    signed.add(by.iter().map(|(name, time)| witness(name).cosign(&text, *time)));
    signed
}

/// The proof of the second of two events, whose head is the second of two.
fn proof(by: &[(&str, u64)]) -> EventProof {
    let [first, leaf, other] = [b"0", b"1", b"x"].map(|entry| Hash::leaf(entry));
    let head = Head { goal: GoalKey::of("goal"), size: 2, root: Hash::node(&first, &leaf) };
    let checkpoint = Checkpoint { origin: ORIGIN.into(), size: 2, root: Hash::node(&other, &head.leaf()) };
    let checkpoint = cosign(checkpoint.sign(&[key(ORIGIN, KeyKind::Log)]), by);
    EventProof { index: 1, leaf, goal_path: vec![first], head, position: 1, log_path: vec![other], checkpoint }
}

fn refusal<T: std::fmt::Debug>(result: Result<T, Error>) -> String {
    result.expect_err("a refusal").to_string()
}

#[test]
fn the_example_of_the_signed_note_specification_verifies() {
    let key: VerifierKey = "example.com/foo+530d903a+AekyeRrm56hApGFkyQR4ZCbV54Id2LKaANYcrnKv3U2k".parse().unwrap();
    let text = "This is an example message.\n\n— example.com/foo Uw2QOkn8srV1yJGh2VYRlL1Tnagv1YEq6TfXppzi2ONncAlTgK7Ztg1ERYNZXsYjOBH3mFXmRKuwHjG1Yu72IneyaQM=\n";
    let note: Note = text.parse().unwrap();
    assert!(key.check(&note).unwrap().is_some());
    assert_eq!(note.to_string(), text);
    let edited: Note = text.replace("an example", "another").parse().unwrap();
    assert_eq!(key.check(&edited), Err(Error::BadSignature("example.com/foo".into())));
}

#[test]
fn a_private_key_survives_its_file_and_is_never_quoted() {
    let secret = witness("w").expose();
    assert_eq!(SignerKey::parse(&secret).unwrap().verifier(), witness("w").verifier());
    let message = refusal(secret.parse::<VerifierKey>());
    assert!(message.contains("private key") && !message.contains(&secret[secret.len() - 20..]));
}

#[test]
fn a_proof_survives_its_text_form_and_is_dated_when_the_quorum_was_complete() {
    let proof = proof(&[("p", 30), ("a/goals", 10), ("b/goals", 20)]);
    assert_eq!(proof.to_string().parse(), Ok(proof.clone()));
    let time = |rules| proof.verify(&policy(rules)).unwrap().witnessed.time();
    assert_eq!(time("group g 2 a b p\nquorum g"), Some(20));
    assert_eq!(time("group g any a b\ngroup h all g p\nquorum h"), Some(30));
    assert_eq!(time("quorum none"), None);
}

#[test]
fn a_valid_path_is_worth_nothing_without_the_policys_signatures() {
    let (policy, honest) = (policy("quorum a"), proof(&[("a/goals", 10)]));
    let claim = honest.checkpoint.claim().clone();
    let with = |checkpoint| refusal(EventProof { checkpoint, ..honest.clone() }.verify(&policy));

    let unsigned = honest.to_string().split("\n—").next().unwrap().to_owned();
    assert!(refusal(unsigned.parse::<EventProof>()).contains("no signature"));
    let own_key = SignerKey::from_seed(ORIGIN, KeyKind::Log, &[7; 32]).unwrap();
    assert!(with(cosign(claim.clone().sign(&[own_key]), &[("a/goals", 10)])).contains("did not sign"));
    assert!(with(proof(&[]).checkpoint).contains("none of its witnesses"));
    assert!(with(proof(&[("b/goals", 10)]).checkpoint).contains("only b/goals"));
    let resized = Checkpoint { size: 3, ..claim }.with(honest.checkpoint.note().signatures.clone());
    assert!(with(resized).contains("does not match"));
}

#[test]
fn one_witness_signing_twice_counts_once() {
    let mut text = proof(&[("a/goals", 10)]).checkpoint.to_string();
    text += &witness("a/goals").cosign(&proof(&[]).checkpoint.note().text, 11).to_string();
    assert!(refusal(policy("group g 2 a b\nquorum g").verify(&text.parse().unwrap())).contains("quorum is not met"));
}

#[test]
fn no_single_changed_byte_of_a_proof_changes_what_it_proves() {
    let (policy, honest) = (policy("quorum a"), proof(&[("a/goals", 10)]));
    let text = honest.to_string().into_bytes();
    for at in 0..text.len() {
        let mut edited = text.clone();
        edited[at] ^= 1;
        let Ok(edited) = String::from_utf8(edited) else { continue };
        assert!(edited.parse::<EventProof>().and_then(|proof| proof.verify(&policy)).is_err(), "byte {at}");
    }
}

#[test]
fn rewritten_signed_text_is_explained_and_not_repaired() {
    let text = proof(&[("a/goals", 10)]).to_string();
    let why = |edited: String| refusal(edited.parse::<EventProof>());
    assert!(why(text.replace('\n', "\r\n")).contains("line ends were changed"));
    assert!(why(format!("\u{feff}{text}")).contains("byte order mark"));
    assert!(why(text.trim_end().into()).contains("final newline"));
    assert!(why(format!("{text}\n")).contains("ends in an empty line"));
}

#[test]
fn a_goal_is_whole_only_when_no_quorum_avoids_its_cosigners() {
    let head = proof(&[]).head;
    let whole = |rules: &str, by: &[(&str, u64)]| {
        let signed = cosign(head.goal_checkpoint(ORIGIN).with(vec![]), by);
        policy(rules).verify_goal(&signed, ORIGIN, head.goal).unwrap().whole_as_of()
    };
    assert_eq!(whole("quorum a", &[("a/goals", 5)]), Some(5));
    assert_eq!(whole("group g any a b\nquorum g", &[("a/goals", 5)]), None);
    assert_eq!(whole("group g any a b\nquorum g", &[("a/goals", 5), ("b/goals", 9)]), Some(5));
    assert_eq!(whole("group g all a b\nquorum g", &[("a/goals", 5), ("b/goals", 9)]), Some(9));
    assert_eq!(whole("quorum p", &[("p", 5)]), None);
    assert_eq!(whole("quorum none", &[("a/goals", 5)]), None);

    let signed = cosign(head.goal_checkpoint(ORIGIN).with(vec![]), &[("a/goals", 5)]);
    assert!(refusal(policy("quorum a").verify_goal(&signed, ORIGIN, GoalKey::of("other"))).contains("another goal"));
    assert!(policy("group g all a p\nquorum g").requires_goal_witness());
    assert!(!policy("group g any a p\nquorum g").requires_goal_witness());
}

#[test]
fn a_policy_reads_the_same_from_windows_and_names_the_line_of_a_mistake() {
    let windows = format!("# trust\r\n{}", policy_text("\tquorum  a ").replace('\n', "\r\n").trim_end());
    assert_eq!(windows.parse(), Ok(policy("quorum a")));
    let again = format!("witness again {}", witness("p").verifier());
    let swapped = format!("log {}", witness("q").verifier());
    for (rules, expected) in [
        ("", "no quorum line"),
        ("quorum c", "line 5: no earlier line defines \"c\""),
        ("quorum a\nquorum b", "line 6: a policy has only one"),
        ("group g 3 a b", "line 5: the threshold \"3\""),
        ("group g 2 a a", "already a member"),
        ("group a any b", "the name \"a\" is taken"),
        (&again, "already listed"),
        (&swapped, "a witness's key, not a log's"),
        ("wittness x", "a line starts with"),
    ] {
        let message = refusal(policy_text(rules).parse::<Policy>());
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn names_that_would_blur_the_two_kinds_of_statement_are_refused() {
    assert!(check_origin("a.example/goal/b").is_err() && check_origin("a b").is_err());
    assert!(check_witness_name("w.example/goals").is_err());
    assert_eq!((check_origin(ORIGIN), check_witness_name("w.example")), (Ok(()), Ok(())));
}

#[test]
fn a_tile_has_exactly_one_name() {
    let tile = Tile { level: Some(1), index: 1_234_067, width: 8 };
    assert_eq!("1/x001/x234/067.p/8".parse(), Ok(tile));
    assert_eq!("entries/000".parse(), Ok(Tile { level: None, index: 0, width: 256 }));
    for path in ["0/0", "0/x000/001", "00/000", "0/000.p/0", "0/000.p/256", "64/000", "0/001/002", "0/+01"] {
        assert!(path.parse::<Tile>().is_err(), "{path}");
    }
    let tile = Tile { level: Some(1), index: 0, width: 2 };
    assert_eq!((tile.positions(511), tile.positions(512)), (None, Some(0..2)));
    assert_eq!(Tile { level: Some(63), ..tile }.positions(u64::MAX), None);
}

#[test]
fn an_ml_dsa_cosignature_binds_its_name_time_and_tree_and_counts_only_with_a_time() {
    let key = SignerKey::parse(&key("q", KeyKind::MlDsa44).expose()).unwrap();
    let policy = policy(&format!("witness q {}\nquorum q", key.verifier()));
    let (honest, text) = (proof(&[]).checkpoint, proof(&[]).checkpoint.note().text.clone());
    let verify = |lines: &[&Signature]| {
        let lines = String::from_iter(lines.iter().map(ToString::to_string));
        policy.at(1000).verify(&format!("{honest}{lines}").parse().unwrap()).map(|witnessed| witnessed.time())
    };
    let (dated, undated) = (key.cosign(&text, 10), key.cosign(&text, 0));
    assert_eq!((dated.as_cosignature(), &key.cosign(&text, 10)), (Some(("q", 10)), &dated));
    assert_eq!((verify(&[&dated]), verify(&[&undated, &dated])), (Ok(Some(10)), Ok(Some(10))));
    assert!(refusal(verify(&[&undated])).contains("quorum is not met"));
    assert!(refusal(verify(&[&key.cosign(&text, 2000)])).contains("in the future"));
    assert!(refusal(verify(&[&key.cosign(&text.replace("\n2\n", "\n3\n"), 10)])).contains("does not match"));

    assert!(refusal(key.try_sign("no checkpoint\n", 10)).contains("three lines"));
    assert!(refusal(key.try_sign(&text.replace(ORIGIN, &"o".repeat(256)), 10)).contains("255 bytes"));
    assert!(SignerKey::from_seed(&"n".repeat(256), KeyKind::MlDsa44, &[0; 32]).is_err());
}

#[test]
fn a_text_that_an_ml_dsa_key_cannot_sign_gets_a_line_that_is_refused() {
    let key = key("q", KeyKind::MlDsa44);
    let checkpoint = |length| Checkpoint { origin: "o".repeat(length), size: 0, root: Hash::empty_root() };
    let check = |note: &Note| key.verifier().check(&note.to_string().parse().unwrap()).map(|found| found.is_some());
    let bad = Err(Error::BadSignature("q".into()));
    for text in [checkpoint(256).to_string(), "no checkpoint\n".into()] {
        for line in [key.sign(&text), key.cosign(&text, 10)] {
            assert_eq!(line.as_cosignature(), None);
            assert_eq!(check(&Note { text: text.clone(), signatures: vec![line] }), bad);
        }
    }
    let signed = |length| check(checkpoint(length).sign(std::slice::from_ref(&key)).note());
    assert_eq!((signed(255), signed(256)), (Ok(true), bad));
}

#[test]
fn a_log_cannot_be_its_own_witness() {
    let key = SignerKey::from_seed("both", KeyKind::MlDsa44, &[7; 32]).unwrap();
    let policy = format!("log {0}\nwitness w {0}\nquorum w", key.verifier());
    assert!(refusal(policy.parse::<Policy>()).contains("has a log's own key"));
}

#[test]
fn a_key_of_an_unknown_type_is_left_out_unless_the_quorum_counts_it() {
    let unknown = "u.example+01020304+/wABAgM=";
    assert_eq!(unknown.parse::<VerifierKey>(), Err(Error::UnknownKeyType(255)));
    let with = |rules: &str| policy_text(&format!("log {unknown}\nwitness u {unknown}\ngroup g any u b\n{rules}"));
    let read: Policy = with("quorum a").parse().unwrap();
    assert_eq!((read.unknown_keys(), read.logs().len(), read.witnesses().len()), (&[5, 6][..], 1, 3));
    assert!(proof(&[("a/goals", 10)]).verify(&read).is_ok() && proof(&[("b/goals", 10)]).verify(&read).is_err());
    for rules in ["quorum u", "quorum g", "group h any a g\nquorum h"] {
        assert!(refusal(with(rules).parse::<Policy>()).contains("the quorum counts the key on line 6"));
    }
    assert!(refusal(with("witness v v+0102+/w==\nquorum a").parse::<Policy>()).contains("line 8: malformed key"));
}
