//! A MinIO of the test's own on 127.0.0.1, and a way to look into it.

use std::{
    fs,
    net::TcpListener,
    process::{Command, Stdio},
};

use counterfoil::local::Service;
use futures_util::TryStreamExt;
use object_store::{
    ObjectStore, ObjectStoreExt,
    aws::{AmazonS3, AmazonS3Builder},
};
use tempfile::TempDir;

use crate::world::*;

const USER: &str = "counterfoil";
const PASSWORD: &str = "only-for-this-test";
pub const BUCKET: &str = "s3://evidence/prod";

/// Points `command` at the store at `endpoint`, with static credentials, so that it looks for none elsewhere.
pub fn with_store<'a>(command: &'a mut Command, endpoint: &str) -> &'a mut Command {
    let variables =
        [("ENDPOINT", endpoint), ("ACCESS_KEY_ID", USER), ("SECRET_ACCESS_KEY", PASSWORD), ("ALLOW_HTTP", "true")];
    command.env_clear().envs(variables.map(|(name, value)| (format!("AWS_{name}"), value)))
}

pub struct Minio {
    pub server: Service,
    client: AmazonS3,
    data: TempDir,
}

impl Minio {
    pub fn start() -> Self {
        // Below the ports that the system gives out, so that it is still free after a restart.
        let free = |_| TcpListener::bind(("127.0.0.1", rand::random_range(10_000..30_000))).ok()?.local_addr().ok();
        let (url, data) = (format!("http://{}", (0..100).find_map(free).unwrap()), tempfile::tempdir().unwrap());
        fs::create_dir_all(data.path().join("data/evidence")).unwrap();
        let client = AmazonS3Builder::new().with_bucket_name("evidence").with_endpoint(&url).with_allow_http(true);
        let client = client.with_access_key_id(USER).with_secret_access_key(PASSWORD).build().unwrap();
        Self { server: Self::serve(&data, url), client, data }
    }

    fn serve(data: &TempDir, url: String) -> Service {
        let mut command = Command::new(std::env::var_os("MINIO").expect("run this by `make test-bucket`"));
        command.args(["server", "data", "--quiet", "--address", &url["http://".len()..]]).current_dir(data.path());
        command.env_clear().env("HOME", data.path()).envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off")]);
        command.envs([("MINIO_ROOT_USER", USER), ("MINIO_ROOT_PASSWORD", PASSWORD), ("MINIO_CI_CD", "on")]);
        let server = Service { child: command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap(), url };
        let ready = format!("{}/minio/health/cluster", server.url);
        eventually("MinIO is ready", || {
            run(async { http().get(&ready).send().await }).is_ok_and(|it| it.status() == 200)
        });
        server
    }

    pub fn kill(&mut self) {
        self.server.child.kill().and(self.server.child.wait()).unwrap();
    }

    pub fn restart(&mut self) {
        self.server = Self::serve(&self.data, self.server.url.clone());
    }

    /// The names of the ledger's objects that start with `prefix`, in order.
    pub fn list(&self, prefix: &str) -> Vec<String> {
        let all: Vec<_> = run(self.client.list(Some(&"prod".into())).try_collect()).unwrap();
        let names = all.iter().map(|object| object.location.as_ref()["prod/".len()..].to_owned());
        names.filter(|name| name.starts_with(prefix)).collect()
    }

    pub fn get(&self, name: &str) -> Option<Vec<u8>> {
        match run(async { self.client.get(&format!("prod/{name}").into()).await?.bytes().await }) {
            Err(object_store::Error::NotFound { .. }) => None,
            found => Some(found.unwrap().into()),
        }
    }

    pub fn put(&self, name: &str, object: Vec<u8>) {
        run(self.client.put(&format!("prod/{name}").into(), object.into())).unwrap();
    }

    pub fn delete(&self, name: &str) {
        run(self.client.delete(&format!("prod/{name}").into())).unwrap();
    }

    /// The names of the objects that have `text`.
    pub fn with(&self, text: &str) -> Vec<String> {
        let has = |name: &String| memchr::memmem::find(&self.get(name).unwrap_or_default(), text.as_bytes()).is_some();
        self.list("").into_iter().filter(has).collect()
    }
}
