//! The admin routes behind `alse policy --admin` and `alse override --admin`.

use std::sync::Arc;

use alse_net::api::{Invalid, Rejection, read};
use alse_net::security::Caller;
use alse_rollout::api::{Answer, OverrideCall, PolicyChange, PolicyQuery, Validators};
use alse_rollout::{Override, PolicyStore};
use anyhow::{Context, ensure};
use axum::body::Bytes;
use axum::extract::State;
use axum::routing::post;
use axum::{Extension, Json, Router};

use super::manager::PolicyManager;
use super::watcher::PolicyWatcher;
use crate::baseline;
use crate::config::bundle;

const MAX_OVERRIDES: usize = 1_000;

pub const VALIDATORS: Validators =
    Validators { bundle: bundle::check, baseline: |text| baseline::parse(text).map(drop) };

#[derive(Clone)]
pub(crate) struct AdminApi {
    pub manager: Arc<PolicyManager>,
    pub watcher: Option<Arc<PolicyWatcher>>,
}

type Reply = Result<Json<Answer>, Rejection>;

impl AdminApi {
    pub fn routes(self) -> Router {
        Router::new()
            .route(PolicyQuery::PATH, post(query))
            .route(PolicyChange::PATH, post(change))
            .route(OverrideCall::PATH, post(change_override))
            .with_state(self)
    }

    fn store(&self) -> anyhow::Result<&PolicyStore> {
        Ok(&self.watcher.as_ref().context("this gate has no etcd: change its file, or give it --etcd")?.store)
    }

    /// An incident does not wait for etcd.
    async fn impose(&self, call: OverrideCall, wanted: Override) -> anyhow::Result<Answer> {
        let (id, mut done) = (wanted.rule.id(), wanted.to_string());
        let shared = async { call.answer(self.store()?, wanted.author.clone()).await }.await;
        if let (Err(error), Some(_)) = (&shared, &self.watcher) {
            done += &format!(", on this gate alone, because of {error:#}");
        }
        self.manager.change_overrides(|overrides, _| {
            let own = &mut overrides.own;
            own.retain(|other| other.rule.id() != id);
            ensure!(own.len() < MAX_OVERRIDES, "there are {MAX_OVERRIDES} overrides already");
            own.extend(shared.is_err().then_some(wanted));
            Ok(Answer::Done(done))
        })
    }

    async fn lift(&self, id: String, author: String) -> anyhow::Result<Answer> {
        let [was_own, was_shared] = self.manager.change_overrides(|own, group| own.lift(&id, group));
        let mut done = format!("{id} is lifted");
        match async { OverrideCall::Lift { id: id.clone() }.answer(self.store()?, author.clone()).await }
            .await
        {
            Err(error) if was_shared => done += &format!(" on this gate alone, because of {error:#}"),
            Err(error) if self.watcher.is_some() && !was_own => return Err(error),
            Err(_) => ensure!(was_own, "there is no override {id:?}"),
            Ok(_) => {}
        }
        self.manager.parts.security.note_change(&author, done.clone());
        Ok(Answer::Done(done))
    }
}

fn reply(answer: anyhow::Result<Answer>) -> Reply {
    Ok(Json(answer.map_err(|error| Invalid(format!("{error:#}")))?))
}

async fn query(State(api): State<AdminApi>, body: Bytes) -> Reply {
    let call: PolicyQuery = read(&body)?;
    reply(async { call.answer(api.store()?).await }.await)
}

async fn change(State(api): State<AdminApi>, Extension(caller): Extension<Caller>, body: Bytes) -> Reply {
    let call: PolicyChange = read(&body)?;
    reply(async { call.make(api.store()?, caller.name, VALIDATORS).await.map(Answer::Done) }.await)
}

async fn change_override(
    State(api): State<AdminApi>,
    Extension(caller): Extension<Caller>,
    body: Bytes,
) -> Reply {
    let call: OverrideCall = read(&body)?;
    reply(match &call {
        OverrideCall::List => {
            let shown =
                api.manager.overrides().into_iter().filter(|each| caller.act_for(each.rule.tenant()).is_ok());
            Ok(Answer::Overrides(shown.collect()))
        }
        OverrideCall::Lift { id } => {
            caller.act_for(id.strip_prefix("tenant/"))?;
            api.lift(id.clone(), caller.name).await
        }
        OverrideCall::Impose { rule, seconds, reason } => {
            caller.act_for(rule.tenant())?;
            match Override::new(rule.clone(), *seconds, caller.name, reason.clone()) {
                Ok(wanted) => api.impose(call, wanted).await,
                Err(error) => Err(error),
            }
        }
    })
}
