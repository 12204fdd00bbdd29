//! Goal trees and their root log on RocksDB: hashes only, with proofs. The ledger and the witness both keep one.
//!
//! No row of a tree is ever changed or deleted. So a reader needs no snapshot: it takes the size of one checkpoint, and
//! everything below that size stays as it was, whatever is being appended meanwhile.
//!
//! | Table | Key | Value |
//! |---|---|---|
//! | goals by key | goal key | tree id |
//! | goals by tree id | tree id | goal key, the owner's label |
//! | goal trees | tree id, size | a [`Segment`]: what one head added |
//! | root log | size | a segment of up to 256 heads |
//! | checkpoints | size | a [`TreeHead`] |
//! | writes | the number of an opening | how many writes were made during it |
//!
//! A goal's *tree id* is the time at which it was first seen, made unique. Keying trees by it and not by the goal's key keeps the
//! goals that are growing next to each other, so that compaction leaves old goals alone.

mod batch;
mod disk;
mod error;
mod forest;
mod growth;
mod listing;
mod local;
mod lookup;
mod segment;
mod store;
mod table;
mod tree;
mod verify;
mod watermark;

pub use batch::Batch;
pub use disk::{Column, Database, Disk, File, Mode, Purpose, Row, Rows, Seek, WriteBatch};
pub use error::Error;
pub use forest::Forest;
pub use growth::{Edge, Growth, Tip, is_far_ahead};
pub use listing::{Listing, Order, page_size};
pub use local::local_disk;
pub use lookup::{Goal, TreeHead};
pub use segment::Segment;
pub use store::Store;
pub use table::{Cursor, Table};
pub use tree::Tree;
pub use verify::RowPosition;
