//! Asking Google Cloud Storage and Azure for their soft-deleted objects, which `object_store` does not list.

use std::{env, fs};

use anyhow::{Context, Result, ensure};
use axum::http::{Request, StatusCode, header::AUTHORIZATION};
use object_store::{
    ClientConfigKey, ClientOptions,
    azure::{AzureAuthorizer, AzureConfigKey, AzureCredentialProvider, MicrosoftAzure, MicrosoftAzureBuilder},
    client::{HttpConnector, HttpRequestBody, ReqwestConnector},
    gcp::{GcpCredentialProvider, GoogleCloudStorage, GoogleCloudStorageBuilder, GoogleConfigKey},
};
use serde_json::Value;
use url::Url;

/// The settings that decide how the store is reached.
const CLIENT_KEYS: [ClientConfigKey; 5] = [
    ClientConfigKey::AllowHttp,
    ClientConfigKey::AllowInvalidCertificates,
    ClientConfigKey::ProxyUrl,
    ClientConfigKey::ProxyCaCertificate,
    ClientConfigKey::ProxyExcludes,
];

/// A bucket's list of soft-deleted objects. It is asked at the endpoint, and with the credentials, that the objects' requests use.
pub(super) struct SoftDeleted {
    url: Url,
    options: ClientOptions,
    provider: Provider,
}

/// The credentials are `None` where requests are not signed.
enum Provider {
    Google(Option<GcpCredentialProvider>),
    Azure { credentials: Option<AzureCredentialProvider>, account: String },
}

fn client_options(setting: impl Fn(ClientConfigKey) -> Option<String>) -> ClientOptions {
    let given = CLIENT_KEYS.into_iter().filter_map(|key| Some((key, setting(key)?)));
    given.fold(ClientOptions::new(), |options, (key, value)| options.with_config(key, value))
}

fn is_on(setting: Option<String>) -> bool {
    setting.is_some_and(|text| ["1", "true", "on", "yes", "y"].contains(&&*text.to_ascii_lowercase()))
}

impl SoftDeleted {
    /// That of the bucket at `url`, whose `store` was made by `builder`.
    pub fn of_google(url: &Url, builder: &GoogleCloudStorageBuilder, store: &GoogleCloudStorage) -> Result<Self> {
        let setting = |key| builder.get_config_value(&key);
        let in_service_account = || {
            let read = || fs::read_to_string(setting(GoogleConfigKey::ServiceAccount)?).ok();
            let account: Value =
                serde_json::from_str(&setting(GoogleConfigKey::ServiceAccountKey).or_else(read)?).ok()?;
            account["gcs_base_url"].as_str().map(str::to_owned)
        };
        let endpoint = setting(GoogleConfigKey::BaseUrl).or_else(in_service_account);
        let endpoint = endpoint.as_deref().unwrap_or("https://storage.googleapis.com").trim_end_matches('/');
        let bucket = url.host_str().unwrap_or_default();
        let is_signed = !is_on(setting(GoogleConfigKey::SkipSignature));
        Ok(Self {
            url: format!("{endpoint}/storage/v1/b/{bucket}/o?softDeleted=true").parse()?,
            options: client_options(|key| setting(GoogleConfigKey::Client(key))),
            provider: Provider::Google(is_signed.then(|| store.credentials().clone())),
        })
    }

    /// That of the container at `url`, whose `store` was made by `builder`.
    pub fn of_azure(url: &Url, builder: &MicrosoftAzureBuilder, store: &MicrosoftAzure) -> Result<Self> {
        let (setting, host) = (|key| builder.get_config_value(&key), url.host_str().unwrap_or_default());
        // Besides az://CONTAINER, there are abfs://CONTAINER@ACCOUNT.DOMAIN and https://ACCOUNT.DOMAIN/CONTAINER.
        let (account, container) = match (host.split_once('.'), url.username()) {
            (None, _) => (setting(AzureConfigKey::AccountName).unwrap_or("devstoreaccount1".into()), host),
            (Some((account, _)), "") => (account.into(), url.path().split('/').nth(1).unwrap_or_default()),
            (Some((account, _)), container) => (account.into(), container),
        };
        let mut options = client_options(|key| setting(AzureConfigKey::Client(key)));
        let endpoint = if is_on(setting(AzureConfigKey::UseEmulator)) {
            options = options.with_allow_http(true);
            let emulator = env::var("AZURITE_BLOB_STORAGE_URL").unwrap_or("http://127.0.0.1:10000".into());
            format!("{}/{account}", emulator.trim_end_matches('/'))
        } else {
            let is_fabric =
                host.ends_with(".fabric.microsoft.com") || is_on(setting(AzureConfigKey::UseFabricEndpoint));
            let domain = if is_fabric { "fabric.microsoft.com" } else { "core.windows.net" };
            setting(AzureConfigKey::Endpoint).unwrap_or(format!("https://{account}.blob.{domain}"))
        };
        let url = format!("{}/{container}?restype=container&comp=list&include=deleted", endpoint.trim_end_matches('/'));
        let credentials = (!is_on(setting(AzureConfigKey::SkipSignature))).then(|| store.credentials().clone());
        Ok(Self { url: url.parse()?, options, provider: Provider::Azure { credentials, account } })
    }

    /// Whether it has the object at `path`, which has just been deleted.
    pub async fn has(&self, path: &str) -> Result<bool> {
        let mut url = self.url.clone();
        url.query_pairs_mut().append_pair("prefix", path);
        let mut request = Request::get(url.as_str()).body(HttpRequestBody::empty())?;
        match &self.provider {
            Provider::Google(Some(credentials)) => {
                let bearer = format!("Bearer {}", credentials.get_credential().await?.bearer);
                request.headers_mut().insert(AUTHORIZATION, bearer.parse()?);
            }
            Provider::Azure { credentials: Some(credentials), account } => {
                AzureAuthorizer::new(&*credentials.get_credential().await?, account).try_authorize(&mut request)?;
            }
            _ => (),
        }
        let http = ReqwestConnector::default().connect(&self.options)?;
        let response = http.execute(request).await?;
        let status = response.status();
        let body = String::from_utf8_lossy(&response.into_body().bytes().await?).into_owned();
        let is_google = matches!(self.provider, Provider::Google(_));
        // Google refuses the listing in a bucket that has no soft delete policy.
        if is_google && status == StatusCode::BAD_REQUEST {
            return Ok(false);
        }
        ensure!(status.is_success(), "it answers {status}");
        if !is_google {
            return Ok(body.contains("<Blob>"));
        }
        let listing: Value = serde_json::from_str(&body).context("its answer is not JSON")?;
        Ok(listing["items"].as_array().is_some_and(|items| !items.is_empty()))
    }
}
