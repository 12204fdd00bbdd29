//! Counterfoil's events and the ledger's gRPC API, generated from the .proto files beside this crate.
//!
//! Every type reads and writes protobuf's JSON mapping through serde. It writes field names as the .proto files spell
//! them and enum values in short (`"ok"` for `OUTCOME_OK`), and also reads the standard spellings.

mod disclosure;
mod json;
mod json_size;
mod money;
mod raw;
pub mod time;
mod unread;

mod generated {
    #![allow(clippy::all, missing_docs)]

    pub mod event {
        pub mod v1 {
            include!(concat!(env!("OUT_DIR"), "/counterfoil.event.v1.rs"));
            include!(concat!(env!("OUT_DIR"), "/counterfoil.event.v1.serde.rs"));
        }
    }

    pub mod ledger {
        pub mod v1 {
            include!(concat!(env!("OUT_DIR"), "/counterfoil.ledger.v1.rs"));
            include!(concat!(env!("OUT_DIR"), "/counterfoil.ledger.v1.serde.rs"));
            #[cfg(feature = "grpc")]
            include!(concat!(env!("OUT_DIR"), "/server/counterfoil.ledger.v1.rs"));
        }
    }
}

pub use generated::{event::v1 as event, ledger::v1 as ledger};
pub use json::from_json;
pub use json_size::JsonSize;
pub use pbjson_types::Duration;
pub use raw::{RawAppendRequest, RawAuthorizeRequest};
pub use time::Timestamp;

/// The encoded `FileDescriptorSet` of both packages.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The gRPC metadata by which `Authorize` says that a request was allowed before, and may not go ahead now.
pub const OVERTAKEN: &str = "counterfoil-overtaken";
