//! A service's side.

use std::{path::PathBuf, sync::Arc, time::SystemTime};

use rustls::{
    ServerConfig,
    server::{NoServerSessionStorage, WebPkiClientVerifier},
    sign::SingleCertAndKey,
};

use crate::{
    Error, Subject, Watched,
    files::{PROVIDER, authorities, identity},
};

/// A service's certificate, and the authorities whose client certificates it takes.
#[derive(Debug)]
pub struct ServerTls(Watched<(Arc<ServerConfig>, Option<Subject>)>);

impl ServerTls {
    /// With `clients`, a client may show a certificate, which must then be from one of those. It need not show any.
    pub fn new(certificate: PathBuf, key: PathBuf, clients: Option<PathBuf>) -> Result<Self, Error> {
        let paths = [certificate.clone(), key.clone()].into_iter().chain(clients.clone()).collect();
        let read = move || {
            let own = identity(&certificate, &key)?;
            let subject = own.cert.first().and_then(|leaf| Subject::of(leaf));
            let verifier = match &clients {
                Some(path) => WebPkiClientVerifier::builder_with_provider(authorities(path)?.into(), PROVIDER.clone())
                    .allow_unauthenticated()
                    .build()
                    .map_err(|why| format!("{}: {why}", path.display()))?,
                None => WebPkiClientVerifier::no_client_auth(),
            };
            let builder = ServerConfig::builder_with_provider(PROVIDER.clone()).with_safe_default_protocol_versions();
            let builder = builder.map_err(|why| why.to_string())?.with_client_cert_verifier(verifier);
            let mut config = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(own)));
            config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
            // A resumed session would keep the identity of a certificate that has since been replaced.
            (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
            Ok((Arc::new(config), subject))
        };
        Watched::new(paths, read).map(Self)
    }

    /// For the next connection.
    pub fn config(&self) -> Arc<ServerConfig> {
        self.0.get().0.clone()
    }

    /// When its own certificate expires.
    pub fn expiry(&self) -> Option<SystemTime> {
        self.0.get().1.as_ref().map(|subject| subject.expiry)
    }
}
