//! What every request passes first.

use axum::{
    extract::MatchedPath,
    http::{
        Extensions, Method,
        header::{HOST, ORIGIN},
        request::Parts,
        uri::Authority,
    },
};
use counterfoil_service::Connection;
use counterfoil_tls::is_loopback;
use tonic::Status;

use super::{
    Access, Caller,
    table::{Who, who_may},
};

/// The call as the table names it. It goes by the route that will run, and not by what the headers claim.
pub(crate) fn call_name(request: &Parts) -> Option<String> {
    let route = request.extensions.get::<MatchedPath>()?.as_str();
    let service = route.strip_prefix('/')?.split('/').next()?;
    Some(match service.rsplit_once('.') {
        Some((package, _)) => request.uri.path().get(package.len() + 2..)?.to_owned(),
        None if request.method == Method::HEAD => format!("GET {route}"),
        None => format!("{} {route}", request.method),
    })
}

/// Whether the table has this `call`.
pub(crate) fn is_call(call: &str) -> bool {
    who_may(call).is_some()
}

/// A page in a browser can send requests anywhere. It cannot hide where it is from, or choose the `Host`.
fn check_site(request: &Parts, is_on: bool) -> Result<(), Status> {
    let header = |name| request.headers.get(name).map(|value| value.to_str().unwrap_or("?"));
    let host = request.uri.authority().map(Authority::as_str).or(header(HOST)).unwrap_or("localhost");
    if header(ORIGIN)
        .is_some_and(|origin| origin.split_once("://").is_none_or(|(_, site)| !site.eq_ignore_ascii_case(host)))
    {
        return Err(Status::permission_denied("Origin: requests from another site's pages are refused"));
    }
    if !is_on && !host.parse::<Authority>().is_ok_and(|host| is_loopback(host.host())) {
        return Err(Status::permission_denied(
            "Host: with no authentication, the ledger answers only to localhost or a loopback address",
        ));
    }
    Ok(())
}

/// A browser adds its cookie to a form that any page sends, so a form must show that it comes from the console's own.
fn check_form(request: &Parts) -> Result<(), Status> {
    let is_own = request.headers.contains_key(ORIGIN)
        && request.headers.get("sec-fetch-site").is_none_or(|site| site == "same-origin");
    let refused = || {
        Status::permission_denied(
            "the console takes a form only from its own pages, and this one does not show that it comes from there",
        )
    };
    (is_own || request.method.is_safe()).then_some(()).ok_or_else(refused)
}

impl Access {
    /// The caller, if it may make this `call`. Else why not, with as much as is known of it.
    pub async fn admit(
        &self,
        request: &Parts,
        call: Option<&str>,
        is_page: bool,
    ) -> Result<Caller, Box<(Status, Caller)>> {
        let nobody = |status| Box::new((status, Caller::default()));
        // Another ledger on the bucket may have begun to authenticate.
        if !self.is_on() && !matches!(call.map(who_may), None | Some(Some(Who::Anyone))) {
            self.tokens.are_current().await.map_err(nobody)?;
        }
        let is_on = self.is_on();
        check_site(request, is_on).and_then(|()| if is_page { check_form(request) } else { Ok(()) }).map_err(nobody)?;
        let who = match call.map(who_may) {
            _ if !is_on => return Ok(Caller::unchecked()),
            // No route will run, and the caller is told so.
            None | Some(Some(Who::Anyone)) => return Ok(Caller::default()),
            Some(who) => who.ok_or_else(|| nobody(Status::permission_denied("no role may make this call")))?,
        };
        let connection =
            request.extensions.get::<Connection>().ok_or_else(|| nobody(Status::internal("no connection")))?;
        let caller = self.identify(&request.headers, connection, is_page).await.map_err(nobody)?.unwrap_or_default();
        match caller.check_expiry().and_then(|()| caller.check(call.unwrap_or_default(), who)) {
            Ok(()) => Ok(caller),
            Err(status) => Err(Box::new((status, caller))),
        }
    }

    pub fn note_denial(&self, request: &Extensions, call: Option<&str>, caller: &str, why: &Status) {
        self.denied.inc();
        let address = request.get::<Connection>().map(|connection| connection.address.to_string());
        tracing::info!(call, caller, address, why = why.message(), "a request was denied");
    }
}
