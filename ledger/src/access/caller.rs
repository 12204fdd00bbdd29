//! Whoever made a request.

use std::{sync::Arc, time::SystemTime};

use counterfoil_record::Sender;
use counterfoil_tlog::Hash;
use counterfoil_tls::Subject;
use tonic::Status;

use super::{
    Role,
    settings::Workload,
    table::{READING, SEEING_CONTENT, Who, who_may},
};
use crate::storage::Groups;

#[derive(Debug, Default)]
pub(crate) struct Caller {
    /// Its name is empty for a caller who has not proven anything.
    pub sender: Arc<Sender>,
    /// The id by which scopes name the caller, if that is a person.
    pub person: Option<String>,
    pub roles: Vec<Role>,
    /// Those roles apply to the goals of these groups alone.
    pub groups: Groups,
    /// Whether the ledger authenticates nobody, so that whoever reaches it may do anything.
    pub is_unchecked: bool,
    pub expiry: Option<SystemTime>,
    /// Whether its API token was taken while the bucket was away, which may have a revocation. Nothing is recorded for it.
    pub may_be_revoked: bool,
    /// The hash of its API token.
    pub(super) token: Option<Hash>,
    pub(super) certificate: Option<Arc<Subject>>,
}

/// The patterns as a record has them, where none stands for all.
pub(super) fn patterns(agents: &[String]) -> Vec<String> {
    if agents.iter().any(|pattern| pattern == "*") { Vec::new() } else { agents.to_vec() }
}

/// The groups of a token or a workload that is limited to `only` these, or with none is not limited.
pub(super) fn groups(only: &[String]) -> Groups {
    if only.is_empty() { Groups::All } else { only.iter().cloned().collect() }
}

impl Caller {
    pub(super) fn unchecked() -> Self {
        Self { is_unchecked: true, groups: Groups::All, ..Self::default() }
    }

    /// With no `entry`, it has no role.
    pub(super) fn workload(id: &str, entry: Option<&Workload>, certificate: &Arc<Subject>) -> Self {
        let own =
            || entry.and_then(|it| it.agent.clone()).unwrap_or_else(|| id.rsplit('/').next().unwrap_or(id).into());
        let gateway = entry.and_then(|entry| entry.speaks_for.as_deref());
        let sender = Sender {
            name: id.to_owned(),
            group: entry.and_then(|entry| entry.group.clone()).unwrap_or_else(|| id.to_owned()),
            agents: gateway.map_or_else(|| vec![own()], patterns),
            is_agent: gateway.is_none(),
        };
        let roles = entry.map(|entry| entry.roles.clone()).unwrap_or_default();
        let groups = groups(entry.and_then(|entry| entry.only_groups.as_deref()).unwrap_or_default());
        let (expiry, certificate) = (Some(certificate.expiry), Some(certificate.clone()));
        Self { sender: Arc::new(sender), roles, groups, expiry, certificate, ..Self::default() }
    }

    fn has_any(&self, roles: &[Role]) -> bool {
        self.is_unchecked || self.roles.iter().any(|role| roles.contains(role))
    }

    pub fn sees_content(&self) -> bool {
        self.has_any(SEEING_CONTENT)
    }

    /// Nobody can answer a request whose input they have not seen.
    pub fn sees_held_input(&self) -> bool {
        self.has_any(&[Role::Overseer])
    }

    pub fn reads(&self) -> bool {
        self.has_any(READING)
    }

    /// The groups whose notices it hears: those that it reads, and the one in which it writes.
    pub fn watched_groups(&self) -> Groups {
        let own = self.roles.contains(&Role::Writer).then(|| self.sender.group.clone());
        match self.groups.names() {
            _ if !self.reads() => own.into_iter().collect(),
            Some(read) => read.iter().cloned().chain(own).collect(),
            None => Groups::All,
        }
    }

    /// Whether the table lets it make `call`, which is named as there.
    pub fn may(&self, call: &str) -> bool {
        self.is_unchecked || who_may(call).is_some_and(|who| self.check(call, who).is_ok())
    }

    pub(super) fn check(&self, call: &str, who: Who) -> Result<(), Status> {
        let name = &self.sender.name;
        match who {
            Who::Anyone => Ok(()),
            _ if name.is_empty() => Err(Status::unauthenticated(
                "this ledger needs a token or a client certificate; set COUNTERFOIL_TOKEN, or send `Authorization: Bearer TOKEN`",
            )),
            Who::Roles(roles) | Who::Person(roles) if !self.has_any(roles) => {
                let list = |roles: &[Role]| roles.iter().map(Role::to_string).collect::<Vec<_>>().join(", ");
                let own = if self.roles.is_empty() { "none".into() } else { list(&self.roles) };
                Err(Status::permission_denied(format!(
                    "{call} needs one of the roles {}, and {name} has {own}",
                    list(roles)
                )))
            }
            Who::Person(_) if self.person.is_none() && name.starts_with("oidc:") => {
                Err(Status::permission_denied(format!(
                    "{call} needs a person, and the token of {name} does not show that a person signed in. If it is a person's, \
                 the ledger needs `person-marker` under [oidc]"
                )))
            }
            Who::Person(_) if self.person.is_none() => {
                Err(Status::permission_denied(format!("{call} needs a person, and {name} is a workload")))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn check_expiry(&self) -> Result<(), Status> {
        match self.expiry.filter(|expiry| *expiry <= SystemTime::now()) {
            // Clients retry this, and a new connection brings the new certificate.
            Some(_) if self.certificate.is_some() => {
                Err(Status::unavailable("the certificate has expired; connect again"))
            }
            Some(_) => Err(Status::unauthenticated("the token has expired; get a new one from its issuer")),
            None => Ok(()),
        }
    }

    /// Who gives an order: the caller, and never someone else whom the request `names`.
    pub fn by(&self, names: String) -> Result<String, Status> {
        match self.person.as_ref().unwrap_or(&self.sender.name) {
            _ if self.is_unchecked => Ok(names),
            own if names.is_empty() || names == *own => Ok(own.clone()),
            own => Err(Status::permission_denied(format!("by: you are {own}, and cannot act as {names:.64}"))),
        }
    }
}
