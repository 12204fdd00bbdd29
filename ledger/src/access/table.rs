//! Who may make which call. What is not listed here is denied.

use serde::{Deserialize, Serialize};

/// What a caller is trusted with, in the goals of its groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// Appends events, asks, and hears of stops in its group's goals
    Writer,
    /// Reads goals, without content
    Auditor,
    /// Reads goals, with content
    ContentAuditor,
    /// Reads goals and the input of held requests, approves, stops, bans and settles
    Overseer,
    /// Reads goals with content, and deals with incidents, holds and erasure
    Compliance,
    /// All of these but writer, and sets ceilings and prices
    Admin,
}

impl std::fmt::Display for Role {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(clap::ValueEnum::to_possible_value(self).as_ref().map_or("", |value| value.get_name()))
    }
}

#[derive(Clone, Copy)]
pub(super) enum Who {
    /// It shows only what a witness shows to all.
    Anyone,
    /// Whoever has proven who they are, with or without a role.
    Known,
    Roles(&'static [Role]),
    /// A person with one of the roles.
    Person(&'static [Role]),
}

use Role::*;
use Who::*;

const WRITERS: Who = Roles(&[Writer]);
pub(super) const READING: &[Role] = &[Auditor, ContentAuditor, Overseer, Compliance, Admin];
const READERS: Who = Roles(READING);
const OVERSEEING: &[Role] = &[Overseer, Admin];
const CUSTODIANS: Who = Roles(&[Compliance, Admin]);
/// Other readers get content as withheld.
pub(super) const SEEING_CONTENT: &[Role] = &[ContentAuditor, Compliance, Admin];

/// Each call by its gRPC method, its HTTP routes and the console's pages over it.
const CALLS: &[(&[&str], Who)] = &[
    (&["LedgerService/Append", "POST /v1/events"], WRITERS),
    (&["TraceService/Export", "POST /v1/traces"], WRITERS),
    (&["LogsService/Export", "POST /v1/logs"], WRITERS),
    (&["MetricsService/Export", "POST /v1/metrics"], WRITERS),
    (&["LedgerService/Authorize", "POST /v1/authorize"], WRITERS),
    // A writer hears only of its group's goals.
    (&["LedgerService/Watch", "GET /v1/watch"], Roles(&[Writer, Auditor, ContentAuditor, Overseer, Compliance, Admin])),
    (&["LedgerService/ListGoals", "GET /v1/goals", "GET /"], READERS),
    (&["LedgerService/GetGoal", "GET /v1/goals/{goal}"], READERS),
    (&["LedgerService/ListEvents", "GET /v1/goals/{goal}/events", "GET /goals/{goal}/events/{index}"], READERS),
    (
        &[
            "LedgerService/GetTree",
            "GET /v1/goals/{goal}/tree",
            "GET /goals/{goal}",
            "GET /goals/{goal}/findings",
            "GET /goals/{goal}/custody",
            "GET /goals/{goal}/signatures",
        ],
        READERS,
    ),
    (&["LedgerService/GetReceipt", "GET /v1/goals/{goal}/receipt", "GET /goals/{goal}/receipt"], READERS),
    (&["LedgerService/GetUndoPlan", "GET /v1/goals/{goal}/undo-plan", "GET /goals/{goal}/undo-plan"], READERS),
    (&["LedgerService/GetInFlight", "GET /v1/goals/{goal}/in-flight", "GET /goals/{goal}/stop"], READERS),
    (&["LedgerService/GetEvidence", "GET /v1/goals/{goal}/evidence", "GET /goals/{goal}/evidence"], READERS),
    (
        &["LedgerService/GetInclusionProof", "GET /v1/goals/{goal}/proof/{index}", "GET /goals/{goal}/proof/{index}"],
        READERS,
    ),
    (&["LedgerService/GetConsistencyProof", "GET /v1/consistency/{old_size}/{new_size}"], READERS),
    (&["GET /v1/goals/{goal}/consistency/{old_size}/{new_size}"], READERS),
    (&["LedgerService/ListHeldRequests", "GET /v1/held-requests", "GET /approvals"], READERS),
    (&["LedgerService/ListHolds", "GET /v1/holds", "GET /incidents", "GET /incidents/{id}"], READERS),
    (&["LedgerService/Answer", "POST /v1/goals/{goal}/answer", "POST /goals/{goal}/answer"], Person(OVERSEEING)),
    (&["LedgerService/Stop", "POST /v1/goals/{goal}/stop", "POST /goals/{goal}/stop"], Roles(OVERSEEING)),
    (&["LedgerService/Sign", "POST /v1/signatures"], Roles(OVERSEEING)),
    (&["LedgerService/Settle", "POST /v1/goals/{goal}/settle", "POST /goals/{goal}/settle"], Person(OVERSEEING)),
    (&["LedgerService/Ban", "POST /v1/bans", "POST /bans"], Roles(OVERSEEING)),
    (&["LedgerService/LiftBan", "POST /v1/bans/{id}/lift", "POST /bans/{id}/lift"], Person(OVERSEEING)),
    (&["LedgerService/SetCeilings", "POST /v1/ceilings"], Person(&[Admin])),
    (&["LedgerService/SetPrices", "POST /v1/prices"], Person(&[Admin])),
    (&["LedgerService/GetLimits", "GET /v1/limits", "GET /ceilings", "GET /bans"], READERS),
    (&["LedgerService/GetMandate", "GET /v1/mandates/{mandate}", "GET /mandate"], READERS),
    (&["LedgerService/ReadFeed", "GET /v1/feed"], READERS),
    (&["LedgerService/GetOverview", "GET /v1/overview", "GET /overview"], READERS),
    (&["LedgerService/Erase", "POST /v1/erase", "GET /goals/{goal}/erase", "POST /goals/{goal}/erase"], CUSTODIANS),
    (&["LedgerService/Retire", "POST /v1/retire"], Person(&[Admin])),
    (&["LedgerService/PlaceHold", "POST /v1/holds", "GET /goals/{goal}/hold", "POST /goals/{goal}/hold"], CUSTODIANS),
    (
        &[
            "LedgerService/LiftHold",
            "POST /v1/holds/{id}/lift",
            "GET /incidents/{id}/lift",
            "POST /incidents/{id}/lift",
        ],
        CUSTODIANS,
    ),
    (
        &[
            "LedgerService/OpenIncident",
            "POST /v1/incidents",
            "GET /goals/{goal}/incident",
            "POST /goals/{goal}/incident",
            "POST /incidents/{id}",
        ],
        CUSTODIANS,
    ),
    (
        &[
            "LedgerService/IssueExtract",
            "POST /v1/extracts",
            "POST /incidents/{id}/extract",
            "GET /incidents/{id}/extract/{index}",
        ],
        CUSTODIANS,
    ),
    (&["LedgerService/PreviewExtract", "POST /v1/extracts/preview", "GET /incidents/{id}/preview"], CUSTODIANS),
    (&["LedgerService/ExportSubject", "GET /v1/goals/{goal}/subjects/{subject}"], Roles(SEEING_CONTENT)),
    (&["LedgerService/GetStatus", "GET /v1/status"], Known),
    (&["LedgerService/ListWitnesses", "GET /v1/witnesses", "GET /witnesses"], Known),
    (&["GET /metrics"], Known),
    (&["ServerReflection/ServerReflectionInfo"], Known),
    (&["LedgerService/GetCheckpoint", "GET /v1/checkpoint"], Anyone),
    (&["GET /log/checkpoint", "GET /log/tile/{*path}"], Anyone),
    (&["GET /sign-in", "POST /sign-in", "GET /sign-in/issuer", "GET /sign-in/done", "POST /sign-out"], Anyone),
    (&["GET /assets/{name}", "GET /v1/openapi.json"], Anyone),
    (&["Health/Check", "Health/Watch", "GET /healthz", "GET /readyz", "GET /livez"], Anyone),
];

pub(super) fn who_may(call: &str) -> Option<Who> {
    CALLS.iter().find(|(names, _)| names.contains(&call)).map(|(_, who)| *who)
}
