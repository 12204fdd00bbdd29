//! A ledger with TLS and every way to authenticate, with the authorities and the issuer that this takes.

use std::{
    fs::File,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use axum::{Json, Router, routing::get};
use counterfoil::{ClientTls, Credentials, Ledger, local::Service};
use counterfoil_proto::time;
use jsonwebtoken::{Algorithm, EncodingKey, Header, jwk::Jwk};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, CertifiedIssuer, DnType, IsCa, KeyIdMethod,
    KeyPair, RevokedCertParams, SanType,
};
use serde_json::{Value, json};

use crate::world::*;

pub const HOUR: i64 = 3600;

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// An intermediate under this one, whose certificate has this `serial` number.
    pub fn intermediate(&self, name: &str, serial: u64) -> Self {
        let mut params = CertificateParams::default();
        (params.is_ca, params.serial_number) = (IsCa::Ca(BasicConstraints::Unconstrained), Some(serial.into()));
        params.distinguished_name.push(DnType::CommonName, name);
        Self(CertifiedIssuer::signed_by(params, KeyPair::generate().unwrap(), &self.0).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A revocation list in PEM, for the certificate with this `serial` number.
    pub fn revoke(&self, serial: u64) -> String {
        let time = rcgen::date_time_ymd(2026, 1, 1);
        let certificate = RevokedCertParams {
            serial_number: serial.into(),
            revocation_time: time,
            reason_code: None,
            invalidity_date: None,
        };
        let list = CertificateRevocationListParams {
            this_update: time,
            next_update: rcgen::date_time_ymd(2026, 1, 2),
            crl_number: serial.into(),
            issuing_distribution_point: None,
            revoked_certs: vec![certificate],
            key_identifier_method: KeyIdMethod::Sha256,
        };
        list.signed_by(&self.0).unwrap().pem().unwrap()
    }

    /// Writes `NAME.pem` and `NAME.key`, for the URIs and IP addresses in `names`, valid for so many `seconds` from now.
    pub fn issue(&self, world: &World, file: &str, names: &[&str], seconds: i64) {
        self.issue_as(CertificateParams::default(), world, file, names, seconds);
    }

    /// The same, with the extensions of `params`.
    pub fn issue_as(&self, mut params: CertificateParams, world: &World, file: &str, names: &[&str], seconds: i64) {
        let key = KeyPair::generate().unwrap();
        let name =
            |name: &&str| name.parse().map_or_else(|_| SanType::URI((*name).try_into().unwrap()), SanType::IpAddress);
        params.subject_alt_names = names.iter().map(name).collect();
        params.not_after =
            (SystemTime::UNIX_EPOCH + Duration::from_secs((time::now().seconds + seconds) as u64)).into();
        world.write(&format!("{file}.key"), key.serialize_pem());
        world.write(&format!("{file}.pem"), params.signed_by(&key, &self.0).unwrap().pem());
    }
}

pub struct SigningKey(Header, EncodingKey);

impl SigningKey {
    pub fn new(id: &str, algorithm: Algorithm) -> Self {
        let key = match algorithm {
            Algorithm::RS256 => EncodingKey::from_rsa_pem(
                KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap().serialize_pem().as_bytes(),
            ),
            _ => EncodingKey::from_ec_pem(
                KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap().serialize_pem().as_bytes(),
            ),
        };
        let mut header = Header::new(algorithm);
        header.kid = Some(id.into());
        Self(header, key.unwrap())
    }

    pub fn public(&self) -> Value {
        let mut jwk = json!(Jwk::from_encoding_key(&self.1, self.0.alg).unwrap());
        jwk["kid"] = json!(self.0.kid);
        jwk
    }

    pub fn sign(&self, claims: &Value) -> String {
        self.sign_as("JWT", claims)
    }

    /// With this `media_type` in its header.
    pub fn sign_as(&self, media_type: &str, claims: &Value) -> String {
        let mut header = self.0.clone();
        header.typ = Some(media_type.into());
        jsonwebtoken::encode(&header, claims, &self.1).unwrap()
    }
}

pub struct Issuer {
    pub url: String,
    pub key: SigningKey,
    pub published: Arc<Mutex<Vec<Value>>>,
}

impl Issuer {
    fn start() -> Self {
        let (key, socket) =
            (SigningKey::new("first", Algorithm::ES256), run(tokio::net::TcpListener::bind(own_address())).unwrap());
        let (url, published) =
            (format!("http://{}/realm", socket.local_addr().unwrap()), Arc::new(Mutex::new(vec![key.public()])));
        let (about, keys) = (json!({"issuer": url, "jwks_uri": format!("{url}/keys")}), published.clone());
        let routes = Router::new()
            .route("/realm/.well-known/openid-configuration", get(Json(about)))
            .route("/realm/keys", get(move || async move { Json(json!({"keys": *keys.lock().unwrap()})) }));
        run(async { drop(tokio::spawn(axum::serve(socket, routes).into_future())) });
        Self { url, key, published }
    }

    /// Good claims for `ada`, which do not show whether that is a person, with `changes`. A null takes a claim away.
    pub fn claims(&self, changes: Value) -> Value {
        let mut claims = json!({"iss": self.url, "aud": ["account", "counterfoil"], "sub": "ada", "exp": time::now().seconds + HOUR});
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        claims.as_object_mut().unwrap().retain(|_, claim| !claim.is_null());
        claims
    }

    pub fn person(&self, name: &str, role: &str) -> String {
        let roles = json!({"roles": [format!("counterfoil-{role}")]});
        self.key.sign(&self.claims(json!({"sub": name, "typ": "Bearer", "sid": "s", "realm_access": roles})))
    }
}

/// What a caller shows.
#[derive(Clone, Debug)]
pub enum As {
    Nobody,
    Token(String),
    /// By the name of its files.
    Workload(&'static str),
}

pub struct Secured {
    pub world: World,
    pub authority: Authority,
    pub issuer: Issuer,
}

const WORKLOADS: &str = r#"
[[workload]]
id = "spiffe://example.org/agents/*"
roles = ["writer"]
group = "billing"

[[workload]]
id = "spiffe://example.org/gateway"
roles = ["writer"]
group = "billing"
speaks-for = ["desk", "c*"]

[[workload]]
id = "spiffe://example.org/stranger"
roles = ["writer"]
agent = "desk"

[[workload]]
id = "spiffe://example.org/guard"
roles = ["overseer", "admin"]

[[workload]]
id = "spiffe://example.org/tenant"
roles = ["admin"]
only-groups = ["ours"]
"#;

impl Secured {
    /// Each of the workloads has its files. The ledger logs all that it can into the file `log`.
    pub fn new() -> Self {
        Self::with_oidc("")
    }

    /// With `more` lines under `[oidc]`.
    pub fn with_oidc(more: &str) -> Self {
        Self::over(World::new(), more)
    }

    /// The same for a `world` whose ledger has authenticated nobody so far.
    pub fn over(mut world: World, more: &str) -> Self {
        let (authority, issuer) = (Authority::new("example.org"), Issuer::start());
        world.ledger.stop().unwrap();
        let address = world.ledger.address().to_owned();
        world.write("ca.pem", authority.pem());
        world.write("crl.pem", "");
        authority.issue(&world, "server", &[address.split(':').next().unwrap(), "spiffe://example.org/ledger"], HOUR);
        for path in ["agents/desk", "agents/clerk", "gateway", "stranger", "guard", "tenant", "unlisted"] {
            authority.issue(&world, path.rsplit('/').next().unwrap(), &[&format!("spiffe://example.org/{path}")], HOUR);
        }
        let files = "dir = 'ledger'\npolicy = 'policy'\ntls-cert = 'server.pem'\ntls-key = 'server.key'\ntls-client-ca = 'ca.pem'\n\
            tls-client-crl = 'crl.pem'";
        let oidc = format!(
            "[oidc]\nissuer = '{}'\naudience = 'counterfoil'\nroles = {{ compliance = ['legal', 'counterfoil-compliance'] }}",
            issuer.url
        );
        world.write("ledger.toml", format!("listen = '{address}'\n{files}\n{WORKLOADS}\n{oidc}\n{more}"));
        let mut secured = Self { world, authority, issuer };
        secured.start();
        secured
    }

    /// Starts the ledger, which must be stopped.
    pub fn start(&mut self) {
        let mut serve = service_command(&self.world, "ledger serve --config ledger.toml");
        let log = File::create(self.world.pair.dir.join("log")).unwrap();
        self.world.ledger = Service::start(serve.env("RUST_LOG", "trace").stderr(log)).unwrap();
    }

    /// `options` are those of `token create`.
    pub fn token(&self, options: &str) -> As {
        As::Token(self.world.admin(&format!("ledger token create ledger {options}")).says(0, "cft_").trim().into())
    }

    pub fn person(&self, name: &str, role: &str) -> As {
        As::Token(self.issuer.person(name, role))
    }

    pub fn tls(&self, who: &As) -> ClientTls {
        let file = |name: String| self.world.pair.dir.join(name);
        let tls = ClientTls::default().trusting(file("ca.pem".into()), None).unwrap();
        let As::Workload(name) = who else { return tls };
        tls.showing(file(format!("{name}.pem")), file(format!("{name}.key"))).unwrap()
    }

    pub fn credentials(&self, who: &As) -> Credentials {
        let credentials = Credentials::new(self.tls(who));
        if let As::Token(token) = who { credentials.with_token(token.clone()).unwrap() } else { credentials }
    }

    pub fn client(&self, who: &As) -> Ledger {
        run(Ledger::connect(&self.world.ledger.url, self.credentials(who))).unwrap()
    }

    /// `route` is such as `GET /v1/goals`.
    pub fn request(&self, who: &As, route: &str) -> reqwest::RequestBuilder {
        let (method, path) = route.split_once(' ').unwrap();
        let request = self
            .tls(who)
            .http()
            .build()
            .unwrap()
            .request(method.parse().unwrap(), format!("{}{path}", self.world.ledger.url));
        if let As::Token(token) = who { request.bearer_auth(token) } else { request }
    }

    pub fn cli(&self, who: &As, line: &str) -> Ran {
        let mut command = self.world.command(line);
        command.env("COUNTERFOIL_TLS_CA", "ca.pem");
        Ran::of(match who {
            As::Nobody => &mut command,
            As::Token(token) => command.env("COUNTERFOIL_TOKEN", token),
            As::Workload(name) => {
                command.args(["--tls-cert", &format!("{name}.pem"), "--tls-key", &format!("{name}.key")])
            }
        })
    }

    /// Runs `append` or `authorize` on events of the goal `g`, each given as its id, its parent and its other fields.
    pub fn send(&self, who: &As, command: &str, events: &[(&str, &str, Value)]) -> Ran {
        let line = |(id, parent, fields): &(&str, &str, Value)| {
            let mut event = json!({"goal": "g", "id": id, "parent": parent, "time": "2026-01-01T00:00:00Z"});
            event.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
            format!("{event}\n")
        };
        self.world.write("events.jsonl", events.iter().map(line).collect::<String>());
        self.cli(who, &format!("{command} events.jsonl"))
    }
}
