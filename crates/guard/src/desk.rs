//! The admin routes behind `alse policy --admin` and `alse override --admin`.

use std::sync::Arc;

use alse_fleet::desk::{Answer, Change, Checks, Look, Overruling};
use alse_fleet::{Override, Registry};
use alse_ops::api::{Invalid, Rejection, read};
use alse_ops::security::access::Caller;
use anyhow::{Context, ensure};
use axum::body::Bytes;
use axum::extract::State;
use axum::routing::post;
use axum::{Extension, Json, Router};

use crate::baseline;
use crate::config::bundle;
use crate::member::Member;
use crate::steward::{MOST_OVERRIDES, Steward};

pub const CHECKS: Checks = Checks { bundle: bundle::check, baseline: |text| baseline::parse(text).map(drop) };

#[derive(Clone)]
pub(crate) struct Desk {
    pub steward: Arc<Steward>,
    pub member: Option<Arc<Member>>,
}

type Reply = Result<Json<Answer>, Rejection>;

impl Desk {
    pub fn routes(self) -> Router {
        Router::new()
            .route(Look::PATH, post(look))
            .route(Change::PATH, post(change))
            .route(Overruling::PATH, post(overrule))
            .with_state(self)
    }

    fn registry(&self) -> anyhow::Result<&Registry> {
        Ok(&self
            .member
            .as_ref()
            .context("this gate has no etcd: change its file, or give it --etcd")?
            .registry)
    }

    /// An incident does not wait for etcd.
    async fn impose(&self, call: Overruling, wanted: Override) -> anyhow::Result<Answer> {
        let (id, mut done) = (wanted.rule.id(), wanted.to_string());
        let shared = async { call.answer(self.registry()?, wanted.author.clone()).await }.await;
        if let (Err(error), Some(_)) = (&shared, &self.member) {
            done += &format!(", on this gate alone, because of {error:#}");
        }
        self.steward.change_overrides(|own| {
            own.retain(|other| other.rule.id() != id);
            ensure!(own.len() < MOST_OVERRIDES, "there are {MOST_OVERRIDES} overrides already");
            own.extend(shared.is_err().then_some(wanted));
            Ok(Answer::Done(done))
        })
    }

    async fn lift(&self, id: String, author: String) -> anyhow::Result<Answer> {
        let ([was_own, was_shared], mut done) = (self.steward.lift(&id), format!("{id} is lifted"));
        match async { Overruling::Lift { id: id.clone() }.answer(self.registry()?, author.clone()).await }
            .await
        {
            Err(error) if was_shared => done += &format!(" on this gate alone, because of {error:#}"),
            Err(error) if self.member.is_some() && !was_own => return Err(error),
            Err(_) => ensure!(was_own, "there is no override {id:?}"),
            Ok(_) => {}
        }
        self.steward.parts.security.note_change(&author, done.clone());
        Ok(Answer::Done(done))
    }
}

fn reply(answer: anyhow::Result<Answer>) -> Reply {
    Ok(Json(answer.map_err(|error| Invalid(format!("{error:#}")))?))
}

async fn look(State(desk): State<Desk>, body: Bytes) -> Reply {
    let call: Look = read(&body)?;
    reply(async { call.answer(desk.registry()?).await }.await)
}

async fn change(State(desk): State<Desk>, Extension(caller): Extension<Caller>, body: Bytes) -> Reply {
    let call: Change = read(&body)?;
    reply(async { call.make(desk.registry()?, caller.name, CHECKS).await.map(Answer::Done) }.await)
}

async fn overrule(State(desk): State<Desk>, Extension(caller): Extension<Caller>, body: Bytes) -> Reply {
    let call: Overruling = read(&body)?;
    reply(match &call {
        Overruling::List => {
            let shown = desk
                .steward
                .overrides()
                .into_iter()
                .filter(|each| caller.act_for(each.rule.tenant()).is_ok());
            Ok(Answer::Overrides(shown.collect()))
        }
        Overruling::Lift { id } => {
            caller.act_for(id.strip_prefix("tenant/"))?;
            desk.lift(id.clone(), caller.name).await
        }
        Overruling::Impose { rule, seconds, reason } => {
            caller.act_for(rule.tenant())?;
            match Override::new(rule.clone(), *seconds, caller.name, reason.clone()) {
                Ok(wanted) => desk.impose(call, wanted).await,
                Err(error) => Err(error),
            }
        }
    })
}
