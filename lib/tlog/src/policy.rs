//! c2sp.org/tlog-policy: which logs and witnesses a verifier trusts, and how many of the witnesses it needs.

use std::{collections::HashMap, str::FromStr};

use crate::{Error, GOALS_SUFFIX, VerifierKey, text::excerpt};

/// A log that a policy trusts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PolicyLog {
    /// Its key, whose name is its origin.
    pub key: VerifierKey,
    /// Where it answers.
    pub url: Option<String>,
}

/// A witness that a policy trusts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PolicyWitness {
    /// What the policy calls it.
    pub name: String,
    /// Its key.
    pub key: VerifierKey,
    /// Where it answers.
    pub url: Option<String>,
}

impl PolicyWitness {
    /// Whether this key promises that every goal only grew, and not merely that the root log did.
    pub fn checks_goals(&self) -> bool {
        self.key.name().ends_with(GOALS_SUFFIX)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Rule {
    Witness(usize),
    /// A witness whose key on this line has a type that is not known, or a group with such a member. It is never the quorum.
    Unknown {
        line: usize,
    },
    /// At least `threshold` of some earlier rules.
    Group {
        threshold: usize,
        members: Vec<usize>,
    },
}

/// A parsed policy file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    logs: Vec<PolicyLog>,
    witnesses: Vec<PolicyWitness>,
    rules: Vec<Rule>,
    unknown_keys: Vec<usize>,
    /// `None` for `quorum none`.
    quorum: Option<usize>,
    /// The present, if the verifier has said it with [`Self::at`].
    pub(crate) now: Option<u64>,
}

impl Policy {
    /// The same keys, with `quorum none`. It takes a log's word alone.
    pub fn without_quorum(&self) -> Self {
        Self { quorum: None, ..self.clone() }
    }

    /// The logs, in the file's order.
    pub fn logs(&self) -> &[PolicyLog] {
        &self.logs
    }

    /// The witnesses, in the file's order.
    pub fn witnesses(&self) -> &[PolicyWitness] {
        &self.witnesses
    }

    /// The numbers of the lines whose keys have a type that this version does not know. Those logs and witnesses are left out.
    pub fn unknown_keys(&self) -> &[usize] {
        &self.unknown_keys
    }

    /// Whether the witnesses that `has_signed` picks, by their position in [`Self::witnesses`], make a quorum.
    pub fn is_met(&self, has_signed: impl Fn(usize) -> bool) -> bool {
        let mut met: Vec<bool> = Vec::with_capacity(self.rules.len());
        for rule in &self.rules {
            met.push(match rule {
                Rule::Witness(witness) => has_signed(*witness),
                Rule::Unknown { .. } => false,
                Rule::Group { threshold, members } => members.iter().filter(|m| met[**m]).count() >= *threshold,
            });
        }
        self.quorum.is_none_or(|rule| met[rule])
    }

    /// Whether every quorum includes a witness that checks goals.
    pub fn requires_goal_witness(&self) -> bool {
        !self.is_met(|witness| !self.witnesses[witness].checks_goals())
    }
}

impl FromStr for Policy {
    type Err = Error;

    /// People write policies by hand and nothing signs them, so Windows line ends are accepted.
    fn from_str(file: &str) -> Result<Self, Error> {
        if file.lines().any(|line| line.contains('\r')) {
            return Err(Error::malformed("policy", "a line ends in CR alone; save it with LF or CR LF"));
        }
        let mut parser = Parser::default();
        for (line, number) in file.lines().zip(1..) {
            let words: Vec<&str> = line.split_ascii_whitespace().collect();
            parser.line(number, &words).map_err(|why| Error::malformed("policy", format!("line {number}: {why}")))?;
        }
        let Parser { logs, witnesses, rules, unknown_keys, quorum, .. } = parser;
        if let Some(both) = witnesses.iter().find(|witness| logs.iter().any(|log| log.key == witness.key)) {
            let why = format!(
                "the witness {} has a log's own key, so that log could meet the quorum alone",
                excerpt(&both.name)
            );
            return Err(Error::malformed("policy", why));
        }
        let missing = || Error::malformed("policy", "it has no quorum line; write `quorum NAME` or `quorum none`");
        Ok(Self { logs, witnesses, rules, unknown_keys, quorum: quorum.ok_or_else(missing)?, now: None })
    }
}

#[derive(Default)]
struct Parser<'a> {
    logs: Vec<PolicyLog>,
    witnesses: Vec<PolicyWitness>,
    rules: Vec<Rule>,
    unknown_keys: Vec<usize>,
    /// Each name's rule, and whether a group has taken it as a member.
    names: HashMap<&'a str, (usize, bool)>,
    quorum: Option<Option<usize>>,
}

impl<'a> Parser<'a> {
    fn line(&mut self, number: usize, words: &[&'a str]) -> Result<(), String> {
        match *words {
            [] => Ok(()),
            [first, ..] if first.starts_with('#') => Ok(()),
            ["log", vkey, ref url @ ..] if url.len() < 2 => {
                match key(vkey, Role::Log, self.logs.iter().map(|log| &log.key))? {
                    Some(key) => self.logs.push(PolicyLog { key, url: url.first().map(|url| url.to_string()) }),
                    None => self.unknown_keys.push(number),
                }
                Ok(())
            }
            ["witness", name, vkey, ref url @ ..] if url.len() < 2 => {
                let Some(key) = key(vkey, Role::Witness, self.witnesses.iter().map(|witness| &witness.key))? else {
                    self.unknown_keys.push(number);
                    return self.define(name, Rule::Unknown { line: number });
                };
                self.define(name, Rule::Witness(self.witnesses.len()))?;
                self.witnesses.push(PolicyWitness { name: name.into(), key, url: url.first().map(|u| u.to_string()) });
                Ok(())
            }
            ["group", name, threshold, ref members @ ..] if !members.is_empty() => self.group(name, threshold, members),
            ["quorum", _] if self.quorum.is_some() => Err("a policy has only one quorum line".into()),
            ["quorum", name] => {
                self.quorum = Some(if name == "none" { None } else { Some(self.quorum_rule(name)?) });
                Ok(())
            }
            ["log", ..] => Err("expected `log VKEY [URL]`".into()),
            ["witness", ..] => Err("expected `witness NAME VKEY [URL]`".into()),
            ["group", ..] => Err("expected `group NAME all|any|NUMBER MEMBER...`".into()),
            ["quorum", ..] => Err("expected `quorum NAME` or `quorum none`".into()),
            _ => Err("a line starts with log, witness, group, quorum or #".into()),
        }
    }

    fn group(&mut self, name: &'a str, threshold: &str, members: &[&str]) -> Result<(), String> {
        let threshold = match threshold {
            "all" => members.len(),
            "any" => 1,
            number => number.parse().ok().filter(|k| (1..=members.len()).contains(k)).ok_or_else(|| {
                format!("the threshold {} is not all, any or a number from 1 to {}", excerpt(number), members.len())
            })?,
        };
        let mut take = |member: &&str| {
            let (rule, taken) = self.named(member)?;
            // Otherwise one witness could count twice towards the quorum.
            if std::mem::replace(taken, true) {
                return Err(format!("{} is already a member of a group", excerpt(member)));
            }
            Ok(*rule)
        };
        let members: Vec<usize> = members.iter().map(&mut take).collect::<Result<_, _>>()?;
        let unknown = members.iter().map(|member| &self.rules[*member]).find(|it| matches!(it, Rule::Unknown { .. }));
        self.define(name, unknown.cloned().unwrap_or(Rule::Group { threshold, members }))
    }

    /// To count an unknown key as never signing would not be safe. A goal is whole if no quorum avoids the witnesses that say so,
    /// and others may accept a quorum with that key in it.
    fn quorum_rule(&mut self, name: &str) -> Result<usize, String> {
        let rule = self.named(name)?.0;
        match self.rules[rule] {
            Rule::Unknown { line } => Err(format!(
                "the quorum counts the key on line {line}, whose signature type this version does not know; take that witness \
                 out of the quorum, or use a newer release"
            )),
            _ => Ok(rule),
        }
    }

    fn named(&mut self, name: &str) -> Result<&mut (usize, bool), String> {
        self.names.get_mut(name).ok_or_else(|| format!("no earlier line defines {}", excerpt(name)))
    }

    fn define(&mut self, name: &'a str, rule: Rule) -> Result<(), String> {
        if name == "none" || self.names.insert(name, (self.rules.len(), false)).is_some() {
            return Err(format!("the name {} is taken", excerpt(name)));
        }
        self.rules.push(rule);
        Ok(())
    }
}

enum Role {
    Log,
    Witness,
}

/// `None` for a key whose type is not known.
fn key<'a>(
    vkey: &str,
    role: Role,
    mut known: impl Iterator<Item = &'a VerifierKey>,
) -> Result<Option<VerifierKey>, String> {
    let key = match vkey.parse::<VerifierKey>() {
        Err(Error::UnknownKeyType(_)) => return Ok(None),
        parsed => parsed.map_err(|why| why.to_string())?,
    };
    match role {
        Role::Witness if !key.kind().suits_witness() => Err(format!("{} is a log's key, not a witness's", key.name())),
        Role::Log if !key.kind().suits_log() => Err(format!("{} is a witness's key, not a log's", key.name())),
        _ if known.any(|other| other.public_key() == key.public_key()) => Err("this key is already listed".into()),
        _ => Ok(Some(key)),
    }
}
