//! Who is calling, and what they may do. `table` decides for gRPC, HTTP and OTLP alike, and `admit` asks it of every
//! request before any handler runs.

mod admit;
mod caller;
mod claims;
mod login;
mod oidc;
mod sessions;
mod settings;
mod table;
mod tokens;

use std::{path::Path, sync::Arc};

pub(crate) use admit::{call_name, is_call};
use anyhow::{Result, ensure};
use axum::http::{HeaderMap, header::AUTHORIZATION};
pub(crate) use caller::Caller;
use counterfoil_service::Connection;
use counterfoil_tls::{ServerTls, Subject};
pub(crate) use login::Attempt;
use oidc::Issuer;
use prometheus_client::metrics::counter::Counter;
use sessions::Sessions;
pub use settings::Settings;
use settings::Workload;
pub use table::Role;
pub(crate) use tokens::TOKENS;
pub use tokens::{Grant, Reached, accept_tokens, create_token, list_tokens, revoke_token};
use tokens::{Sharing, Tokens};
use tonic::Status;

use crate::core::Replica;

/// The ways in which callers prove who they are.
pub(crate) struct Access {
    workloads: Vec<Workload>,
    trust_domain: String,
    /// `None` unless the ledger takes client certificates.
    tls: Option<Arc<ServerTls>>,
    issuer: Option<Arc<Issuer>>,
    tokens: Arc<Tokens>,
    sessions: Sessions,
    /// Requests with no good credential, or without the role.
    pub denied: Counter,
    /// Whether browsers reach the ledger over TLS, its own or a proxy's.
    pub is_https: bool,
}

impl Access {
    pub fn new(directory: &Path, settings: Settings, tls: Option<Arc<ServerTls>>, is_https: bool) -> Result<Arc<Self>> {
        let (trust_domain, takes_certificates) = (settings.check()?, tls.is_some());
        ensure!(
            takes_certificates || settings.workload.is_empty(),
            "[[workload]] needs `tls-client-ca`, the trust domain's bundle"
        );
        ensure!(
            !takes_certificates || !settings.workload.is_empty(),
            "`tls-client-ca` needs a [[workload]] in the file of --config"
        );
        let (issuer, tokens) =
            (settings.oidc.map(Issuer::new).transpose()?.map(Arc::new), Tokens::open(directory)?.into());
        Ok(Arc::new(Self {
            workloads: settings.workload,
            trust_domain,
            tls,
            issuer,
            tokens,
            sessions: Sessions::default(),
            denied: Counter::default(),
            is_https,
        }))
    }

    /// Brings the tokens up to date once the directory is open, which `is_restored` if the operator says so. With a bucket,
    /// it returns what keeps them so.
    pub fn open_tokens(&self, replica: &Arc<Replica>, is_restored: bool) -> Result<Option<Sharing>> {
        self.tokens.suspend_if_restored(is_restored)?;
        let share = |_| Sharing::begin(self.tokens.clone(), replica.clone(), self.is_configured());
        let sharing = replica.storage.bucket.as_ref().map(share).transpose()?;
        self.tokens.report_suspended();
        Ok(sharing)
    }

    fn is_configured(&self) -> bool {
        !self.workloads.is_empty() || self.issuer.is_some()
    }

    /// Whether callers must prove who they are. The first API token switches that on, as does a bucket whose ledger authenticates,
    /// and nothing switches it off.
    pub fn is_on(&self) -> bool {
        self.is_configured() || self.tokens.are_used()
    }

    /// A token wins over a certificate, which may be that of a gateway between a person and the ledger. A session's
    /// cookie counts only for the console's pages.
    async fn identify(
        &self,
        headers: &HeaderMap,
        connection: &Connection,
        is_page: bool,
    ) -> Result<Option<Caller>, Status> {
        if let Some(header) = headers.get(AUTHORIZATION) {
            let token = header.to_str().ok().and_then(|text| text.trim().split_once(' '));
            let Some((_, token)) = token.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
                return Err(Status::unauthenticated("write the header as `Authorization: Bearer TOKEN`"));
            };
            return self.holder_of(token.trim(), false).await.map(Some);
        }
        if let Some(session) = self.session_in(headers).filter(|_| is_page) {
            return self.resume(&session).await.map(Some);
        }
        let Some(subject) = &connection.subject else { return Ok(None) };
        self.check_revocation(subject)?;
        let refused = |why: &str| Status::unauthenticated(format!("the certificate {why}"));
        let id = subject.spiffe_id.as_ref().map_err(|why| refused(why))?;
        if !id.starts_with(&self.trust_domain) {
            return Err(refused(&format!("has no SPIFFE id under {}", self.trust_domain)));
        }
        Ok(Some(Caller::workload(id, self.workloads.iter().find(|workload| workload.covers(id)), subject)))
    }

    /// Made for each request, since a connection may be older than the revocation.
    fn check_revocation(&self, certificate: &Subject) -> Result<(), Status> {
        match self.tls.as_ref().is_some_and(|tls| tls.has_revoked(certificate)) {
            true => Err(Status::unauthenticated("the certificate has been revoked")),
            false => Ok(()),
        }
    }

    async fn holder_of(&self, token: &str, is_from_sign_in: bool) -> Result<Caller, Status> {
        match &self.issuer {
            Some(issuer) if !token.starts_with(tokens::PREFIX) => issuer.identify(token, is_from_sign_in).await,
            _ => self.tokens.identify(token).await,
        }
    }

    /// Whether a caller who was let in still may be. A stream outlives the check at its start.
    pub async fn recheck(&self, caller: &Caller) -> Result<(), Status> {
        let rests_on_tokens = caller.is_unchecked || caller.token.is_some();
        if rests_on_tokens && !self.tokens.are_current().await? && !caller.is_unchecked {
            return Err(Status::unavailable("the ledger cannot reach its bucket; connect again"));
        }
        if caller.is_unchecked && self.is_on() {
            return Err(Status::unavailable("the ledger has begun to authenticate; connect again"));
        }
        caller.check_expiry()?;
        caller.certificate.as_ref().map_or(Ok(()), |certificate| self.check_revocation(certificate))?;
        caller.token.as_ref().map_or(Ok(()), |hash| self.tokens.find(hash).map(drop))
    }
}
