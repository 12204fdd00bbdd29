//! People's tokens, checked against the keys that their OpenID Connect issuer publishes.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use counterfoil_record::{Sender, identifier};
use counterfoil_tls::{ClientTls, is_loopback};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation, errors::ErrorKind, jwk::Jwk};
use reqwest::Url;
use serde_json::Value;
use tonic::Status;

use super::{
    Caller, Role,
    claims::{is_access_token, is_workload, names, shows_sign_in},
    settings::Oidc,
};
use crate::storage::Groups;

/// A key that the issuer has withdrawn is accepted for at most so long, while the issuer can be reached.
const KEYS_LIFE: Duration = Duration::from_secs(300);
/// While it cannot be reached, its keys are trusted for so long.
const KEYS_GRACE: Duration = Duration::from_secs(12 * 3600);
/// The least time between two fetches, whatever keys tokens name.
const PAUSE: Duration = Duration::from_secs(2);
const ANSWER_BYTES: usize = 1 << 20;
/// By how much the two clocks may differ.
const LEEWAY_SECONDS: u64 = 30;

#[derive(Clone, Default)]
pub(super) struct Published {
    fetched: Option<Instant>,
    /// Whether a later fetch has failed, so that the issuer may have keys that are not among these.
    is_outdated: bool,
    keys: Vec<(Option<String>, DecodingKey)>,
    /// The discovery document.
    pub about: Value,
}

type Keys = Arc<Published>;

pub(super) struct Issuer {
    pub settings: Oidc,
    pub http: reqwest::Client,
    /// With when they were last asked for.
    keys: Mutex<(Option<Instant>, Keys)>,
    fetching: tokio::sync::Mutex<()>,
}

pub(super) fn trusted(url: &str) -> Result<Url> {
    let url = Url::parse(url).with_context(|| format!("{url:.200} is not a URL"))?;
    ensure!(url.scheme() == "https" || url.host_str().is_some_and(is_loopback), "{url} must start with https://");
    Ok(url)
}

pub(super) async fn read(mut response: reqwest::Response) -> Result<Value> {
    let (url, mut body) = (response.url().clone(), Vec::new());
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        ensure!(body.len() <= ANSWER_BYTES, "{url} is past the limit of {ANSWER_BYTES} bytes");
    }
    serde_json::from_slice(&body).with_context(|| format!("{url} is not JSON"))
}

fn refused(why: &str) -> Status {
    Status::unauthenticated(format!("the token {why}"))
}

impl Issuer {
    pub fn new(settings: Oidc) -> Result<Self> {
        trusted(&settings.issuer).context("[oidc] issuer")?;
        ensure!(!settings.audience.is_empty(), "[oidc] audience must not be empty");
        ensure!(!settings.roles.contains_key(&Role::Writer), "[oidc] cannot give the role writer; use an API token");
        ensure!(
            settings.groups.is_empty() || settings.groups_claim.is_some(),
            "[oidc.groups] needs `groups-claim`, without which everyone has all groups"
        );
        settings.client_secret()?;
        let tls = settings.ca.clone().map_or(Ok(ClientTls::default()), |ca| ClientTls::default().trusting(ca, None))?;
        let http = tls.http().timeout(Duration::from_secs(5)).build()?;
        Ok(Self { settings, http, keys: Mutex::default(), fetching: tokio::sync::Mutex::default() })
    }

    async fn get(&self, url: &str) -> Result<Value> {
        read(self.http.get(trusted(url)?).send().await?.error_for_status()?).await
    }

    async fn fetch(&self) -> Result<Keys> {
        let issuer = &self.settings.issuer;
        let about = self.get(&format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'))).await?;
        ensure!(about["issuer"] == *issuer, "it calls itself {}; write exactly that as `issuer`", about["issuer"]);
        let set = self.get(about["jwks_uri"].as_str().context("it gives no jwks_uri")?).await?;
        // Keycloak lists a key for encryption too.
        let key = |json: &Value| {
            let jwk: Jwk = serde_json::from_value(json.clone()).ok().filter(|_| json["use"] != "enc")?;
            let key = DecodingKey::from_jwk(&jwk).ok().filter(|key| key.family() != AlgorithmFamily::Hmac)?;
            Some((jwk.common.key_id, key))
        };
        let keys = set["keys"].as_array().context("its key set has no `keys`")?.iter().filter_map(key).collect();
        Ok(Arc::new(Published { fetched: Some(Instant::now()), is_outdated: false, keys, about }))
    }

    fn known(&self) -> (Duration, Keys) {
        let (asked, keys) = self.keys.lock().unwrap_or_else(PoisonError::into_inner).clone();
        (asked.map_or(Duration::MAX, |asked| asked.elapsed()), keys)
    }

    /// The issuer's keys, fetched again if they are old or lack `id`. Who has a known key never waits behind another's fetch.
    pub async fn keys(&self, id: Option<&String>) -> Keys {
        let (age, keys) = self.known();
        let has_it = keys.keys.iter().any(|(known, _)| id.is_none() || known.as_ref() == id);
        let _turn = match self.fetching.try_lock() {
            _ if has_it && age < KEYS_LIFE => return keys,
            Err(_) if has_it => return keys,
            Err(_) => self.fetching.lock().await,
            Ok(turn) => turn,
        };
        let (age, keys) = self.known();
        if age < PAUSE {
            return keys;
        }
        let issuer = &self.settings.issuer;
        let fetched =
            self.fetch().await.inspect_err(|why| tracing::warn!(issuer, "cannot get the issuer's keys: {why:#}"));
        let keys = fetched.unwrap_or_else(|_| Arc::new(Published { is_outdated: true, ..Published::clone(&keys) }));
        *self.keys.lock().unwrap_or_else(PoisonError::into_inner) = (Some(Instant::now()), keys.clone());
        keys
    }

    async fn verify(&self, token: &str) -> Result<Value, Status> {
        let header =
            jsonwebtoken::decode_header(token).map_err(|_| refused("is neither an API token nor a signed JWT"))?;
        let Published { keys, fetched, is_outdated, .. } = &*self.keys(header.kid.as_ref()).await;
        let has_its_key = keys.iter().any(|(id, _)| header.kid.is_none() || *id == header.kid);
        if keys.is_empty() || *is_outdated && (!has_its_key || fetched.is_none_or(|time| time.elapsed() > KEYS_GRACE)) {
            return Err(Status::unavailable("the ledger cannot get the issuer's keys; its log says why"));
        }
        let mut rules = Validation::new(header.alg);
        rules.set_issuer(&[&self.settings.issuer]);
        rules.set_audience(&[&self.settings.audience]);
        rules.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
        (rules.leeway, rules.validate_nbf) = (LEEWAY_SECONDS, true);
        let fitting = keys
            .iter()
            .filter(|(id, key)| key.family() == header.alg.family() && (header.kid.is_none() || *id == header.kid));
        for (_, key) in fitting {
            return Err(match jsonwebtoken::decode(token, key, &rules).map_err(|error| error.into_kind()) {
                Ok(verified) if is_access_token(header.typ.as_deref(), &verified.claims) => return Ok(verified.claims),
                Ok(_) => refused("is an ID token, or another that is not meant for an API; send the access token"),
                Err(ErrorKind::ExpiredSignature) => refused("has expired"),
                Err(ErrorKind::ImmatureSignature) => refused("is not valid yet"),
                Err(ErrorKind::InvalidIssuer) => refused(&format!("is not from the issuer {}", self.settings.issuer)),
                Err(ErrorKind::InvalidAudience) => {
                    refused(&format!("is not for the audience {}", self.settings.audience))
                }
                Err(ErrorKind::MissingRequiredClaim(claim)) => refused(&format!("lacks the claim {claim}")),
                Err(_) => continue,
            });
        }
        Err(refused("is not signed by a key of the issuer"))
    }

    /// A token that `is_from_sign_in` is one that the ledger itself got for a person who signed in at the issuer.
    pub async fn identify(&self, token: &str, is_from_sign_in: bool) -> Result<Caller, Status> {
        let (claims, claim) = (self.verify(token).await?, self.settings.person_claim.as_deref().unwrap_or("sub"));
        let text = |claim: &str| claims[claim].as_str().filter(|text| identifier(text).is_ok());
        let id = if is_workload(&claims) { text("sub") } else { text(claim) };
        let id = id.ok_or_else(|| refused(&format!("lacks the claim {claim}")))?;
        if claim == "email" && claims["email_verified"] == false {
            return Err(refused("has an email address that is not verified"));
        }
        let is_marked = self.settings.person_marker.as_ref().is_some_and(|marker| is_set(&claims[marker]));
        let is_person = !is_workload(&claims) && (is_from_sign_in || is_marked || shows_sign_in(&claims));
        let seconds = claims["exp"].as_f64().unwrap_or(0.0) as u64;
        Ok(Caller {
            sender: Arc::new(Sender { name: format!("oidc:{id}"), ..Sender::default() }),
            person: is_person.then(|| id.to_owned()),
            roles: self.roles(&claims),
            groups: self.groups(&claims),
            expiry: SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds.saturating_add(LEEWAY_SECONDS))),
            ..Caller::default()
        })
    }

    /// A claim that is missing, or is neither a name nor a list of names, gives no group. Whoever can name a group at the issuer
    /// could call it `*`, so only the configuration gives all.
    fn groups(&self, claims: &Value) -> Groups {
        let (Some(claim), named) = (&self.settings.groups_claim, &self.settings.groups) else { return Groups::All };
        let values = claims[claim].as_array().map_or(std::slice::from_ref(&claims[claim]), Vec::as_slice);
        let held: Vec<&str> = values.iter().filter_map(Value::as_str).collect();
        let is_held = |names: &Vec<String>| names.iter().any(|name| held.contains(&name.as_str()));
        if named.get("*").is_some_and(is_held) {
            return Groups::All;
        }
        let renamed = named.iter().filter(|(_, names)| is_held(names)).map(|(group, _)| group.as_str());
        let is_renamed = |name: &str| {
            name == "*" || named.iter().any(|(group, names)| group == name || names.iter().any(|it| it == name))
        };
        renamed.chain(held.iter().copied().filter(|name| !is_renamed(name))).map(str::to_owned).collect()
    }

    /// A realm is shared with other services, whose `admin` is not the ledger's. So only the ledger's own client may name a
    /// role without the prefix.
    fn roles(&self, claims: &Value) -> Vec<Role> {
        let own = &claims["resource_access"][&self.settings.audience]["roles"];
        let lists =
            [own, &claims["realm_access"]["roles"], &claims[self.settings.roles_claim.as_deref().unwrap_or("roles")]];
        let is_named = |name: &str| lists.iter().any(|list| names(list, name));
        let is_held = |role: &&Role| match self.settings.roles.get(role) {
            Some(names) => names.iter().any(|name| is_named(name)),
            None => is_named(&format!("counterfoil-{role}")) || names(own, &role.to_string()),
        };
        Role::value_variants().iter().filter(|role| **role != Role::Writer).filter(is_held).copied().collect()
    }
}

/// Issuers give a claim that does not apply as false or empty, as often as they leave it out.
fn is_set(claim: &Value) -> bool {
    match claim {
        Value::Null => false,
        Value::Bool(set) => *set,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !text.is_empty() && !text.eq_ignore_ascii_case("false"),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
    }
}
