//! The ceilings and the prices that are in force.

use askama::Template;
use counterfoil_proto::ledger::GetLimitsResponse;
use counterfoil_views::group_in_words;

use super::{
    frame::{Page, Reply, Section},
    links::history_path,
    words::clock,
};
use crate::api::Call;

#[derive(Template)]
#[template(path = "ceilings.html")]
struct Ceilings<'a> {
    call: &'a Call,
    limits: GetLimitsResponse,
}

pub(super) async fn show(call: Call) -> Reply {
    let limits = call.control().limits().await?;
    Page::live(Section::Ceilings, "Ceilings", &Ceilings { call: &call, limits })
}
