//! An audit's folder: `plan.json`; `evidence/KEY.json` for each goal, or `evidence/KEY.retired` with its last event, or
//! `evidence/KEY.housekeeping` with evidence that has no content, or `evidence/KEY.refused` with what the ledger said
//! instead; `alarms/*.json`; and last `report.html` and `report.json`.
//! Each file appears whole or not at all.

use std::{
    fs::{self, DirBuilder, File},
    io::BufReader,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use counterfoil_tlog::{GoalKey, Hash};
use serde::{Deserialize, Serialize};

use super::plan::{FORMAT, Plan, Wish};
use crate::output::Destination;

const PLAN: &str = "plan.json";
const REPORT: &str = "report.json";

pub struct Folder(PathBuf);

pub fn save(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut file = Destination::open(Some(path))?;
    file.out.write_all(bytes).with_context(|| format!("cannot write {}", path.display()))?;
    file.finish()
}

impl Folder {
    pub fn new(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn plan(&self) -> Result<Plan> {
        #[derive(Deserialize)]
        struct Labelled {
            format: String,
        }
        let path = self.0.join(PLAN);
        let read = || {
            let Labelled { format } = serde_json::from_reader(BufReader::new(File::open(&path)?))?;
            ensure!(
                format == FORMAT,
                "it has the format {format:.64}, and this release reads {FORMAT}; use a newer one"
            );
            let plan: Plan = serde_json::from_reader(BufReader::new(File::open(&path)?))?;
            // Keys name files.
            plan.goals.iter().try_for_each(|goal| goal.key.parse::<GoalKey>().map(drop))?;
            Ok(plan)
        };
        read().with_context(|| format!("{} is not the folder of an audit: cannot read its {PLAN}", self.0.display()))
    }

    /// The plan of the audit that was cut short here, or `None` if the folder is new.
    pub fn resume(&self, wish: &Wish, origin: &str) -> Result<Option<Plan>> {
        let name = self.0.display();
        if !self.0.join(PLAN).exists() {
            ensure!(
                fs::read_dir(&self.0).map_or(true, |mut files| files.next().is_none()),
                "{name} is not empty; give a new folder"
            );
            return Ok(None);
        }
        let plan = self.plan()?;
        ensure!(
            !self.0.join(REPORT).exists(),
            "the audit in {name} is complete. Check it again with `counterfoil audit {name}`, or give a new folder"
        );
        ensure!(
            (&plan.wish, plan.origin.as_str()) == (wish, origin),
            "{name} holds an audit with other options; repeat those, or give a new folder"
        );
        eprintln!("Resuming the audit that was begun at {:.0}.", plan.time);
        Ok(Some(plan))
    }

    pub fn begin(&self, plan: Plan) -> Result<Plan> {
        // Evidence has content.
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&self.0);
        made.with_context(|| format!("cannot create {}", self.0.display()))?;
        save(&self.0.join(PLAN), &serde_json::to_vec(&plan)?).map(|()| plan)
    }

    pub fn prepare(&self) -> Result<()> {
        let make = |name| DirBuilder::new().recursive(true).mode(0o700).create(self.0.join(name));
        make("evidence").and(make("alarms")).with_context(|| format!("cannot write in {}", self.0.display()))
    }

    pub fn evidence(&self, key: &str) -> PathBuf {
        self.0.join(format!("evidence/{key}.json"))
    }

    pub fn retirement(&self, key: &str) -> PathBuf {
        self.evidence(key).with_extension("retired")
    }

    pub fn housekeeping(&self, key: &str) -> PathBuf {
        self.evidence(key).with_extension("housekeeping")
    }

    /// Whether the goal is filed as one that gained only housekeeping, which is still to be verified.
    pub fn has_only_housekeeping(&self, key: &str) -> bool {
        self.housekeeping(key).exists() && !self.evidence(key).exists()
    }

    /// Where an older goal's evidence lies until it is known what the goal gained.
    pub fn unsorted(&self, key: &str) -> PathBuf {
        self.evidence(key).with_extension("unsorted")
    }

    pub fn refusal(&self, key: &str) -> PathBuf {
        self.evidence(key).with_extension("refused")
    }

    pub fn save_alarm(&self, alarm: &impl Serialize) -> Result<()> {
        let json = serde_json::to_vec(alarm)?;
        save(&self.0.join(format!("alarms/{:.16}.json", Hash::of(&[&json]).hex())), &json)
    }

    pub fn alarms(&self) -> Result<Vec<PathBuf>> {
        self.json_files("alarms")
    }

    /// The goals of which it has evidence.
    pub fn saved_keys(&self) -> Result<Vec<String>> {
        let key = |path: &PathBuf| Some(path.file_stem()?.to_str()?.parse::<GoalKey>().ok()?.to_string());
        Ok(self.json_files("evidence")?.iter().filter_map(key).collect())
    }

    fn json_files(&self, name: &str) -> Result<Vec<PathBuf>> {
        let folder = self.0.join(name);
        // Many ways of copying a folder leave out an empty one.
        let entries = folder.exists().then(|| fs::read_dir(&folder)).transpose()?.into_iter().flatten();
        let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        paths.retain(|path| path.extension().is_some_and(|it| it == "json"));
        paths.sort();
        Ok(paths)
    }

    pub fn save_reports(&self, page: &str, report: &impl Serialize) -> Result<()> {
        save(&self.0.join("report.html"), page.as_bytes())?;
        save(&self.0.join(REPORT), &serde_json::to_vec_pretty(report)?)
    }
}
