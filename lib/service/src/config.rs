//! A service's options come from its flags, else from the environment, else from one TOML file whose keys are the flags'
//! names. So each option is declared once, and is checked in one way wherever it comes from.

use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail};
use clap::{Arg, ArgAction, ArgMatches, Command, Parser, ValueHint, parser::ValueSource};
use serde::de::DeserializeOwned;
use toml::{Table, Value};

/// The file that `serve --config` names, for the tables in it that are no flags.
#[derive(Default)]
pub struct File {
    path: PathBuf,
    text: String,
}

impl File {
    /// Reads the whole file as a `T`, which may pass over the keys that are flags.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(self.text.trim_start_matches('\u{feff}')).map_err(|why| {
            let before = why.span().and_then(|span| self.text.get(..span.start)).unwrap_or_default();
            anyhow!("{}, line {}: {}", self.path.display(), before.matches('\n').count() + 1, why.message())
        })
    }

    /// A path in the file is relative to the file.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        self.path.parent().unwrap_or(Path::new("")).join(path)
    }

    /// The words that give `arg` this `value` on a command line.
    fn words(&self, arg: &Arg, value: &Value) -> Result<Vec<OsString>> {
        let flag = arg.get_long().map(|name| format!("--{name}"));
        let text: OsString = match (value, arg.get_action()) {
            (Value::Boolean(is_set), ArgAction::SetTrue) => {
                return Ok(flag.filter(|_| *is_set).iter().map(Into::into).collect());
            }
            (_, ArgAction::SetTrue) => bail!("write true or false"),
            (Value::Array(items), ArgAction::Append) => {
                return items
                    .iter()
                    .map(|item| self.words(arg, item))
                    .collect::<Result<Vec<_>>>()
                    .map(|all| all.concat());
            }
            (Value::String(path), _) if arg.get_value_hint() == ValueHint::AnyPath => {
                self.resolve(path.as_ref()).into()
            }
            (Value::String(text), _) => text.into(),
            (Value::Integer(number), _) => number.to_string().into(),
            _ => bail!("write one value, as text or a whole number"),
        };
        let mut word = OsString::from(flag.map(|flag| flag + "=").unwrap_or_default());
        word.push(text);
        Ok(vec![word])
    }

    /// What the file adds to the options that were `given`.
    fn arguments(&self, serve: &Command, given: &ArgMatches, tables: &[&str]) -> Result<Vec<OsString>> {
        let (mut words, shown) = (Vec::new(), self.path.display());
        let options = || serve.get_arguments().filter(|arg| arg.get_id() != "config");
        let key_of = |arg: &Arg| arg.get_long().unwrap_or(arg.get_id().as_str()).to_owned();
        for (key, value) in self.parse::<Table>()?.iter().filter(|(key, _)| !tables.contains(&key.as_str())) {
            let Some(arg) = options().find(|arg| key_of(arg) == *key) else {
                let known: Vec<String> =
                    options().map(key_of).chain(tables.iter().map(|it| format!("[{it}]"))).collect();
                bail!("{shown}: the key `{key}` is not known; there are {}", known.join(", "));
            };
            let stated = self.words(arg, value).with_context(|| format!("{shown}: {key}"))?;
            let alone = Command::new("").no_binary_name(true).arg(bare(arg)).try_get_matches_from(&stated);
            alone.map_err(|why| anyhow!("{shown}: {}", first_line(&why)))?;
            if given.value_source(arg.get_id().as_str()).is_none_or(|source| source == ValueSource::DefaultValue) {
                words.extend(stated);
            }
        }
        Ok(words)
    }
}

/// `arg` without its ties to others.
fn bare(arg: &Arg) -> Arg {
    let bare = Arg::new(arg.get_id()).action(arg.get_action().clone()).value_parser(arg.get_value_parser().clone());
    arg.get_long().into_iter().fold(bare, |bare, name| bare.long(name.to_owned()))
}

fn first_line(error: &clap::Error) -> String {
    error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: ").to_owned()
}

/// The program's commands. Each option of `serve` has a variable, such as `COUNTERFOIL_LEDGER_LISTEN`.
pub fn command<C: Parser>() -> Command {
    let prefix = C::command().get_name().to_owned();
    let with_variable = |arg: Arg| {
        let name = format!("{prefix}-{}", arg.get_long().unwrap_or(arg.get_id().as_str()));
        let arg = if matches!(arg.get_action(), ArgAction::Append) { arg.value_delimiter(',') } else { arg };
        if arg.get_env().is_some() { arg } else { arg.env(name.to_uppercase().replace('-', "_")) }
    };
    let config = Arg::new("config").long("config").value_name("FILE").value_parser(clap::value_parser!(PathBuf));
    let config = config.help("A TOML file with these options under the same names. Flags and variables win over it");
    C::command().mut_subcommand("serve", |serve| serve.arg(config).mut_args(with_variable))
}

/// Reads the command line. The file may have `tables` besides the options.
pub fn parse<C: Parser>(tables: &[&str]) -> Result<(C, File)> {
    let (mut words, mut file, command) = (std::env::args_os().collect::<Vec<_>>(), File::default(), command::<C>());
    let first = command.clone().ignore_errors(true).try_get_matches().unwrap_or_default();
    if let Some(("serve", given)) = first.subcommand()
        && let (Some(path), Some(serve)) = (given.get_one::<PathBuf>("config"), command.find_subcommand("serve"))
    {
        let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
        file = File { path: std::path::absolute(path)?, text };
        words.extend(file.arguments(serve, given, tables)?);
    }
    Ok((C::from_arg_matches(&command.get_matches_from(words))?, file))
}
