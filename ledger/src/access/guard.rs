//! What every request passes first.

use std::sync::Arc;

use axum::{
    extract::{MatchedPath, Request, State},
    http::{
        Method,
        header::{HOST, ORIGIN},
        request::Parts,
        uri::Authority,
    },
    middleware::Next,
    response::Response,
};
use counterfoil_service::{Client, Connection, refusal};
use counterfoil_tls::is_loopback;
use tonic::Status;

use super::{
    Access, Caller,
    table::{Who, who_may},
};
use crate::{Ledger, api::refuse};

/// The call as the table names it. It goes by the route that will run, and not by what the headers claim.
fn name(request: &Parts) -> Option<String> {
    let route = request.extensions.get::<MatchedPath>()?.as_str();
    let service = route.strip_prefix('/')?.split('/').next()?;
    Some(match service.rsplit_once('.') {
        Some((package, _)) => request.uri.path().get(package.len() + 2..)?.to_owned(),
        None if request.method == Method::HEAD => format!("GET {route}"),
        None => format!("{} {route}", request.method),
    })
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

impl Access {
    async fn admit(&self, request: &Parts, call: Option<&str>) -> Result<Caller, (Status, String)> {
        let (is_on, nobody) = (self.is_on(), |status| (status, String::new()));
        check_site(request, is_on).map_err(nobody)?;
        let who = match call.map(who_may) {
            _ if !is_on => return Ok(Caller::unchecked()),
            // No route will run, and the caller is told so.
            None | Some(Some(Who::Anyone)) => return Ok(Caller::default()),
            Some(who) => who.ok_or_else(|| nobody(Status::permission_denied("no role may make this call")))?,
        };
        let connection =
            request.extensions.get::<Connection>().ok_or_else(|| nobody(Status::internal("no connection")))?;
        let caller = self.identify(&request.headers, connection).await.map_err(nobody)?.unwrap_or_default();
        match caller.check_expiry().and_then(|()| caller.check(call.unwrap_or_default(), who)) {
            Ok(()) => Ok(caller),
            Err(status) => Err((status, caller.sender.name.clone())),
        }
    }
}

pub(crate) async fn guard(
    State((access, ledger)): State<(Arc<Access>, Arc<Ledger>)>,
    request: Request,
    next: Next,
) -> Response {
    let (mut request, body) = request.into_parts();
    let call = name(&request);
    match access.admit(&request, call.as_deref()).await {
        Ok(caller) => {
            if !caller.sender.name.is_empty() {
                request.extensions.insert(Client(caller.sender.name.as_str().into()));
            }
            request.extensions.insert(Arc::new(caller));
            next.run(Request::from_parts(request, body)).await
        }
        Err((status, caller)) => {
            ledger.counts.denied.inc();
            let address = request.extensions.get::<Connection>().map(|connection| connection.address.to_string());
            let call = call.filter(|call| who_may(call).is_some());
            tracing::info!(call, caller, address, why = status.message(), "a request was denied");
            refusal(&request.headers, status, refuse)
        }
    }
}
