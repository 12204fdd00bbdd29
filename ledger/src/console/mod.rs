//! The console: pages for the people who oversee agents, over the same calls as the API. Each works with no script.
//! `assets/console.js` only fetches a page again and puts in what has changed.

mod alerts;
mod approvals;
mod axis;
mod bans;
mod ceilings;
mod chart;
mod content;
mod custody;
mod downloads;
mod frame;
mod goal;
mod goals;
mod incident_edit;
mod incident_form;
mod incident_merge;
mod incidents;
mod links;
mod mandate;
mod node;
mod overview;
mod preview;
mod readings;
mod settle;
mod sign_in;
mod stop;
mod tree;
mod witnesses;
mod words;

pub(crate) use alerts::page_of;
use axum::{
    Router,
    middleware::from_fn_with_state,
    routing::{get, post},
};
pub(crate) use frame::refuse;
pub(crate) use sign_in::to_sign_in;
pub(crate) use words::Text;

use crate::api::Api;

const FOLDERS: &[&str] = &[
    "goals",
    "overview",
    "approvals",
    "ceilings",
    "bans",
    "mandate",
    "incidents",
    "witnesses",
    "sign-in",
    "sign-out",
    "assets",
];

/// Whether `path` is one of the console's.
pub(crate) fn serves(path: &str) -> bool {
    let first = path.strip_prefix('/').and_then(|rest| rest.split(['/', '?']).next());
    first.is_some_and(|first| FOLDERS.contains(&first)) || path == "/" || path.starts_with("/?")
}

pub(crate) fn routes(api: &Api) -> Router<Api> {
    Router::new()
        .route("/", get(goals::show))
        .route("/goals/{goal}", get(tree::show))
        .route("/goals/{goal}/findings", get(readings::findings))
        .route("/goals/{goal}/receipt", get(readings::receipt))
        .route("/goals/{goal}/undo-plan", get(readings::undo_plan))
        .route("/goals/{goal}/custody", get(readings::custody))
        .route("/goals/{goal}/signatures", get(readings::signatures))
        .route("/goals/{goal}/stop", get(stop::show).post(stop::give))
        .route("/goals/{goal}/answer", post(approvals::answer))
        .route("/goals/{goal}/settle", post(settle::give))
        .route("/goals/{goal}/erase", get(custody::begin_erasure).post(custody::erase))
        .route("/goals/{goal}/hold", get(custody::begin_hold).post(custody::hold))
        .route("/goals/{goal}/incident", get(incidents::begin).post(incidents::open))
        .route("/goals/{goal}/events/{index}", get(downloads::event))
        .route("/goals/{goal}/proof/{index}", get(downloads::proof))
        .route("/goals/{goal}/evidence", get(downloads::evidence))
        .route("/approvals", get(approvals::show))
        .route("/overview", get(overview::show))
        .route("/ceilings", get(ceilings::show))
        .route("/bans", get(bans::show).post(bans::give))
        .route("/bans/{id}/lift", post(bans::lift))
        .route("/mandate", get(mandate::show))
        .route("/incidents", get(incidents::list))
        .route("/incidents/{id}", get(incidents::show).post(incident_edit::save))
        .route("/incidents/{id}/extract", post(incident_edit::extract))
        .route("/incidents/{id}/extract/{index}", get(incident_edit::download))
        .route("/incidents/{id}/lift", get(custody::begin_lift).post(custody::lift))
        .route("/incidents/{id}/preview", get(preview::show))
        .route("/witnesses", get(witnesses::show))
        .route("/sign-in", get(sign_in::show).post(sign_in::with_token))
        .route("/sign-in/issuer", get(sign_in::at_issuer))
        .route("/sign-in/done", get(sign_in::done))
        .route("/sign-out", post(sign_in::sign_out))
        .route("/assets/{name}", get(downloads::asset))
        .layer(from_fn_with_state(api.clone(), frame::finish))
}
