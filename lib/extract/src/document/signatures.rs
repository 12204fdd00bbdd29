//! Who signed a goal's events. A goal that nobody signed gets no word of this.

use std::collections::BTreeSet;

use counterfoil_record::signatures::{Attribution, Signer};

use super::{Block, Cell, Tone, clip, more, note, row, table};

/// So many signers, and so many problems, are listed.
const ROWS: usize = 25;

fn sentence(words: &str) -> String {
    let mut letters = words.chars();
    format!("{}{}.", String::from_iter(letters.next().iter().flat_map(|first| first.to_uppercase())), letters.as_str())
}

/// For the first page.
pub(super) fn summary(found: &Attribution) -> Cell {
    let names = BTreeSet::from_iter(found.signers.iter().map(|signer| signer.name.as_str()));
    let by = (!names.is_empty())
        .then(|| format!("Signed with keys named {}.", clip(&Vec::from_iter(names).join(", "), 200)));
    let standing = match found.problems.first() {
        None => Tone::Plain.line(sentence(&found.describe_whole())),
        Some(first) => Tone::Alarm.line(format!("Not all is signed: {}.", clip(&first.message, 400))),
    };
    by.map(|by| Tone::Plain.line(by)).into_iter().chain([standing]).collect()
}

/// For the annex.
pub(super) fn in_full(found: &Attribution) -> Vec<Block> {
    let line =
        |signer: &Signer| row([Tone::Plain.line(format!("{}.", signer.describe())), Tone::Code.line(&signer.key)]);
    let columns = &[("Who signed which events", 50), ("Public key", 50)];
    let signers = (!found.signers.is_empty()).then(|| table(columns, found.signers.iter().take(ROWS).map(line)));
    let whole = found.problems.is_empty().then(|| Tone::Plain.line(sentence(&found.describe_whole())));
    let problems = found.problems.iter().take(ROWS);
    let problems = problems.map(|problem| Tone::Alarm.line(format!("Not signed: {}.", clip(&problem.message, 600))));
    let whose = "These are the keys that the events carry, and anyone can make a key under any name. Get the keys from their owners, \
                 and give them to the verifier as a producers file.";
    (signers.into_iter().chain(more(found.signers.len(), ROWS)))
        .chain(whole.into_iter().chain(problems).map(Block::Text))
        .chain(more(found.problems.len(), ROWS))
        .chain([note(whose)])
        .collect()
}
