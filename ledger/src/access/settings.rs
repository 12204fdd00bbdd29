//! The tables of the configuration file that say who may come in.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};
use counterfoil_record::{identifier, pattern::matches};
use counterfoil_service::config::File;
use serde::Deserialize;

use super::Role;

/// Every record of a writer repeats its patterns.
const PATTERNS: usize = 64;

/// `[[workload]]` and `[oidc]`.
#[derive(Default, Deserialize)]
pub struct Settings {
    #[serde(default)]
    pub(super) workload: Vec<Workload>,
    pub(super) oidc: Option<Oidc>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct Workload {
    /// A SPIFFE id, or a pattern of them. The first that fits counts.
    id: String,
    pub roles: Vec<Role>,
    pub group: Option<String>,
    pub agent: Option<String>,
    pub speaks_for: Option<Vec<String>>,
    /// The groups to which its roles that read are limited.
    pub only_groups: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct Oidc {
    pub issuer: String,
    pub audience: String,
    /// The authorities of the issuer's certificate.
    pub ca: Option<PathBuf>,
    /// As which client the console signs people in, with which secret, and what it asks for.
    pub client_id: Option<String>,
    pub client_secret_file: Option<PathBuf>,
    pub scopes: Option<Vec<String>>,
    pub person_claim: Option<String>,
    /// A claim that only people's tokens have, for an issuer whose tokens do not otherwise show a sign-in.
    pub person_marker: Option<String>,
    pub roles_claim: Option<String>,
    /// The issuer's names for each role.
    #[serde(default)]
    pub roles: BTreeMap<Role, Vec<String>>,
    /// With it, everyone is limited to the groups that this claim names.
    pub groups_claim: Option<String>,
    /// The issuer's names for a group, and under `*` those that stand for all groups.
    #[serde(default)]
    pub groups: BTreeMap<String, Vec<String>>,
}

/// Checks the groups to which a caller with these `roles` is limited.
pub(super) fn check_groups(groups: &[String], roles: &[Role]) -> Result<()> {
    ensure!(
        groups.is_empty() || roles != [Role::Writer],
        "only a role that reads is limited to groups; a writer has one group of its own"
    );
    ensure!(
        groups.iter().all(|group| !group.contains('*')),
        "a group is named in full, with no *; leave the limit out to give all groups"
    );
    groups.iter().try_for_each(|group| check_names(Some(group), &[]))
}

/// Checks the names that a writer's records will have.
pub(super) fn check_names(group: Option<&String>, agents: &[String]) -> Result<()> {
    ensure!(agents.len() <= PATTERNS, "name up to {PATTERNS} agents, or use patterns with *");
    let check = |name: &String| identifier(name).or_else(|why| bail!("the name {name:.64?} {}", why.message));
    group.into_iter().chain(agents).try_for_each(check)
}

impl Workload {
    pub fn covers(&self, id: &str) -> bool {
        matches(&self.id, id)
    }

    /// Returns how the ids of its trust domain start.
    fn check(&self) -> Result<String> {
        let domain = self.id.strip_prefix("spiffe://").and_then(|rest| rest.split_once('/')).map(|(domain, _)| domain);
        let domain = domain.filter(|domain| !domain.is_empty() && !domain.contains('*'));
        let domain = domain.context("write it as spiffe://TRUST_DOMAIN/PATH, with * only in the path")?;
        ensure!(self.agent.is_none() || self.speaks_for.is_none(), "give `agent` or `speaks-for`, and not both");
        ensure!(self.agent.as_ref().is_none_or(|agent| !agent.contains('*')), "patterns belong in `speaks-for`");
        ensure!(self.speaks_for.as_ref().is_none_or(|all| !all.is_empty()), "`speaks-for` names no agent");
        check_names(self.group.as_ref(), self.speaks_for.as_deref().unwrap_or(self.agent.as_slice()))?;
        ensure!(
            self.only_groups.as_ref().is_none_or(|all| !all.is_empty()),
            "`only-groups` names no group; leave it out to give all groups"
        );
        check_groups(self.only_groups.as_deref().unwrap_or_default(), &self.roles)?;
        if self.group.is_some() && self.only_groups.is_none() && !self.roles.contains(&Role::Writer) {
            tracing::warn!(workload = self.id, "`group` is for a writer, so this reads all groups; use `only-groups`");
        }
        Ok(format!("spiffe://{domain}/"))
    }
}

impl Settings {
    /// The tables that the file may have besides the options.
    pub const TABLES: &[&str] = &["workload", "oidc"];

    /// Reads them from `file`.
    pub fn read(file: &File) -> Result<Self> {
        let mut settings: Self = file.parse()?;
        let paths = settings.oidc.iter_mut().flat_map(|oidc| oidc.ca.iter_mut().chain(&mut oidc.client_secret_file));
        paths.for_each(|path| *path = file.resolve(path));
        Ok(settings)
    }

    /// Returns how the ids of the trust domain start. There is one, since any authority in the bundle can issue any id.
    pub(super) fn check(&self) -> Result<String> {
        let check = |workload: &Workload| workload.check().with_context(|| format!("the workload {}", workload.id));
        let mut domains = self.workload.iter().map(check).collect::<Result<Vec<_>>>()?;
        domains.dedup();
        ensure!(
            domains.len() <= 1,
            "all workloads must be of one trust domain, and there are {}",
            domains.join(" and ")
        );
        Ok(domains.pop().unwrap_or_default())
    }
}
