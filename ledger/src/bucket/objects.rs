//! The few things that are asked of the store. Every call blocks, and gives up after a time.

use std::{
    sync::LazyLock,
    time::{Duration, Instant},
};

use anyhow::{bail, ensure};
use bytes::Bytes;
use counterfoil_forest::Error;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::{
    BackoffConfig, ClientConfigKey, Error as Refusal, ObjectStore, ObjectStoreExt, ObjectStoreScheme, PutMode,
    PutPayload, RetryConfig, UpdateVersion,
    aws::{AmazonS3Builder, AmazonS3ConfigKey},
    azure::{AzureConfigKey, MicrosoftAzureBuilder},
    gcp::{GoogleCloudStorageBuilder, GoogleConfigKey},
    path::Path,
    prefix::PrefixStore,
};
use tokio::runtime::{Builder, Runtime};
use url::Url;

/// How long a request may take, and a second more for each [`SLOWEST`] bytes.
const PATIENCE: Duration = Duration::from_secs(5);
/// Many requests may share a link.
const SLOWEST: u64 = 64 << 10;
/// A write that fails within this time is tried again, up to so many times in all.
const QUICK: Duration = Duration::from_secs(1);
const ATTEMPTS: usize = 4;
/// A listing may have many pages.
const LISTING_BYTES: u64 = 60 * SLOWEST;

/// Apart from the threads that serve, so that the writer never waits behind a busy network.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(2).thread_name("bucket").enable_all().build().expect("threads can start")
});

pub(super) struct Objects {
    store: Box<dyn ObjectStore>,
    pub url: String,
}

/// What a conditional write came to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    Stored,
    /// The condition did not hold.
    Lost,
}

impl Objects {
    pub fn open(url: &Url) -> anyhow::Result<Self> {
        ensure!(url.password().is_none(), "it takes no password; give credentials in the cloud's usual variables");
        // The library's own three minutes would keep clients from hearing that the bucket is away.
        let backoff = BackoffConfig { max_backoff: Duration::from_millis(500), ..BackoffConfig::default() };
        let retry = RetryConfig { backoff, max_retries: 2, retry_timeout: PATIENCE };
        // Each request here has a limit that follows its size.
        let (limit, none) = (ClientConfigKey::Timeout, "1day");
        let (store, prefix): (Box<dyn ObjectStore>, _) = match ObjectStoreScheme::parse(url) {
            Ok((ObjectStoreScheme::AmazonS3, prefix)) => (
                Box::new(
                    AmazonS3Builder::from_env()
                        .with_config(AmazonS3ConfigKey::Client(limit), none)
                        .with_url(url.clone())
                        .with_retry(retry)
                        .build()?,
                ),
                prefix,
            ),
            Ok((ObjectStoreScheme::GoogleCloudStorage, prefix)) => (
                Box::new(
                    GoogleCloudStorageBuilder::from_env()
                        .with_config(GoogleConfigKey::Client(limit), none)
                        .with_url(url.clone())
                        .with_retry(retry)
                        .build()?,
                ),
                prefix,
            ),
            Ok((ObjectStoreScheme::MicrosoftAzure, prefix)) => (
                Box::new(
                    MicrosoftAzureBuilder::from_env()
                        .with_config(AzureConfigKey::Client(limit), none)
                        .with_url(url.clone())
                        .with_retry(retry)
                        .build()?,
                ),
                prefix,
            ),
            _ => bail!(
                "write s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or az://CONTAINER/PREFIX, with any endpoint in AWS_ENDPOINT"
            ),
        };
        Ok(Self { store: Box::new(PrefixStore::new(store, prefix)), url: url.as_str().trim_end_matches('/').into() })
    }

    /// The error for an object that is not as it was written.
    pub fn damaged(&self, name: &str, why: &str) -> Error {
        Error::Damaged(format!("the object {}/{name} {why}", self.url))
    }

    /// The object, with what [`Self::replace`] needs.
    pub fn get_versioned(&self, name: &str) -> Result<Option<(Bytes, UpdateVersion)>, Error> {
        let found = match self.wait(name, 0, self.store.get(&Path::from(name)))? {
            Err(Refusal::NotFound { .. }) => return Ok(None),
            found => found.map_err(|why| self.refused(name, &why))?,
        };
        let version = UpdateVersion { e_tag: found.meta.e_tag.clone(), version: found.meta.version.clone() };
        Ok(Some((self.ask(name, found.meta.size, found.bytes())?, version)))
    }

    pub fn get(&self, name: &str) -> Result<Option<Bytes>, Error> {
        Ok(self.get_versioned(name)?.map(|(object, _)| object))
    }

    /// An object that must be there.
    pub fn require(&self, name: &str) -> Result<Bytes, Error> {
        self.get(name)?.ok_or_else(|| self.damaged(name, "is missing"))
    }

    pub fn has(&self, name: &str) -> Result<bool, Error> {
        match self.wait(name, 0, self.store.head(&Path::from(name)))? {
            Err(Refusal::NotFound { .. }) => Ok(false),
            found => found.map(|_| true).map_err(|why| self.refused(name, &why)),
        }
    }

    /// Stores `object` unless the name is taken. After an error it may still turn up, at any later time.
    pub fn create(&self, name: &str, object: &[Bytes]) -> Result<Outcome, Error> {
        let failure = match self.write(name, object, PutMode::Create) {
            Ok(Outcome::Stored) => return Ok(Outcome::Stored),
            Ok(Outcome::Lost) => Error::Remote(format!("{}/{name} is being written by another", self.url)),
            Err(error) => error,
        };
        // A write that failed may have landed, and a refusal may be that of its second attempt.
        match self.get(name) {
            Ok(Some(found)) if found == object.concat() => Ok(Outcome::Stored),
            Ok(Some(_)) => Ok(Outcome::Lost),
            _ => Err(failure),
        }
    }

    /// Stores `object` if what it replaces is still at `version`.
    pub fn replace(&self, name: &str, object: &[Bytes], version: UpdateVersion) -> Result<Outcome, Error> {
        self.write(name, object, PutMode::Update(version))
    }

    pub fn put(&self, name: &str, object: &[Bytes]) -> Result<(), Error> {
        self.write(name, object, PutMode::Overwrite).map(drop)
    }

    /// The names in `folder` that sort after the name `after`, in order. It stops at `limit`.
    pub fn list(&self, folder: &str, after: &str, limit: usize) -> Result<Vec<String>, Error> {
        let names = self.store.list_with_offset(Some(&Path::from(folder)), &Path::from(after));
        let names = names.map_ok(|object| object.location.to_string()).take(limit).try_collect();
        let mut names: Vec<String> = self.ask(folder, if limit > 1 { LISTING_BYTES } else { 0 }, names)?;
        names.sort();
        Ok(names)
    }

    /// Deletes those of `names` that are there.
    pub fn delete(&self, names: &[String]) -> Result<(), Error> {
        for names in names.chunks(100) {
            let paths: Vec<_> = names.iter().map(|name| Ok(Path::from(name.as_str()))).collect();
            let deleted = self.store.delete_stream(stream::iter(paths).boxed());
            let deleted = deleted.filter(|it| std::future::ready(!matches!(it, Err(Refusal::NotFound { .. }))));
            self.ask(&names[0], 0, deleted.try_collect::<Vec<_>>())?;
        }
        Ok(())
    }

    /// Checks that the store refuses the writes that it must refuse. Some take the conditions and pay them no heed.
    pub fn probe(&self) -> Result<(), Error> {
        let (name, object) = (format!("probes/{:032x}", rand::random::<u128>()), |text| [Bytes::from_static(text)]);
        // A write that was repeated may be refused for its own first attempt, so what is stored afterwards decides.
        self.write(&name, &object(b"first"), PutMode::Create)?;
        let second = self.write(&name, &object(b"second"), PutMode::Create)?;
        let version = self.get_versioned(&name)?.filter(|(kept, _)| second == Outcome::Lost && kept == "first");
        let (heeds_absent, mut heeds_version) = (version.is_some(), false);
        if let Some((_, version)) = version {
            self.replace(&name, &object(b"third"), version.clone())?;
            let fourth = self.replace(&name, &object(b"fourth"), version)?;
            heeds_version = fourth == Outcome::Lost && self.get(&name)?.is_some_and(|kept| kept == "third");
        }
        self.delete(&[name])?;
        let unfit = |lacks, so| {
            Error::BadRequest(format!("the store of {} does not enforce {lacks}, so {so}; use one that does", self.url))
        };
        match (heeds_absent, heeds_version) {
            (false, _) => Err(unfit("create-if-absent (If-None-Match)", "two ledgers could both write")),
            (_, false) => Err(unfit("replace-if-unchanged (If-Match)", "erased content could come back")),
            _ => Ok(()),
        }
    }

    fn write(&self, name: &str, object: &[Bytes], mode: PutMode) -> Result<Outcome, Error> {
        let (payload, path, started) =
            (PutPayload::from_iter(object.iter().cloned()), Path::from(name), Instant::now());
        let attempt = || {
            self.wait(
                name,
                payload.content_length() as u64,
                self.store.put_opts(&path, payload.clone(), mode.clone().into()),
            )
        };
        let mut answer = attempt()?;
        // A store may drop its connection after a refusal, and the library repeats no conditional write.
        for _ in 1..ATTEMPTS {
            if matches!(answer, Err(Refusal::Generic { .. })) && started.elapsed() < QUICK {
                answer = attempt()?;
            }
        }
        match answer {
            Ok(_) => Ok(Outcome::Stored),
            Err(Refusal::AlreadyExists { .. } | Refusal::Precondition { .. }) => Ok(Outcome::Lost),
            Err(why) => Err(self.refused(name, &why)),
        }
    }

    fn ask<T>(&self, name: &str, bytes: u64, request: impl Future<Output = Result<T, Refusal>>) -> Result<T, Error> {
        self.wait(name, bytes, request)?.map_err(|why| self.refused(name, &why))
    }

    fn wait<T>(&self, name: &str, bytes: u64, request: impl Future<Output = T>) -> Result<T, Error> {
        let patience = PATIENCE + Duration::from_secs(bytes / SLOWEST);
        let answer = RUNTIME.block_on(async { tokio::time::timeout(patience, request).await });
        answer.map_err(|_| Error::Remote(format!("{}/{name}: no answer in {patience:?}", self.url)))
    }

    fn refused(&self, name: &str, why: &Refusal) -> Error {
        let causes = std::iter::successors(Some(why as &dyn std::error::Error), |&error| error.source());
        let cause = causes.last().map(ToString::to_string).unwrap_or_default();
        let advice = match why {
            Refusal::NotFound { .. } => "; make the bucket first",
            Refusal::PermissionDenied { .. } | Refusal::Unauthenticated { .. } => {
                "; check the credentials and their rights"
            }
            _ if cause.contains("scheme is not allowed") => "; an http:// endpoint needs AWS_ALLOW_HTTP=true",
            _ => "",
        };
        Error::Remote(format!("{}/{name}: {cause}{advice}", self.url))
    }
}
