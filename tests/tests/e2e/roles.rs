//! Every RPC and every route, with every role and with none.

use std::collections::BTreeSet;

use prost_reflect::DescriptorPool;
use tonic::{Code, Request, client::Grpc, service::interceptor::InterceptedService, transport::Endpoint};
use tonic_prost::ProstCodec;

use crate::{secured::*, world::*};

const READERS: &str = "auditor content-auditor overseer compliance admin robot";
const KNOWN: &str = "roleless writer auditor content-auditor overseer compliance admin robot";
const ALL: &str = "nobody roleless writer auditor content-auditor overseer compliance admin robot";
const CUSTODIANS: &str = "compliance admin robot";

/// The RPC, its routes, and who gets through. `robot` is a workload with the roles overseer and admin.
const EXPECTED: &[(&str, &[&str], &str)] = &[
    ("Append", &[], "writer"),
    ("Export", &["POST /v1/traces"], "writer"),
    ("Authorize", &["POST /v1/authorize"], "writer"),
    ("Watch", &[], "writer auditor content-auditor overseer compliance admin robot"),
    ("ListGoals", &["GET /v1/goals", "HEAD /v1/goals", "GET /"], READERS),
    ("GetGoal", &["GET /v1/goals/{goal}"], READERS),
    ("ListEvents", &["GET /v1/goals/{goal}/events", "GET /goals/{goal}/events/{index}"], READERS),
    (
        "GetTree",
        &["GET /v1/goals/{goal}/tree", "GET /goals/{goal}", "GET /goals/{goal}/findings", "GET /goals/{goal}/custody"],
        READERS,
    ),
    ("GetReceipt", &["GET /v1/goals/{goal}/receipt", "GET /goals/{goal}/receipt"], READERS),
    ("GetUndoPlan", &["GET /v1/goals/{goal}/undo-plan", "GET /goals/{goal}/undo-plan"], READERS),
    ("GetInFlight", &["GET /v1/goals/{goal}/in-flight", "GET /goals/{goal}/stop"], READERS),
    ("GetEvidence", &["GET /v1/goals/{goal}/evidence", "GET /goals/{goal}/evidence"], READERS),
    ("GetInclusionProof", &["GET /v1/goals/{goal}/proof/{index}", "GET /goals/{goal}/proof/{index}"], READERS),
    (
        "GetConsistencyProof",
        &["GET /v1/consistency/{old_size}/{new_size}", "GET /v1/goals/{goal}/consistency/{old_size}/{new_size}"],
        READERS,
    ),
    ("ListHeldRequests", &["GET /v1/held-requests", "GET /approvals"], READERS),
    ("ListHolds", &["GET /v1/holds", "GET /incidents", "GET /incidents/{id}"], READERS),
    ("Answer", &["POST /v1/goals/{goal}/answer", "POST /goals/{goal}/answer"], "overseer admin"),
    ("Stop", &["POST /v1/goals/{goal}/stop", "POST /goals/{goal}/stop"], "overseer admin robot"),
    ("Erase", &["POST /v1/erase"], CUSTODIANS),
    ("PlaceHold", &["POST /v1/holds"], CUSTODIANS),
    ("LiftHold", &["POST /v1/holds/{id}/lift"], CUSTODIANS),
    (
        "OpenIncident",
        &["POST /v1/incidents", "GET /goals/{goal}/incident", "POST /goals/{goal}/incident", "POST /incidents/{id}"],
        CUSTODIANS,
    ),
    ("IssueExtract", &["POST /v1/extracts", "POST /incidents/{id}/extract"], CUSTODIANS),
    ("GetStatus", &["GET /v1/status", "GET /metrics"], KNOWN),
    ("ListWitnesses", &["GET /v1/witnesses", "GET /witnesses"], KNOWN),
    ("ServerReflectionInfo", &[], KNOWN),
    ("GetCheckpoint", &["GET /v1/checkpoint", "GET /log/checkpoint", "GET /log/tile/{*path}"], ALL),
    (
        "Check",
        &[
            "GET /healthz",
            "GET /readyz",
            "GET /livez",
            "GET /sign-in",
            "POST /sign-in",
            "POST /sign-out",
            "GET /assets/{name}",
        ],
        ALL,
    ),
    ("Unheard", &["DELETE /v1/goals/{goal}"], ""),
];

fn path(rpc: &str) -> String {
    let service = match rpc {
        "Export" => "opentelemetry.proto.collector.trace.v1.TraceService",
        "ServerReflectionInfo" => "grpc.reflection.v1.ServerReflection",
        "Check" => "grpc.health.v1.Health",
        _ => "counterfoil.ledger.v1.LedgerService",
    };
    format!("/{service}/{rpc}")
}

#[test]
fn the_walk_leaves_out_no_rpc_and_no_route() {
    let pool = DescriptorPool::decode(counterfoil_proto::DESCRIPTORS).unwrap();
    for method in pool.get_service_by_name("counterfoil.ledger.v1.LedgerService").unwrap().methods() {
        assert!(EXPECTED.iter().any(|(rpc, ..)| *rpc == method.name()), "{}", method.name());
    }
    let walked: BTreeSet<_> =
        EXPECTED.iter().flat_map(|(_, routes, _)| *routes).flat_map(|route| route.split(' ')).collect();
    let sources = [
        include_str!("../../../ledger/src/api/http.rs"),
        include_str!("../../../ledger/src/console/mod.rs"),
        include_str!("../../../lib/service/src/server.rs"),
    ];
    let routed =
        sources.iter().flat_map(|source| source.split(".route(\"").skip(1)).map(|rest| rest.split('"').next().unwrap());
    // The steps of signing in at the issuer need a browser, and are tested with one.
    assert!(
        routed
            .filter(|route| !route.starts_with("/sign-in/"))
            .inspect(|route| assert!(walked.contains(route), "{route}"))
            .count()
            > 45
    );
}

#[test]
fn each_role_gets_through_where_the_table_says_and_nowhere_else() {
    let secured = Secured::new();
    let mut callers = vec![
        ("nobody", As::Nobody),
        ("roleless", As::Workload("unlisted")),
        ("roleless", secured.token("--name metrics")),
        ("roleless", secured.person("ada", "writer")),
        ("writer", As::Workload("desk")),
        ("writer", secured.token("--name exporter --role writer --agent *")),
        ("robot", As::Workload("guard")),
        ("robot", secured.token("--name robot --role overseer --role admin")),
    ];
    for role in ["auditor", "content-auditor", "overseer", "compliance", "admin"] {
        callers.push((role, secured.person("ada", role)));
        callers.push((role, secured.token(&format!("--name {role} --role {role} --person ada"))));
    }
    for (role, who) in callers {
        let channel = run(secured.tls(&who).connect(&Endpoint::from_shared(secured.world.ledger.url.clone()).unwrap()));
        let mut grpc = Grpc::new(InterceptedService::new(channel.unwrap(), secured.credentials(&who)));
        for (rpc, routes, allowed) in EXPECTED {
            let expected = match allowed.split(' ').any(|one| one == role) {
                true => None,
                false if role == "nobody" && !allowed.is_empty() => Some((Code::Unauthenticated, 401)),
                false => Some((Code::PermissionDenied, 403)),
            };
            let answer = run(async {
                grpc.ready().await.unwrap();
                grpc.server_streaming(Request::new(()), path(rpc).parse().unwrap(), ProstCodec::<(), ()>::default())
                    .await
            });
            let code = answer.err().map(|status| status.code());
            let is_passed = !matches!(code, Some(Code::Unauthenticated | Code::PermissionDenied));
            assert_eq!(code.filter(|_| !is_passed), expected.map(|(code, _)| code), "{role} at {rpc}");
            assert!(
                !matches!(code, Some(Code::Unimplemented | Code::Internal | Code::Unknown)),
                "{role} at {rpc}: {code:?}"
            );
            for route in *routes {
                let filled: Vec<_> =
                    route.split('/').map(|part| if part.starts_with('{') { "0" } else { part }).collect();
                let request = secured.request(&who, &filled.join("/")).header("origin", &secured.world.ledger.url);
                let request = request.header("content-type", "application/json").body("{}");
                let response = run(request.send()).unwrap();
                // A page sends a stranger to sign in.
                let is_sent_away =
                    response.headers().get("location").is_some_and(|to| to.as_bytes().starts_with(b"/sign-in"));
                let status = if is_sent_away && route.starts_with("GET") { 401 } else { response.status().as_u16() };
                assert_eq!(
                    Some(status).filter(|it| [401, 403, 405].contains(it) || *it >= 500),
                    expected.map(|it| it.1),
                    "{role} at {route}"
                );
            }
        }
    }
}
