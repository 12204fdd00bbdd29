//! What today's rules say of one goal of an extract, beside what its report says.

use counterfoil_proto::ledger::{Finding, Node, Score, Verdict};
use serde::{Deserialize, Serialize};

use crate::{
    document::times_in_words,
    facts::{Facts, covers},
};

/// What `report.json` claims of a goal.
#[derive(Deserialize)]
pub(crate) struct Claims {
    score: Score,
    findings: Vec<Finding>,
    pub stated_findings: Vec<Finding>,
}

/// One goal by today's rules. Only a report by older ones can differ from that.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct GoalVerdict {
    /// The goal's id.
    pub goal: String,
    /// A stated finding makes it a failure too.
    pub verdict: Verdict,
    /// What was worked out from the evidence.
    pub proven: Vec<Finding>,
    /// What the ledger recorded when it erased content.
    pub stated_on_erased_content: Vec<Finding>,
    /// What the ledger says that it found with content that is withheld.
    pub stated_on_withheld_content: Vec<Finding>,
    /// The rules that cannot be judged.
    pub unknown: Vec<Finding>,
    /// The verdict that the report gives.
    pub verdict_in_report: Verdict,
    /// The findings that the report lacks.
    pub not_in_report: Vec<Finding>,
    /// What the report calls proven, and was not worked out from the evidence.
    pub only_in_report: Vec<Finding>,
    /// Who handed what to whom.
    #[serde(skip)]
    pub tree: Vec<Node>,
    /// When its events claim to have happened and were witnessed, and what is to be remarked on that.
    #[serde(skip)]
    pub times: Vec<String>,
}

/// Those of `findings` that none of the `known` tells of.
fn lacking(findings: &[Finding], known: &[&[Finding]]) -> Vec<Finding> {
    let is_known = |finding: &Finding| known.iter().copied().flatten().any(|known| covers(known, finding));
    findings.iter().filter(|finding| !is_known(finding)).cloned().collect()
}

impl GoalVerdict {
    pub(crate) fn new(facts: Facts, claims: &Claims) -> Self {
        let mut not_in_report = lacking(&facts.findings, &[&claims.findings]);
        not_in_report.extend(lacking(&facts.stated_findings, &[&claims.findings, &claims.stated_findings]));
        Self {
            goal: facts.goal.clone(),
            verdict: facts.score.verdict(),
            proven: facts.findings.clone(),
            stated_on_erased_content: facts.on_erased_content().into(),
            stated_on_withheld_content: facts.on_withheld_content().into(),
            unknown: facts.unknown.clone(),
            verdict_in_report: if claims.stated_findings.is_empty() { claims.score.verdict() } else { Verdict::Fail },
            not_in_report,
            only_in_report: lacking(&claims.findings, &[&facts.findings]),
            times: times_in_words(&facts),
            tree: facts.tree,
        }
    }

    /// The findings that rest on the ledger's word.
    pub fn stated(&self) -> impl Iterator<Item = &Finding> {
        self.stated_on_erased_content.iter().chain(&self.stated_on_withheld_content)
    }

    /// Whether the report has the same verdict and the same findings.
    pub fn is_as_reported(&self) -> bool {
        self.verdict == self.verdict_in_report && self.not_in_report.is_empty() && self.only_in_report.is_empty()
    }
}
