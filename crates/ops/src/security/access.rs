//! Decides each call to an API by one table of routes. A route that is not in it is denied to all.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use http::header::{CONTENT_TYPE, HOST, ORIGIN, USER_AGENT, WWW_AUTHENTICATE};
use http::uri::Authority;
use http::{HeaderMap, StatusCode};
use rustls::pki_types::CertificateDer;
use serde::Deserialize;
use serde_json::json;
use tonic::{Code, Status};

use self::Action::{Decide, Override, Policy, Read, Signal};
use self::Scope::{Relayed, Service, Tenant};
use super::Security;
use super::matrix::Matrix;

const LONGEST_PATH: usize = 256;
/// Probes cannot prove themselves.
const OPEN: [&str; 2] = ["/healthz", "/readyz"];
/// One that ends in `*` is a prefix. The first match counts.
const ROUTES: &[(&str, Action, Scope)] = &[
    ("/envoy.service.discovery.*", Read, Service),
    ("/envoy.*", Decide, Service),
    ("/v1/nginx", Decide, Relayed),
    ("/v1/envoy/*", Decide, Relayed),
    ("/v1/should_shed", Decide, Tenant),
    ("/v1/first_token", Decide, Tenant),
    ("/v1/complete", Decide, Tenant),
    ("/v1/events", Decide, Tenant),
    ("/alse.v1.Gate/*", Decide, Tenant),
    ("/v1/contracts", Signal, Tenant),
    ("/alse.v1.Signals/Grant", Signal, Tenant),
    ("/alse.v1.Signals/*", Signal, Service),
    ("/opentelemetry.*", Signal, Service),
    ("/v1/signals", Signal, Service),
    ("/v1/traces", Signal, Service),
    ("/v1/metrics", Signal, Service),
    ("/v1/grants", Signal, Service),
    ("/v1/policy", Policy, Service),
    ("/calibration", Policy, Service),
    ("/v1/overrides", Override, Tenant),
    ("/status", Read, Tenant),
    ("/metrics", Read, Tenant),
    ("/openapi.json", Read, Tenant),
    ("/grpc.reflection.*", Read, Tenant),
    ("/", Read, Service),
    ("/demand", Read, Service),
    ("/v1/history", Read, Service),
    ("/v1/plan", Read, Service),
    ("/externalscaler.*", Read, Service),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Read,
    Decide,
    Signal,
    Policy,
    Override,
}

#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Service,
    /// Its handler keeps a tenant's principal to that tenant.
    Tenant,
    /// A gateway sends its own client's headers, which may be a browser's.
    Relayed,
}

#[derive(Clone)]
pub struct Peer {
    pub address: IpAddr,
    pub certificate: Option<Arc<CertificateDer<'static>>>,
}

/// Every call that is let in has one among its extensions.
#[derive(Clone, Debug, Default)]
pub struct Caller {
    /// A principal's name, or else an address.
    pub name: String,
    /// None for a principal, which needs no further check by address.
    pub stranger_at: Option<IpAddr>,
    /// None stands for all.
    pub tenants: Option<Arc<[String]>>,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Denied(pub String);

impl Caller {
    fn may_see(&self, tenant: &str) -> bool {
        self.tenants.as_ref().is_none_or(|own| own.iter().any(|own| own == tenant))
    }

    /// None stands for the whole service.
    pub fn act_for(&self, tenant: Option<&str>) -> Result<(), Denied> {
        match &self.tenants {
            Some(own) if !tenant.is_some_and(|tenant| self.may_see(tenant)) => {
                Err(Denied(format!("{} may act only for {own:?}", self.name)))
            }
            _ => Ok(()),
        }
    }

    pub fn of<T>(call: &tonic::Request<T>) -> Self {
        call.extensions().get::<Self>().expect("every listener checks access").clone()
    }
}

impl IntoResponse for Denied {
    fn into_response(self) -> Response {
        (StatusCode::FORBIDDEN, Extension(self.clone()), Json(json!({ "error": self.0 }))).into_response()
    }
}

impl From<Denied> for Status {
    fn from(Denied(reason): Denied) -> Self {
        Self::permission_denied(reason)
    }
}

pub(crate) async fn check(
    State(security): State<Arc<Security>>,
    Extension(peer): Extension<Peer>,
    mut request: Request,
    next: Next,
) -> Response {
    let (uri, is_grpc) =
        (request.uri().clone(), header(request.headers(), CONTENT_TYPE).starts_with("application/grpc"));
    let (caller, verdict) = judge(&security.loaded.load().matrix, &peer, uri.path(), request.headers());
    let name = caller.name.clone();
    let (response, denial) = match verdict {
        Ok(()) => {
            request.extensions_mut().insert(caller);
            let response = next.run(request).await;
            let by_grpc = Status::from_header_map(response.headers())
                .filter(|status| status.code() == Code::PermissionDenied);
            let denial = by_grpc
                .map(|status| Denied(status.message().to_owned()))
                .or_else(|| response.extensions().get().cloned());
            (response, denial)
        }
        Err((code, denial)) if is_grpc => (Status::new(code, denial.0.clone()).into_http(), Some(denial)),
        Err((Code::Unauthenticated, denial)) => (
            (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], denial.clone()).into_response(),
            Some(denial),
        ),
        Err((_, denial)) => (denial.clone().into_response(), Some(denial)),
    };
    if let Some(Denied(reason)) = denial {
        security.note_denial(&name, &uri.path()[..uri.path().floor_char_boundary(LONGEST_PATH)], &reason);
    }
    response
}

fn judge(
    matrix: &Matrix,
    peer: &Peer,
    path: &str,
    headers: &HeaderMap,
) -> (Caller, Result<(), (Code, Denied)>) {
    let principal = matrix.recognise(peer, headers);
    let caller = match principal {
        Some(known) => Caller { name: known.name.clone(), stranger_at: None, tenants: known.tenants.clone() },
        None => Caller { name: peer.address.to_string(), stranger_at: Some(peer.address), tenants: None },
    };
    let matches =
        |route: &str| route.strip_suffix('*').map_or(route == path, |prefix| path.starts_with(prefix));
    let route = ROUTES.iter().find(|(route, ..)| matches(route)).map(|&(_, action, scope)| (action, scope));
    let deny = |reason: String| Err((Code::PermissionDenied, Denied(reason)));
    let verdict = match (route, principal) {
        _ if OPEN.contains(&path) => Ok(()),
        (Some((_, scope)), _) if scope != Relayed && is_from_a_web_page(peer, headers) => {
            deny("calls from a web page are refused".into())
        }
        (Some((Policy | Override, _)), None) if matrix.is_empty() && !peer.address.is_loopback() => {
            deny("with no [security.principal], policy can be changed only from loopback".into())
        }
        (_, None) if matrix.is_empty() => Ok(()),
        (_, None) => Err((Code::Unauthenticated, Denied("no known token, certificate or network".into()))),
        (None, Some(_)) => deny("there is no such route".into()),
        (Some((action, _)), Some(known)) if !known.actions.contains(&action) => {
            deny(format!("{} lacks the action {}", known.name, format!("{action:?}").to_lowercase()))
        }
        (Some((_, Tenant)), Some(_)) => Ok(()),
        (Some(_), Some(_)) => caller.act_for(None).map_err(|denial| (Code::PermissionDenied, denial)),
    };
    (caller, verdict)
}

/// A page's own calls carry `Origin`, unless it has made a name of its own resolve to loopback.
fn is_from_a_web_page(peer: &Peer, headers: &HeaderMap) -> bool {
    let is_foreign = |host: Authority| {
        host.host() != "localhost" && host.host().trim_matches(['[', ']']).parse::<IpAddr>().is_err()
    };
    headers.contains_key(ORIGIN)
        || (peer.address.is_loopback()
            && header(headers, USER_AGENT).starts_with("Mozilla/")
            && header(headers, HOST).parse().is_ok_and(is_foreign))
}

fn header(headers: &HeaderMap, name: http::HeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn with_no_matrix_only_loopback_changes_policy() {
        let matrix = Matrix::new(&Default::default()).unwrap();
        let may = |address: &str, path| {
            judge(
                &matrix,
                &Peer { address: address.parse().unwrap(), certificate: None },
                path,
                &HeaderMap::new(),
            )
            .1
            .is_ok()
        };
        for path in ["/v1/policy", "/v1/overrides", "/calibration"] {
            assert!(may("127.0.0.1", path) && may("::1", path) && !may("192.0.2.1", path), "{path}");
        }
        assert!(may("192.0.2.1", "/metrics") && may("192.0.2.1", "/v1/should_shed"));
    }
}
