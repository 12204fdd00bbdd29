//! Reading certificates and keys, and what a certificate says of its holder.

use std::{
    fs::File,
    path::Path,
    sync::{Arc, LazyLock},
    time::{Duration, SystemTime},
};

use counterfoil_text::{SETTINGS_BYTES, read_bytes};
use rustls::{
    RootCertStore,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use x509_parser::{certificate::X509Certificate, extensions::GeneralName};

use crate::revoked::{Revoked, Serial};

pub(crate) static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| Arc::new(aws_lc_rs::default_provider()));

/// The holder of a certificate.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Subject {
    /// Its SPIFFE id, or else why the certificate is no X509-SVID by which a workload may prove one.
    pub spiffe_id: Result<String, &'static str>,
    /// When the certificate expires.
    pub expiry: SystemTime,
    /// Those of the certificate, and of the intermediates that came with it.
    pub(crate) serials: Vec<Serial>,
}

impl Subject {
    /// Reads a certificate in DER, and does not verify it.
    pub fn of(certificate: &[u8]) -> Option<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
        let seconds = certificate.validity().not_after.timestamp().try_into().unwrap_or(0);
        let expiry = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        Some(Self { spiffe_id: spiffe_id(&certificate), expiry, serials: vec![Serial::of(&certificate)] })
    }

    /// The same for a `leaf` that came with `intermediates`.
    pub fn of_chain(leaf: &[u8], intermediates: &[CertificateDer<'_>]) -> Option<Self> {
        let mut subject = Self::of(leaf)?;
        for intermediate in intermediates {
            subject.serials.extend(Self::of(intermediate)?.serials);
        }
        Some(subject)
    }
}

/// What the X509-SVID specification rules out in a leaf. One that states no key usage is taken, as its section 5.2 allows.
fn spiffe_id(certificate: &X509Certificate<'_>) -> Result<String, &'static str> {
    let malformed = |_| "has an extension that is malformed, or is there twice";
    let is_authority = certificate.basic_constraints().map_err(malformed)?.is_some_and(|it| it.value.ca);
    let usage = certificate.key_usage().map_err(malformed)?.map(|usage| usage.value);
    if is_authority || usage.is_some_and(|usage| usage.key_cert_sign() || usage.crl_sign()) {
        return Err("is one for signing others, with CA:true, keyCertSign or cRLSign, and so proves no identity");
    }
    if usage.is_some_and(|usage| !usage.digital_signature()) {
        return Err("has a key usage without digitalSignature");
    }
    let names = certificate.subject_alternative_name().map_err(malformed)?;
    let names = names.map_or(&[][..], |names| &names.value.general_names);
    let uris = names.iter().filter_map(|name| if let GeneralName::URI(uri) = name { Some(*uri) } else { None });
    match uris.collect::<Vec<_>>()[..] {
        [id] if is_spiffe_id(id) => Ok(id.to_owned()),
        _ => Err("has no SPIFFE id with a path as its only URI"),
    }
}

/// A trust domain and a path, with nothing by which one id could pass for another.
fn is_spiffe_id(id: &str) -> bool {
    let is_plain = |part: &str| {
        !["", ".", ".."].contains(&part) && part.bytes().all(|c| c.is_ascii_alphanumeric() || b"._-".contains(&c))
    };
    let Some((domain, path)) = id.strip_prefix("spiffe://").and_then(|rest| rest.split_once('/')) else { return false };
    is_plain(domain) && !domain.bytes().any(|c| c.is_ascii_uppercase()) && path.split('/').all(is_plain)
}

/// What stands between PEM's blocks need not be UTF-8.
fn read(path: &Path) -> Result<Vec<u8>, String> {
    File::open(path)
        .and_then(|file| read_bytes(file, SETTINGS_BYTES))
        .map_err(|why| format!("cannot read {}: {why}", path.display()))
}

fn certificates(path: &Path, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    let all = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok();
    all.filter(|all| !all.is_empty()).ok_or_else(|| format!("{} holds no certificates in PEM", path.display()))
}

/// Whose certificates are trusted, and which of those certificates no longer are.
pub(crate) struct Authorities {
    pub roots: RootCertStore,
    pub revoked: Revoked,
}

/// Revocation lists count both in the file at `path` and in a separate file of `lists`, which may be empty.
pub(crate) fn authorities(path: &Path, lists: Option<&Path>) -> Result<Authorities, String> {
    let (pem, mut roots, mut revoked) = (read(path)?, RootCertStore::empty(), Revoked::default());
    let malformed = |path: &Path| format!("{} holds a revocation list that is malformed", path.display());
    revoked.add_lists(&pem).ok_or_else(|| malformed(path))?;
    if let Some(path) = lists {
        let pem = read(path)?;
        if revoked.add_lists(&pem).ok_or_else(|| malformed(path))? == 0 && !pem.trim_ascii().is_empty() {
            return Err(format!("{} holds no revocation list in PEM", path.display()));
        }
    }
    let certificates = certificates(path, &pem)?;
    revoked.add_issuers(&certificates);
    let added = certificates.into_iter().try_for_each(|certificate| roots.add(certificate));
    added.map_err(|why| format!("{}: {why}", path.display()))?;
    Ok(Authorities { roots, revoked })
}

pub(crate) fn identity(certificate: &Path, key: &Path) -> Result<CertifiedKey, String> {
    let (chain, shown) = (certificates(certificate, &read(certificate)?)?, key.display());
    let key = PrivateKeyDer::from_pem_slice(&read(key)?);
    let key = key.map_err(|_| format!("{shown} holds no private key in PEM, or one that needs a password"))?;
    CertifiedKey::from_der(chain, key, &PROVIDER)
        .map_err(|why| format!("{shown} is not a usable key for {}: {why}", certificate.display()))
}
