//! `counterfoil-witness`: keeps the hashes of a ledger's goals, cosigns its checkpoints and serves its proofs.

use std::{path::PathBuf, process::ExitCode};

use clap::Parser;
use counterfoil_service::{KeyPlace, LogFormat, Machine, config, log};
use counterfoil_witness::{KeyType, Keys, Options, backup, init, rekey, serve};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A witness for Counterfoil ledgers and other transparency logs. It sees hashes, and nothing of what was said.
#[derive(Parser)]
#[command(
    version,
    after_help = "Examples:\n  counterfoil-witness init witness --name witness.example.org\n  \
    counterfoil-witness serve witness --ledger VKEY"
)]
enum Command {
    /// Make a witness's directory and keys, and print the two public keys: NAME, then NAME/goals. Run again, it changes nothing
    #[command(after_help = "Example:\n  counterfoil-witness init witness --name witness.example.org")]
    Init {
        /// A new or empty directory, or one that this command has set up
        dir: PathBuf,
        /// The witness's name, such as witness.example.org
        #[arg(long)]
        name: String,
        /// The algorithm of both keys
        #[arg(long, value_name = "TYPE", value_enum, default_value_t)]
        key_type: KeyType,
        #[command(flatten)]
        place: KeyPlace,
    },
    /// Print the two public keys again
    #[command(after_help = "Example:\n  counterfoil-witness keys witness")]
    Keys {
        /// The witness's directory
        dir: PathBuf,
    },
    /// Cosign checkpoints and serve proofs
    #[command(after_help = "Example:\n  counterfoil-witness serve witness --ledger VKEY")]
    Serve(Box<Options>),
    /// Copy the directory, even while it is served. The copy holds the private keys, unless they are in an HSM
    #[command(after_help = "Example:\n  counterfoil-witness backup witness witness-copy")]
    Backup {
        /// The witness's directory
        dir: PathBuf,
        /// A new or empty directory
        copy: PathBuf,
    },
    /// Replace both keys for good, and print the new public ones. Every policy must then be changed
    #[command(after_help = "Example:\n  counterfoil-witness rekey witness")]
    Rekey {
        /// The witness's directory
        dir: PathBuf,
        /// The algorithm of both keys [default: that of the present ones]
        #[arg(long, value_name = "TYPE")]
        key_type: Option<KeyType>,
        #[command(flatten)]
        place: KeyPlace,
    },
    /// Print the script by which a shell completes these commands
    #[command(after_help = "Example:\n  counterfoil-witness completions bash > counterfoil-witness.bash")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    counterfoil_service::run(|| {
        let (command, _) = config::parse::<Command>(&[])?;
        log(if let Command::Serve(options) = &command { options.network.log_format } else { Some(LogFormat::Text) });
        match command {
            Command::Init { dir, name, key_type, place } => {
                print!("{}", init(&Machine::local(), &dir, &name, key_type, &place)?)
            }
            Command::Keys { dir } => print!("{}", Keys::read(&Machine::local(), &dir)?),
            Command::Serve(options) => serve(*options)?,
            Command::Completions { shell } => counterfoil_service::completions::<Command>(shell),
            Command::Backup { dir, copy } => backup(&dir, &copy)?,
            Command::Rekey { dir, key_type, place } => print!("{}", rekey(&Machine::local(), &dir, key_type, &place)?),
        }
        Ok(ExitCode::SUCCESS)
    })
}
