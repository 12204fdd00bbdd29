//! Clients for a Counterfoil ledger and witness. The `counterfoil` command is built on them.
//!
//! A runtime uses [`Client`], which records in the background, asks first where it should, and hears of stops:
//!
//! ```no_run
//! use counterfoil::{Client, Context, Credentials, Ledger, event::{Outcome, ToolCall, event::Kind}};
//!
//! # async fn pay() -> String { String::new() }
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let ledger = Ledger::new("http://127.0.0.1:7420", Credentials::default())?;
//! let client = Client::new(ledger, |trouble| eprintln!("{trouble}"));
//! let call = Kind::ToolCall(ToolCall { tool: "bank.transfer".into(), ..ToolCall::default() });
//! let work = client.ask(Context::new("invoice-1001").event(call)).await?;
//! tokio::select! {
//!     result = pay() => work.end(Outcome::Ok, [("result", result)]),
//!     () = work.stopped() => work.end(Outcome::Cancelled, []),
//! }
//! if let Err(events) = client.close(std::time::Duration::from_secs(10)).await {
//!     eprintln!("{} events did not reach the ledger", events.len());
//! }
//! # Ok(()) }
//! ```
//!
//! With [`Safeguards`], a client also signs its events, and holds the ledger to its acknowledgements:
//!
//! ```no_run
//! use counterfoil::{Acks, Client, ClientTls, Credentials, Ledger, Safeguards, Witness, tlog::SignerKey};
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let key = SignerKey::parse(std::fs::read_to_string("desk.key")?.trim())?;
//! let witness = Witness::new("http://127.0.0.1:7421", "ledger.example.org", &ClientTls::default())?;
//! let acks = Acks::open("acks.jsonl", std::fs::read_to_string("policy")?.parse()?, vec![witness])?;
//! let safeguards = Safeguards::default().signing_with(key).keeping(acks);
//! let ledger = Ledger::new("http://127.0.0.1:7420", Credentials::default())?;
//! let ledger = ledger.with_safeguards(safeguards, |trouble| eprintln!("{trouble}"));
//! let client = Client::new(ledger, |trouble| eprintln!("{trouble}"));
//! # Ok(()) }
//! ```
//!
//! [`Ledger`] and [`Witness`] have the calls themselves. Nothing that they fetch is trusted. Verify it with
//! [`tlog::Policy`], and an export or an extract with the command line. For the calls that they lack, such as a person's orders, use
//! the generated client in [`api`].
//!
//! The types in [`event`] and [`api`] are generated from the .proto files, and gain fields and variants. So fill them with
//! `..Default::default()`, and give each `match` a wildcard.

mod client;
mod context;
mod credentials;
mod error;
mod guard;
mod ledger;
#[doc(hidden)]
pub mod local;
mod notices;
mod recorder;
mod route;
#[doc(hidden)]
pub mod safeguards;
#[doc(hidden)]
pub mod spool;
mod trouble;
mod witness;
mod work;

pub use client::{Client, Refused};
pub use context::Context;
pub use counterfoil_proto::{Timestamp, event, ledger as api};
pub use counterfoil_tlog as tlog;
pub use counterfoil_tls::ClientTls;
pub use credentials::Credentials;
pub use error::Error;
pub use guard::FinishError;
pub use ledger::{Ledger, Rpc};
pub use route::Route;
pub use safeguards::{Acks, Safeguards};
pub use trouble::Trouble;
pub use witness::{Witness, WitnessedGoal, WitnessedGoals};
pub use work::Work;
