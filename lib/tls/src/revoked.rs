//! The certificate revocation lists (CRLs) in a file of authorities.
//!
//! The file is trusted as it is, so a list's signature and dates are not checked. Every list counts, and one can only take trust away.

use std::collections::HashSet;

use rustls::pki_types::{CertificateRevocationListDer, pem::PemObject};
use x509_parser::certificate::X509Certificate;

/// A certificate as a revocation list names it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Serial {
    issuer: Vec<u8>,
    number: Vec<u8>,
}

impl Serial {
    pub fn of(certificate: &X509Certificate<'_>) -> Self {
        Self { issuer: certificate.issuer().as_raw().to_vec(), number: certificate.serial.to_bytes_be() }
    }
}

#[derive(Default)]
pub(crate) struct Revoked(HashSet<Serial>);

impl Revoked {
    /// Reads all lists in `pem`. `None` if one is malformed.
    pub fn read(pem: &[u8]) -> Option<Self> {
        let mut serials = HashSet::new();
        for der in CertificateRevocationListDer::pem_slice_iter(pem) {
            let der = der.ok()?;
            let (_, list) = x509_parser::parse_x509_crl(&der).ok()?;
            let numbers = list.iter_revoked_certificates().map(|entry| entry.serial().to_bytes_be());
            serials.extend(numbers.map(|number| Serial { issuer: list.issuer().as_raw().to_vec(), number }));
        }
        Some(Self(serials))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_any(&self, serials: &[Serial]) -> bool {
        serials.iter().any(|serial| self.0.contains(serial))
    }
}
