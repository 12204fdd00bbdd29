//! Fuzz targets for the parsers that read bytes from outside or from disk. A target is a plain function, which panics if an
//! input breaks one of its properties. `run` gives the targets to libFuzzer, and a test replays their seeds and past findings.

mod accusations;
mod goals;
mod keys;
mod mcp;
mod mutate;
mod packs;
mod producers;
mod quotes;
mod secrets;
mod seeds;
mod settings;
mod spool;
mod tlog;
mod traces;
mod verify;

pub use mutate::mutate_json;

/// A parser with what must hold of it.
pub struct Target {
    /// Its name, which is also that of its folder in `findings`.
    pub name: &'static str,
    /// Panics if the input breaks a property.
    pub check: fn(&[u8]),
    /// Makes the inputs with which to begin.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

const fn target(name: &'static str, check: fn(&[u8]), seeds: fn() -> Vec<Vec<u8>>) -> Target {
    Target { name, check, seeds }
}

/// All targets.
pub static TARGETS: &[Target] = &[
    target("note", tlog::note, tlog::seeds),
    target("checkpoint", tlog::checkpoint, tlog::seeds),
    target("proof", tlog::proof, tlog::seeds),
    target("policy", tlog::policy, tlog::seeds),
    target("evidence", tlog::evidence, tlog::seeds),
    target("keys", keys::key, keys::key_seeds),
    target("signatures", keys::signature, keys::signature_seeds),
    target("promises", accusations::promises, accusations::promise_seeds),
    target("alarms", accusations::alarm, accusations::alarm_seeds),
    target("producers", producers::signed_goal, producers::seeds),
    target("verify", verify::any_file, verify::seeds),
    target("extract", verify::changed_extract, verify::extract_seeds),
    target("events", goals::lines, goals::seeds),
    target("otlp-protobuf", traces::protobuf, traces::protobuf_seeds),
    target("otlp-json", traces::json, traces::otlp_seeds),
    target("exports", traces::json, traces::export_seeds),
    target("frameworks", traces::json, traces::span_seeds),
    target("logs", traces::json, traces::log_seeds),
    target("secrets", secrets::built_in, secrets::seeds),
    target("secret-rules", secrets::custom, secrets::custom_seeds),
    target("quotes", quotes::copies, quotes::seeds),
    target("settings", settings::any_file, settings::seeds),
    target("mcp", mcp::message, mcp::seeds),
    target("packs", packs::pack, packs::pack_seeds),
    target("frames", packs::frame, packs::frame_seeds),
    target("spool", spool::file, spool::seeds),
];
