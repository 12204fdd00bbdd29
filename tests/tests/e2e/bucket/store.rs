//! An object store of the test's own on 127.0.0.1, and a way to look into it.

use std::{
    env,
    ffi::{OsStr, OsString},
    net::TcpListener,
    path::Path,
    process::{Command, Stdio},
};

use counterfoil::local::Service;
use futures_util::TryStreamExt;
use object_store::{ObjectStore, ObjectStoreExt};
use tempfile::TempDir;

use super::{azurite::Azurite, minio::Minio};
use crate::{packs::has_text, world::*};

/// A program that serves a cloud's API, with one bucket named `evidence`.
pub trait Emulator: Sync {
    /// That of a `--bucket` URL.
    fn scheme(&self) -> &'static str;

    fn server(&self, program: &OsStr, data: &Path, port: u16) -> Command;

    /// Whether the server is up and has the bucket, which is made if need be.
    fn has_bucket(&self, endpoint: &str) -> bool;

    fn client(&self, endpoint: &str) -> Box<dyn ObjectStore>;

    /// Points a ledger's `command` at `endpoint`, with static credentials, so that it looks for none elsewhere.
    fn point<'a>(&self, command: &'a mut Command, endpoint: &str) -> &'a mut Command;

    /// The variable in which [`Self::point`] puts the secret.
    fn secret_variable(&self) -> &'static str;

    /// Whether it keeps what it has acknowledged if it gets SIGKILL.
    fn survives_kill(&self) -> bool {
        true
    }
}

/// The emulator that this run is for, and its program.
fn chosen() -> (&'static dyn Emulator, OsString) {
    match (env::var_os("MINIO"), env::var_os("AZURITE")) {
        (Some(program), None) => (&Minio, program),
        (None, Some(program)) => (&Azurite, program),
        _ => panic!("set either MINIO or AZURITE, as `make test-bucket` does"),
    }
}

pub struct Store {
    pub emulator: &'static dyn Emulator,
    pub server: Service,
    client: Box<dyn ObjectStore>,
    data: TempDir,
    port: u16,
}

impl Store {
    pub fn start() -> Self {
        // Below the ports that the system gives out, so that it is still free after a restart.
        let free = |_| TcpListener::bind(("127.0.0.1", rand::random_range(10_000..30_000))).ok()?.local_addr().ok();
        let (port, data) = ((0..100).find_map(free).unwrap().port(), tempfile::tempdir().unwrap());
        let (emulator, server) = (chosen().0, Self::serve(&data, port));
        Self { emulator, client: emulator.client(&server.url), server, data, port }
    }

    fn serve(data: &TempDir, port: u16) -> Service {
        let (emulator, program) = chosen();
        let mut command = emulator.server(&program, data.path(), port);
        let child = command.current_dir(data.path()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let server = Service { child, url: format!("http://127.0.0.1:{port}") };
        eventually("the store is ready", || emulator.has_bucket(&server.url));
        server
    }

    /// The `--bucket` URL of `place`, which is a bucket and a prefix.
    pub fn url(&self, place: &str) -> String {
        format!("{}://{place}", self.emulator.scheme())
    }

    /// Ends the server as abruptly as it can bear.
    pub fn kill(&mut self) {
        if self.emulator.survives_kill() {
            self.server.child.kill().and(self.server.child.wait()).unwrap();
        } else {
            self.server.stop().unwrap();
        }
    }

    pub fn restart(&mut self) {
        self.server = Self::serve(&self.data, self.port);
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

    /// The names of the objects that have `text`, compressed or not.
    pub fn with(&self, text: &str) -> Vec<String> {
        let has = |name: &String| has_text(&self.get(name).unwrap_or_default(), text);
        self.list("").into_iter().filter(has).collect()
    }
}
