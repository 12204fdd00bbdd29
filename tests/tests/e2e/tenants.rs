//! A ledger that two groups share, `ours` and `theirs`. Each has one of everything, and some things span both.

use counterfoil_tlog::GoalKey;
use serde_json::{Value, json};

use crate::{secured::*, world::*};

pub const GROUPS: &str =
    "groups-claim = 'teams'\ngroups = { '*' = ['board'], ours = ['/ours', 'ours'], theirs = ['7f3a'] }";

/// What an incident file says, with `more` lines.
pub fn incident_file(description: &str, more: &str) -> String {
    format!(
        "classification = ['property']\nwidespread = false\naware_at = 2026-01-01T00:00:00Z\ndescription = '{description}'\n{more}"
    )
}

pub struct Tenant {
    pub writer: As,
    /// It has a request that is held, and names the subject `ann`.
    pub goal: String,
    pub hold: String,
    pub incident: String,
}

pub struct Tenants {
    pub secured: Secured,
    /// An admin of all groups.
    pub root: As,
    pub ours: Tenant,
    pub theirs: Tenant,
    /// The hold and the incident on a goal of each group. Their reason and their file lie in `ours-goal`.
    pub shared: [String; 2],
}

impl Secured {
    /// The answer of a route that must succeed.
    #[track_caller]
    pub fn json(&self, who: &As, route: &str, body: Value) -> Value {
        let request = self.request(who, route).header("content-type", "application/json");
        let (status, answer) = send(if body.is_null() { request } else { request.body(body.to_string()) });
        serde_json::from_str(&ok((status, String::from_utf8(answer).unwrap()))).unwrap()
    }

    pub fn place_hold(&self, who: &As, goals: &[&str]) -> String {
        let placed = self.json(who, "POST /v1/holds", json!({"goals": goals, "reason": goals.join(" and ")}));
        placed["hold"]["id"].as_str().unwrap().into()
    }

    /// Opens `goal` under a mandate of the same name, with a request that waits for `user-17`.
    pub fn open_with_request(&self, writer: &As, goal: &str) {
        let euros = |amount: u32| json!({"micros": amount * 1_000_000, "currency": "EUR"});
        let opened = json!({"person": "user-17", "agent": {"name": "desk"}, "stoppers": ["user-17"], "mandate": goal, "scope": {"approval_threshold": euros(1)}});
        let about =
            json!({"goal": goal, "subjects": ["ann"], "content": {"task": format!("{goal} task")}, "opened": opened});
        self.send(writer, "append", &[("open", "", about)]).says(0, "");
        let call = json!({"tool": "pay", "max_cost": euros(5)});
        let request = json!({"goal": goal, "content": {"arguments": format!("{goal} input")}, "tool_call": call});
        self.send(writer, "authorize", &[("pay", "open", request)]).says(1, "held");
    }
}

impl Tenants {
    pub fn new() -> Self {
        let secured = Secured::with_oidc(GROUPS);
        let root = secured.token("--name root --role admin --person user-17");
        let open_incident = |goals: &[&str], file: String| {
            let opened = secured.json(&root, "POST /v1/incidents", json!({"goals": goals, "incident_file": file}));
            opened["hold"]["id"].as_str().unwrap().to_owned()
        };
        let [ours, theirs] = ["ours", "theirs"].map(|group| {
            let writer = secured.token(&format!("--name {group} --role writer --agent * --group {group}"));
            let (goal, stopped) = (format!("{group}-goal"), format!("{group}-stopped"));
            secured.open_with_request(&writer, &goal);
            secured.open_with_request(&writer, &stopped);
            // With a grace period, the goal would change by itself in the middle of a test.
            secured.json(&root, &format!("POST /v1/goals/{stopped}/stop"), json!({"reason": stopped, "grace": "0s"}));
            let incident = open_incident(&[&goal], incident_file(&format!("{goal} broke"), ""));
            Tenant { writer, hold: secured.place_hold(&root, &[&goal]), incident, goal }
        });
        let both = ["ours-goal", "theirs-goal"];
        let file = incident_file("theirs-goal did it", "events = ['theirs-goal#0']");
        let shared = [secured.place_hold(&root, &both), open_incident(&both, file.replace("01-01", "01-02"))];
        Self { secured, root, ours, theirs, shared }
    }

    /// A person who is admin in the groups that this claim names.
    pub fn person(&self, teams: Value) -> As {
        let (issuer, roles) = (&self.secured.issuer, ["counterfoil-admin"]);
        As::Token(issuer.key.sign(
            &issuer.claims(json!({"sub": "user-17", "typ": "Bearer", "sid": "s", "roles": roles, "teams": teams})),
        ))
    }

    /// What of the group `theirs` is in `answer`.
    pub fn leak(&self, answer: &str) -> Option<String> {
        let keys = ["theirs-goal", "theirs-stopped"].map(|goal| GoalKey::of(goal).to_string());
        let marks = ["theirs".into(), self.theirs.hold.clone(), self.theirs.incident.clone()];
        marks.into_iter().chain(keys).find(|mark| answer.contains(mark))
    }
}
