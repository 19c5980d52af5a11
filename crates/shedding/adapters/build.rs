//! Compiles the decision API, with no need of `protoc`. Its messages also serve as the JSON bodies.

use std::path::PathBuf;

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=api");
    let files = protox::compile(["gate.proto"], ["api"])?;
    std::fs::write(PathBuf::from(std::env::var("OUT_DIR")?).join("gate.bin"), files.encode_to_vec())?;
    let mut builder = tonic_prost_build::configure()
        .build_client(false)
        .message_attribute(".", "#[derive(serde::Serialize, serde::Deserialize)] #[serde(default)]");
    // Events come from other systems, and may carry more than ALSE reads.
    for strict in ["ShouldShedRequest", "FirstTokenRequest", "CompleteRequest"] {
        builder = builder.message_attribute(strict, "#[serde(deny_unknown_fields)]");
    }
    Ok(builder.compile_fds(files)?)
}
