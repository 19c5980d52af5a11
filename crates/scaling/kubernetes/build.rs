//! Compiles the protocol files, with no need of `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = protox::compile(["externalscaler.proto"], ["proto"])?;
    Ok(tonic_prost_build::configure().build_client(false).compile_fds(files)?)
}
