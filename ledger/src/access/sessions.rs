//! The console's sessions. A cookie stands for a token that stays in the ledger's memory and is checked anew with each
//! request, so a session has its token's roles and ends with it.

use std::{
    num::NonZeroUsize,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use axum::http::{HeaderMap, header::COOKIE};
use cookie::{Cookie, SameSite};
use counterfoil_tlog::Hash;
use lru::LruCache;
use tokio::sync::OwnedMutexGuard;
use tonic::{Code, Status};

use super::{Access, Caller};

const LIFE: Duration = Duration::from_secs(12 * 3600);
/// Beyond these, the one that was used longest ago ends.
const SESSIONS: NonZeroUsize = NonZeroUsize::new(10_000).expect("not zero");
const TOKEN_BYTES: usize = 32 << 10;
const SESSION: &str = "session";

pub(super) struct Credential {
    pub token: String,
    /// What the issuer takes for the next token.
    pub refresh: Option<String>,
    /// Whether the ledger got it from the issuer for someone who signed in there. Otherwise it was pasted into the form.
    pub is_from_sign_in: bool,
}

type Session = (Instant, Arc<tokio::sync::Mutex<Credential>>);

/// By the hash of their cookie.
pub(super) struct Sessions(Mutex<LruCache<Hash, Session>>);

impl Default for Sessions {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(SESSIONS)))
    }
}

impl Sessions {
    fn lock(&self) -> MutexGuard<'_, LruCache<Hash, Session>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn hash(id: &str) -> Hash {
    Hash::of(&[id.as_bytes()])
}

impl Access {
    /// No other host can set a cookie with this prefix.
    fn cookie_name(&self, name: &str) -> String {
        format!("{}counterfoil-{name}", if self.is_https { "__Host-" } else { "" })
    }

    /// The value of `Set-Cookie`. An empty `value` deletes the cookie.
    pub fn set_cookie(&self, name: &str, value: &str) -> String {
        let cookie = Cookie::build((self.cookie_name(name), value)).path("/").http_only(true);
        let cookie = cookie.same_site(SameSite::Lax).secure(self.is_https);
        if value.is_empty() { cookie.removal() } else { cookie }.to_string()
    }

    pub fn cookie(&self, headers: &HeaderMap, name: &str) -> Option<String> {
        let lines = headers.get_all(COOKIE).iter().filter_map(|line| str::from_utf8(line.as_bytes()).ok());
        let (name, mut all) = (self.cookie_name(name), lines.flat_map(Cookie::split_parse).flatten());
        all.find(|cookie| cookie.name() == name).map(|cookie| cookie.value().to_owned())
    }

    pub(super) fn session_in(&self, headers: &HeaderMap) -> Option<String> {
        self.cookie(headers, SESSION)
    }

    /// Returns the value of `Set-Cookie`. The new session takes the place of any that `headers` name.
    pub async fn sign_in(&self, token: &str, headers: &HeaderMap) -> Result<String, Status> {
        self.open_session(Credential { token: token.trim().to_owned(), refresh: None, is_from_sign_in: false }, headers)
            .await
    }

    pub(super) async fn open_session(&self, credential: Credential, headers: &HeaderMap) -> Result<String, Status> {
        if credential.token.len() > TOKEN_BYTES {
            return Err(Status::invalid_argument(format!("the token is past the limit of {TOKEN_BYTES} bytes")));
        }
        let caller = self.current_holder(&credential.token, credential.is_from_sign_in).await?;
        if !caller.may("LedgerService/ListGoals") {
            let name = &caller.sender.name;
            return Err(Status::permission_denied(format!(
                "{name} has no role that reads; ask for one, such as auditor"
            )));
        }
        self.end_session(headers);
        let id = hex::encode(rand::random::<[u8; 32]>());
        self.sessions.lock().put(hash(&id), (Instant::now(), Arc::new(credential.into())));
        Ok(self.set_cookie(SESSION, &id))
    }

    /// Returns the value of `Set-Cookie`.
    pub fn sign_out(&self, headers: &HeaderMap) -> String {
        self.end_session(headers);
        self.set_cookie(SESSION, "")
    }

    fn end_session(&self, headers: &HeaderMap) {
        self.session_in(headers).and_then(|id| self.sessions.lock().pop(&hash(&id)));
    }

    async fn current_holder(&self, token: &str, is_from_sign_in: bool) -> Result<Caller, Status> {
        let caller = self.holder_of(token, is_from_sign_in).await?;
        caller.check_expiry().map(|()| caller)
    }

    /// While the issuer cannot renew a token that has run out, the session stays but lets nobody in.
    pub(super) async fn resume(&self, id: &str) -> Result<Caller, Status> {
        let session = self.sessions.lock().get(&hash(id)).filter(|(began, _)| began.elapsed() < LIFE).cloned();
        let (_, credential) = session.ok_or_else(|| Status::unauthenticated("the session has ended"))?;
        // One request at a time renews it, since an issuer may take a refresh token only once.
        let resumed = self.holder_after_renewal(credential.lock_owned().await).await;
        if resumed.as_ref().is_err_and(|why| why.code() == Code::Unauthenticated) {
            self.sessions.lock().pop(&hash(id));
        }
        resumed
    }

    async fn holder_after_renewal(&self, mut credential: OwnedMutexGuard<Credential>) -> Result<Caller, Status> {
        let found = self.current_holder(&credential.token, credential.is_from_sign_in).await;
        let has_run_out = found.as_ref().is_err_and(|why| why.code() == Code::Unauthenticated);
        let Some((issuer, refresh)) = self.issuer.clone().zip(credential.refresh.clone()).filter(|_| has_run_out)
        else {
            return found;
        };
        // A browser may give its request up, and the next refresh token must not be lost with that.
        let renewal = tokio::spawn(async move {
            let renewed = issuer.renew(&refresh).await?;
            *credential =
                Credential { token: renewed.token.clone(), refresh: renewed.refresh.or(Some(refresh)), ..renewed };
            Ok::<_, Status>(renewed.token)
        });
        let token = renewal.await.map_err(|_| Status::unavailable("the ledger is stopping"))??;
        self.current_holder(&token, true).await
    }
}
