//! Every RPC and every route: with every role and with none, and then with roles that are limited to a group.

use std::collections::BTreeSet;

use counterfoil_proto::{
    ledger::{SignRequest, WatchResponse, watch_response::Notice},
    time,
};
use counterfoil_record::signatures::Chain;
use counterfoil_tlog::{GoalKey, KeyKind, SignerKey};
use prost::{
    Message,
    bytes::{Buf, Bytes},
};
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor, Value as Field};
use serde_json::{Value, json};
use tonic::{
    Code, Request, Status,
    client::Grpc,
    codec::{Codec, DecodeBuf, Decoder},
    service::interceptor::InterceptedService,
    transport::Endpoint,
};
use tonic_prost::{ProstCodec, ProstEncoder};

use crate::{secured::*, tenants::*, world::*};

const READERS: &str = "auditor content-auditor overseer compliance admin robot";
const KNOWN: &str = "roleless writer auditor content-auditor overseer compliance admin robot";
const ALL: &str = "nobody roleless writer auditor content-auditor overseer compliance admin robot";
const CUSTODIANS: &str = "compliance admin robot";

/// The RPC, its routes, and who gets through. `robot` is a workload with the roles overseer and admin.
const EXPECTED: &[(&str, &[&str], &str)] = &[
    ("Append", &["POST /v1/events"], "writer"),
    ("Export", &["POST /v1/traces"], "writer"),
    ("ExportLogs", &["POST /v1/logs"], "writer"),
    ("ExportMetrics", &["POST /v1/metrics"], "writer"),
    ("Authorize", &["POST /v1/authorize"], "writer"),
    ("Watch", &["GET /v1/watch"], "writer auditor content-auditor overseer compliance admin robot"),
    ("ListGoals", &["GET /v1/goals", "HEAD /v1/goals", "GET /"], READERS),
    ("GetGoal", &["GET /v1/goals/{goal}"], READERS),
    ("ListEvents", &["GET /v1/goals/{goal}/events", "GET /goals/{goal}/events/{index}"], READERS),
    (
        "GetTree",
        &[
            "GET /v1/goals/{goal}/tree",
            "GET /goals/{goal}",
            "GET /goals/{goal}/findings",
            "GET /goals/{goal}/custody",
            "GET /goals/{goal}/signatures",
        ],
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
    ("Sign", &["POST /v1/signatures"], "overseer admin robot"),
    ("Settle", &["POST /v1/goals/{goal}/settle"], "overseer admin"),
    ("Ban", &["POST /v1/bans"], "overseer admin robot"),
    ("LiftBan", &["POST /v1/bans/{id}/lift"], "overseer admin"),
    ("SetCeilings", &["POST /v1/ceilings"], "admin"),
    ("SetPrices", &["POST /v1/prices"], "admin"),
    ("GetLimits", &["GET /v1/limits"], READERS),
    ("GetMandate", &["GET /v1/mandates/{mandate}"], READERS),
    ("ReadFeed", &["GET /v1/feed"], READERS),
    ("GetOverview", &["GET /v1/overview"], READERS),
    ("Erase", &["POST /v1/erase", "GET /goals/{goal}/erase", "POST /goals/{goal}/erase"], CUSTODIANS),
    ("Retire", &["POST /v1/retire"], "admin"),
    ("PlaceHold", &["POST /v1/holds", "GET /goals/{goal}/hold", "POST /goals/{goal}/hold"], CUSTODIANS),
    ("LiftHold", &["POST /v1/holds/{id}/lift", "GET /incidents/{id}/lift", "POST /incidents/{id}/lift"], CUSTODIANS),
    (
        "OpenIncident",
        &["POST /v1/incidents", "GET /goals/{goal}/incident", "POST /goals/{goal}/incident", "POST /incidents/{id}"],
        CUSTODIANS,
    ),
    (
        "IssueExtract",
        &["POST /v1/extracts", "POST /incidents/{id}/extract", "GET /incidents/{id}/extract/{index}"],
        CUSTODIANS,
    ),
    ("PreviewExtract", &["POST /v1/extracts/preview", "GET /incidents/{id}/preview"], CUSTODIANS),
    ("ExportSubject", &["GET /v1/goals/{goal}/subjects/{subject}"], "content-auditor compliance admin robot"),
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
            "GET /v1/openapi.json",
        ],
        ALL,
    ),
    // The console's pages over the limits.
    ("Settle", &["POST /goals/{goal}/settle"], "overseer admin"),
    ("Ban", &["POST /bans"], "overseer admin robot"),
    ("LiftBan", &["POST /bans/{id}/lift"], "overseer admin"),
    ("GetLimits", &["GET /ceilings", "GET /bans"], READERS),
    ("GetMandate", &["GET /mandate"], READERS),
    ("GetOverview", &["GET /overview"], READERS),
    ("Unheard", &["DELETE /v1/goals/{goal}"], ""),
];

/// The calls that tell a reader nothing of goals. Every other must be seen to reach them, or the walk would prove nothing of it.
const WITHOUT_GOALS: &[&str] = &[
    "Append",
    "Export",
    "ExportLogs",
    "ExportMetrics",
    "Authorize",
    "GET /v1/consistency/{old_size}/{new_size}",
    // `ceilings.rs` tries these five with a limited role.
    "Ban",
    "LiftBan",
    "SetCeilings",
    "SetPrices",
    "GetOverview",
    "GetStatus",
    "ListWitnesses",
    "ServerReflectionInfo",
    "GetCheckpoint",
    "Check",
    "Unheard",
];

fn path(rpc: &str) -> String {
    let service = match rpc {
        "ExportLogs" => return "/opentelemetry.proto.collector.logs.v1.LogsService/Export".into(),
        "ExportMetrics" => return "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export".into(),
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
    let starts = |source: &'static str| [".route(\"", " get(\"", " post(\""].map(|start| source.split(start).skip(1));
    let routed = sources.into_iter().flat_map(starts).flatten().map(|rest| rest.split('"').next().unwrap());
    let routed = routed.filter(|route| route.starts_with('/'));
    // The steps of signing in at the issuer need a browser, and are tested with one.
    assert!(
        routed
            .filter(|route| !route.starts_with("/sign-in/"))
            .inspect(|route| assert!(walked.contains(route), "{route}"))
            .count()
            > 45
    );
    // The guard lets no call through that its table lacks, whichever file routes it and with whichever method.
    let table = include_str!("../../../ledger/src/access/table.rs").split("const CALLS").nth(1).unwrap();
    let calls = table.split('"').skip(1).step_by(2).filter(|call| !call.contains("/sign-in/"));
    let is_walked = |call: &str| {
        EXPECTED.iter().any(|(rpc, routes, _)| routes.contains(&call) || call.ends_with(&format!("/{rpc}")))
    };
    assert!(calls.inspect(|call| assert!(is_walked(call), "{call}")).count() > 80);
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

/// Sends any message, and hands the answers over as they came.
struct Undecoded;

impl Decoder for Undecoded {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, message: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(message.copy_to_bytes(message.remaining())))
    }
}

impl Codec for Undecoded {
    type Encode = DynamicMessage;
    type Decode = Bytes;
    type Encoder = ProstEncoder<DynamicMessage>;
    type Decoder = Self;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(Default::default())
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

/// What a call is aimed at.
#[derive(Clone, Copy)]
struct Target<'a> {
    /// An id or a key. If it is empty, a call that can do without a goal is about all.
    goal: &'a str,
    /// That of a hold or an incident.
    id: &'a str,
}

const ABSENT: Target<'_> = Target { goal: "absent-goal", id: "incident-20260101-00000000" };
const EVERYTHING: Target<'_> = Target { goal: "", id: ABSENT.id };

impl Target<'_> {
    fn signature(self) -> SignRequest {
        let key = SignerKey::from_seed("walker", KeyKind::Log, &[7; 32]).unwrap();
        SignRequest {
            event: Some(Chain::new(rand::random()).next_link().sign(&key, self.goal, &[], true, time::now())),
        }
    }

    /// What goes into any request's field, or any route's parameter, of each name.
    fn values(self) -> Value {
        let Self { goal, id } = self;
        json!({
            "goal": goal, "goals": [goal], "mandate": goal, "id": id, "subject": "ann", "request": "pay",
            "decision": 1, "reason": "a walk", "incident_file": incident_file("a walk", ""), "new_size": 1,
        })
    }
}

/// Makes the calls of one caller.
struct Walker<'a> {
    secured: &'a Secured,
    who: As,
    pool: DescriptorPool,
}

impl Walker<'_> {
    fn input(&self, rpc: &str) -> MessageDescriptor {
        let request = |rpc| self.pool.get_message_by_name(&format!("counterfoil.ledger.v1.{rpc}Request"));
        request(rpc).or(request("GetStatus")).unwrap()
    }

    fn over_grpc(&self, rpc: &str, target: Target<'_>) -> (u16, String) {
        let (mut message, values) = (DynamicMessage::new(self.input(rpc)), target.values());
        for (name, value) in
            values.as_object().unwrap().iter().filter(|(name, _)| self.input(rpc).get_field_by_name(name).is_some())
        {
            let field = match value {
                Value::String(text) => Field::String(text.clone()),
                Value::Array(_) => Field::List(vec![Field::String(target.goal.into())]),
                _ if name == "decision" => Field::EnumNumber(1),
                _ => Field::U64(1),
            };
            message.set_field_by_name(name, field);
        }
        if rpc == "Sign" {
            message.transcode_from(&target.signature()).unwrap();
        }
        let (secured, mut said) = (self.secured, Vec::new());
        let ended = run(async {
            let endpoint = Endpoint::from_shared(secured.world.ledger.url.clone()).unwrap();
            let channel = secured.tls(&self.who).connect(&endpoint).await.unwrap();
            let mut grpc = Grpc::new(InterceptedService::new(channel, secured.credentials(&self.who)));
            grpc.ready().await.unwrap();
            let mut parts =
                grpc.server_streaming(Request::new(message), path(rpc).parse().unwrap(), Undecoded).await?.into_inner();
            let is_last = |part: &[u8]| {
                rpc == "Watch" && matches!(WatchResponse::decode(part).unwrap().notice, Some(Notice::CaughtUp(_)))
            };
            while let Some(part) = parts.message().await?.filter(|part| !is_last(part)) {
                said.extend(part);
            }
            Ok::<_, Status>(())
        });
        ended.map_or_else(
            |why| (why.code() as u16, why.message().into()),
            |()| (0, String::from_utf8_lossy(&said).into()),
        )
    }

    fn over_http(&self, rpc: &str, route: &str, target: Target<'_>) -> (u16, String) {
        let mut values = target.values();
        let fill = |part: &str| match part.strip_prefix('{').map(|name| &values[name.trim_end_matches('}')]) {
            Some(Value::String(text)) if !text.is_empty() => text.clone(),
            Some(Value::Number(number)) => number.to_string(),
            Some(_) => "0".into(),
            None => part.into(),
        };
        let mut filled = route.split('/').map(fill).collect::<Vec<_>>().join("/");
        match route {
            "GET /v1/held-requests" | "GET /approvals" | "GET /v1/watch" => filled += &format!("?goal={}", target.goal),
            "GET /v1/goals" => filled += &format!("?text={}", target.goal),
            "GET /mandate" => filled += &format!("?name={}", target.goal),
            "GET /" => filled += &format!("?q={}", target.goal),
            _ => (),
        }
        let request = self.secured.request(&self.who, &filled).header("origin", &self.secured.world.ledger.url);
        if rpc == "Watch" {
            return run(async {
                let (mut response, mut said) = (request.send().await.unwrap(), String::new());
                while !said.contains("caught_up")
                    && let Some(chunk) = response.chunk().await.unwrap()
                {
                    said += str::from_utf8(&chunk).unwrap();
                }
                let notices = said.lines().filter(|line| line.contains('{') && !line.contains("caught_up"));
                (response.status().as_u16(), notices.collect())
            });
        }
        values.as_object_mut().unwrap().retain(|name, _| self.input(rpc).get_field_by_name(name).is_some());
        let values = match rpc {
            "Sign" => json!(target.signature()),
            "Append" => json!({"events": []}),
            _ => values,
        };
        let (status, said) = send(match route {
            _ if !route.starts_with("POST") => request,
            _ if route.contains("/v1/") => request.header("content-type", "application/json").body(values.to_string()),
            _ => request.form(&[("index", "1"), ("decision", "allowed"), ("reason", "a walk"), ("disclose", "none")]),
        });
        (status, String::from_utf8_lossy(&said).into())
    }

    /// The status and the text of the answer to `call`, which is `rpc` or one of its routes. Where that repeats what was asked for,
    /// it is made to say what it would of [`ABSENT`].
    fn ask(&self, rpc: &str, call: &str, target: Target<'_>) -> (u16, String) {
        let (status, said) = if call == rpc { self.over_grpc(rpc, target) } else { self.over_http(rpc, call, target) };
        let is_echo = !target.goal.is_empty() && (![0, 200].contains(&status) || call == "GET /");
        (status, if is_echo { said.replace(target.goal, ABSENT.goal).replace(target.id, ABSENT.id) } else { said })
    }

    /// Requires that every call about goals, when it is aimed at those of `tenant`, gets to them.
    fn require_reaching(&self, tenant: &Tenant, mut inspect: impl FnMut(&str, &str)) {
        for (rpc, call) in calls().filter(|(rpc, call)| is_about_goals(rpc, call) && !call.starts_with("HEAD")) {
            let lifted = (rpc == "LiftHold").then(|| self.secured.place_hold(&self.who, &[&tenant.goal]));
            let target = Target { goal: &tenant.goal, id: lifted.as_ref().unwrap_or(&tenant.incident) };
            let ((status, said), (_, listed)) = (self.ask(rpc, call, target), self.ask(rpc, call, EVERYTHING));
            let group = tenant.goal.trim_end_matches("goal");
            assert!(status != self.ask(rpc, call, ABSENT).0 || listed.contains(group), "{call}: {status} {said}");
            inspect(call, &format!("{said} {listed}"));
        }
    }
}

/// Each RPC and each route, with its RPC.
fn calls() -> impl Iterator<Item = (&'static str, &'static str)> {
    EXPECTED.iter().flat_map(|(rpc, routes, _)| [rpc].into_iter().chain(*routes).map(move |call| (*rpc, *call)))
}

fn is_about_goals(rpc: &str, call: &str) -> bool {
    !WITHOUT_GOALS.contains(&rpc) && !WITHOUT_GOALS.contains(&call)
}

/// `page` without its first text between `start` and `end`.
fn without(page: &str, start: &str, end: &str) -> String {
    let (before, rest) = page.split_once(start).unwrap_or((page, ""));
    [before, rest.split_once(end).map_or(rest, |(_, after)| after)].concat()
}

#[test]
fn a_role_that_is_limited_to_a_group_sees_and_touches_nothing_of_another() {
    let tenants = Tenants::new();
    let (Tenants { secured, theirs, shared, .. }, key) = (&tenants, GoalKey::of("theirs-goal").to_string());
    let walker = |who| Walker { secured, who, pool: DescriptorPool::decode(counterfoil_proto::DESCRIPTORS).unwrap() };
    let token = secured.token("--name limited --role admin --person user-17 --only-group ours --only-group other");
    let sizes = || {
        let goals = secured.json(&tenants.root, "GET /v1/goals?text=theirs", Value::Null);
        Vec::from_iter(goals["goals"].as_array().unwrap().iter().map(|goal| goal["events"].clone()))
    };
    for group in ["ours", "theirs"] {
        let agent = format!("{group}-agent");
        secured.json(&tenants.root, "POST /v1/ceilings", json!({"group": group, "items": [{"agent": agent}]}));
        secured.json(&tenants.root, "POST /v1/bans", json!({"group": group, "agent": agent, "reason": "a walk"}));
        let feed = || secured.json(&tenants.root, "GET /v1/feed", Value::Null).to_string();
        eventually("the feed tells of the group", || feed().contains(&format!("{group}-goal")));
    }
    let before = sizes();
    for who in [token.clone(), As::Workload("tenant"), tenants.person(json!(["/ours"]))] {
        let walker = walker(who);
        for (rpc, call) in calls() {
            let (_, listed) = walker.ask(rpc, call, EVERYTHING);
            let leak =
                tenants.leak(&listed).or(shared.iter().find(|id| listed.contains(*id) && rpc != "Erase").cloned());
            assert_eq!(leak, None, "{call}: {listed}");
            if !is_about_goals(rpc, call) {
                continue;
            }
            let absent = walker.ask(rpc, call, ABSENT);
            let mut targets = vec![(&theirs.goal, &theirs.incident), (&key, &theirs.hold)];
            targets.extend(
                shared.iter().map(|id| (&theirs.goal, id)).filter(|_| rpc == "LiftHold" || call.contains("{id}")),
            );
            for (goal, id) in targets {
                let (status, said) = walker.ask(rpc, call, Target { goal, id });
                assert_eq!((status, tenants.leak(&said)), (absent.0, None), "{call}: {said}");
                // This page lists the caller's own holds, with how long ago they were placed, and the feed grows by itself.
                let timeless = |page: &str| without(&without(page, "<main ", ">"), ">as of ", " UTC");
                assert!(
                    call == "GET /incidents" || rpc == "ReadFeed" || timeless(&said) == timeless(&absent.1),
                    "{call}: {said}\n{}",
                    absent.1
                );
            }
        }
    }
    assert_eq!((before.len(), sizes()), (2, before));

    // The walk has emptied those of `ours`.
    secured.json(&tenants.root, "POST /v1/ceilings", json!({"group": "ours", "items": [{"agent": "ours-agent"}]}));
    walker(token).require_reaching(&tenants.ours, |call, said| assert_eq!(tenants.leak(said), None, "{call}: {said}"));
    walker(tenants.root.clone()).require_reaching(theirs, |_, _| ());
}
