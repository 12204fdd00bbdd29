//! The log, on standard error.

use std::io::{IsTerminal, stderr};

use tracing::Level;
use tracing_subscriber::{EnvFilter, filter::filter_fn, fmt, prelude::*};

/// How a service writes its log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    /// A line for people
    Text,
    /// A JSON object on each line
    Json,
}

/// Starts logging as much as `RUST_LOG` says. With no `format`, that is text on a terminal and else JSON.
pub fn log(format: Option<LogFormat>) {
    let (is_terminal, wanted) =
        (stderr().is_terminal(), EnvFilter::builder().with_default_directive(Level::INFO.into()));
    // Libraries' finer levels show headers and bodies, and with them tokens and content.
    let ours = filter_fn(|event| event.target().starts_with("counterfoil") || *event.level() <= Level::ERROR);
    // A log on a full disk must not take the service down.
    let lines = fmt::layer().with_target(false).with_writer(stderr).log_internal_errors(false);
    let lines = match format.map_or(is_terminal, |format| format == LogFormat::Text) {
        true => lines.with_ansi(is_terminal).boxed(),
        false => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(wanted.from_env_lossy()).with(ours).with(lines).init();
}
