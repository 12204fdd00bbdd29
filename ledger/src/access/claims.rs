//! What sort of token an issuer has signed. No one claim says so at every issuer, so each one's signs are read.

use serde_json::Value;

fn has_any(claims: &Value, names: &[&str]) -> bool {
    names.iter().any(|name| !claims[name].is_null())
}

/// Whether `claim` is `text`, or a list with it.
pub(super) fn names(claim: &Value, text: &str) -> bool {
    claim == text || claim.as_array().is_some_and(|all| all.iter().any(|it| it == text))
}

/// Whether a token with these `claims`, and this `media_type` in its header, was made to be shown to an API. The same key signs ID
/// tokens, which a client gets for itself and may pass around, and refresh and logout tokens.
pub(super) fn is_access_token(media_type: Option<&str>, claims: &Value) -> bool {
    let media_type = media_type.unwrap_or("jwt").to_ascii_lowercase();
    let media_type = media_type.trim_start_matches("application/");
    // RFC 9068, Keycloak and Cognito each say what a token is.
    let stated = [
        media_type.ends_with("+jwt").then_some(media_type == "at+jwt"),
        claims["typ"]
            .as_str()
            .filter(|sort| *sort != "JWT")
            .map(|sort| ["bearer", "dpop"].contains(&&*sort.to_ascii_lowercase())),
        claims["token_use"].as_str().map(|sort| sort == "access"),
    ];
    // Only an ID token has the hash of another token or of a code. Okta starts the id of one so, and a logout token has `events`.
    if stated.contains(&Some(false))
        || has_any(claims, &["at_hash", "c_hash", "s_hash", "events"])
        || claims["jti"].as_str().is_some_and(|id| id.starts_with("ID."))
    {
        return false;
    }
    let is_granted =
        stated.contains(&Some(true)) || has_any(claims, &["scope", "scp", "cid", "appid", "azpacr", "gty"]);
    // Some access tokens tell of the sign-in too, but those also tell of their grant. Entra's ID token has a tenant and no client.
    let is_of_a_sign_in = has_any(claims, &["nonce", "auth_time", "sid", "amr", "acr"])
        || has_any(claims, &["tid"]) && !has_any(claims, &["azp"]);
    is_granted || !is_of_a_sign_in
}

/// Whether a program got the token for itself.
pub(super) fn is_workload(claims: &Value) -> bool {
    let subject = claims["sub"].as_str().unwrap_or_default();
    let is_by_rfc_9068 = ["client_id", "azp", "cid", "appid"].iter().any(|client| claims[client] == subject);
    let is_by_its_grant = ["gty", "grant_type"]
        .iter()
        .any(|grant| names(&claims[grant], "client-credentials") || names(&claims[grant], "client_credentials"));
    let is_auth0s = subject.ends_with("@clients");
    let is_keycloaks = has_any(claims, &["clientHost", "clientAddress", "clientId"])
        || claims["preferred_username"].as_str().is_some_and(|name| name.starts_with("service-account-"));
    // Entra gives `scp`, and Okta `uid`, only where there is a user.
    let is_entras = claims["idtyp"] == "app"
        || claims["oid"] == subject
        || has_any(claims, &["azpacr", "appidacr"]) && !has_any(claims, &["scp"]);
    let is_oktas = has_any(claims, &["cid"]) && !has_any(claims, &["uid"]);
    is_by_rfc_9068 || is_by_its_grant || is_auth0s || is_keycloaks || is_entras || is_oktas
}

/// Whether the claims show that a person signed in. A token that [is a workload's](is_workload) may have such claims too.
pub(super) fn shows_sign_in(claims: &Value) -> bool {
    // Auth0 puts the connection through which a user signs in before a bar.
    let is_auth0s = claims["sub"].as_str().is_some_and(|subject| subject.contains('|'));
    let is_entras = claims["idtyp"] == "user" || has_any(claims, &["azpacr", "appidacr"]) && has_any(claims, &["scp"]);
    let is_oktas = has_any(claims, &["cid"]) && has_any(claims, &["uid"]);
    has_any(claims, &["auth_time", "sid", "session_state"]) || is_auth0s || is_entras || is_oktas
}
