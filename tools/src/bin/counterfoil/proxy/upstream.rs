//! HTTP towards the one address that `--to` names.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::http::{HeaderMap, StatusCode};
use prost::bytes::Bytes;
use reqwest::{Response, Url, redirect};

use super::TREE;

pub fn web_address(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or("write a URL that starts with http:// or https://")?;
    // It goes into records, which cannot be erased.
    let is_bare = url.username().is_empty() && url.password().is_none() && url.query().is_none();
    Some(url).filter(|_| is_bare).ok_or("leave out the user, password and query; clients' headers are passed on")
}

/// A client for `url` that follows no redirect and uses no `HTTP_PROXY`.
pub fn client(url: &Url) -> Result<reqwest::Client> {
    let http = reqwest::Client::builder().no_proxy().redirect(redirect::Policy::none());
    let http = if url.scheme() == "http" { http.tls_certs_only([]) } else { http };
    Ok(http.connect_timeout(Duration::from_secs(10)).build()?)
}

pub fn joined(headers: &HeaderMap, name: &str) -> String {
    headers.get_all(name).iter().filter_map(|value| value.to_str().ok()).collect::<Vec<_>>().join(",")
}

#[derive(Debug, thiserror::Error)]
#[error("it answers with a redirect, which the proxy does not follow")]
pub struct Redirect(pub StatusCode);

/// Drops the headers that belong to one connection, or to one encoding of the body.
pub fn end_to_end(mut headers: HeaderMap) -> HeaderMap {
    let names = "connection keep-alive proxy-authorization proxy-connection te trailer transfer-encoding upgrade \
                 host expect content-length accept-encoding location alt-svc";
    names.split_whitespace().for_each(|name| drop(headers.remove(name)));
    headers
}

pub async fn bytes(mut response: Response, limit: usize) -> Result<Bytes> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        body.extend_from_slice(&chunk);
        ensure!(body.len() <= limit, "the answer is past the limit of {limit} bytes");
    }
    Ok(body.into())
}

/// A body that is small enough to be read as a tree.
pub async fn body(response: Response, limit: usize) -> Result<Bytes> {
    let body = bytes(response, limit).await?;
    TREE.check(&body).map_err(anyhow::Error::msg).context("the answer is too large")?;
    Ok(body)
}

pub fn direct(response: reqwest::Result<Response>) -> Result<Response> {
    let response = response.map_err(reqwest::Error::without_url)?;
    ensure!(!response.status().is_redirection(), Redirect(response.status()));
    Ok(response)
}
