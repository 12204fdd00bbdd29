//! Leaving out of `tools/list` what the ledger would deny whatever its arguments. This only spares the model the attempt: each call
//! is still put to the ledger.

use std::collections::BTreeMap;

use counterfoil::{Context, Error};
use counterfoil_proto::{
    event::{Capability, Scope},
    ledger::{GetTreeResponse, node},
};
use counterfoil_record::pattern::{any_matches, matches};
use serde_json::value::{RawValue, to_raw_value};
use tokio::time::timeout;
use tonic::Code;

use super::message::{NAME_BYTES, Named};
use crate::proxy::{Keeper, keeper::LOOK};

type Object<'a> = BTreeMap<String, &'a RawValue>;

/// A request for the list of tools.
pub struct Listing {
    pub place: Context,
    /// Whether only its trace gives its goal.
    is_traced: bool,
    /// All that are known to bind calls in that place.
    scopes: Vec<Scope>,
    capabilities: Vec<Capability>,
}

/// The tree of a goal that the ledger does not have is empty.
async fn tree_of(keeper: &Keeper, goal: &str) -> Option<GetTreeResponse> {
    match timeout(LOOK, keeper.reader.tree(goal, "")).await.ok()? {
        Err(Error::Ledger { code, .. }) if Code::from(code) == Code::NotFound => Some(GetTreeResponse::default()),
        tree => tree.ok(),
    }
}

fn has_opening(tree: &GetTreeResponse) -> bool {
    tree.nodes.first().is_some_and(|top| top.event.is_some())
}

/// The agents from the top of the goal down to `branch`, with their scopes.
fn path_to(branch: &str, tree: GetTreeResponse) -> Vec<(String, Option<Scope>)> {
    let mut path = Vec::new();
    for node in tree.nodes {
        let Some(node::Kind::Branch(found)) = node.kind else { continue };
        path.truncate(node.depth as usize);
        path.push((found.agent, found.scope));
        if branch.is_empty() || node.event.is_some_and(|event| event.id == branch) {
            return path;
        }
    }
    Vec::new()
}

/// The definitions in a result of `tools/list`. One with no name that can be read has none.
pub fn tools_in(result: &RawValue) -> Vec<(Option<String>, &RawValue)> {
    let tools =
        || serde_json::from_str(serde_json::from_str::<Object<'_>>(result.get()).ok()?.get("tools")?.get()).ok();
    let (tools, name): (Vec<&RawValue>, _) =
        (tools().unwrap_or_default(), |json| serde_json::from_str::<Named>(json).ok());
    tools
        .into_iter()
        .map(|tool| (name(tool.get()).map(|it| it.name).filter(|name| name.len() <= NAME_BYTES), tool))
        .collect()
}

impl Listing {
    /// One that leaves nothing out.
    pub fn new(place: Context, is_traced: bool) -> Self {
        Self { place, is_traced, scopes: Vec::new(), capabilities: Vec::new() }
    }

    /// Learns the scopes and ceilings of its place, as far as the proxy's credential may read them.
    pub async fn learn(&mut self, keeper: &Keeper, client: &str) {
        let tree = async {
            let tree = tree_of(keeper, &self.place.goal).await;
            // The calls of a trace that nobody has opened go to the proxy's goal.
            if self.is_traced && keeper.opening.is_some() && tree.as_ref().is_some_and(|tree| !has_opening(tree)) {
                return (&keeper.home, tree_of(keeper, &keeper.home.goal).await);
            }
            (&self.place, tree)
        };
        let ((Context { goal, branch, .. }, tree), limits) = tokio::join!(tree, timeout(LOOK, keeper.reader.limits()));
        let tree = tree.unwrap_or_default();
        let group = tree.goal.as_ref().and_then(|goal| Some(goal.summary.as_ref()?.group.clone())).unwrap_or_default();
        let mut path = path_to(branch, tree);
        let is_opened = path.first().is_some_and(|(agent, _)| !agent.is_empty());
        let opening = keeper.opening_of(goal).filter(|opening| opening.scope.is_some() || !is_opened);
        path.extend(opening.map(|opening| (opening.agent(client).to_owned(), opening.scope.clone())));

        let editions = limits.ok().and_then(Result::ok).unwrap_or_default().ceilings.into_iter();
        let ceilings = editions.filter(|it| it.group.is_empty() || it.group == group).flat_map(|it| it.items);
        for ceiling in ceilings.filter(|it| it.agent == "*" || path.iter().any(|(agent, _)| matches(&it.agent, agent)))
        {
            self.scopes.extend(ceiling.scope);
            self.capabilities.extend(ceiling.capabilities);
        }
        self.scopes.extend(path.into_iter().filter_map(|(_, scope)| scope));
    }

    fn is_denied(&self, tool: &str) -> bool {
        let capabilities = self.capabilities.iter().filter(|it| any_matches(&it.tools, tool));
        let names = Vec::from_iter(capabilities.map(|it| it.name.as_str()).chain([tool]));
        let is_named = |pattern: &str| names.iter().any(|name| matches(pattern, name));
        self.scopes.iter().any(|scope| {
            scope.deny.as_ref().is_some_and(|deny| deny.items.iter().any(|pattern| is_named(pattern)))
                || scope.allow.as_ref().is_some_and(|allow| !allow.items.iter().any(|grant| is_named(&grant.pattern)))
                || scope.intent.as_ref().is_some_and(|plan| !plan.items.iter().any(|it| matches(&it.action, tool)))
        })
    }

    /// The `response` without the denied ones of its `tools`, if there are any.
    pub fn shorten(&self, response: &[u8], tools: &[(Option<String>, &RawValue)]) -> Option<Vec<u8>> {
        let kept = tools.iter().filter(|(name, _)| !name.as_ref().is_some_and(|name| self.is_denied(name)));
        let kept = Some(Vec::from_iter(kept.map(|(_, tool)| tool))).filter(|kept| kept.len() < tools.len())?;
        let (kept, private) = (to_raw_value(&kept).ok()?, to_raw_value("private").ok()?);
        let mut response: Object<'_> = serde_json::from_slice(response).ok()?;
        let mut result: Object<'_> = serde_json::from_str(response.get("result")?.get()).ok()?;
        result.insert("tools".into(), &kept);
        // It is now the list of one client, and no cache may give it to another.
        result.entry("cacheScope".into()).and_modify(|scope| *scope = &private);
        let result = to_raw_value(&result).ok()?;
        response.insert("result".into(), &result);
        serde_json::to_vec(&response).ok()
    }
}
