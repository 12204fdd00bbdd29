//! Who gives an order, and why.

use crate::options::Options;

#[derive(clap::Args)]
pub struct Person {
    /// Who does it, as an opaque id [default: whoever your credential names, or else your user's number]
    #[arg(long = "as", value_name = "PERSON", env = "COUNTERFOIL_PERSON")]
    person: Option<String>,
}

/// The user who runs the program, as an opaque id.
pub fn local_user() -> String {
    format!("uid:{}", rustix::process::getuid().as_raw())
}

impl Person {
    /// A ledger that authenticates knows by itself.
    pub fn id(self, options: &Options) -> String {
        let own = || (!options.has_credential()).then(local_user);
        self.person.or_else(own).unwrap_or_default()
    }
}

#[derive(clap::Args)]
pub struct Order {
    /// Why. It is recorded as content
    #[arg(long, value_name = "TEXT")]
    pub reason: String,
    #[command(flatten)]
    pub person: Person,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}
