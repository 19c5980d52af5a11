//! Principals: how each is recognised, and what it may do for which tenants.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use alse_config::values::Network;
use anyhow::{Context, ensure};
use http::HeaderMap;
use http::header::AUTHORIZATION;
use ipnet::IpNet;
use rustls::client::verify_server_name;
use rustls::pki_types::ServerName;
use rustls::server::ParsedCertificate;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::caller::{Action, Peer};

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, such as [security.principal.oncall]")]
pub(super) struct PrincipalOptions {
    pub token_file: Option<PathBuf>,
    pub certificate: Option<String>,
    #[serde(default)]
    networks: Vec<Network>,
    actions: Vec<Action>,
    tenants: Option<Vec<String>>,
}

pub(super) struct Principal {
    pub name: String,
    pub actions: Vec<Action>,
    /// None stands for all.
    pub tenants: Option<Arc<[String]>>,
    /// A digest, so that the time a comparison takes gives nothing away.
    token: Option<[u8; 32]>,
    certificate: Option<ServerName<'static>>,
    networks: Vec<IpNet>,
}

pub(super) struct Principals(Vec<Principal>);

impl Principals {
    pub fn new(options: &BTreeMap<String, PrincipalOptions>) -> anyhow::Result<Self> {
        let mut principals: Vec<Principal> = Vec::new();
        for (name, options) in options {
            let principal = Principal::new(name, options).with_context(|| format!("principal.{name}"))?;
            let twin =
                principals.iter().find(|other| other.token.is_some() && other.token == principal.token);
            ensure!(twin.is_none(), "principal.{name} has another principal's token");
            principals.push(principal);
        }
        Ok(Self(principals))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// By its token, or else its certificate, or else its address.
    pub fn recognise(&self, peer: &Peer, headers: &HeaderMap) -> Option<&Principal> {
        let bearer = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let token = bearer
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, token)| digest(token.trim()));
        let find = |is_it: &dyn Fn(&Principal) -> bool| self.0.iter().find(|principal| is_it(principal));
        let by_certificate = || {
            let shown = ParsedCertificate::try_from(peer.certificate.as_deref()?).ok()?;
            find(&|principal| {
                principal.certificate.as_ref().is_some_and(|name| verify_server_name(&shown, name).is_ok())
            })
        };
        find(&|principal| token.is_some() && principal.token == token).or_else(by_certificate).or_else(|| {
            find(&|principal| principal.networks.iter().any(|network| network.contains(&peer.address)))
        })
    }
}

impl Principal {
    fn new(name: &str, options: &PrincipalOptions) -> anyhow::Result<Self> {
        let PrincipalOptions { token_file, certificate, networks, actions, tenants } = options.clone();
        ensure!(
            token_file.is_some() || certificate.is_some() || !networks.is_empty(),
            "give token_file, certificate or networks"
        );
        ensure!(
            tenants.as_ref().is_none_or(|tenants| !tenants.is_empty()),
            "`tenants` is empty: leave it out to grant all"
        );
        Ok(Self {
            name: name.to_owned(),
            actions,
            tenants: tenants.map(Into::into),
            token: token_file.as_deref().map(super::secrets::read_token).transpose()?.as_deref().map(digest),
            certificate: certificate
                .map(ServerName::try_from)
                .transpose()
                .context("certificate: expected a DNS name")?,
            networks: networks.into_iter().map(|network| network.0).collect(),
        })
    }
}

fn digest(token: &str) -> [u8; 32] {
    Sha256::digest(token).into()
}
