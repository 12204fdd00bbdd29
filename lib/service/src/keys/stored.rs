//! The lines of the file `keys`, and making new ones.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use counterfoil_forest::Disk;
use counterfoil_tlog::{KeyKind, SignerKey, VerifierKey};

use super::{
    pkcs11::{self, TokenKey},
    uri::Uri,
};
use crate::Machine;

/// A private key, or a public key and the place of its private half. It has no `Display` or `Debug`, so it cannot slip into a log.
#[derive(Clone)]
pub struct StoredKey(pub(super) Place);

#[derive(Clone)]
pub(super) enum Place {
    File(SignerKey),
    Token(TokenKey),
}

impl StoredKey {
    /// Reads a file `keys`.
    pub fn read_all(disk: &dyn Disk, file: &Path) -> Result<Vec<Self>> {
        let read = || {
            let text = String::from_utf8(disk.read(file)?.context("there is no such file")?)?;
            let lines = text.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty());
            lines
                .map(|(line, number)| Self::parse(line).with_context(|| format!("line {number}")))
                .collect::<Result<_>>()
        };
        read().with_context(|| format!("cannot read the keys in {}", file.display()))
    }

    fn parse(line: &str) -> Result<Self> {
        Ok(Self(match line.split_once(' ') {
            None => Place::File(SignerKey::parse(line)?),
            Some((vkey, uri)) => Place::Token(TokenKey { verifier: vkey.parse()?, uri: uri.parse()? }),
        }))
    }

    pub(crate) fn line(&self) -> String {
        match &self.0 {
            Place::File(key) => format!("{}\n", key.expose()),
            Place::Token(TokenKey { verifier, uri }) => format!("{verifier} {uri}\n"),
        }
    }

    /// The public half.
    pub fn verifier(&self) -> &VerifierKey {
        match &self.0 {
            Place::File(key) => key.verifier(),
            Place::Token(key) => &key.verifier,
        }
    }

    /// Says that the key has left the file, if it lives on in an HSM. Other machines may still sign with it there.
    pub fn note_removal(&self) {
        if let Some(TokenKey { uri, .. }) = self.in_token() {
            tracing::warn!(key = %uri, "the old key is still in its HSM; destroy it there once nothing uses it");
        }
    }

    pub(super) fn in_token(&self) -> Option<&TokenKey> {
        if let Place::Token(key) = &self.0 { Some(key) } else { None }
    }
}

/// Two are equal if they are the same key in the same place.
impl PartialEq for StoredKey {
    fn eq(&self, other: &Self) -> bool {
        self.verifier() == other.verifier() && self.in_token().map(|it| &it.uri) == other.in_token().map(|it| &it.uri)
    }
}

/// Where new keys are made.
#[derive(Default, clap::Args)]
pub struct KeyPlace {
    /// Make the key inside an HSM, which it never leaves: 'pkcs11:token=LABEL?module-path=LIBRARY&pin-source=FILE'. A key that
    /// follows one in an HSM is made there too
    // It is parsed later, since clap would quote a URI that has a PIN in it.
    #[arg(long, value_name = "URI")]
    pkcs11: Option<String>,
    /// Keep the key in the directory, even if the one before it is in an HSM
    #[arg(long, conflicts_with = "pkcs11")]
    no_pkcs11: bool,
}

impl KeyPlace {
    /// Fails, and says why, unless a first key that is made here would lie where `key` does.
    pub fn check(&self, key: &StoredKey) -> Result<()> {
        let found = key.in_token().map(|key| Uri { id: Vec::new(), ..key.uri.clone() });
        match (found, self.pkcs11.as_deref().map(str::parse::<Uri>).transpose()?) {
            (None, Some(_)) => bail!("its key is in the directory, and not in an HSM"),
            (Some(found), None) => bail!("its key is in the HSM {found}, and not in the directory"),
            (Some(found), Some(given)) if given != found => bail!("its key is in the HSM {found}, and not in {given}"),
            _ => Ok(()),
        }
    }

    /// Makes a key for the data `directory`, to follow the `former` one if there is any.
    pub fn generate(
        &self,
        machine: &Machine,
        directory: &Path,
        former: Option<&StoredKey>,
        name: &str,
        kind: KeyKind,
    ) -> Result<StoredKey> {
        let token: Uri = match (&self.pkcs11, former.and_then(StoredKey::in_token)) {
            (Some(given), _) => {
                let token: Uri = given.parse()?;
                ensure!(
                    token.id.is_empty(),
                    "the PKCS#11 URI must name only a token, since a new key is made in it; leave out `id`"
                );
                token
            }
            (None, Some(former)) if !self.no_pkcs11 => former.uri.clone(),
            (None, _) => return Ok(StoredKey(Place::File(SignerKey::from_seed(name, kind, &machine.random())?))),
        };
        ensure!(
            kind != KeyKind::MlDsa44,
            "only Ed25519 keys can be made through PKCS#11; give --no-pkcs11 to keep this one in the directory"
        );
        token.check_pin_is_outside(directory)?;
        let uri = Uri { id: machine.random::<16>().into(), ..token };
        Ok(StoredKey(Place::Token(pkcs11::generate(uri, name, kind)?)))
    }
}
