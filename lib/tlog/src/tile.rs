//! c2sp.org/tlog-tiles: the names and contents of a log's tiles.

use std::{fmt, ops::Range, str::FromStr};

use crate::{Error, Hash, merkle::Nodes, text};

/// The number of hashes or entries in a full tile.
pub const WIDTH: u64 = 256;

/// One resource under a log's `tile/` prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tile {
    /// The tile's level, or `None` for a bundle of entries.
    pub level: Option<u32>,
    /// Its position in that level.
    pub index: u64,
    /// How many hashes or entries it holds, from 1 to [`WIDTH`].
    pub width: u64,
}

impl Tile {
    /// The nodes or entries that the tile holds, if a log of `size` leaves has them all.
    pub fn positions(&self, size: u64) -> Option<Range<u64>> {
        let start = self.index.checked_mul(WIDTH)?;
        let end = start.checked_add(self.width)?;
        (end <= size.checked_shr(8 * self.level.unwrap_or(0))?).then_some(start..end)
    }

    /// The body of the hash tile at `level` that holds `positions`.
    pub fn hashes<N: Nodes>(nodes: &mut N, level: u32, positions: Range<u64>) -> Result<Vec<u8>, N::Error> {
        Ok(Hash::join(&positions.map(|index| nodes.node(8 * level, index)).collect::<Result<Vec<_>, _>>()?))
    }

    /// The body of a bundle of `entries`.
    pub fn bundle<const N: usize>(entries: impl IntoIterator<Item = [u8; N]>) -> Vec<u8> {
        const { assert!(N <= u16::MAX as usize) };
        entries.into_iter().flat_map(|entry| (N as u16).to_be_bytes().into_iter().chain(entry)).collect()
    }
}

impl FromStr for Tile {
    type Err = Error;

    /// Reads the path after `tile/`.
    fn from_str(path: &str) -> Result<Self, Error> {
        let parse = || {
            let (level, rest) = path.split_once('/')?;
            let level = if level == "entries" { None } else { Some(level.parse().ok().filter(|level| *level < 64)?) };
            let (index, width) = match rest.split_once(".p/") {
                Some((index, width)) => (index, width.parse().ok().filter(|width| (1..WIDTH).contains(width))?),
                None => (rest, WIDTH),
            };
            Some(Self { level, index: index.replace(['x', '/'], "").parse().ok()?, width })
        };
        // A tile has one name, so that caches hold it once.
        let tile = parse().filter(|tile| tile.to_string() == path);
        tile.ok_or_else(|| Error::malformed("tile path", format!("{} names no tile", text::excerpt(path))))
    }
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.level {
            Some(level) => write!(f, "{level}/")?,
            None => f.write_str("entries/")?,
        }
        for group in (1..=self.index.max(1).ilog10() / 3).rev() {
            write!(f, "x{:03}/", self.index / 1000_u64.pow(group) % 1000)?;
        }
        write!(f, "{:03}", self.index % 1000)?;
        if self.width < WIDTH { write!(f, ".p/{}", self.width) } else { Ok(()) }
    }
}
