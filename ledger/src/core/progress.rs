//! How far the ledger has come, and what keeps it from going on. Every other part watches this.

use crate::storage::Point;

/// What has gone wrong with storage or signing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Disk,
    Bucket,
    Hsm,
    Damage,
    Behind,
}

impl Fault {
    fn advice(self) -> &'static str {
        match self {
            Self::Disk => "the ledger cannot write to its disk; what was not acknowledged can be sent again",
            Self::Bucket => "the ledger cannot reach its bucket; what was not acknowledged can be sent again",
            Self::Hsm => {
                "the ledger's HSM does not sign, and its log says why; what was not acknowledged can be sent again"
            }
            Self::Damage => "the ledger has met damaged data, and cannot go past it; put back what its log names",
            Self::Behind => "this standby is still catching up with its bucket, and its answers may be old",
        }
    }
}

pub(crate) const STANDBY: &str = "this ledger is a standby, which only serves reads; send to the one that leads";

/// How far events have come. Each stage trails the one before it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Progress {
    /// The last commit with events that is on disk.
    pub committed: u64,
    /// How many bytes all commits have added to the journal and the content files, as far as this ledger has led.
    pub written: u64,
    /// Appends wait while they would take that past this, so that packing keeps up and the disk stays within its cache.
    pub write_limit: Option<u64>,
    /// How often that has been set.
    pub pacings: u64,
    /// The last commit for whose checkpoint a reader has waited.
    pub awaited: u64,
    /// The latest checkpoint.
    pub published: Point,
    /// The latest checkpoint that a quorum has cosigned.
    pub witnessed: Point,
    /// Why the last write failed, or the last look at the bucket.
    pub fault: Option<Fault>,
    /// Whether it follows the bucket, and leaves writing to another ledger.
    pub is_standby: bool,
    /// How often, as a standby, it has read the bucket to its end.
    pub looks: u64,
    /// How often it has stepped back.
    pub step_backs: u64,
    /// Why nothing new may be appended or signed, although the disk works.
    pub pause: Option<Pause>,
}

impl Progress {
    /// Whether it follows the bucket, is up to date, and could take over.
    pub fn is_ready_standby(&self) -> bool {
        self.is_standby && self.fault.is_none() && !self.is_stuck()
    }

    pub fn is_leading(&self) -> bool {
        !self.is_away() && self.pause != Some(Pause::Halted)
    }

    /// Whether there is no writer, or one that may be slow to answer.
    pub fn is_away(&self) -> bool {
        self.is_standby || self.fault.is_some()
    }

    /// Whether no further checkpoint can be expected soon.
    pub fn is_stuck(&self) -> bool {
        self.fault.is_some_and(|fault| fault != Fault::Behind)
            || self.pause.is_some_and(|pause| pause != Pause::Starting)
    }

    /// Why nothing can be appended at present.
    pub fn trouble(&self) -> Option<&'static str> {
        let pause = self.pause.filter(|pause| *pause != Pause::Starting).map(Pause::advice);
        pause.or(self.fault.map(Fault::advice)).or(self.is_standby.then_some(STANDBY)).or(self.pause.map(Pause::advice))
    }
}

/// Why nothing may be signed until the witnesses have had their say, or ever.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pause {
    Starting,
    Restored,
    Outrun,
    Halted,
}

impl Pause {
    pub fn advice(self) -> &'static str {
        match self {
            Self::Starting => "the ledger is starting",
            Self::Restored => {
                "the ledger was restored from a backup or may be an old copy, and takes no events until every witness of its policy has \
                 confirmed that it lacks nothing. /v1/witnesses says which has not, and why"
            }
            Self::Outrun => {
                "the ledger takes no events, because a witness that its quorum needs says that it has seen a checkpoint that it \
                 lacks. If this is an old copy, serve a newer one. If the witness is wrong, take it out of the policy"
            }
            Self::Halted => {
                "the ledger has halted: a witness holds a checkpoint with its signature that this copy does not have, \
                 so going on would fork the log. Serve a newer copy. If there is none, keep this one for reading, and \
                 `init` a ledger with a new origin for new events"
            }
        }
    }
}
