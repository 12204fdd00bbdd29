//! Tokens and certificates: which are taken, and for how long.

use std::{os::unix::fs::PermissionsExt, time::Duration};

use base64::prelude::*;
use counterfoil::Client;
use counterfoil_proto::{
    ledger::{AppendRequest, GetStatusRequest},
    time,
};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use rcgen::{BasicConstraints, CertificateParams, ExtendedKeyUsagePurpose, IsCa, KeyUsagePurpose::*};
use serde_json::{Value, json};
use tonic::Code;

use crate::{secured::*, world::*};

fn status(secured: &Secured, who: &As) -> (u16, Value) {
    let (status, body) = send(secured.request(who, "GET /v1/status"));
    (status, serde_json::from_slice(&body).unwrap())
}

#[test]
fn a_token_that_is_expired_misdirected_or_not_the_issuers_is_refused_with_the_reason() {
    let secured = Secured::new();
    let (issuer, now) = (&secured.issuer, time::now().seconds);
    let (good, signed) = (issuer.claims(json!({})), |changes| issuer.key.sign(&issuer.claims(changes)));
    let part = |json: &Value| BASE64_URL_SAFE_NO_PAD.encode(json.to_string());
    let mut with_a_secret = Header::new(Algorithm::HS256);
    with_a_secret.kid = Some("first".into());
    let public = EncodingKey::from_secret(issuer.key.public().to_string().as_bytes()).unwrap();
    let edited =
        signed(json!({"sub": "eve"})).replace(&part(&issuer.claims(json!({"sub": "eve"}))), &part(&good)) + "A";
    for (token, reason) in [
        (signed(json!({"exp": now - 60})), "has expired"),
        (signed(json!({"exp": null})), "lacks the claim exp"),
        (signed(json!({"nbf": now + 600})), "is not valid yet"),
        (signed(json!({"aud": "account"})), "is not for the audience counterfoil"),
        (signed(json!({"aud": null})), "lacks the claim aud"),
        (signed(json!({"iss": "https://other.example"})), "is not from the issuer"),
        (format!("{}.{}.", part(&json!({"alg": "none"})), part(&good)), "nor a signed JWT"),
        (format!("{}.{}.", part(&json!({"alg": "ES256", "kid": "first"})), part(&good)), "is not signed by a key"),
        (SigningKey::new("first", Algorithm::ES256).sign(&good), "is not signed by a key"),
        (jsonwebtoken::encode(&with_a_secret, &good, &public).unwrap(), "is not signed by a key"),
        (edited, "is not signed by a key"),
        (format!("cft_{}", "0".repeat(64)), "is unknown, or revoked"),
    ] {
        let (code, body) = status(&secured, &As::Token(token));
        assert!(code == 401 && body["message"].as_str().unwrap().contains(reason), "{reason}: {code} {body}");
    }
    assert_eq!(status(&secured, &As::Token(signed(json!({})))).1["caller"]["name"], "oidc:ada");
}

#[test]
fn keycloaks_claims_give_the_roles_and_a_new_key_is_fetched() {
    let secured = Secured::new();
    let caller = |claims| {
        status(&secured, &As::Token(secured.issuer.key.sign(&secured.issuer.claims(claims)))).1["caller"].take()
    };
    let others =
        json!({"realm_access": {"roles": ["admin"]}, "resource_access": {"shop": {"roles": ["counterfoil-admin"]}}});
    assert_eq!(caller(others)["roles"], json!([]));
    let own =
        json!({"resource_access": {"counterfoil": {"roles": ["overseer"]}}, "roles": ["legal", "counterfoil-auditor"]});
    assert_eq!(caller(own)["roles"], json!(["auditor", "overseer", "compliance"]));
    assert_eq!(caller(json!({"typ": "Bearer", "sid": "s"}))["person"], "ada");
    for (claim, value) in [("preferred_username", "service-account-bot"), ("client_id", "ada")] {
        assert_eq!(caller(json!({"typ": "Bearer", "sid": "s", claim: value}))["person"], "");
    }

    let next = SigningKey::new("second", Algorithm::RS256);
    *secured.issuer.published.lock().unwrap() =
        vec![json!({"kty": "RSA", "use": "enc", "alg": "RSA-OAEP"}), next.public()];
    let token = As::Token(next.sign(&secured.issuer.claims(json!({}))));
    eventually("the new key is taken", || status(&secured, &token).0 == 200);
    assert_eq!(status(&secured, &secured.person("ada", "admin")).0, 401);
}

#[test]
fn each_issuers_tokens_are_told_apart_as_a_persons_a_programs_or_none_for_an_api() {
    let secured = Secured::new();
    let (person, program, refused) = (Some(true), Some(false), None);
    let signed_in = |mut more: Value| {
        more.as_object_mut().unwrap().extend([("sid".into(), json!("s")), ("auth_time".into(), json!(1))]);
        more
    };
    for (what, media_type, claims, is_person) in [
        ("Auth0", "JWT", json!({"sub": "auth0|1", "azp": "c", "scope": "openid"}), person),
        ("Auth0, RFC 9068", "at+jwt", json!({"sub": "auth0|1", "client_id": "c", "jti": "j"}), person),
        ("Auth0's program", "JWT", json!({"sub": "c@clients", "azp": "c", "gty": "client-credentials"}), program),
        ("Auth0's program, RFC 9068", "at+jwt", json!({"sub": "c@clients", "client_id": "c", "jti": "j"}), program),
        ("Auth0's ID token", "JWT", json!({"sub": "auth0|1", "sid": "s", "nickname": "ada"}), refused),
        (
            "Keycloak",
            "JWT",
            signed_in(json!({"typ": "Bearer", "azp": "counterfoil", "nonce": "n", "acr": "1"})),
            person,
        ),
        ("Keycloak's program", "JWT", json!({"typ": "Bearer", "client_id": "c", "clientAddress": "::1"}), program),
        ("Keycloak's ID token", "JWT", json!({"typ": "ID", "azp": "counterfoil"}), refused),
        ("Keycloak's refresh token", "JWT", json!({"typ": "Refresh", "scope": "openid"}), refused),
        ("Entra", "JWT", signed_in(json!({"tid": "t", "oid": "o", "azp": "c", "azpacr": "0", "scp": "read"})), person),
        (
            "Entra, version 1",
            "JWT",
            json!({"tid": "t", "appid": "c", "appidacr": "0", "amr": ["pwd"], "scp": "read"}),
            person,
        ),
        ("Entra's program", "JWT", json!({"tid": "t", "oid": "o", "azp": "c", "azpacr": "1"}), program),
        ("Entra's ID token", "JWT", json!({"tid": "t", "oid": "o", "ver": "2.0"}), refused),
        ("Okta", "JWT", signed_in(json!({"jti": "AT.1", "cid": "c", "uid": "u", "scp": ["openid"]})), person),
        ("Okta's program", "JWT", json!({"sub": "renamed", "jti": "AT.1", "cid": "c", "scp": ["read"]}), program),
        ("Okta's ID token", "JWT", json!({"jti": "ID.1"}), refused),
        ("Cognito's ID token", "JWT", json!({"token_use": "id"}), refused),
        ("a program by its grant", "JWT", json!({"gty": ["client_credentials"]}), program),
        ("RFC 9068", "application/AT+JWT", signed_in(json!({"client_id": "c"})), person),
        ("no sign of either", "JWT", json!({"scope": "openid", "email": "bot@example.org"}), program),
        ("no sign of either, RFC 9068", "at+jwt", json!({"client_id": "c"}), program),
        ("an ID token with a nonce", "JWT", json!({"nonce": "n"}), refused),
        ("an ID token with a scope", "JWT", json!({"at_hash": "h", "scope": "openid"}), refused),
        ("a logout token", "logout+jwt", json!({}), refused),
    ] {
        let (code, body) =
            status(&secured, &As::Token(secured.issuer.key.sign_as(media_type, &secured.issuer.claims(claims))));
        assert_eq!((code == 200).then(|| body["caller"]["person"] != ""), is_person, "{what}: {body}");
        assert!(code == 200 || code == 401 && body.to_string().contains("send the access token"), "{what}: {body}");
    }
    let claims =
        secured.issuer.claims(json!({"sub": "c@clients", "client_id": "c", "roles": ["counterfoil-overseer"]}));
    let machine = As::Token(secured.issuer.key.sign_as("at+jwt", &claims));
    secured.cli(&machine, "approve g request").says(2, "needs a person");
}

#[test]
fn a_token_that_shows_no_sign_in_is_a_persons_only_with_the_configured_claim() {
    let secured = Secured::with_oidc("person-marker = 'employee'");
    let token = |claims| As::Token(secured.issuer.key.sign(&secured.issuer.claims(claims)));
    secured
        .cli(&token(json!({"roles": ["counterfoil-overseer"]})), "approve g request")
        .says(2, "does not show that a person");
    assert_eq!(status(&secured, &token(json!({"employee": 17}))).1["caller"]["person"], "ada");
    assert_eq!(status(&secured, &token(json!({"employee": 17, "client_id": "ada"}))).1["caller"]["person"], "");
    for unset in [json!(false), json!("false"), json!(0), json!(""), json!([]), json!({})] {
        assert_eq!(status(&secured, &token(json!({"employee": unset}))).1["caller"]["person"], "", "{unset}");
    }
}

#[test]
fn a_revocation_list_in_the_bundle_counts_on_either_side_and_on_open_connections() {
    let (secured, desk) = (Secured::new(), As::Workload("desk"));
    let (world, authority) = (&secured.world, &secured.authority);
    let host = world.ledger.address().split(':').next().unwrap();
    for (file, name, serial) in [("desk", "spiffe://example.org/agents/desk", 200_u64), ("server", host, 2)] {
        let mut params = CertificateParams::default();
        params.serial_number = Some(serial.into());
        authority.issue_as(params, world, file, &[name], HOUR);
    }
    let ledger = secured.client(&desk);
    let (batches, queued) = tokio::sync::mpsc::unbounded_channel();
    let append = || batches.send(AppendRequest::default()).unwrap();
    append();
    let stream = tokio_stream::wrappers::UnboundedReceiverStream::new(queued);
    let mut answers = run(ledger.rpc().append(stream)).unwrap().into_inner();
    run(answers.message()).unwrap();

    // Another authority's list names other certificates, whatever their numbers.
    let others = Authority::new("other").revoke(200);
    world.write("ca.pem", authority.pem() + &others);
    assert_eq!(status(&secured, &desk).0, 200);
    world.write("ca.pem", authority.pem() + &authority.revoke(7) + &authority.revoke(200));
    secured.cli(&desk, "status").says(2, "the certificate has been revoked");
    append();
    assert_eq!(run(answers.message()).unwrap_err().code(), Code::Unauthenticated);
    assert_eq!(status(&secured, &As::Workload("clerk")).0, 200);

    world.write("ca.pem", authority.pem() + &authority.revoke(2));
    secured.cli(&As::Workload("clerk"), "status").says(2, "Revoked");
    world.write("ca.pem", authority.pem() + "-----BEGIN X509 CRL-----\nAAAA\n-----END X509 CRL-----\n");
    secured.cli(&As::Workload("clerk"), "status").says(2, "a revocation list that is malformed");
}

#[test]
fn a_list_in_its_own_file_outlasts_the_bundle_and_revokes_an_intermediate_that_is_in_the_bundle() {
    let (secured, desk) = (Secured::new(), As::Workload("desk"));
    let (world, root) = (&secured.world, &secured.authority);
    let upper = root.intermediate("upper", 9);
    let lower = upper.intermediate("lower", 10);
    let bundle = [lower.pem(), upper.pem(), root.pem()].concat();
    world.write("ca.pem", &bundle);
    lower.issue(world, "desk", &["spiffe://example.org/agents/desk"], HOUR);
    let connected = secured.client(&desk);
    let ask = || run(connected.rpc().get_status(GetStatusRequest {}));
    ask().unwrap();

    world.write("crl.pem", root.revoke(9));
    assert_eq!(ask().unwrap_err().code(), Code::Unauthenticated);
    world.write("ca.pem", &bundle);
    secured.cli(&desk, "status").says(2, "the certificate has been revoked");
    world.write("crl.pem", "no list");
    secured.cli(&desk, "status").says(2, "the certificate has been revoked");
    assert_eq!(status(&secured, &As::Workload("clerk")).0, 200);
}

#[test]
fn a_certificate_that_could_sign_others_proves_no_identity_on_either_side() {
    let (secured, id) = (Secured::new(), "spiffe://example.org/agents/desk");
    let issue = |file, id, usages: &[_], change: fn(&mut CertificateParams)| {
        let mut params = CertificateParams::default();
        (params.is_ca, params.key_usages) = (IsCa::ExplicitNoCa, usages.to_vec());
        change(&mut params);
        secured.authority.issue_as(params, &secured.world, file, &[id], HOUR);
    };
    for (usages, code, said) in [
        (&[DigitalSignature, KeyEncipherment, KeyAgreement][..], 200, id),
        (&[DigitalSignature, KeyCertSign], 401, "proves no identity"),
        (&[DigitalSignature, CrlSign], 401, "proves no identity"),
        (&[KeyEncipherment], 401, "without digitalSignature"),
    ] {
        issue("odd", id, usages, |_| ());
        let (found, body) = status(&secured, &As::Workload("odd"));
        assert!(found == code && body.to_string().contains(said), "{usages:?}: {body}");
    }
    let unfit: [fn(&mut CertificateParams); 2] = [
        |params| params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained),
        |params| params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth],
    ];
    for change in unfit {
        issue("odd", id, &[DigitalSignature], change);
        assert!(run(secured.request(&As::Workload("odd"), "GET /livez").send()).is_err());
    }
    issue("server", "spiffe://example.org/ledger", &[DigitalSignature, KeyCertSign], |_| ());
    secured.cli(&As::Workload("desk"), "status --tls-server-id spiffe://example.org/ledger").says(2, "is not that of");
}

#[test]
fn a_certificate_of_another_trust_domain_is_refused_whoever_signed_it() {
    let (secured, desk) = (Secured::new(), "spiffe://example.org/agents/desk");
    let (world, foreign) = (&secured.world, Authority::new("example.org"));
    for (authority, name, seconds) in
        [(&foreign, desk, HOUR), (&foreign, "spiffe://other.org/a", HOUR), (&secured.authority, desk, -60)]
    {
        authority.issue(world, "odd", &[name], seconds);
        assert!(run(secured.request(&As::Workload("odd"), "GET /livez").send()).is_err(), "{name}");
    }
    let sneaking = "spiffe://example.org/agents/../guard";
    for names in [
        &["spiffe://other.org/agents/desk"][..],
        &["spiffe://example.org.evil/agents/a"],
        &[sneaking],
        &["spiffe://example.org"],
        &["spiffe://example.org/"],
        &["spiffe://example.org/agents/desk?a"],
        &[desk, desk],
        &["127.0.0.1"],
    ] {
        secured.authority.issue(world, "odd", names, HOUR);
        assert_eq!(status(&secured, &As::Workload("odd")).0, 401, "{names:?}");
    }
    secured.cli(&As::Workload("desk"), "status").says(0, "spiffe://example.org/agents/desk, with writer");
}

#[test]
fn a_client_checks_the_ledger_by_its_address_or_its_spiffe_id() {
    let (secured, who) = (Secured::new(), As::Workload("desk"));
    secured.world.cli("status").says(2, "give the authority of its certificate");
    secured.authority.issue(&secured.world, "server", &["spiffe://example.org/ledger"], HOUR);
    secured.cli(&who, "status").says(2, "not valid for name");
    secured.cli(&who, "status --tls-server-id spiffe://example.org/ledger").says(0, "All is well.");
    secured
        .cli(&who, "status --tls-server-id spiffe://example.org/other")
        .says(2, "is not that of spiffe://example.org/other");
    secured.cli(&As::Token("cft_0".into()), "status --ledger http://ledger.invalid").says(2, "only over https://");
}

#[test]
fn a_whole_trust_domain_rotates_under_a_running_writer_and_nothing_is_lost() {
    let (secured, desk) = (Secured::new(), As::Workload("desk"));
    let (world, next) = (&secured.world, Authority::new("next"));
    secured.authority.issue(world, "desk", &["spiffe://example.org/agents/desk"], 5);
    let ledger = secured.client(&desk);
    let client = run(async { Client::new(ledger.clone(), |_| ()) });
    let expiry = || {
        run(ledger.rpc().get_status(counterfoil_proto::ledger::GetStatusRequest {}))
            .ok()?
            .into_inner()
            .caller?
            .expiry_time
    };
    let first = expiry().unwrap();
    world.write("ca.pem", next.pem());
    next.issue(world, "server", &[world.ledger.address().split(':').next().unwrap()], HOUR);
    next.issue(world, "desk", &["spiffe://example.org/agents/desk"], HOUR);
    let mut sent = 0;
    eventually("the connection has the new certificate", || {
        client.record(call("g", sent));
        sent += 1;
        expiry().is_some_and(|now| now > first)
    });
    run(client.close(Duration::from_secs(60))).unwrap();
    let listed = secured.cli(&secured.person("ada", "auditor"), "goals --json").json_lines();
    assert_eq!(listed[0]["events"], sent);
    assert!(run(secured.request(&As::Workload("clerk"), "GET /livez").send()).is_err());
}

#[test]
fn an_api_token_is_kept_as_a_hash_and_ends_when_it_is_revoked_or_expires() {
    let secured = Secured::new();
    let (world, writer) = (&secured.world, secured.token("--name exporter --role writer --agent *"));
    let As::Token(token) = &writer else { unreachable!() };
    assert!(!world.read("ledger/tokens").contains(&token[4..]));
    for file in ["ledger/tokens", "ledger/keys", "witness/keys"] {
        assert_eq!(world.pair.dir.join(file).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    world.admin("ledger token create ledger --name exporter").says(2, "revoke it first");
    world.admin("ledger token create ledger --name w --role writer").says(2, "--agent");
    assert_eq!(world.admin("ledger token list ledger").json_lines()[0]["roles"], json!(["writer"]));

    let (batches, stream) = tokio::sync::mpsc::unbounded_channel();
    let stream = tokio_stream::wrappers::UnboundedReceiverStream::new(stream);
    let mut acks = run(secured.client(&writer).rpc().append(stream)).unwrap().into_inner();
    let mut append = |number| {
        batches.send(AppendRequest { events: vec![call("g", number)], wait: 0, ..Default::default() }).unwrap();
        run(acks.message())
    };
    stored(&append(0).unwrap().unwrap().acks[0]);
    world.admin("ledger token revoke ledger exporter").says(0, "");
    assert_eq!((append(1).unwrap_err().code(), status(&secured, &writer).0), (Code::Unauthenticated, 401));

    let brief = secured.token("--name brief --expires 1s");
    eventually("it expires", || {
        status(&secured, &brief).1["message"] == "the token has expired; get a new one from its issuer"
    });
}

#[test]
fn a_restored_copy_takes_no_token_until_its_operator_accepts_that() {
    let mut secured = Secured::new();
    let [kept, ended, before] = ["kept", "ended", "before"].map(|name| secured.token(&format!("--name {name}")));
    for line in ["token revoke ledger before", "backup ledger copy", "token revoke ledger ended"] {
        secured.world.admin(&format!("ledger {line}")).says(0, "");
    }
    secured.world.ledger.stop().unwrap();
    secured.world.replace("ledger", "copy");
    let listed = secured.world.admin("ledger token list ledger").json_lines();
    assert!(listed.len() == 2 && listed.iter().all(|token| token["state"] == "suspended"), "{listed:?}");
    let new = secured.token("--name new");
    secured.start();
    let codes = |secured: &Secured| [&kept, &ended, &before, &new].map(|who| status(secured, who).0);
    assert_eq!(codes(&secured), [401, 401, 401, 200]);
    secured.cli(&kept, "status").says(2, "counterfoil-ledger token accept");
    assert!(secured.world.read("log").contains("came with a restored copy"));
    secured.world.admin("ledger token accept ledger kept before").says(2, "no token named before");
    secured.world.admin("ledger token accept ledger kept").says(0, "");
    secured.world.ledger.stop().unwrap();
    secured.start();
    assert_eq!(codes(&secured), [200, 401, 401, 200]);

    secured.world.ledger.stop().unwrap();
    secured.world.write("ledger/restored", "");
    secured.start();
    assert_eq!(codes(&secured), [401; 4]);
    secured.world.admin("ledger token revoke ledger ended").says(0, "");
    secured.world.admin("ledger token accept ledger --all").says(0, "");
    assert_eq!(codes(&secured), [200, 401, 401, 200]);
}

#[test]
fn a_disk_snapshot_stays_closed_with_its_tokens_suspended() {
    let mut world = World::new();
    world.write("token", world.admin("ledger token create ledger --name a --role auditor").says(0, "cft_"));
    world.restart_ledger(&["--restored"]);
    world.cli("goals").says(2, "needs a token");
    world.cli("goals --token-file token").says(2, "is suspended");
    world.admin("ledger token accept ledger a").says(0, "");
    world.restart_ledger(&[]);
    world.cli("goals --token-file token").says(0, "");
}
