//! The calls to a PKCS#11 module: find a token, log in, make an Ed25519 key, and sign with one.

use std::{path::Path, time::SystemTime};

use anyhow::{Context, Result, anyhow, bail, ensure};
use counterfoil_tlog::{Hash, KeyKind, Note, Signature, VerifierKey};
use cryptoki::{
    context::{CInitializeArgs, CInitializeFlags, Pkcs11},
    error::{Error, RvError},
    mechanism::{
        Mechanism,
        eddsa::{EddsaParams, EddsaSignatureScheme},
    },
    object::{Attribute, AttributeType, ObjectClass, ObjectHandle},
    session::{Session, UserType},
    slot::Slot,
    types::AuthPin,
};

use super::uri::Uri;

/// The curve's object identifier, 1.3.101.112, in DER.
const ED25519: [u8; 5] = [6, 3, 43, 101, 112];
/// What a key signs to show that it can. It is no checkpoint, and its signature goes nowhere.
const PROBE: &str = "counterfoil/probe/v1\n";

/// A key whose private half is in a token.
#[derive(Clone)]
pub(super) struct TokenKey {
    pub verifier: VerifierKey,
    pub uri: Uri,
}

/// A loaded module, with a session for each key that it has signed with since the last failure.
pub(super) struct Module {
    library: Pkcs11,
    is_initialized: bool,
    sessions: Vec<(VerifierKey, Session, ObjectHandle)>,
    /// The hash of each token's label with a PIN that it refused, and when that PIN's file was written. A token locks itself after
    /// a few, so none is tried again until its file is.
    refused_pins: Vec<(Hash, Option<SystemTime>)>,
}

/// The crate's own messages quote whole paragraphs of the specification.
fn brief(error: Error) -> anyhow::Error {
    match error {
        Error::Pkcs11(code, function) => anyhow!("C_{function:?} failed with {code:?}"),
        other => anyhow!("{other}"),
    }
}

impl Module {
    pub fn load(path: &Path) -> Result<Self> {
        let library = Pkcs11::new(path).map_err(brief);
        let library = library.with_context(|| format!("cannot load the PKCS#11 module {}", path.display()))?;
        Ok(Self { library, is_initialized: false, sessions: Vec::new(), refused_pins: Vec::new() })
    }

    /// A failure is followed by one try from the start, since an HSM may have ended an idle session or been restarted.
    pub fn sign(&mut self, key: &TokenKey, text: &str, time: u64) -> Result<Signature> {
        let was_connected = self.is_initialized;
        let mut attempt = || self.sign_once(key, text, time).inspect_err(|_| self.reset());
        let signed = attempt().or_else(|error| if was_connected { attempt() } else { Err(error) });
        signed.with_context(|| format!("cannot sign as {} with the token {:?}", key.verifier.name(), key.uri.token))
    }

    pub fn probe(&mut self, key: &TokenKey) -> Result<()> {
        self.sign(key, PROBE, 0).map(drop)
    }

    fn sign_once(&mut self, TokenKey { verifier, uri }: &TokenKey, text: &str, time: u64) -> Result<Signature> {
        let known = self.sessions.iter().position(|(key, ..)| key == verifier);
        let at = known.unwrap_or(self.sessions.len());
        if known.is_none() {
            let session = self.log_in(uri, Pkcs11::open_ro_session)?;
            let found =
                session.find_objects(&[Attribute::Class(ObjectClass::PRIVATE_KEY), Attribute::Id(uri.id.clone())]);
            let [private] = found.map_err(brief)?[..] else { bail!("it has no private key {uri}, or several") };
            self.sessions.push((verifier.clone(), session, private));
        }
        let (_, session, private) = &self.sessions[at];
        let mechanism = Mechanism::Eddsa(EddsaParams::new(EddsaSignatureScheme::Pure));
        let signed = session.sign(&mechanism, *private, &verifier.message(text, time)?).map_err(brief)?;
        // A faulty Ed25519 signature beside a good one gives the key away, so none leaves unchecked.
        let signature = verifier.signature(time, &signed);
        let note = Note { text: text.into(), signatures: vec![signature.clone()] };
        ensure!(verifier.check(&note).is_ok(), "its signature does not verify under the public key in the file `keys`");
        Ok(signature)
    }

    fn log_in(&mut self, uri: &Uri, open: fn(&Pkcs11, Slot) -> Result<Session, Error>) -> Result<Session> {
        if !self.is_initialized {
            self.library.initialize(CInitializeArgs::new(CInitializeFlags::OS_LOCKING_OK)).map_err(brief)?;
            self.is_initialized = true;
        }
        let slots = self.library.get_slots_with_token().map_err(brief)?;
        let tokens = slots.into_iter().filter_map(|slot| Some((slot, self.library.get_token_info(slot).ok()?)));
        let mut named = tokens
            .filter(|(_, it)| it.label() == uri.token && (uri.serial.is_empty() || it.serial_number() == uri.serial));
        let (slot, token) = named.next().context("the module has no such token")?;
        ensure!(named.next().is_none(), "several tokens have that label; add `;serial=NUMBER` to it in the URI");
        ensure!(
            !token.user_pin_final_try(),
            "one more wrong PIN would lock it, so none is tried; log in once with the HSM's own tools"
        );

        let file = uri.pin_file.display();
        let pin =
            counterfoil_text::read_settings(&uri.pin_file).with_context(|| format!("cannot read the PIN in {file}"))?;
        let pin = pin.trim_end_matches(['\r', '\n']);
        ensure!(!pin.is_empty(), "the PIN's file {file} is empty");
        let written = uri.pin_file.metadata().and_then(|file| file.modified()).ok();
        let attempt = (Hash::of(&[uri.token.as_bytes(), b"\n", pin.as_bytes()]), written);
        let session = open(&self.library, slot).map_err(brief)?;
        if !self.refused_pins.contains(&attempt) {
            match session.login(UserType::User, Some(&AuthPin::from(pin))) {
                Ok(()) | Err(Error::Pkcs11(RvError::UserAlreadyLoggedIn, _)) => return Ok(session),
                Err(Error::Pkcs11(RvError::PinIncorrect | RvError::PinLenRange, _)) => self.refused_pins.push(attempt),
                Err(error) => return Err(brief(error)),
            }
        }
        bail!("it refuses the PIN in {file}; that is tried again once the file is written or touched")
    }

    /// Many modules notice a token that has come back only when they are initialized again.
    fn reset(&mut self) {
        self.sessions.clear();
        if std::mem::take(&mut self.is_initialized) {
            drop(self.library.clone().finalize());
        }
    }

    /// Returns the public key.
    fn generate(&mut self, uri: &Uri, label: &str) -> Result<[u8; 32]> {
        let session = self.log_in(uri, Pkcs11::open_rw_session)?;
        let named = [Attribute::Token(true), Attribute::Id(uri.id.clone()), Attribute::Label(label.into())];
        let public = [Attribute::Private(false), Attribute::Verify(true), Attribute::EcParams(ED25519.into())];
        let private = [
            Attribute::Private(true),
            Attribute::Sign(true),
            Attribute::Sensitive(true),
            Attribute::Extractable(false),
        ];
        let (public, private) = ([&named[..], &public].concat(), [&named[..], &private].concat());
        let (public, _) =
            session.generate_key_pair(&Mechanism::EccEdwardsKeyPairGen, &public, &private).map_err(brief)?;
        // Modules differ in whether they wrap the point in an OCTET STRING.
        match &session.get_attributes(public, &[AttributeType::EcPoint]).map_err(brief)?[..] {
            [Attribute::EcPoint(point)] => point.last_chunk().copied(),
            _ => None,
        }
        .context("it does not give out the public key")
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        self.reset();
    }
}

/// Has the token make a key that cannot be read or exported, with the id in `uri`.
pub(super) fn generate(uri: Uri, name: &str, kind: KeyKind) -> Result<TokenKey> {
    let mut module = Module::load(&uri.module)?;
    let public = module
        .generate(&uri, name)
        .with_context(|| format!("cannot make an Ed25519 key in the token {:?}", uri.token))?;
    let key = TokenKey { verifier: VerifierKey::new(name, kind, &public)?, uri };
    module.probe(&key).map(|()| key)
}
