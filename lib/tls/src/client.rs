//! A client's side. The URL's scheme says whether TLS is used.

use std::{
    net::IpAddr,
    path::PathBuf,
    sync::{Arc, LazyLock},
};

use hyper_util::client::legacy::connect::HttpConnector;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        ResolvesClientCert, Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
    sign::CertifiedKey,
};
use tonic::transport::{Channel, Endpoint};

use crate::{
    Error, Subject, Watched,
    files::{Authorities, PROVIDER, authorities, identity},
    revoked::Revoked,
};

static SYSTEM: LazyLock<Arc<Authorities>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(Authorities { roots, revoked: Revoked::default() })
});

/// Whether a URL's host, or a `Host` header without its port, can only be this machine.
pub fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.to_canonical().is_loopback())
}

/// Whom a client trusts, and what it shows of itself. By default it trusts the system's authorities, and shows nothing.
#[derive(Clone, Debug, Default)]
pub struct ClientTls {
    authorities: Option<Arc<Watched<Authorities>>>,
    server_id: Option<String>,
    identity: Option<Arc<Watched<CertifiedKey>>>,
}

impl ClientTls {
    /// Trusts only the authorities in this file. With a `server_id`, the server must have that SPIFFE id, in place of the
    /// URL's host name.
    pub fn trusting(self, file: PathBuf, server_id: Option<String>) -> Result<Self, Error> {
        let roots = Watched::new(vec![file.clone()], move || authorities(&file, None))?;
        Ok(Self { authorities: Some(Arc::new(roots)), server_id, ..self })
    }

    /// Shows this certificate.
    pub fn showing(self, certificate: PathBuf, key: PathBuf) -> Result<Self, Error> {
        let own = Watched::new(vec![certificate.clone(), key.clone()], move || identity(&certificate, &key))?;
        Ok(Self { identity: Some(Arc::new(own)), ..self })
    }

    fn config(&self) -> ClientConfig {
        let (own, builder) = (Arc::new(self.clone()), ClientConfig::builder_with_provider(PROVIDER.clone()));
        let builder = builder.with_safe_default_protocol_versions().expect("the default provider has them");
        let mut config =
            builder.dangerous().with_custom_certificate_verifier(own.clone()).with_client_cert_resolver(own);
        config.resumption = Resumption::disabled();
        config
    }

    /// An HTTP client that goes where its URL says, and follows neither a redirect nor `HTTP_PROXY`.
    #[doc(hidden)]
    pub fn http(&self) -> reqwest::ClientBuilder {
        let builder = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        builder.tls_backend_preconfigured(self.config())
    }

    fn connector(&self) -> hyper_rustls::HttpsConnector<HttpConnector> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        hyper_rustls::HttpsConnectorBuilder::new()
            .with_tls_config(self.config())
            .https_or_http()
            .enable_http2()
            .wrap_connector(tcp)
    }

    /// A gRPC channel that connects when it is first used.
    #[doc(hidden)]
    pub fn channel(&self, endpoint: &Endpoint) -> Channel {
        endpoint.connect_with_connector_lazy(self.connector())
    }

    /// A gRPC channel that has connected.
    #[doc(hidden)]
    pub async fn connect(&self, endpoint: &Endpoint) -> Result<Channel, tonic::transport::Error> {
        endpoint.connect_with_connector(self.connector()).await
    }
}

/// The chain is checked by rustls, as ever. Only the authorities, the revocations and the name are decided here.
impl ServerCertVerifier for ClientTls {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Authorities { roots, revoked } = &*self.authorities.as_ref().map_or_else(|| SYSTEM.clone(), |it| it.get());
        let (parsed, algorithms) = (ParsedCertificate::try_from(leaf)?, PROVIDER.signature_verification_algorithms.all);
        verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, algorithms)?;
        if !revoked.is_empty() && Subject::of_chain(leaf, intermediates).is_none_or(|it| revoked.has_any(&it.serials)) {
            return Err(CertificateError::Revoked.into());
        }
        match &self.server_id {
            None => verify_server_name(&parsed, host)?,
            Some(id) if Subject::of(leaf).and_then(|subject| subject.spiffe_id.ok()).as_ref() == Some(id) => (),
            Some(id) => return Err(rustls::Error::General(format!("the server's certificate is not that of {id}"))),
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &PROVIDER.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &PROVIDER.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}

impl ResolvesClientCert for ClientTls {
    fn resolve(&self, _hints: &[&[u8]], _schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.identity.as_ref().map(|own| own.get())
    }

    fn has_certs(&self) -> bool {
        self.identity.is_some()
    }
}
