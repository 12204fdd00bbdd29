//! A service's side.

use std::{path::PathBuf, sync::Arc, time::SystemTime};

use rustls::{
    ServerConfig,
    server::{NoServerSessionStorage, WebPkiClientVerifier},
    sign::SingleCertAndKey,
};

use crate::{
    Error, Subject, Watched,
    files::{Authorities, PROVIDER, authorities, identity},
    revoked::Revoked,
};

/// A service's certificate, and the authorities whose client certificates it takes.
#[derive(Debug)]
pub struct ServerTls(Watched<Files>);

/// What the files hold.
struct Files {
    config: Arc<ServerConfig>,
    own: Option<Subject>,
    revoked: Revoked,
}

impl ServerTls {
    /// With `clients`, a client may show a certificate, which must then be from one of those. It need not show any.
    /// The file `lists` has revocation lists for those certificates.
    pub fn new(
        certificate: PathBuf,
        key: PathBuf,
        clients: Option<PathBuf>,
        lists: Option<PathBuf>,
    ) -> Result<Self, Error> {
        let paths =
            [certificate.clone(), key.clone()].into_iter().chain(clients.clone()).chain(lists.clone()).collect();
        let read = move || {
            let own = identity(&certificate, &key)?;
            let subject = own.cert.first().and_then(|leaf| Subject::of(leaf));
            let (verifier, revoked) = match &clients {
                Some(path) => {
                    let Authorities { roots, revoked } = authorities(path, lists.as_deref())?;
                    let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), PROVIDER.clone());
                    let verifier = builder.allow_unauthenticated().build();
                    (verifier.map_err(|why| format!("{}: {why}", path.display()))?, revoked)
                }
                None => (WebPkiClientVerifier::no_client_auth(), Revoked::default()),
            };
            let builder = ServerConfig::builder_with_provider(PROVIDER.clone()).with_safe_default_protocol_versions();
            let builder = builder.map_err(|why| why.to_string())?.with_client_cert_verifier(verifier);
            let mut config = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(own)));
            config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
            // A resumed session would keep the identity of a certificate that has since been replaced.
            (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
            Ok(Files { config: Arc::new(config), own: subject, revoked })
        };
        Watched::new(paths, read).map(Self)
    }

    /// For the next connection.
    pub fn config(&self) -> Arc<ServerConfig> {
        self.0.get().config.clone()
    }

    /// Whether a revocation list now names a certificate of `client`. The handshake does not
    /// check that, so ask before each use of a client's identity.
    pub fn has_revoked(&self, client: &Subject) -> bool {
        self.0.get().revoked.has_any(&client.serials)
    }

    /// When its own certificate expires.
    pub fn expiry(&self) -> Option<SystemTime> {
        self.0.get().own.as_ref().map(|subject| subject.expiry)
    }
}
