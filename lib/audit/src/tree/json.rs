//! A delegation tree as nested JSON.

use std::io::{self, Write};

use counterfoil_proto::ledger::{Goal, Node, Reference, node::Kind};
use serde::Serialize;

#[derive(Serialize)]
struct WithEvent<'a, T> {
    #[serde(flatten)]
    fields: &'a T,
    #[serde(skip_serializing_if = "Option::is_none")]
    event: &'a Option<Reference>,
}

enum Task {
    Branch(usize),
    Text(&'static str),
}

/// Writes the goal's fields, `tree` and `detached` as one line. A branch has `calls`, `other` and `handovers`.
pub fn write_json(out: &mut impl Write, goal: &Goal, nodes: &[Node]) -> io::Result<()> {
    let (mut tops, mut children, mut path) = (Vec::new(), vec![Vec::new(); nodes.len()], Vec::<usize>::new());
    for (at, node) in nodes.iter().enumerate() {
        path.truncate(node.depth as usize);
        path.last().map_or(&mut tops, |parent| &mut children[*parent]).push(at);
        path.push(at);
    }
    let (root, detached) = tops.split_first().ok_or_else(|| io::Error::other("the tree has no root"))?;

    write_open(out, goal)?;
    let mut tasks = vec![Task::Text("]}\n")];
    schedule(&mut tasks, detached.iter().copied());
    tasks.extend([Task::Text(",\"detached\":["), Task::Branch(*root), Task::Text(",\"tree\":")]);
    while let Some(task) = tasks.pop() {
        let at = match task {
            Task::Branch(at) => at,
            Task::Text(text) => {
                out.write_all(text.as_bytes())?;
                continue;
            }
        };
        let Node { kind: Some(Kind::Branch(branch)), event, .. } = &nodes[at] else {
            return Err(io::Error::other("the top of a tree is not a branch"));
        };
        let (mut calls, mut other, mut handovers) = (Vec::new(), Vec::new(), Vec::new());
        for child in &children[at] {
            match &nodes[*child] {
                Node { kind: Some(Kind::Branch(_)), .. } => handovers.push(*child),
                Node { kind: Some(Kind::Call(call)), event, .. } => calls.push(WithEvent { fields: call, event }),
                node => other.push(node),
            }
        }
        write_open(out, &WithEvent { fields: branch, event })?;
        out.write_all(b",\"calls\":")?;
        serde_json::to_writer(&mut *out, &calls)?;
        out.write_all(b",\"other\":")?;
        serde_json::to_writer(&mut *out, &other)?;
        out.write_all(b",\"handovers\":[")?;
        tasks.push(Task::Text("]}"));
        schedule(&mut tasks, handovers.into_iter());
    }
    Ok(())
}

/// Writes an object without its closing brace.
fn write_open(out: &mut impl Write, object: &impl Serialize) -> io::Result<()> {
    let json = serde_json::to_vec(object)?;
    out.write_all(&json[..json.len() - 1])
}

/// Stacks `branches` so that they come off in order, with commas between them.
fn schedule(tasks: &mut Vec<Task>, branches: impl DoubleEndedIterator<Item = usize>) {
    tasks.extend(branches.rev().flat_map(|at| [Task::Text(","), Task::Branch(at)]).skip(1));
}
