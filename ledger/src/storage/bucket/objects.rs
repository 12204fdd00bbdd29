//! Reading and writing objects through a [`Backend`], and finding out what became of a write that failed.

use std::sync::Arc;

use bytes::Bytes;
use counterfoil_forest::Error;

use super::backend::{Backend, Condition, Failure, Object, Patience, Write};

#[derive(Clone)]
pub(super) struct Objects {
    backend: Arc<dyn Backend>,
    patience: Patience,
    pub url: String,
}

/// What a conditional write came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Stored,
    /// The name was seen to hold something for which the condition does not hold.
    Lost,
}

/// The answer to a batch of one.
pub(crate) fn only<T>(mut answers: Vec<T>) -> T {
    answers.pop().expect("each request has an answer")
}

impl Objects {
    pub fn new(url: String, backend: Arc<dyn Backend>) -> Self {
        Self { backend, patience: Patience::Brief, url }
    }

    /// The same objects, for a long job.
    pub fn patient(&self) -> Self {
        Self { patience: Patience::Long, ..self.clone() }
    }

    /// The error for an object that is not as it was written.
    pub fn damaged(&self, name: &str, why: &str) -> Error {
        Error::Damaged(format!("the object {}/{name} {why}", self.url))
    }

    pub fn get(&self, name: &str) -> Result<Option<Bytes>, Error> {
        Ok(only(self.get_each(&[name.into()]))?.map(|object| object.bytes))
    }

    pub fn get_each(&self, names: &[String]) -> Vec<Result<Option<Object>, Failure>> {
        self.backend.get(names, self.patience)
    }

    /// An object that must be there.
    pub fn require(&self, name: &str) -> Result<Bytes, Error> {
        Ok(only(self.require_each(&[name.into()]))?.bytes)
    }

    pub fn require_each(&self, names: &[String]) -> Vec<Result<Object, Error>> {
        let answers = names.iter().zip(self.get_each(names));
        answers.map(|(name, found)| found?.ok_or_else(|| self.damaged(name, "is missing"))).collect()
    }

    pub fn has(&self, name: &str) -> Result<bool, Error> {
        Ok(only(self.backend.has(&[name.into()]))?)
    }

    /// Stores `object` over whatever has the name.
    pub fn put(&self, name: &str, object: &[Bytes]) -> Result<(), Failure> {
        self.send(Write { name: name.into(), parts: object.into(), condition: Condition::Any })
    }

    /// Stores `object` unless the name is taken. After an error it may still turn up, at any later time.
    pub fn create(&self, name: &str, object: &[Bytes]) -> Result<Outcome, Error> {
        Ok(only(self.write_each(&[Write { name: name.into(), parts: object.into(), condition: Condition::Absent }]))?)
    }

    /// The store's own answer to `write`, which may be wrong about a failure.
    pub fn send(&self, write: Write) -> Result<(), Failure> {
        only(self.backend.put(&[write], self.patience))
    }

    /// Makes conditional writes, and reads back those that fail. A refusal among the errors is thus no lost race.
    pub fn write_each(&self, writes: &[Write]) -> Vec<Result<Outcome, Failure>> {
        let (mut outcomes, mut failed) = (Vec::new(), Vec::new());
        for (index, answer) in self.backend.put(writes, self.patience).into_iter().enumerate() {
            failed.extend(answer.is_err().then_some(index));
            outcomes.push(answer.map(|()| Outcome::Stored));
        }
        let names: Vec<String> = failed.iter().map(|&index| writes[index].name.clone()).collect();
        for (index, found) in failed.into_iter().zip(self.get_each(&names)) {
            let (write, outcome) = (&writes[index], &mut outcomes[index]);
            match found {
                Ok(Some(found)) if found.bytes == write.parts.concat() => *outcome = Ok(Outcome::Stored),
                Ok(found) if !write.condition.holds_for(found.as_ref()) => *outcome = Ok(Outcome::Lost),
                Err(unread) if matches!(outcome, Err(Failure::Conflict(_))) => *outcome = Err(unread),
                _ => (),
            }
        }
        outcomes
    }

    /// The names in `folder` that sort after the name `after`, in order. It stops at `limit`.
    pub fn list(&self, folder: &str, after: &str, limit: usize) -> Result<Vec<String>, Error> {
        Ok(self.backend.list(folder, after, limit)?)
    }

    /// Deletes those of `names` that are there.
    pub fn delete(&self, names: &[String]) -> Result<(), Error> {
        Ok(self.backend.delete(names)?)
    }

    /// See [`Backend::delete_and_find_copy`].
    pub fn delete_and_find_copy(&self, name: &str) -> Result<Option<String>, Error> {
        Ok(self.backend.delete_and_find_copy(name)?)
    }
}

#[cfg(test)]
mod tests {
    use super::{super::backend::Version, *};

    /// Says that every write conflicts. What it then holds is told by the name.
    struct Conflicting;

    impl Backend for Conflicting {
        fn get(&self, names: &[String], _: Patience) -> Vec<Result<Option<Object>, Failure>> {
            let get = |name: &String| match name.as_str() {
                "absent" => Ok(None),
                "unreadable" => Err(Failure::Unavailable(name.clone())),
                _ => Ok(Some(Object { bytes: name.clone().into(), version: Version(name.clone()) })),
            };
            names.iter().map(get).collect()
        }

        fn put(&self, writes: &[Write], _: Patience) -> Vec<Result<(), Failure>> {
            writes.iter().map(|write| Err(Failure::Conflict(write.name.clone()))).collect()
        }

        fn has(&self, _: &[String]) -> Vec<Result<bool, Failure>> {
            unreachable!("a write only puts, and reads back")
        }

        fn list(&self, _: &str, _: &str, _: usize) -> Result<Vec<String>, Failure> {
            unreachable!("a write only puts, and reads back")
        }

        fn delete(&self, _: &[String]) -> Result<(), Failure> {
            unreachable!("a write only puts, and reads back")
        }
    }

    #[test]
    fn what_is_read_back_decides_what_a_conflict_meant() {
        let objects = Objects::new(String::new(), Arc::new(Conflicting));
        let (old, refused) =
            (|| Condition::Unchanged(Version("old".into())), |name: &str| Failure::Conflict(name.into()));
        let cases = [
            ("new", Condition::Absent, Ok(Outcome::Stored)),
            ("other", Condition::Absent, Ok(Outcome::Lost)),
            ("absent", Condition::Absent, Err(refused("absent"))),
            ("new", old(), Ok(Outcome::Stored)),
            ("other", old(), Ok(Outcome::Lost)),
            ("absent", old(), Ok(Outcome::Lost)),
            ("old", old(), Err(refused("old"))),
            ("unreadable", old(), Err(Failure::Unavailable("unreadable".into()))),
        ];
        let write =
            |name: &str, condition| Write { name: name.into(), parts: vec!["n".into(), "ew".into()], condition };
        let (writes, expected): (Vec<_>, Vec<_>) =
            cases.into_iter().map(|(name, condition, outcome)| (write(name, condition), outcome)).unzip();
        assert_eq!(objects.write_each(&writes), expected);
        assert_eq!(objects.put("old", &["new".into()]), Err(refused("old")));
    }
}
