//! Serving the verifier's page with this witness's keys in it. The page is a file that is built apart, so the witness still links no
//! code that can read an event.

use std::{
    env, fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use tonic::Status;

use crate::witness::Witness;

/// Where the page has room for a policy.
const PLACE: &str = ">@POLICY@<";

/// The page that was `given`, which must be there, or else where it is installed beside this program.
pub fn locate(given: Option<PathBuf>) -> Result<PathBuf> {
    let Some(path) = given else { return Ok(env::current_exe()?.with_file_name("../share/counterfoil/verify.html")) };
    let page = fs::read_to_string(&path).with_context(|| format!("cannot read the verifier {}", path.display()))?;
    ensure!(page.contains(PLACE), "{} is not the page that `make verifier` builds", path.display());
    Ok(path)
}

pub fn page(witness: &Witness, path: &Path) -> Result<String, Status> {
    let page = fs::read_to_string(path).map_err(|why| match why.kind() {
        ErrorKind::NotFound => Status::not_found(
            "this witness has no verifier's page. Its operator can build one with `make verifier`, and name it with --verifier",
        ),
        _ => Status::unavailable(format!("the verifier's page cannot be read: {why}")),
    })?;
    Ok(page.replacen(PLACE, &format!(">{}<", html_escape::encode_text(&witness.policy_for_all())), 1))
}
