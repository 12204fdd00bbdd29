//! The [`Backend`] for S3, Google Cloud Storage and Azure, over the `object_store` crate.

use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use backon::{ExponentialBuilder, Retryable};
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::{
    ClientConfigKey, Error as StoreError, GetOptions, ObjectStore, ObjectStoreExt, ObjectStoreScheme, PutMode,
    PutPayload, RetryConfig, UpdateVersion,
    aws::{AmazonS3Builder, AmazonS3ConfigKey},
    azure::{AzureConfigKey, MicrosoftAzureBuilder},
    gcp::{GoogleCloudStorageBuilder, GoogleConfigKey},
    path::Path,
    prefix::PrefixStore,
};
use tokio::runtime::{Builder, Handle, Runtime};
use url::Url;

use super::{
    backend::{BATCH, Backend, Condition, Failure, Object, Patience, Version, Write},
    soft_delete::SoftDeleted,
};

/// How long one attempt may take, and a second more for each [`SLOWEST`] bytes.
const TIMEOUT: Duration = Duration::from_secs(5);
/// Many requests may share a link.
const SLOWEST: u64 = 64 << 10;
/// A listing may have many pages.
const LISTING_BYTES: u64 = 60 * SLOWEST;
/// The pauses add up to at least 1.15 s, since Google Cloud Storage and R2 allow one write a second to a name. None is long, so
/// that a heartbeat which has to wait is not taken for silence.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_millis(400))
    .with_max_times(5)
    .with_jitter();
/// With [`Patience::Brief`], a request that fails after this time is not repeated.
const BRIEF: Duration = Duration::from_secs(3);
/// With [`Patience::Long`], so many attempts may time out.
const TIMEOUTS: usize = 3;
const DELETED_AT_ONCE: usize = 100;

pub(super) struct Cloud {
    store: Box<dyn ObjectStore>,
    scheme: ObjectStoreScheme,
    prefix: Path,
    /// S3 has no soft delete.
    soft_deleted: Option<SoftDeleted>,
    pub url: String,
    handle: Handle,
    /// Apart from the threads that serve, so that the writer never waits behind a busy network. Only `drop` takes it.
    runtime: Option<Runtime>,
}

/// Why one attempt failed.
enum AttemptError {
    Store(StoreError),
    /// S3 answers 409 to one of two replacements that are under way at once.
    Contended(StoreError),
    Timeout(Duration),
}

impl Cloud {
    /// Takes the credentials and the endpoint from the cloud's usual variables. Nothing is asked of the store yet.
    pub fn open(url: &Url) -> anyhow::Result<Self> {
        ensure!(url.password().is_none(), "it takes no password; give credentials in the cloud's usual variables");
        // `object_store` repeats no conditional write whose connection broke, so `request` does all repeating.
        let retry = RetryConfig { max_retries: 0, ..RetryConfig::default() };
        // Each attempt has a timeout that follows its size.
        let (timeout, none) = (ClientConfigKey::Timeout, "1day");
        let mut soft_deleted = None;
        let (store, (scheme, prefix)): (Box<dyn ObjectStore>, _) = match ObjectStoreScheme::parse(url) {
            Ok(parsed @ (ObjectStoreScheme::AmazonS3, _)) => {
                let builder = AmazonS3Builder::from_env().with_config(AmazonS3ConfigKey::Client(timeout), none);
                (Box::new(builder.with_url(url.clone()).with_retry(retry).build()?), parsed)
            }
            Ok(parsed @ (ObjectStoreScheme::GoogleCloudStorage, _)) => {
                let builder = GoogleCloudStorageBuilder::from_env().with_config(GoogleConfigKey::Client(timeout), none);
                let store = builder.clone().with_url(url.clone()).with_retry(retry).build()?;
                soft_deleted = Some(SoftDeleted::of_google(url, &builder, &store)?);
                (Box::new(store), parsed)
            }
            Ok(parsed @ (ObjectStoreScheme::MicrosoftAzure, _)) => {
                let builder = MicrosoftAzureBuilder::from_env().with_config(AzureConfigKey::Client(timeout), none);
                let store = builder.clone().with_url(url.clone()).with_retry(retry).build()?;
                soft_deleted = Some(SoftDeleted::of_azure(url, &builder, &store)?);
                (Box::new(store), parsed)
            }
            _ => bail!(
                "write s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or az://CONTAINER/PREFIX, with any endpoint in AWS_ENDPOINT"
            ),
        };
        let runtime = Builder::new_multi_thread().worker_threads(2).thread_name("bucket").enable_all().build()?;
        Ok(Self {
            store: Box::new(PrefixStore::new(store, prefix.clone())),
            scheme,
            prefix,
            soft_deleted,
            url: url.as_str().trim_end_matches('/').into(),
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
        })
    }

    /// Runs `requests` on the caller's thread, [`BATCH`] at a time.
    fn batch<T>(&self, requests: impl Iterator<Item = impl Future<Output = T>>) -> Vec<T> {
        self.handle.block_on(stream::iter(requests).buffered(BATCH).collect())
    }

    /// Makes attempts until one succeeds, the store refuses, or `patience` runs out.
    async fn request<T, F>(&self, name: &str, patience: Patience, attempt: impl FnMut() -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, AttemptError>>,
    {
        let (started, mut timeouts) = (Instant::now(), 0);
        let is_worth_repeating = |error: &AttemptError| {
            timeouts += usize::from(matches!(error, AttemptError::Timeout(_)));
            error.may_pass()
                && match patience {
                    Patience::Brief => started.elapsed() < BRIEF,
                    Patience::Long => timeouts < TIMEOUTS,
                }
        };
        let answer = attempt.retry(BACKOFF).when(is_worth_repeating).await;
        answer.map_err(|error| error.into_failure(&format!("{}/{name}", self.url)))
    }

    async fn try_get(&self, name: &str) -> Result<Option<Object>, AttemptError> {
        let Some(found) = if_found(within(0, self.store.get(&Path::from(name))).await)? else { return Ok(None) };
        let version = match self.scheme {
            ObjectStoreScheme::GoogleCloudStorage => found.meta.version.clone(),
            _ => found.meta.e_tag.clone(),
        };
        let bytes = within(found.meta.size, found.bytes()).await?;
        Ok(Some(Object { bytes, version: Version(version.unwrap_or_default()) }))
    }

    async fn try_has(&self, name: &str) -> Result<bool, AttemptError> {
        Ok(if_found(within(0, self.store.head(&Path::from(name))).await)?.is_some())
    }

    async fn try_put(&self, write: &Write) -> Result<(), AttemptError> {
        let mode = match &write.condition {
            Condition::Any => PutMode::Overwrite,
            Condition::Absent => PutMode::Create,
            Condition::Unchanged(Version(version)) => {
                // Each cloud reads one of the two, and fails without it.
                let version = Some(version.clone()).filter(|version| !version.is_empty());
                PutMode::Update(UpdateVersion { e_tag: version.clone(), version })
            }
        };
        let may_contend = self.scheme == ObjectStoreScheme::AmazonS3 && matches!(mode, PutMode::Update(_));
        let (path, payload) = (Path::from(write.name.as_str()), PutPayload::from_iter(write.parts.iter().cloned()));
        match within(payload.content_length() as u64, self.store.put_opts(&path, payload, mode.into())).await {
            Err(AttemptError::Store(error @ StoreError::AlreadyExists { .. })) if may_contend => {
                Err(AttemptError::Contended(error))
            }
            answer => answer.map(drop),
        }
    }

    async fn try_list(&self, folder: &str, after: &str, limit: usize) -> Result<Vec<String>, AttemptError> {
        let objects = self.store.list_with_offset(Some(&Path::from(folder)), &Path::from(after));
        let names = objects.map_ok(|object| object.location.to_string()).take(limit).try_collect();
        let mut names: Vec<String> = within(if limit > 1 { LISTING_BYTES } else { 0 }, names).await?;
        names.sort();
        Ok(names)
    }

    async fn try_delete(&self, names: &[String]) -> Result<(), AttemptError> {
        let paths: Vec<_> = names.iter().map(|name| Ok(Path::from(name.as_str()))).collect();
        let deleted = self.store.delete_stream(stream::iter(paths).boxed());
        let deleted = deleted.filter(|it| std::future::ready(!matches!(it, Err(StoreError::NotFound { .. }))));
        within(0, deleted.try_collect::<Vec<_>>()).await.map(drop)
    }

    /// Whether the store still has this `version` of the deleted object `name`.
    async fn has_version(&self, name: &str, version: &str) -> Result<bool, String> {
        let (path, options) = (Path::from(name), GetOptions { version: Some(version.into()), ..GetOptions::default() });
        let get = || async { if_found(within(0, self.store.get_opts(&path, options.clone())).await) };
        match self.request(name, Patience::Brief, get).await {
            Ok(found) => Ok(found.is_some()),
            // Reading a version takes a permission of its own. Only Google gives version ids while versioning is off.
            Err(Failure::Denied(_)) if self.scheme != ObjectStoreScheme::GoogleCloudStorage => Ok(true),
            // A store that only imitates S3 may give an id, and have no versions.
            Err(Failure::Unavailable(why)) if why.contains("NotImplemented") => Ok(false),
            Err(Failure::Conflict(why) | Failure::Denied(why) | Failure::Unavailable(why)) => Err(why),
        }
    }

    /// The setting by which the store has kept the deleted object `name`, which had this `version`.
    async fn keeping(&self, name: &str, version: Option<&str>) -> Result<Option<&'static str>, String> {
        if let Some(version) = version.filter(|version| *version != "null")
            && self.has_version(name, version).await?
        {
            return Ok(Some("versioning"));
        }
        let Some(soft_deleted) = &self.soft_deleted else { return Ok(None) };
        let path = Path::from_iter(self.prefix.parts().chain(Path::from(name).parts()));
        let ask = || soft_deleted.has(path.as_ref());
        let has =
            tokio::time::timeout(TIMEOUT, ask.retry(BACKOFF)).await.map_err(|_| format!("no answer in {TIMEOUT:?}"))?;
        Ok(has.map_err(|why| why.to_string())?.then_some("soft delete"))
    }
}

impl Backend for Cloud {
    fn get(&self, names: &[String], patience: Patience) -> Vec<Result<Option<Object>, Failure>> {
        self.batch(names.iter().map(|name| self.request(name, patience, || self.try_get(name))))
    }

    fn has(&self, names: &[String]) -> Vec<Result<bool, Failure>> {
        self.batch(names.iter().map(|name| self.request(name, Patience::Brief, || self.try_has(name))))
    }

    fn put(&self, writes: &[Write], patience: Patience) -> Vec<Result<(), Failure>> {
        self.batch(writes.iter().map(|write| self.request(&write.name, patience, || self.try_put(write))))
    }

    fn list(&self, folder: &str, after: &str, limit: usize) -> Result<Vec<String>, Failure> {
        self.handle.block_on(self.request(folder, Patience::Brief, || self.try_list(folder, after, limit)))
    }

    fn delete(&self, names: &[String]) -> Result<(), Failure> {
        names.chunks(DELETED_AT_ONCE).try_for_each(|names| {
            self.handle.block_on(self.request(&names[0], Patience::Brief, || self.try_delete(names)))
        })
    }

    fn delete_and_find_copy(&self, name: &str) -> Result<Option<String>, Failure> {
        let path = Path::from(name);
        let object = self.handle.block_on(self.request(name, Patience::Brief, || within(0, self.store.head(&path))))?;
        self.delete(&[name.into()])?;
        Ok(match self.handle.block_on(self.keeping(name, object.version.as_deref())) {
            Ok(setting) => setting.map(|setting| format!("has {setting} on")),
            Err(why) => Some(format!("does not say whether it keeps deleted objects ({why})")),
        })
    }
}

impl Drop for Cloud {
    /// A runtime that is simply dropped waits for its name lookups, and panics if that happens within another.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// Gives a transfer of so many `bytes` its time.
async fn within<T>(bytes: u64, transfer: impl Future<Output = Result<T, StoreError>>) -> Result<T, AttemptError> {
    let limit = TIMEOUT + Duration::from_secs(bytes / SLOWEST);
    tokio::time::timeout(limit, transfer).await.map_err(|_| AttemptError::Timeout(limit))?.map_err(AttemptError::Store)
}

fn if_found<T>(answer: Result<T, AttemptError>) -> Result<Option<T>, AttemptError> {
    match answer {
        Err(AttemptError::Store(StoreError::NotFound { .. })) => Ok(None),
        answer => answer.map(Some),
    }
}

fn causes(error: &StoreError) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error as &dyn std::error::Error), |&error| error.source())
}

/// A `cause` that quotes a store's answer, with only its status, and the code and the message of its error document.
fn without_xml(cause: &str) -> String {
    let (status, document) =
        cause.split_at(cause.find("<?xml").or_else(|| cause.find("<Error")).unwrap_or(cause.len()));
    let status =
        status.trim_start_matches("Server returned non-2xx status code: ").trim_end_matches([':', ' ', '\u{feff}']);
    // Azure puts the request's id and time on further lines of the message.
    let text = |element: &str| document.split_once(&format!("<{element}>"))?.1.split(['<', '\n']).next();
    let parts = [Some(status), text("Code"), text("Message").map(|message| message.trim_end_matches('.'))];
    Vec::from_iter(parts.into_iter().flatten()).join(": ")
}

/// Whether the HTTP client would not send the request, as with an `http://` endpoint that is not allowed.
fn is_bad_endpoint(error: &StoreError) -> bool {
    causes(error).filter_map(|cause| cause.downcast_ref()).any(reqwest::Error::is_builder)
}

impl AttemptError {
    fn may_pass(&self) -> bool {
        match self {
            // Broken connections, 429 and 5xx all come as this.
            Self::Store(error) => matches!(error, StoreError::Generic { .. }) && !is_bad_endpoint(error),
            Self::Contended(_) | Self::Timeout(_) => true,
        }
    }

    fn into_failure(self, object: &str) -> Failure {
        let error = match self {
            Self::Store(error) | Self::Contended(error) => error,
            Self::Timeout(limit) => return Failure::Unavailable(format!("{object}: no answer in {limit:?}")),
        };
        let cause = causes(&error).last().map(|cause| without_xml(&cause.to_string())).unwrap_or_default();
        let refusal = |advice| format!("{object}: the store refuses: {cause}; {advice}");
        match error {
            // `AlreadyExists` stands for any 409, whatever the write's condition was.
            StoreError::AlreadyExists { .. } | StoreError::Precondition { .. } => {
                Failure::Conflict(refusal("look for a hold or a retention policy"))
            }
            StoreError::PermissionDenied { .. } | StoreError::Unauthenticated { .. } => Failure::Denied(refusal(
                "check the credentials and their rights, and look for a hold or a retention policy",
            )),
            StoreError::NotFound { .. } => Failure::Unavailable(format!("{object}: {cause}; make the bucket first")),
            _ if is_bad_endpoint(&error) => Failure::Unavailable(format!(
                "{object}: {cause}; an http:// endpoint needs AWS_ALLOW_HTTP=true, or AZURE_ALLOW_HTTP=true"
            )),
            _ => Failure::Unavailable(format!("{object}: {cause}")),
        }
    }
}
