//! `prices`: what models' tokens count as, in money.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Result, ensure};
use counterfoil::Error;
use counterfoil_proto::{
    event::{Price, Prices},
    ledger::SetPricesRequest,
};
use counterfoil_traces::scopes::prices_from_toml;

use crate::{
    Exit, input,
    options::Options,
    output::{self, ListArgs, json_line, plain, table},
    person::Person,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Put the prices of a file in the place of those in force
    #[command(after_help = "Example:\n  counterfoil prices set examples/limits/prices.toml")]
    Set {
        /// TOML with a table for each model's name or pattern, or - for standard input
        file: PathBuf,
        #[command(flatten)]
        order: Order,
    },
    /// Print the prices that are in force
    #[command(after_help = "Example:\n  counterfoil prices show --json")]
    Show(ListArgs),
    /// Remove all prices, so that tokens no longer count as money
    #[command(after_help = "Example:\n  counterfoil prices clear --reason 'billed by the gateway'")]
    Clear(Order),
}

#[derive(clap::Args)]
pub struct Order {
    /// Why. It is recorded as content
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    person: Person,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(command: Command, options: &Options) -> Result<Exit> {
    match command {
        Command::Set { file, order } => {
            let items = input::settings(&file, prices_from_toml)?;
            ensure!(!items.is_empty(), "{} holds no price; `prices clear` removes them all", file.display());
            set(items, order, options).await
        }
        Command::Clear(order) => set(Vec::new(), order, options).await,
        Command::Show(args) => show(args, options).await,
    }
}

async fn set(items: Vec<Price>, Order { reason, person, json }: Order, options: &Options) -> Result<Exit> {
    let request = SetPricesRequest { items, by: person.id(options), reason: reason.unwrap_or_default() };
    let response = options.ledger().await?.rpc().set_prices(request).await.map_err(Error::from)?.into_inner();
    let mut out = output::stdout();
    if json {
        json_line(&mut out, &response)?;
    } else {
        describe(&mut out, &response.prices.unwrap_or_default())?;
        if response.unchanged {
            writeln!(out, "\nNothing has changed.")?;
        }
    }
    out.flush()?;
    Ok(Exit::Fine)
}

async fn show(args: ListArgs, options: &Options) -> Result<Exit> {
    let (prices, mut out) = (options.ledger().await?.limits().await?.prices, output::stdout());
    if args.json {
        prices.iter().try_for_each(|prices| json_line(&mut out, prices))?;
    } else {
        describe(&mut out, &prices.unwrap_or_default())?;
    }
    out.flush()?;
    Ok(Exit::Fine)
}

fn describe(out: &mut impl Write, Prices { version, by, time, items }: &Prices) -> io::Result<()> {
    if *version > 0 {
        writeln!(
            out,
            "Version {version} of the prices is in force. {} set it at {}.\n",
            plain(by),
            output::moment(*time)
        )?;
    }
    if items.is_empty() {
        return writeln!(out, "No model has a price.");
    }
    let row = |price: &Price| {
        let [input, output] = [&price.input, &price.output].map(|money| output::money(money.as_slice()));
        [price.model.clone(), input, output]
    };
    table(out, ["MODEL", "A MILLION TOKENS IN", "A MILLION OUT"], items.iter().map(row))
}
