//! `counterfoil-ledger`: records agents' handovers and tool calls, and has witnesses cosign them.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::{Parser, Subcommand};
use counterfoil_ledger::{Checked, Grant, InitOptions, Options, Reached};
use counterfoil_service::{KeyPlace, LogFormat, Machine, config, log};
use counterfoil_tlog::VerifierKey;
use indicatif::{ProgressBar, ProgressStyle};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// An append-only ledger of agents' handovers and tool calls.
#[derive(Parser)]
#[command(
    version,
    after_help = "Examples:\n  counterfoil-ledger init ledger --origin ledger.example.com/prod\n  \
    counterfoil-ledger serve ledger --policy policy"
)]
enum Command {
    /// Make a ledger's directory and key, and print the public key. Run again, it changes nothing
    #[command(after_help = "Example:\n  counterfoil-ledger init ledger --origin ledger.example.com/prod")]
    Init {
        /// A new or empty directory, or one that this command has set up
        dir: PathBuf,
        /// The ledger's name for good, such as ledger.example.com/prod
        #[arg(long, value_name = "NAME")]
        origin: String,
        #[command(flatten)]
        options: InitOptions,
    },
    /// Print the public keys again
    #[command(after_help = "Example:\n  counterfoil-ledger keys ledger")]
    Keys {
        /// The ledger's directory
        dir: PathBuf,
    },
    /// Accept events and answer questions
    #[command(
        after_help = "Examples:\n  counterfoil-ledger serve ledger --policy policy\n  counterfoil-ledger serve ledger --policy policy --bucket s3://evidence/prod"
    )]
    Serve(Box<Options>),
    /// Make, list, revoke and accept API tokens. The ledger may be running, and needs one from every caller once there is any
    #[command(subcommand)]
    #[command(after_help = "Example:\n  counterfoil-ledger token list ledger")]
    Token(Token),
    /// Rebuild every hash from the stored records, and name any damage. The directory must not be being served
    #[command(after_help = "Example:\n  counterfoil-ledger check ledger-copy")]
    Check {
        /// The ledger's directory, or a backup of it
        dir: PathBuf,
    },
    /// Pack and compress all events now, and free their place in the journal. The ledger may be running
    #[command(after_help = "Example:\n  counterfoil-ledger compact ledger")]
    Compact {
        /// The ledger's directory. With a bucket, that of the one that leads
        dir: PathBuf,
    },
    /// Copy a ledger off its bucket, into a directory that is served without one. The bucket is only read
    #[command(after_help = "Example:\n  counterfoil-ledger download ledger ledger-copy --bucket s3://evidence/prod")]
    Download {
        /// A directory with the ledger's keys
        dir: PathBuf,
        /// A new or empty directory
        copy: PathBuf,
        /// The bucket, as `serve` takes it
        #[arg(long, value_name = "URL")]
        bucket: url::Url,
    },
    /// Copy the directory, even while it is served. The copy holds all content, and the private keys unless they are in an HSM
    #[command(after_help = "Example:\n  counterfoil-ledger backup ledger ledger-copy")]
    Backup {
        /// The ledger's directory
        dir: PathBuf,
        /// A new or empty directory
        copy: PathBuf,
    },
    /// Add a new key, and print it. The ledger signs with the old one too until that is retired
    #[command(after_help = "Example:\n  counterfoil-ledger rotate ledger")]
    Rotate {
        /// The ledger's directory
        dir: PathBuf,
        #[command(flatten)]
        place: KeyPlace,
    },
    /// Stop signing with a key, and delete it unless it is in an HSM
    #[command(after_help = "Example:\n  counterfoil-ledger retire ledger VKEY")]
    Retire {
        /// The ledger's directory
        dir: PathBuf,
        /// The public key
        #[arg(value_name = "VKEY")]
        key: VerifierKey,
    },
    /// Print the script by which a shell completes these commands
    #[command(after_help = "Example:\n  counterfoil-ledger completions bash > counterfoil-ledger.bash")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Subcommand)]
enum Token {
    /// Print a new token, once. The ledger keeps only its hash
    #[command(
        after_help = "Example:\n  counterfoil-ledger token create ledger --name collector --role writer --agent '*'"
    )]
    Create {
        /// The ledger's directory
        dir: PathBuf,
        #[command(flatten)]
        grant: Grant,
        /// How long it lasts, such as 90d [default: until it is revoked]
        #[arg(long, value_name = "DURATION", value_parser = counterfoil_proto::time::parse_duration)]
        expires: Option<std::time::Duration>,
    },
    /// Print what each token may do, as JSON Lines
    #[command(after_help = "Example:\n  counterfoil-ledger token list ledger")]
    List {
        /// The ledger's directory
        dir: PathBuf,
    },
    /// End a token for good. With a bucket, this exits with 1 unless the revocation has reached that
    #[command(after_help = "Example:\n  counterfoil-ledger token revoke ledger collector")]
    Revoke {
        /// The ledger's directory
        dir: PathBuf,
        /// The token's name
        name: String,
    },
    /// Say that tokens which a restore has suspended, or which only this machine has, are still good
    #[command(after_help = "Example:\n  counterfoil-ledger token accept ledger collector metrics")]
    Accept {
        /// The ledger's directory
        dir: PathBuf,
        /// The tokens' names
        #[arg(value_name = "NAME", required_unless_present = "all")]
        names: Vec<String>,
        /// All of them, even any that was revoked after the backup was made
        #[arg(long, conflicts_with = "names")]
        all: bool,
    },
}

fn main() -> ExitCode {
    counterfoil_service::run(|| {
        let (command, file) = config::parse::<Command>(&Options::tables())?;
        log(if let Command::Serve(options) = &command { options.network.log_format } else { Some(LogFormat::Text) });
        match command {
            Command::Init { dir, origin, options } => {
                counterfoil_ledger::init(&Machine::local(), &dir, &origin, &options)?;
                print_keys(&dir)?
            }
            Command::Keys { dir } => print_keys(&dir)?,
            Command::Serve(options) => counterfoil_ledger::serve(&options, &file)?,
            Command::Token(command) => return token(command),
            Command::Completions { shell } => counterfoil_service::completions::<Command>(shell),
            Command::Check { dir } => return check(&dir),
            Command::Compact { dir } => {
                let bar = ProgressBar::new_spinner().with_message("Compacting");
                counterfoil_ledger::compact(&Machine::local(), &dir, &bar).inspect(|()| bar.finish_and_clear())?;
                println!("The events of {} are in packs, and their place in the journal is free.", dir.display());
            }
            Command::Download { dir, copy, bucket } => {
                let bar = ProgressBar::new_spinner();
                counterfoil_ledger::download(&Machine::local(), &dir, &bucket, &copy, &bar)?;
                bar.finish_and_clear();
                println!("{} has all that the bucket had. Serve it once no ledger writes there.", copy.display());
            }
            Command::Backup { dir, copy } => counterfoil_ledger::backup(&dir, &copy)?,
            Command::Rotate { dir, place } => {
                println!("{}", counterfoil_ledger::rotate(&Machine::local(), &dir, &place)?)
            }
            Command::Retire { dir, key } => counterfoil_ledger::retire(&Machine::local(), &dir, &key)?,
        }
        Ok(ExitCode::SUCCESS)
    })
}

fn print_keys(dir: &Path) -> anyhow::Result<()> {
    counterfoil_ledger::public_keys(&Machine::local(), dir)?.iter().for_each(|key| println!("{key}"));
    Ok(())
}

fn token(command: Token) -> anyhow::Result<ExitCode> {
    match command {
        Token::Create { dir, grant, expires } => {
            let (token, reached) = counterfoil_ledger::create_token(&dir, grant, expires)?;
            println!("{token}");
            warn_unless_shared("token", &dir, reached);
        }
        Token::List { dir } => counterfoil_ledger::list_tokens(&dir)?.iter().for_each(|it| println!("{it}")),
        Token::Revoke { dir, name } => match counterfoil_ledger::revoke_token(&dir, &name)? {
            Reached::Directory => println!("The token {name} is revoked in {}.", dir.display()),
            Reached::Bucket => {
                println!("The revocation of {name} is in the bucket, and holds on every ledger that reaches that.")
            }
            short => {
                warn_unless_shared("revocation", &dir, short);
                return Ok(ExitCode::from(1));
            }
        },
        Token::Accept { dir, names, all } => {
            warn_unless_shared("acceptance", &dir, counterfoil_ledger::accept_tokens(&dir, (!all).then_some(&names))?);
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn warn_unless_shared(change: &str, dir: &Path, reached: Reached) {
    let why = match reached {
        Reached::Directory | Reached::Bucket => return,
        Reached::NotServed => "no ledger serves this directory. Start one, or use the directory of one that runs",
        Reached::NotYet => {
            "the ledger has not managed to store it. It goes on trying, and its log says what stands in the way"
        }
    };
    eprintln!(
        "warning: the {change} holds in {}, but has NOT reached the bucket and the other ledgers: {why}",
        dir.display()
    );
}

fn check(dir: &Path) -> anyhow::Result<ExitCode> {
    let style = ProgressStyle::with_template("{wide_bar} {human_pos} of {human_len} events, {eta} left")?;
    let bar = ProgressBar::no_length().with_style(style);
    let checked =
        counterfoil_ledger::check(&Machine::local(), dir, &bar, |damage| bar.suspend(|| println!("DAMAGED: {damage}")));
    bar.finish_and_clear();
    let Checked { goals, events, remote, damages, checkpoint } = checked?;
    match checkpoint {
        Some(last) if damages == 0 => {
            println!(
                "No damage. Events: {events}. Goals: {goals}. They make the root {} at size {}.",
                last.root, last.size
            );
            if remote > 0 {
                println!(
                    "Of {remote} events only the hashes were checked, since their packs are in the bucket alone. To check \
                     all, check a copy that `download` has made."
                );
            }
            Ok(ExitCode::SUCCESS)
        }
        _ => {
            println!(
                "Damaged places: {damages}. Restore the ledger from a backup; the witnesses still have every hash."
            );
            Ok(ExitCode::from(1))
        }
    }
}
