//! Checking that the store refuses the writes that it must refuse. Some take the conditions and pay them no heed.
//! The same object then shows whether the store keeps what is deleted.

use bytes::Bytes;
use counterfoil_forest::Error;

use super::{
    Bucket,
    backend::{Condition, Failure, Write},
    lock,
    objects::{Objects, only},
};

impl Bucket {
    /// Fails with [`Error::BadRequest`] if the store is unfit.
    pub fn probe(&self) -> Result<(), Error> {
        // A probe that fails is tried again and again. A store that deletes nothing must not get a new object each time.
        let mut leftover = lock(&self.leftover_probe);
        self.objects.delete(leftover.as_slice())?;
        let name = leftover.insert(format!("probes/{}", hex::encode(self.machine.random::<16>()))).clone();
        let url = self.url();
        if let Some(lack) = lacking_condition(&self.objects, &name)? {
            self.objects.delete(leftover.as_slice())?;
            *leftover = None;
            return Err(Error::BadRequest(format!("the store of {url} does not enforce {lack}; use one that does")));
        }
        let copies = self.objects.delete_and_find_copy(&name)?;
        *leftover = None;
        let known = std::mem::replace(&mut *lock(&self.copies), copies.clone());
        if let Some(why) = copies.filter(|_| known.is_none()) {
            tracing::warn!(url, "the bucket {why}, so erased content stays there until its old versions are deleted");
        }
        Ok(())
    }

    /// Why the store may keep what is replaced or deleted, as of the last probe.
    pub fn copies(&self) -> Option<String> {
        lock(&self.copies).clone()
    }

    /// Refuses a store that would keep erased content, unless the operator has accepted that.
    pub fn require_no_copies(&self) -> Result<(), Error> {
        let Some(why) = self.copies().filter(|_| !self.allows_old_versions) else { return Ok(()) };
        Err(Error::BadRequest(format!(
            "the bucket of {} {why}, so erased content could be restored from it. Turn off its versioning and soft delete; on \
             Google Cloud Storage, with `gcloud storage buckets update gs://BUCKET --no-versioning --clear-soft-delete`. If it \
             deletes old versions soon enough for your erasures, give --allow-old-versions",
            self.url()
        )))
    }
}

/// The condition that the store does not enforce on the new object `name`, if there is one, and what would come of that.
fn lacking_condition(objects: &Objects, name: &str) -> Result<Option<&'static str>, Error> {
    let write = |text, condition| Write { name: name.into(), parts: vec![Bytes::from_static(text)], condition };
    let conflicts = |write| match objects.send(write) {
        Ok(()) => Ok(false),
        Err(Failure::Conflict(_)) => Ok(true),
        Err(failure) => Err(failure),
    };
    objects.create(name, &[Bytes::from_static(b"first")])?;
    let is_refused = conflicts(write(b"second", Condition::Absent))?;
    let Some(first) = only(objects.get_each(&[name.into()]))?.filter(|kept| is_refused && kept.bytes == "first") else {
        return Ok(Some("create-if-absent (If-None-Match), so two ledgers could both write"));
    };
    only(objects.write_each(&[write(b"third", Condition::Unchanged(first.version.clone()))]))?;
    let is_refused = conflicts(write(b"fourth", Condition::Unchanged(first.version)))?;
    let is_enforced = is_refused && objects.get(name)?.is_some_and(|kept| kept == "third");
    Ok((!is_enforced).then_some("replace-if-unchanged (If-Match), so erased content could come back"))
}
