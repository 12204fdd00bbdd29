//! Packs in the bucket. One that has nothing left is emptied and not deleted, so that a write which arrives late finds its name taken.

use bytes::Bytes;
use counterfoil_forest::{Error, Forest};
use counterfoil_tlog::VerifierKey;

use super::{
    Bucket,
    backend::{Condition, Object, Write},
    erasure::Rewrites,
};
use crate::storage::{
    disk::rows::{BUCKET_PACK_SCRUBS, PACK_SCRUBS},
    packs::PackScrubs,
};

fn name(number: u64) -> String {
    format!("packs/{number:020}")
}

impl Bucket {
    /// Stores new `packs` under their numbers.
    pub fn create_packs(&self, packs: &[(u64, Bytes)]) -> Result<(), Error> {
        match self.create_each(packs.iter().map(|(number, pack)| (name(*number), pack.clone())).collect()) {
            Err(Error::Damaged(_)) => {
                Err(Error::Remote("the packs were discarded while they were being stored".into()))
            }
            created => created,
        }
    }

    /// Stores the packs of a ledger that is being moved: each with these `numbers` that the bucket lacks.
    pub fn create_lacking_packs(
        &self,
        numbers: &[u64],
        read: impl Fn(u64) -> Result<Bytes, Error>,
    ) -> Result<(), Error> {
        let names: Vec<String> = numbers.iter().copied().map(name).collect();
        self.create_lacking(&names, |position| read(numbers[position]))
    }

    fn open_pack(&self, number: u64, object: &Object, signers: &[VerifierKey]) -> Result<Bytes, Error> {
        if object.bytes.is_empty() {
            return Ok(Bytes::new());
        }
        Ok(self.verify_by(&name(number), &object.bytes, signers)?.0)
    }

    /// The packs with these `numbers`, without what has been taken out of them, even if the bucket has yet to hear of that.
    pub fn fetch_packs(&self, forest: &Forest, numbers: &[u64]) -> Result<Vec<Bytes>, Error> {
        // Read in the order in which a row moves, and before the objects, since it goes once its object has been rewritten.
        let due = |number: &u64| {
            Ok([PackScrubs::of(forest, PACK_SCRUBS, *number)?, PackScrubs::of(forest, BUCKET_PACK_SCRUBS, *number)?])
        };
        let due = numbers.iter().map(due).collect::<Result<Vec<_>, Error>>()?;
        let (names, signers) = (numbers.iter().copied().map(name).collect::<Vec<_>>(), self.blob_signers(forest)?);
        let open = |([on_disk, in_bucket], object): ([PackScrubs; 2], Result<Object, Error>)| {
            on_disk.apply(&in_bucket.apply(&self.open_pack(on_disk.pack, &object?, &signers)?)?)
        };
        due.into_iter().zip(self.objects.require_each(&names)).map(open).collect()
    }

    pub(super) fn pack_rewrites(&self, forest: &Forest, due: &[PackScrubs]) -> Result<Rewrites, Error> {
        let (names, signers) = (due.iter().map(|it| name(it.pack)).collect::<Vec<_>>(), self.blob_signers(forest)?);
        let without = |due: &PackScrubs, name: &str, found: Option<Object>| {
            let found = found.ok_or_else(|| self.objects.damaged(name, "is missing"))?;
            let before = self.open_pack(due.pack, &found, &signers)?;
            let after = Some(due.apply(&before)?).filter(|it| *it != before);
            Ok(after.map(|after| (after, Condition::Unchanged(found.version))))
        };
        let rewrite = |due: &PackScrubs, name: String, found: Option<Object>| {
            let emptied = Some((Bytes::new(), Condition::Any));
            let rewritten = match found {
                Some(found) if found.bytes.is_empty() => None,
                _ if due.is_discard() => emptied,
                found => match without(due, &name, found) {
                    Err(Error::Damaged(_)) if due.leave_nothing(forest)? => emptied,
                    rewritten => rewritten?,
                },
            };
            let Some((pack, condition)) = rewritten else { return Ok(None) };
            let parts = if pack.is_empty() { Vec::new() } else { self.signer.sign(&name, vec![pack])?.parts };
            Ok(Some(Write { name, parts, condition }))
        };
        let found = self.objects.patient().get_each(&names);
        Ok(due.iter().zip(names).zip(found).map(|((due, name), found)| rewrite(due, name, found?)).collect())
    }
}
