//! Packs: where a goal's records and content lie once they have left the journal.
//!
//! A *piece* is a run of one goal's events, compressed together. A *pack* is a numbered file with the pieces of many goals. With a
//! bucket it is an object there, and the disk only caches it. A pack keeps its number when an erasure rewrites it.
//!
//! Packing follows the root log's heads, so the journal is always freed from its start. It takes two commits:
//!
//! 1. The first reserves some heads and some numbers. That is the [`Draft`].
//! 2. The packs are made and stored. A crash here leaves packs that nothing points to, and the next draft discards them.
//! 3. The second enters the pieces, but only if the draft still stands. An erasure in one of its goals discards it, since its
//!    packs may have been made from what is now erased. A later erasure finds the pieces, and rewrites their packs.
//!
//! `format.rs` lays a pack out, `files.rs` has them on the disk, and `pieces.rs` finds them. `marks.rs` says how far packing has come,
//! `build.rs` makes packs, `read.rs` reads them, and `scrub.rs` takes things out of them.

mod build;
mod files;
mod format;
mod marks;
mod pieces;
mod read;
mod scrub;

pub(crate) use build::{Made, due_heads};
pub(crate) use files::PackFiles;
pub(crate) use format::Frame;
pub(crate) use marks::{Draft, Marks};
pub(crate) use pieces::Piece;
pub(crate) use read::{Frames, Part, missing_pack};
pub(crate) use scrub::{PackScrubs, stage_blanking, stage_dropping};
