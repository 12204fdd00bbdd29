//! MinIO, for the S3 API.

use std::{ffi::OsStr, fs, path::Path, process::Command};

use axum::http::Request;
use object_store::{
    ObjectStore,
    aws::{AmazonS3Builder, AwsAuthorizer, AwsCredential},
};

use super::store::Emulator;
use crate::world::*;

const USER: &str = "counterfoil";
const PASSWORD: &str = "only-for-this-test";

pub struct Minio;

impl Minio {
    pub fn turn_versioning_on(endpoint: &str) {
        let url = format!("{endpoint}/evidence?versioning=");
        let setting = "<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>";
        let mut request = Request::put(&url).body(setting.to_owned().into()).unwrap();
        let credential = AwsCredential { key_id: USER.into(), secret_key: PASSWORD.into(), token: None };
        AwsAuthorizer::new(&credential, "s3", "us-east-1").try_authorize(&mut request, None).unwrap();
        assert_eq!(send(http().put(&url).headers(request.headers().clone()).body(setting)).0, 200);
    }
}

impl Emulator for Minio {
    fn scheme(&self) -> &'static str {
        "s3"
    }

    fn server(&self, program: &OsStr, data: &Path, port: u16) -> Command {
        fs::create_dir_all(data.join("data/evidence")).unwrap();
        let mut command = Command::new(program);
        command.args(["server", "data", "--quiet", "--address", &format!("127.0.0.1:{port}")]);
        command.env_clear().env("HOME", data).envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off")]);
        command.envs([("MINIO_ROOT_USER", USER), ("MINIO_ROOT_PASSWORD", PASSWORD), ("MINIO_CI_CD", "on")]);
        command
    }

    fn has_bucket(&self, endpoint: &str) -> bool {
        let ready = format!("{endpoint}/minio/health/cluster");
        run(async { http().get(&ready).send().await }).is_ok_and(|it| it.status() == 200)
    }

    fn client(&self, endpoint: &str) -> Box<dyn ObjectStore> {
        let client = AmazonS3Builder::new().with_bucket_name("evidence").with_endpoint(endpoint).with_allow_http(true);
        Box::new(client.with_access_key_id(USER).with_secret_access_key(PASSWORD).build().unwrap())
    }

    fn point<'a>(&self, command: &'a mut Command, endpoint: &str) -> &'a mut Command {
        command.env_clear().envs([
            ("AWS_ENDPOINT", endpoint),
            ("AWS_ALLOW_HTTP", "true"),
            ("AWS_ACCESS_KEY_ID", USER),
            (self.secret_variable(), PASSWORD),
        ])
    }

    fn secret_variable(&self) -> &'static str {
        "AWS_SECRET_ACCESS_KEY"
    }
}
