//! `report.json`: the submitter's statement, and what follows from it and from the evidence.

use std::collections::BTreeMap;

use counterfoil_proto::{
    Timestamp,
    event::{Incident, event::Kind},
    ledger::Finding,
};
use counterfoil_record::{CheckedEntry, evidence::Anchors};
use counterfoil_tlog::EventProof;
use serde::{Deserialize, Serialize};

use crate::{
    Correction, Deadline, Statement, corrections,
    facts::{Facts, event_of},
    package::evidence_name,
};

/// Which report an extract is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Heading {
    /// The incident's id.
    pub incident: String,
    /// Which of its reports, from 1.
    pub number: u32,
    /// When it was made. Findings are as of then.
    pub time: Timestamp,
    /// Whether it was made without the witnesses.
    pub provisional: bool,
    /// The incident file.
    pub stated: Statement,
    /// Where the ledger reaches its witnesses, unless the incident file gives an address.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub witness_addresses: Vec<String>,
    /// The reason that was given for each [correction](crate::corrections()).
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub correction_reasons: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct Earlier {
    pub number: u32,
    pub report_type: String,
    pub time: Option<Timestamp>,
    pub provisional: bool,
    pub fingerprint: String,
}

#[derive(Serialize)]
pub(crate) struct Report {
    #[serde(flatten)]
    pub heading: Heading,
    pub ledger: String,
    pub missing: Vec<&'static str>,
    pub deadline: Deadline,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub corrections: Vec<Correction>,
    pub earlier: Vec<Earlier>,
    pub goals: Vec<Facts>,
}

impl Report {
    pub fn json(&self) -> serde_json::Result<Vec<u8>> {
        serde_json::to_vec_pretty(self)
    }
}

/// Takes the goals one at a time.
pub(crate) struct Compiler {
    heading: Heading,
    ledger: String,
    /// What was last recorded of the incident.
    recorded: Option<(Option<Timestamp>, Incident)>,
    corrections: Vec<Correction>,
    earlier: BTreeMap<u32, Earlier>,
    goals: Vec<Facts>,
}

impl Compiler {
    pub fn new(heading: Heading) -> Self {
        let (ledger, recorded, corrections, earlier, goals) = Default::default();
        Self { heading, ledger, recorded, corrections, earlier, goals }
    }

    /// Adds a goal. Of the findings that the ledger `states`, those stay that the evidence does not give.
    pub fn add(
        &mut self,
        anchors: &Anchors,
        dating: &[EventProof],
        entries: &[CheckedEntry],
        states: Vec<Finding>,
    ) -> Result<(), String> {
        let Heading { incident: id, number, time, stated, .. } = &self.heading;
        if self.goals.is_empty() {
            self.corrections = corrections(id, entries.iter().map(event_of))?;
        }
        for event in entries.iter().map(event_of) {
            match &event.kind {
                Some(Kind::Incident(incident)) if incident.id == *id => {
                    self.recorded.take_if(|(time, _)| *time <= event.time);
                    self.recorded.get_or_insert_with(|| (event.time, (**incident).clone()));
                }
                Some(Kind::Issued(issued)) if issued.incident == *id && issued.number < *number => {
                    let earlier = Earlier {
                        number: issued.number,
                        report_type: issued.report_type.clone(),
                        time: event.time,
                        provisional: issued.provisional,
                        fingerprint: hex::encode(&issued.fingerprint),
                    };
                    self.earlier.insert(issued.number, earlier);
                }
                _ => (),
            }
        }
        let mut facts = Facts::new(anchors, dating, entries, stated.events(), *time);
        facts.add_stated(states);
        if self.heading.provisional {
            // No cosignature of such an extract is verified.
            facts.dates.stretches.iter_mut().for_each(|stretch| stretch.witnessed_by = None);
        }
        self.ledger.clone_from(&anchors.last_proof.checkpoint.claim().origin);
        facts.evidence = evidence_name(self.goals.len());
        self.goals.push(facts);
        Ok(())
    }

    pub fn finish(self) -> Result<Report, String> {
        let Self { heading, ledger, recorded, corrections, earlier, mut goals } = self;
        let ((_, recorded), stated) =
            (recorded.ok_or("no event in the evidence opens the incident")?, heading.stated.incident());
        if (&recorded.classification, recorded.widespread) != (&stated.classification, stated.widespread)
            || recorded.aware_time > stated.aware_time
        {
            return Err("the incident is recorded otherwise than the report states".into());
        }
        if corrections.len() != heading.correction_reasons.len() {
            return Err("the report does not give one reason for each correction of the incident".into());
        }
        goals.iter_mut().for_each(|facts| facts.dates.hold_against(recorded.aware_time.unwrap_or_default()));
        Ok(Report {
            corrections,
            missing: heading.stated.missing(),
            deadline: Deadline::new(&recorded, &heading.stated.zone()),
            earlier: earlier.into_values().collect(),
            heading,
            ledger,
            goals,
        })
    }
}
