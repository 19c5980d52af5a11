//! Compiles the signals' API, with no need of `protoc`.

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=api");
    let files = protox::compile(["signals.proto"], ["api"])?;
    std::fs::write(format!("{}/signals.bin", std::env::var("OUT_DIR")?), files.encode_to_vec())?;
    let as_json = "#[derive(serde::Serialize, serde::Deserialize)] #[serde(default, deny_unknown_fields)]";
    Ok(tonic_prost_build::configure().message_attribute(".", as_json).compile_fds(files)?)
}
