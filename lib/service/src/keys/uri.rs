//! RFC 7512: the URI that names a PKCS#11 token, or a key in it. No message quotes one, since a PIN may have been put in it.

use std::{
    fmt,
    path::{Path, PathBuf},
    str::FromStr,
};

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

const FORM: &str = "pkcs11:token=LABEL?module-path=LIBRARY&pin-source=FILE";
const IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
const IN_QUERY: &AsciiSet = &IN_PATH.remove(b'/');

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Uri {
    /// The token's label.
    pub token: String,
    /// Its serial number, or empty for any.
    pub serial: String,
    /// The key's `CKA_ID`, or empty for no key.
    pub id: Vec<u8>,
    pub module: PathBuf,
    pub pin_file: PathBuf,
}

impl Uri {
    /// The same path for every link to one module.
    pub fn real_module(&self) -> PathBuf {
        self.module.canonicalize().unwrap_or_else(|_| self.module.clone())
    }

    pub fn check_pin_is_outside(&self, directory: &Path) -> Result<()> {
        let is_inside = |path: &Path| {
            path.canonicalize().is_ok_and(|path| directory.canonicalize().is_ok_and(|it| path.starts_with(it)))
        };
        ensure!(
            !self.pin_file.ancestors().any(is_inside),
            "the PIN's file {} lies in the service's directory, so every backup would have it; move it out",
            self.pin_file.display()
        );
        Ok(())
    }
}

impl FromStr for Uri {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let expected = || format!("a PKCS#11 URI has the form {FORM}");
        // Before it is taken apart, since a wrong separator would make the PIN part of a value that a message quotes.
        ensure!(
            !text.contains("pin-value"),
            "others could read a PIN in the PKCS#11 URI; put it in a file, and name that with pin-source"
        );
        let rest = text.strip_prefix("pkcs11:").with_context(expected)?;
        let ((path, query), mut uri) = (rest.split_once('?').unwrap_or((rest, "")), Self::default());
        for attribute in path.split(';').chain(query.split('&')).filter(|it| !it.is_empty()) {
            let (name, value) = attribute.split_once('=').with_context(expected)?;
            let value = Vec::from_iter(percent_decode_str(value));
            let text = || str::from_utf8(&value).with_context(|| format!("the PKCS#11 URI's `{name}` is not UTF-8"));
            match name {
                "token" => uri.token = text()?.into(),
                "serial" => uri.serial = text()?.into(),
                "id" => uri.id = value,
                "module-path" => uri.module = text()?.into(),
                "pin-source" => uri.pin_file = text()?.trim_start_matches("file://").trim_start_matches("file:").into(),
                // Tools print these beside the label and the serial number, which already name one token.
                "model" | "manufacturer" => (),
                _ => {
                    bail!("the PKCS#11 URI has `{name:.40}`; only token, serial, module-path and pin-source are known")
                }
            }
        }
        ensure!(
            !uri.token.is_empty() && uri.module.is_absolute() && uri.pin_file.is_absolute(),
            "{}, with absolute paths",
            expected()
        );
        Ok(uri)
    }
}

impl fmt::Display for Uri {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pkcs11:token={}", percent_encode(self.token.as_bytes(), IN_PATH))?;
        if !self.serial.is_empty() {
            write!(f, ";serial={}", percent_encode(self.serial.as_bytes(), IN_PATH))?;
        }
        if !self.id.is_empty() {
            f.write_str(";id=")?;
            self.id.iter().try_for_each(|byte| write!(f, "%{byte:02x}"))?;
        }
        let [module, pin_file] =
            [&self.module, &self.pin_file].map(|path| percent_encode(path.as_os_str().as_encoded_bytes(), IN_QUERY));
        write!(f, "?module-path={module}&pin-source=file:{pin_file}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uri_survives_its_text_form() {
        let uri: Uri = "pkcs11:serial=7;token=my%20token%3B;id=%00a?pin-source=file:///a%26b/pin&module-path=/lib/m.so"
            .parse()
            .unwrap();
        assert_eq!((&*uri.token, &*uri.id, uri.pin_file.as_path()), ("my token;", &b"\0a"[..], Path::new("/a&b/pin")));
        assert_eq!(uri.to_string().parse::<Uri>().unwrap(), uri);
    }

    #[test]
    fn a_bad_uri_is_explained_and_never_quoted() {
        for (text, expected) in [
            ("pkcs11:token=t?module-path=/m.so&pin-value=31415", "name that with pin-source"),
            ("pkcs11:token=t?module-path=/m.so&pin-source=/pin;pin-value=31415", "name that with pin-source"),
            ("pkcs11:token=t?module-path=/m.so&pin=31415", "has `pin`"),
            ("pkcs11:token=t?module-path=/m.so&pin-source=31415", "absolute paths"),
            ("pkcs11:token=t?31415", "has the form"),
            ("31415", "has the form"),
        ] {
            let message = format!("{:#}", text.parse::<Uri>().unwrap_err());
            assert!(message.contains(expected) && !message.contains("31415"), "{message}");
        }
    }
}
