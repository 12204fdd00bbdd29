//! Keeping web pages away from a listener. A page can send requests to loopback, and can make its own host's name lead there.

use std::net::IpAddr;

use axum::http::{
    HeaderMap, HeaderValue,
    header::{HOST, ORIGIN},
    uri::Authority,
};

#[derive(clap::Args)]
pub struct Visitors {
    /// A name by which clients reach the proxy, besides localhost and any IP address
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    /// The origin of a web page that may use the proxy, such as https://app.example [default: none]
    #[arg(long, value_name = "ORIGIN")]
    allow_origin: Vec<String>,
}

impl Visitors {
    /// Why a request with these headers is turned away.
    pub fn objection(&self, headers: &HeaderMap) -> Option<&'static str> {
        let is_own = |host: &HeaderValue| {
            let Ok(host) = Authority::try_from(host.as_bytes()) else { return false };
            let mut names = self.allow_host.iter().map(String::as_str).chain(["localhost"]);
            names.any(|name| name.eq_ignore_ascii_case(host.host()))
                || host.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        };
        let is_allowed = |origin: &HeaderValue| {
            self.allow_origin
                .iter()
                .any(|it| origin.as_bytes().eq_ignore_ascii_case(it.trim_end_matches('/').as_bytes()))
        };
        if !headers.contains_key(HOST) || !headers.get_all(HOST).iter().all(is_own) {
            Some("its Host is not one of the proxy's names; add that with --allow-host")
        } else if !headers.get_all(ORIGIN).iter().all(is_allowed) {
            Some("it comes from a web page; allow that with --allow-origin")
        } else {
            None
        }
    }
}
