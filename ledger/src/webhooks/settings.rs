//! The `[[webhook]]` tables of the configuration file. No error repeats a URL or a path, since a secret may have been pasted there.

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use counterfoil_proto::{ledger::Topic, time::duration_between};
use counterfoil_record::identifier;
use counterfoil_service::config::File;
use counterfoil_text::read_settings;
use counterfoil_tls::{ClientTls, is_loopback};
use serde::Deserialize;
use url::Url;

use super::{address::Address, message::Form, sign::Secrets};
use crate::{
    core::{TOPICS, topic_name},
    storage::Groups,
};

const NAME_BYTES: usize = 64;
const SET_ASIDE_AFTER: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
struct Tables {
    #[serde(default)]
    webhook: Vec<Table>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Table {
    name: String,
    url: Option<String>,
    url_file: Option<PathBuf>,
    secret_file: Option<PathBuf>,
    #[serde(default)]
    form: Form,
    topics: Option<Vec<String>>,
    groups: Option<Vec<String>>,
    /// The authorities of the address's certificate.
    ca: Option<PathBuf>,
    set_aside_after: Option<String>,
}

/// Where alerts go, and which.
pub(crate) struct Webhook {
    pub(super) name: String,
    pub(super) address: Address,
    pub(super) form: Form,
    pub(super) topics: Vec<Topic>,
    pub(super) groups: Groups,
    /// How long an alert that the address does not accept holds up the later ones.
    pub(super) set_aside_after: Duration,
}

impl Webhook {
    pub fn read_all(file: &File) -> Result<Vec<Self>> {
        let (mut names, mut all) = (BTreeSet::new(), Vec::new());
        for table in file.parse::<Tables>()?.webhook {
            let name = table.name.clone();
            let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
            ensure!(
                is_plain && (1..=NAME_BYTES).contains(&name.len()),
                "the `name` of a [[webhook]] must have 1 to {NAME_BYTES} letters, digits, hyphens, underscores or points"
            );
            ensure!(names.insert(name.clone()), "two webhooks have the name {name}");
            all.push(table.check(file).with_context(|| format!("the webhook {name}"))?);
        }
        Ok(all)
    }
}

impl Table {
    fn check(self, file: &File) -> Result<Webhook> {
        let secrets = match &self.secret_file {
            Some(path) => {
                read_settings(&file.resolve(path)).context("cannot read its `secret-file`")?.parse::<Secrets>()?
            }
            // Slack checks no signature. Its URL is the secret.
            None if self.form == Form::Slack => Secrets::default(),
            None => bail!("give `secret-file`, the file with the secret that signs its messages"),
        };
        let tls = match &self.ca {
            Some(ca) => ClientTls::default().trusting(file.resolve(ca), None)?,
            None => ClientTls::default(),
        };
        let set_aside_after = self.set_aside_after.as_deref().map(duration_between("1s", "7d")).transpose();
        Ok(Webhook {
            address: Address::new(self.url(file)?, secrets, &tls)?,
            topics: self.topics.as_deref().map_or(Ok(TOPICS.into()), topics)?,
            groups: self.groups.map_or(Ok(Groups::All), groups)?,
            set_aside_after: set_aside_after
                .map_err(|why| anyhow!("`set-aside-after`: {why}"))?
                .unwrap_or(SET_ASIDE_AFTER),
            name: self.name,
            form: self.form,
        })
    }

    fn url(&self, file: &File) -> Result<Url> {
        let text = match (&self.url, &self.url_file) {
            (Some(_), None) if self.form == Form::Slack => {
                bail!("a Slack URL is a secret; put it into a file, and name that in `url-file`")
            }
            (Some(url), None) => url.clone(),
            (None, Some(path)) => read_settings(&file.resolve(path)).context("cannot read its `url-file`")?,
            _ => bail!("give either `url` or `url-file`"),
        };
        ensure!(!text.trim().contains(char::is_whitespace), "its URL must be one line with no spaces");
        let url = Url::parse(text.trim()).context("its URL cannot be read")?;
        ensure!(
            url.scheme() == "https" || url.scheme() == "http" && url.host_str().is_some_and(is_loopback),
            "its URL must start with https://, or on loopback with http://"
        );
        Ok(url)
    }
}

fn topics(names: &[String]) -> Result<Vec<Topic>> {
    ensure!(!names.is_empty(), "`topics` names no topic; leave it out to give all");
    let topic = |name: &String| {
        let found = TOPICS.into_iter().find(|topic| topic_name(*topic) == *name);
        found.with_context(|| format!("{name:.32?} is no topic; there are {}", TOPICS.map(topic_name).join(", ")))
    };
    names.iter().map(topic).collect()
}

fn groups(names: Vec<String>) -> Result<Groups> {
    ensure!(!names.is_empty(), "`groups` names no group; leave it out to give all");
    for name in &names {
        ensure!(!name.contains('*'), "a group is named in full, with no *; leave `groups` out to give all");
        identifier(name).map_err(|why| anyhow!("the group {name:.64?} {}", why.message))?;
    }
    Ok(names.into_iter().collect())
}

/// Reads `--public-url`.
pub(crate) fn public_url(text: &str) -> Result<String, String> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let origin = url.as_ref().map(|url| url.origin().ascii_serialization());
    let is_all = |origin: &String| url.is_some_and(|url| url.as_str() == format!("{origin}/"));
    origin.filter(is_all).ok_or_else(|| "write it as https://HOST or https://HOST:PORT, with no path".into())
}
