//! `keygen`, and reading the key that it makes.

use std::{
    fs::File,
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use counterfoil_tlog::{KeyKind, SignerKey, VerifierKey};

use crate::{Exit, input};

/// With the rest of the public key, a name must fit where an id does.
const NAME_BYTES: usize = 200;

#[derive(clap::Args)]
pub struct Args {
    /// Whose key it is: a service's name, or the id under which a person approves and stops
    name: String,
    /// The file for the private key, which only you can then read. It must not exist
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

pub fn run(Args { name, output }: Args) -> Result<Exit> {
    ensure!(name.len() <= NAME_BYTES, "the name is past the limit of {NAME_BYTES} bytes");
    ensure!(!name.starts_with('#'), "a name may not start with #, which begins a comment in a producers file");
    ensure!(output != Path::new("-"), "a private key is not printed; name a file");
    let key = SignerKey::from_seed(&name, KeyKind::Log, &rand::random())?;
    let write = || {
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&output)?;
        writeln!(file, "{}", key.expose()).and_then(|()| file.sync_all())
    };
    write().with_context(|| format!("cannot write the key to {}", output.display()))?;
    writeln!(std::io::stdout(), "{}", key.verifier())?;
    Ok(Exit::Fine)
}

/// The private key in the file at `path`.
pub fn read(path: &Path) -> Result<SignerKey> {
    input::settings(path, |text| match SignerKey::parse(text.trim()) {
        Ok(key) if key.verifier().kind() == KeyKind::Log && key.verifier().name().len() <= NAME_BYTES => Ok(key),
        _ if text.trim().parse::<VerifierKey>().is_ok() => {
            Err("that is the public key; give the file that `counterfoil keygen` wrote".into())
        }
        _ => Err("it is not a key as `counterfoil keygen` writes one".into()),
    })
}
