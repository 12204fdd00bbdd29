//! Getting a person's token from the issuer, by the authorization code flow with PKCE. The token is then checked as any other.

use anyhow::{Context, Result, bail, ensure};
use axum::http::HeaderMap;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use counterfoil_text::read_settings;
use counterfoil_tlog::Hash;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{StatusCode, Url};
use tonic::Status;

use super::{
    Access,
    oidc::{Issuer, read, trusted},
    sessions::Credential,
    settings::Oidc,
};

/// One try at signing in. The browser keeps it meanwhile, so a stranger can fill no memory here.
pub(crate) struct Attempt {
    /// PKCE's verifier.
    pub secret: String,
    /// Where the issuer sends the browser back to.
    pub callback: String,
}

impl Attempt {
    pub fn new(callback: String) -> Self {
        Self { secret: hex::encode(rand::random::<[u8; 32]>()), callback }
    }

    /// What ties the issuer's answer to this browser.
    pub fn state(&self) -> String {
        Hash::of(&[b"state", self.secret.as_bytes()]).hex()
    }
}

/// The issuer's own word, as an OAuth error, that it gives no token.
#[derive(Debug, thiserror::Error)]
#[error("it answers {0}")]
struct Refusal(String);

impl Oidc {
    fn client_id(&self) -> &str {
        self.client_id.as_ref().unwrap_or(&self.audience)
    }

    pub(super) fn client_secret(&self) -> Result<Option<String>> {
        let Some(path) = &self.client_secret_file else { return Ok(None) };
        let text = read_settings(path).with_context(|| format!("[oidc] cannot read {}", path.display()))?;
        Ok(Some(text.trim().to_owned()))
    }
}

impl Issuer {
    async fn endpoint(&self, name: &str) -> Result<Url> {
        let published = self.keys(None).await;
        trusted(published.about[name].as_str().with_context(|| format!("it cannot be reached, or gives no {name}"))?)
    }

    async fn grant(&self, form: &[(&str, &str)]) -> Result<Credential> {
        let (request, client) = (self.http.post(self.endpoint("token_endpoint").await?), self.settings.client_id());
        let request = match self.settings.client_secret()? {
            // RFC 6749 has both encoded once more, and a server that skips the decoding still takes these.
            Some(secret) => {
                let unreserved = const { &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~') };
                let [name, secret] = [client, &secret].map(|text| utf8_percent_encode(text, unreserved));
                request.basic_auth(name, Some(secret)).form(form)
            }
            None => request.form(&[form, &[("client_id", client)]].concat()),
        };
        let response = request.send().await?;
        let status = response.status();
        let is_passing =
            status.is_server_error() || [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(&status);
        ensure!(!is_passing, "it answers {status}");
        let answer = read(response).await?;
        let text = |name: &str| answer[name].as_str().map(str::to_owned);
        match (text("access_token"), text("error").as_deref()) {
            (Some(token), _) => Ok(Credential { token, refresh: text("refresh_token"), is_from_sign_in: true }),
            (None, None | Some("server_error" | "temporarily_unavailable")) => {
                bail!("it answers {status}, with no token")
            }
            (None, Some(error)) => Err(Refusal(format!("{error:.64}")).into()),
        }
    }

    pub(super) async fn renew(&self, refresh: &str) -> Result<Credential, Status> {
        self.grant(&[("grant_type", "refresh_token"), ("refresh_token", refresh)]).await.map_err(failed)
    }
}

fn failed(why: anyhow::Error) -> Status {
    let message = format!("the issuer gives no token: {why:#}");
    // Any other failure is the network's or a proxy's, or may pass, and signs nobody out.
    if why.is::<Refusal>() { Status::unauthenticated(message) } else { Status::unavailable(message) }
}

impl Access {
    /// The host at which people sign in, if there is an issuer.
    pub fn issuer_host(&self) -> Option<String> {
        Some(Url::parse(&self.issuer.as_ref()?.settings.issuer).ok()?.host_str()?.to_owned())
    }

    fn issuer(&self) -> Result<&Issuer, Status> {
        self.issuer
            .as_deref()
            .ok_or_else(|| Status::not_found("this ledger has no [oidc] issuer; sign in with a token"))
    }

    /// Where to send the browser.
    pub async fn start(&self, attempt: &Attempt) -> Result<Url, Status> {
        let issuer = self.issuer()?;
        let mut url = issuer.endpoint("authorization_endpoint").await.map_err(failed)?;
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", issuer.settings.client_id()),
            ("redirect_uri", &attempt.callback),
            ("scope", &issuer.settings.scopes.as_ref().map_or("openid".into(), |scopes| scopes.join(" "))),
            ("state", &attempt.state()),
            ("code_challenge", &BASE64_URL_SAFE_NO_PAD.encode(Hash::of(&[attempt.secret.as_bytes()]).0)),
            ("code_challenge_method", "S256"),
        ]);
        Ok(url)
    }

    /// Trades the `code` that the browser brought back for a session, in the place of any that `headers` name.
    pub async fn finish(&self, attempt: &Attempt, code: &str, headers: &HeaderMap) -> Result<String, Status> {
        let form = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &attempt.callback),
            ("code_verifier", &attempt.secret),
        ];
        self.open_session(self.issuer()?.grant(&form).await.map_err(failed)?, headers).await
    }
}
