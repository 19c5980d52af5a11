//! The folders of `crates` are layers, and dependencies between them go one way.

use std::fs;
use std::path::Path;

/// The layers that each may depend on, beside itself.
const LAYERS: [(&str, &[&str]); 4] = [
    ("core", &[]),
    ("support", &["core"]),
    ("shedding", &["core", "support"]),
    ("scaling", &["core", "support"]),
];

fn manifest(folder: &Path) -> toml::Table {
    fs::read_to_string(folder.join("Cargo.toml")).unwrap().parse().unwrap()
}

#[test]
fn each_layer_depends_only_on_those_below_it() {
    let root = alse_testkit::in_repository("");
    let workspace = &manifest(&root)["workspace"]["dependencies"];
    let layer_of = |name: &str| workspace[name].get("path")?.as_str()?.split('/').nth(1);
    for (layer, below) in LAYERS {
        for folder in
            fs::read_dir(root.join("crates").join(layer)).unwrap().map(|entry| entry.unwrap().path())
        {
            let manifest = manifest(&folder);
            for name in manifest
                .get("dependencies")
                .and_then(|table| table.as_table())
                .into_iter()
                .flat_map(|table| table.keys())
            {
                let is_allowed = layer_of(name).is_none_or(|other| other == layer || below.contains(&other));
                assert!(is_allowed, "{} depends on {name}", folder.display());
            }
            assert!(
                layer != "core" || folder.join("clippy.toml").exists(),
                "{} is not checked for purity",
                folder.display()
            );
        }
    }
}
