//! How many more pods a namespace's ResourceQuotas have room for.

use k8s_openapi::api::core::v1::{Container, PodSpec, ResourceQuota};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

/// None if no quota bounds pods like this one. A quota with scopes may not apply to it, and is left out.
pub(crate) fn room<'a>(quotas: impl Iterator<Item = &'a ResourceQuota>, pod: &PodSpec) -> Option<u32> {
    let unscoped = quotas.filter(|quota| {
        quota.spec.as_ref().is_some_and(|spec| {
            spec.scopes.iter().flatten().next().is_none() && spec.scope_selector.is_none()
        })
    });
    let rooms = unscoped.filter_map(|quota| quota.status.as_ref()).flat_map(|status| {
        status.hard.iter().flatten().filter_map(|(resource, hard)| {
            let left = amount(hard)? - amount(status.used.as_ref()?.get(resource)?)?;
            let each = needs(pod, resource);
            (each > 0.0).then(|| (left / each + 1e-6) as u32)
        })
    });
    rooms.min()
}

fn needs(pod: &PodSpec, resource: &str) -> f64 {
    if matches!(resource, "pods" | "count/pods") {
        return 1.0;
    }
    let of = |container: &Container| {
        let resources = container.resources.as_ref()?;
        match resource.strip_prefix("limits.") {
            Some(name) => amount(resources.limits.as_ref()?.get(name)?),
            None => amount(resources.requests.as_ref()?.get(resource.trim_start_matches("requests."))?),
        }
    };
    // Sidecars run beside the containers, and other init containers one at a time before them.
    let (sidecars, earlier): (Vec<_>, Vec<_>) = pod
        .init_containers
        .iter()
        .flatten()
        .partition(|container| container.restart_policy.as_deref() == Some("Always"));
    let running = pod.containers.iter().chain(sidecars).filter_map(of).sum();
    earlier.into_iter().filter_map(of).fold(running, f64::max)
}

fn amount(Quantity(text): &Quantity) -> Option<f64> {
    let (digits, suffix) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let power =
        |suffixes: &[&str]| suffixes.iter().position(|&known| known == suffix).map(|index| index as i32);
    let decimal =
        power(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]).map(|power| 1e3f64.powi(power - 3));
    let binary = power(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]).map(|power| 1024f64.powi(power + 1));
    Some(digits.parse::<f64>().ok()? * decimal.or(binary)?)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn room_in(spec: Value, hard: Value, used: Value) -> Option<u32> {
        let container = |cpu| json!({ "name": "c", "resources": { "requests": { "cpu": cpu }, "limits": { "memory": "512Mi" } } });
        let pod = from_value(
            json!({ "containers": [container("200m"), container("0.1")], "initContainers": [container("250m")] }),
        );
        let quota = from_value(json!({ "spec": spec, "status": { "hard": hard, "used": used } }));
        room([quota.unwrap()].iter(), &pod.unwrap())
    }

    #[test]
    fn the_tightest_resource_that_the_pod_uses_decides() {
        let used = json!({ "pods": "4", "requests.cpu": "1200m", "limits.memory": "4Gi", "services": "9" });
        let room = |hard| room_in(json!({}), hard, used.clone());
        assert_eq!(room(json!({ "pods": "1k", "requests.cpu": "3", "services": "9" })), Some(6));
        assert_eq!(room(json!({ "requests.cpu": "3", "limits.memory": "6.5Gi" })), Some(2));
        assert_eq!(room(json!({ "pods": "2" })), Some(0));
        assert_eq!(room(json!({ "services": "9" })), None);
        assert_eq!(room_in(json!({ "scopes": ["Terminating"] }), json!({ "pods": "2" }), used), None);
    }
}
