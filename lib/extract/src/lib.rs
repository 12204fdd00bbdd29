//! Extracts for Article 73 of the EU AI Act: a report on an incident, with the evidence for it, in one zip file.
//!
//! A person's [`Statement`] and each goal's evidence make a `Report`. That is a pure function, so [`verify()`] works it out
//! again and compares. The report becomes a `Document`, which is drawn as HTML and as PDF, and those are compared too. The manifest has the hashes of
//! all those files, an event in each goal has the manifest's, and the seal proves that event.

mod compare;
mod corrections;
mod deadline;
#[cfg(feature = "issue")]
mod disclosure;
mod document;
mod draw;
mod facts;
mod files;
mod html;
mod incident;
#[cfg(feature = "issue")]
mod issue;
mod package;
mod parcel;
mod pdf;
mod report;
mod verdict;
mod verify;
mod zip;

pub use compare::Difference;
pub use corrections::{Correction, corrections, puts_off};
pub use deadline::Deadline;
#[cfg(feature = "issue")]
pub use disclosure::{Chosen, Fate};
pub use facts::{in_goal, witnessed_by};
pub use files::{FILES, Failure, Files};
pub use incident::{Mistake, Statement, filled, form, template};
#[cfg(feature = "issue")]
pub use issue::{Draft, Exhibit};
pub use package::{DATING_PROOFS, FILE_BYTES, SealedGoal};
pub use report::Heading;
pub use verdict::GoalVerdict;
pub use verify::{VerifiedExtract, claimed_origin, verify};
pub use zip::Zip;
