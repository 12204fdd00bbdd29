//! Generates the Rust types, the gRPC stubs and the JSON mapping from the .proto files.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

const LEDGER: &str = "counterfoil.ledger.v1";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=counterfoil");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let files = protox::compile(["counterfoil/ledger/v1/ledger.proto"], ["."])?;
    let descriptors = files.encode_to_vec();
    fs::write(out.join("descriptors.bin"), &descriptors)?;

    let common = || {
        tonic_prost_build::configure()
            .compile_well_known_types(true)
            .extern_path(".google.protobuf.Duration", "::pbjson_types::Duration")
            .extern_path(".google.protobuf.Timestamp", "crate::Timestamp")
            .btree_map(".")
            .bytes(".")
    };
    // The rare, large kinds are boxed so that every event does not have their size.
    let of_both = ["message", "answered", "erased", "incident", "issued", "directive"];
    let kinds = ["opened", "handover", "approval", "decided", "signed"].into_iter().chain(of_both);
    let kinds = kinds.map(|kind| format!(".counterfoil.event.v1.Event.kind.{kind}"));
    let nodes = ["branch", "claimed_approval", "ignored_opening"].into_iter().chain(of_both);
    let nodes = nodes.map(|kind| format!(".counterfoil.ledger.v1.Node.kind.{kind}"));
    let fields = ["Event.traced", "Record.price"].map(|field| format!(".counterfoil.event.v1.{field}"));
    let boxed = kinds.chain(nodes).chain(fields).fold(common(), |builder, path| builder.boxed(path));
    boxed.build_client(cfg!(feature = "grpc")).build_server(false).compile_fds(files.clone())?;

    // The server gets each event undecoded, so that it sees unknown fields, and refuses one bad event of a batch alone.
    let mut service = files.clone();
    service.file.retain(|file| !file.service.is_empty());
    let mut server = common().build_client(false).out_dir(out.join("server"));
    for message in files.file.iter().filter(|file| file.package() == LEDGER).flat_map(|file| &file.message_type) {
        let name = message.name();
        let is_raw = matches!(name, "AppendRequest" | "AuthorizeRequest");
        let path = if is_raw { format!("crate::Raw{name}") } else { format!("crate::ledger::{name}") };
        server = server.extern_path(format!(".{LEDGER}.{name}"), path);
    }
    service.file[0].enum_type.clear();
    fs::create_dir_all(out.join("server"))?;
    server.compile_fds(service)?;

    for package in ["counterfoil.event.v1", LEDGER] {
        let mut json = pbjson_build::Builder::new();
        json.register_descriptors(&descriptors)?.preserve_proto_field_names().btree_map(["."]);
        // An answer spells out its zeros and empty lists. An event leaves out what was not said.
        if package == LEDGER {
            json.emit_fields();
        }
        json.build(&[format!(".{package}")])?;

        // JSON says "ok" for OUTCOME_OK, and reads both.
        let path = out.join(format!("{package}.serde.rs"));
        let mut code = fs::read_to_string(&path)?;
        let enums = files.file.iter().filter(|file| file.package() == package).flat_map(|file| &file.enum_type);
        // A short name drops one word, so an enum's name may have only one.
        if let Some(long) = enums.clone().find(|it| it.name().chars().filter(char::is_ascii_uppercase).count() > 1) {
            return Err(format!("the name of the enum {} has several words", long.name()).into());
        }
        for long in enums.flat_map(|enumeration| &enumeration.value).map(|value| value.name()) {
            let short = long.split_once('_').map_or(long, |(_, short)| short).to_lowercase();
            if !code.contains(&format!("{long:?} =>")) {
                return Err(
                    format!("pbjson no longer writes {long} as it did, so stored evidence could not be read").into()
                );
            }
            code = code.replace(&format!("{long:?},"), &format!("{short:?},"));
            code = code.replace(&format!("{long:?} =>"), &format!("{long:?} | {short:?} =>"));
        }
        fs::write(path, code)?;
    }
    Ok(())
}
