//! Certificate revocation lists (CRLs).
//!
//! Their file is trusted as it is, so a list's signature and dates are not checked. Every list counts, and one can only take trust away.

use std::collections::HashSet;

use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, pem::PemObject};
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
pub(crate) struct Revoked {
    serials: HashSet<Serial>,
    /// The names of trusted authorities that are revoked. A chain ends before such an authority, and has only its name.
    issuers: HashSet<Vec<u8>>,
}

impl Revoked {
    /// Adds all lists in `pem`, and counts them. `None` if one is malformed.
    pub fn add_lists(&mut self, pem: &[u8]) -> Option<usize> {
        let mut lists = 0;
        for der in CertificateRevocationListDer::pem_slice_iter(pem) {
            let der = der.ok()?;
            let (_, list) = x509_parser::parse_x509_crl(&der).ok()?;
            let numbers = list.iter_revoked_certificates().map(|entry| entry.serial().to_bytes_be());
            self.serials.extend(numbers.map(|number| Serial { issuer: list.issuer().as_raw().to_vec(), number }));
            lists += 1;
        }
        Some(lists)
    }

    /// Notes which of the trusted `authorities` are revoked, themselves or through one above them.
    pub fn add_issuers(&mut self, authorities: &[CertificateDer<'_>]) {
        let parsed = authorities.iter().filter_map(|der| x509_parser::parse_x509_certificate(der).ok());
        let mut left = Vec::from_iter(parsed.map(|(_, it)| (Serial::of(&it), it.subject().as_raw().to_vec())));
        while let Some(at) = left.iter().position(|(serial, _)| self.has(serial)) {
            self.issuers.insert(left.swap_remove(at).1);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.serials.is_empty()
    }

    fn has(&self, serial: &Serial) -> bool {
        self.serials.contains(serial) || self.issuers.contains(&serial.issuer)
    }

    pub fn has_any(&self, serials: &[Serial]) -> bool {
        serials.iter().any(|serial| self.has(serial))
    }
}
