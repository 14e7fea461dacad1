//! Compiles `proto/` into the descriptors that gRPC reflection serves. It needs no `protoc`.

use std::error::Error;
use std::path::Path;

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut descriptors = protox::compile(["external_auth.proto"], ["proto"])?;
    for file in &mut descriptors.file {
        file.source_code_info = None;
    }
    let output = Path::new(&std::env::var("OUT_DIR")?).join("descriptors.bin");
    Ok(std::fs::write(output, descriptors.encode_to_vec())?)
}
