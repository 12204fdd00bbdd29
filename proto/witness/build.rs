//! Generates the Rust types and gRPC stubs from witness.proto.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=../counterfoil/witness");
    let files = protox::compile(["counterfoil/witness/v1/witness.proto"], [".."])?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"), files.encode_to_vec())?;
    let has_grpc = cfg!(feature = "grpc");
    Ok(tonic_prost_build::configure().build_client(has_grpc).build_server(has_grpc).bytes(".").compile_fds(files)?)
}
