//! Goal trees and their root log on RocksDB: hashes only, with proofs. The ledger and the witness both keep one.
//!
//! No row of the forest's own is ever changed or deleted. So a reader needs no snapshot: it takes the size of one checkpoint, and
//! everything below that size stays as it was, whatever is being appended meanwhile.
//!
//! | Table | Key | Value |
//! |---|---|---|
//! | goals by key | goal key | birth |
//! | goals by birth | birth | goal key, the owner's label |
//! | goal trees | birth, size | a [`Segment`]: what one head added |
//! | root log | size | a segment of up to 256 heads |
//! | checkpoints | size | a [`Mark`] |
//!
//! A goal's *birth* is when it was first seen, made unique. Keying trees by it and not by the goal's key keeps the
//! goals that are growing next to each other, so that compaction leaves old goals alone.

mod batch;
mod error;
mod forest;
mod growth;
mod listing;
mod segment;
mod store;
mod table;
mod tree;

pub use batch::Batch;
pub use error::Error;
pub use forest::{Goal, Mark};
pub use growth::{Edge, Growth, Tip};
pub use listing::{Listing, Order, page_size};
pub use segment::Segment;
pub use store::{Forest, Store};
pub use table::{Cursor, Table};
pub use tree::Tree;
