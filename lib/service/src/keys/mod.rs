//! A service's private keys. Each is in the file `keys`, or in an HSM that this file points to.

mod hsm;
mod pkcs11;
mod stored;
mod uri;

use std::{path::Path, sync::Arc};

use anyhow::Result;
use counterfoil_forest::Error;
use counterfoil_tlog::{Note, Signature, SignerKey, VerifierKey};
use hsm::Hsm;
use pkcs11::TokenKey;
pub use stored::{KeyPlace, StoredKey};

/// A key that is ready to sign, from any thread.
#[derive(Clone)]
pub struct Key {
    verifier: VerifierKey,
    private: Private,
}

#[derive(Clone)]
enum Private {
    Memory(SignerKey),
    Hsm(Arc<Hsm>),
}

impl Key {
    /// Makes the keys of the data `directory` ready, in their order. Each that is in an HSM has signed once when this returns.
    pub fn open_all(directory: &Path, stored: &[StoredKey]) -> Result<Vec<Self>> {
        let in_tokens = Vec::from_iter(stored.iter().filter_map(StoredKey::in_token));
        in_tokens.iter().try_for_each(|key| key.uri.check_pin_is_outside(directory))?;
        // A process can initialize a module only once, so the keys behind it share one.
        let mut modules = Vec::<(_, Arc<Hsm>)>::new();
        let mut connect = |key: &TokenKey| {
            let module = key.uri.real_module();
            if let Some((_, hsm)) = modules.iter().find(|(known, _)| *known == module) {
                return anyhow::Ok(hsm.clone());
            }
            let behind_it = in_tokens.iter().copied().filter(|other| other.uri.real_module() == module);
            let hsm = Arc::new(Hsm::start(&module, behind_it.cloned().collect())?);
            modules.push((module, hsm.clone()));
            Ok(hsm)
        };
        let open = |key: &StoredKey| {
            let private = match &key.0 {
                stored::Place::File(key) => Private::Memory(key.clone()),
                stored::Place::Token(key) => Private::Hsm(connect(key)?),
            };
            Ok(Self { verifier: key.verifier().clone(), private })
        };
        stored.iter().map(open).collect()
    }

    /// The public half.
    pub fn verifier(&self) -> &VerifierKey {
        &self.verifier
    }

    /// Signs `text`, and `time` if the key's signatures have one. It blocks, for up to five seconds if an HSM is slow.
    pub fn sign(&self, text: &str, time: u64) -> Result<Signature, Error> {
        match &self.private {
            Private::Memory(key) => key.try_sign(text, time).map_err(|why| Error::BadRequest(why.to_string())),
            Private::Hsm(hsm) => hsm.sign(&self.verifier, text, time),
        }
    }

    /// Fails while its HSM is known not to sign. It does not block.
    pub fn check(&self) -> Result<(), Error> {
        match &self.private {
            Private::Memory(_) => Ok(()),
            Private::Hsm(hsm) => hsm.check(),
        }
    }
}

impl From<SignerKey> for Key {
    fn from(key: SignerKey) -> Self {
        Self { verifier: key.verifier().clone(), private: Private::Memory(key) }
    }
}

/// Signs with all of a log's keys. Clones share them.
#[derive(Clone)]
pub struct Signer(Arc<[Key]>);

impl Signer {
    /// One that signs with `keys`, in their order.
    pub fn new(keys: Vec<Key>) -> Self {
        Self(keys.into())
    }

    /// `text`, which ends in a newline, with a signature by each key. It blocks as [`Key::sign`] does.
    pub fn sign(&self, text: String) -> Result<Note, Error> {
        Ok(Note { signatures: self.0.iter().map(|key| key.sign(&text, 0)).collect::<Result<_, _>>()?, text })
    }

    /// The public keys.
    pub fn verifiers(&self) -> impl Iterator<Item = &VerifierKey> {
        self.0.iter().map(Key::verifier)
    }

    /// Fails while one of the keys is known not to sign. It does not block.
    pub fn check(&self) -> Result<(), Error> {
        self.0.iter().try_for_each(Key::check)
    }
}
