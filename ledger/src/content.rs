//! Reading content wherever it lies. A directory that was made from a snapshot has the older content only in the bucket, until
//! that has been fetched.

use counterfoil_forest::{Error, Forest};

use crate::{
    Ledger,
    bucket::Piece,
    store::content::{Extent, Files},
};

pub(crate) struct ContentReader<'a> {
    ledger: &'a Ledger,
    forest: &'a Forest,
    files: Files<'a>,
    last_piece: Option<Piece>,
}

impl<'a> ContentReader<'a> {
    pub fn new(ledger: &'a Ledger, forest: &'a Forest) -> Self {
        Self { ledger, forest, files: Files::new(&ledger.content), last_piece: None }
    }

    pub fn read(&mut self, extent: Extent) -> Result<Vec<u8>, Error> {
        if extent.length == 0 {
            return Ok(Vec::new());
        }
        if self.ledger.has_content_at(extent.address) {
            return self.files.read(extent);
        }
        let piece = match self.last_piece.take().filter(|piece| piece.has(extent)) {
            Some(piece) => piece,
            None => self.ledger.fetch_piece(self.forest, extent.address)?,
        };
        Ok(self.last_piece.insert(piece).at(extent)?.to_vec())
    }
}
