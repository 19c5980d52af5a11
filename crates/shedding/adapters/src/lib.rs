//! Ways to ask the gate with no proxy: from Envoy, from nginx, and through the decision API. Internal: no stability
//! promise.

pub mod decisions;
pub mod gateways;
