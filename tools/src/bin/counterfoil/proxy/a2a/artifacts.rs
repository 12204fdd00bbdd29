//! A task's artifacts, put together from the pieces in which they come.

use serde_json::Value;

/// When pieces pass this size, they are recorded before the task's end.
const GATHERED_BYTES: usize = 4 << 20;

#[derive(Clone, Default)]
pub struct Artifacts {
    all: Vec<Value>,
    bytes: usize,
}

impl Artifacts {
    /// Takes a task, which has them all, or an update with one piece.
    pub fn hear(&mut self, news: &Value) {
        if let Some(artifact) = news.get("artifact") {
            self.gather(artifact, news["append"] == true);
        } else if let Some(all) = news["artifacts"].as_array() {
            *self = Self { all: all.clone(), bytes: 0 };
        }
    }

    fn gather(&mut self, artifact: &Value, is_continued: bool) {
        self.bytes += artifact.to_string().len();
        let earlier = self.all.iter_mut().rfind(|earlier| earlier["artifactId"] == artifact["artifactId"]);
        match (earlier, artifact["parts"].as_array()) {
            (Some(earlier), Some(parts)) if is_continued => {
                earlier
                    .get_mut("parts")
                    .and_then(Value::as_array_mut)
                    .into_iter()
                    .for_each(|all| all.extend(parts.clone()));
            }
            (Some(earlier), _) => earlier.clone_from(artifact),
            (None, _) => self.all.push(artifact.clone()),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.bytes > GATHERED_BYTES
    }

    /// Gives them up, as JSON.
    pub fn take(&mut self) -> String {
        Value::Array(std::mem::take(self).all).to_string()
    }
}
