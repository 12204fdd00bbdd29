//! Rows to be written together, and the transcript by which another store can write the same.
//!
//! A transcript has, for each row: its column (u8), its table's letter (u8), the key's length (u32), the key, the value's
//! length (u32, all ones for a row that is deleted) and the value. Integers are big-endian.

use std::collections::BTreeSet;

use bytes::{Buf, BufMut};

use crate::{Column, Error, Table, WriteBatch};

const DELETED: u32 = u32::MAX;

/// Rows to be written together.
pub struct Batch<'a> {
    pub(crate) rows: Box<dyn WriteBatch + 'a>,
    transcript: Option<Vec<u8>>,
    pub(crate) has_tree_head: bool,
    pub(crate) is_signed: bool,
}

impl<'a> Batch<'a> {
    pub(crate) fn new(rows: Box<dyn WriteBatch + 'a>) -> Self {
        Self { rows, transcript: None, has_tree_head: false, is_signed: false }
    }

    /// Adds a row.
    pub fn put(&mut self, table: Table, key: &[u8], value: &[u8]) {
        self.rows.set(table.column, &table.key(key), Some(value));
        self.has_tree_head |= table == Table::TREE_HEADS;
        self.note(table, key, Some(value));
    }

    /// Says that a signature will rest on these rows, as one does on every tree head. The watermark is then synced with them.
    pub fn will_be_signed(&mut self) {
        self.is_signed = true;
    }

    /// Removes a row of one of the owner's tables.
    pub fn delete(&mut self, table: Table, key: &[u8]) {
        self.rows.set(table.column, &table.key(key), None);
        self.note(table, key, None);
    }

    /// Removes the rows of one of the owner's tables whose keys sort before `end`. No transcript has that.
    pub fn delete_before(&mut self, table: Table, end: &[u8]) {
        self.rows.delete_range(table.column, &table.key(&[])[..]..&table.key(end)[..]);
    }

    /// Keeps a transcript of all that is added from now on.
    pub fn transcribe(&mut self) {
        self.transcript = Some(Vec::new());
    }

    /// Ends the transcript, and returns it. Transcripts can be joined end to end.
    pub fn take_transcript(&mut self) -> Vec<u8> {
        self.transcript.take().unwrap_or_default()
    }

    /// Adds all that `transcript` has, and returns the tables that it changes.
    pub fn replay(&mut self, mut transcript: &[u8]) -> Result<BTreeSet<Table>, Error> {
        let (mut tables, malformed) = (BTreeSet::new(), || Error::Damaged("a transcript of rows is malformed".into()));
        while !transcript.is_empty() {
            let column = *Column::ALL.get(usize::from(transcript.try_get_u8()?)).ok_or_else(malformed)?;
            let (table, length) = (Table { column, letter: transcript.try_get_u8()? }, transcript.try_get_u32()?);
            let key = transcript.split_off(..length as usize).ok_or_else(malformed)?;
            match transcript.try_get_u32()? {
                DELETED => self.delete(table, key),
                length => self.put(table, key, transcript.split_off(..length as usize).ok_or_else(malformed)?),
            }
            tables.insert(table);
        }
        Ok(tables)
    }

    fn note(&mut self, table: Table, key: &[u8], value: Option<&[u8]>) {
        let Some(transcript) = &mut self.transcript else { return };
        transcript.put_slice(&[table.column as u8, table.letter]);
        transcript.put_u32(key.len() as u32);
        transcript.put_slice(key);
        transcript.put_u32(value.map_or(DELETED, |value| value.len() as u32));
        transcript.put_slice(value.unwrap_or_default());
    }
}
