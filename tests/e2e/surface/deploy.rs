//! The Kubernetes resource, and the Helm chart's values.

use std::fs;

use serde_json::Value;

use crate::list::{Found, REQUIRES, fields, sections};

#[test]
fn the_resource_keeps_its_names_and_fields_and_requires_nothing_new() {
    for section in sections(include_str!("v1/resource.txt")) {
        for path in section.heading.split(',') {
            let definition = shipped(path);
            let mut versions = definition["spec"]["versions"].as_array().unwrap().iter();
            let version = versions.find(|version| version["name"] == "v1" && version["served"] == true);
            let version = version.unwrap_or_else(|| panic!("{path} does not serve v1"));
            let mut found = fields(&definition["spec"]);
            add_properties("", &version["schema"]["openAPIV3Schema"], &mut found);
            // An object that is new may require what it likes.
            found.retain(|item| match item.strip_prefix(REQUIRES).and_then(|field| field.rsplit_once('.')) {
                Some((parent, _)) => {
                    parent.is_empty() || section.items.contains(&&*format!("{parent} object"))
                }
                None => true,
            });
            section.assert_kept(&found);
        }
    }
}

#[test]
fn the_chart_keeps_its_values() {
    for section in sections(include_str!("v1/chart.txt")) {
        let mut found = Found::new();
        add_properties("", &shipped(section.heading), &mut found);
        // The chart's own defaults give what the schema requires.
        found.retain(|item| !item.starts_with(REQUIRES));
        section.assert_kept(&found);
    }
}

fn shipped(path: &str) -> Value {
    serde_saphyr::from_str(&fs::read_to_string(alse_testkit::in_repository(path)).unwrap()).unwrap()
}

/// Those of a JSON schema, as `.a.b string`, `.a.b = "choice"` and `requires .a.b`.
fn add_properties(path: &str, schema: &Value, found: &mut Found) {
    let listed = |key: &str| schema[key].as_array().into_iter().flatten();
    found.extend(schema["type"].as_str().filter(|_| !path.is_empty()).map(|kind| format!("{path} {kind}")));
    found.extend(listed("enum").map(|choice| format!("{path} = {choice}")));
    found.extend(listed("required").map(|name| format!("{REQUIRES}{path}.{}", name.as_str().unwrap())));
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        add_properties(&format!("{path}.{name}"), property, found);
    }
    if let Some(items) = schema.get("items") {
        add_properties(&format!("{path}[]"), items, found);
    }
}
