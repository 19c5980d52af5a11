//! Writes a resource's status and Events, so that `kubectl describe` says why.

use alse_dashboard::status::{Condition, Problem, ServiceStatus};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::{Api, DynamicObject, Patch, PatchParams};
use kube::runtime::events::{Event, EventType};
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use tracing::warn;

use crate::{Cluster, in_time, scalers};

/// The API server's limit on an Event's note is 1 KiB.
const MAX_MESSAGE: usize = 1_000;

pub(crate) struct Reporter {
    cluster: Cluster,
    api: Api<DynamicObject>,
    name: String,
    generation: Option<i64>,
    reference: ObjectReference,
    /// The status as it stands on the server. Null once another leader may have changed it.
    written: Value,
    is_failing: bool,
}

impl Reporter {
    pub fn new(cluster: &Cluster, object: &DynamicObject) -> Self {
        Self {
            api: Api::namespaced_with(
                cluster.client.clone(),
                &object.namespace().unwrap_or_default(),
                &scalers(),
            ),
            name: object.name_any(),
            generation: object.metadata.generation,
            reference: object.object_ref(&scalers()),
            written: Value::Null,
            is_failing: false,
            cluster: cluster.clone(),
        }
    }

    pub fn summary(status: &ServiceStatus) -> (Value, Vec<Problem>) {
        let figures = json!({ "wantedReplicas": status.wanted, "readyReplicas": status.latest.ready, "reason": status.reason });
        (figures, status.problems.clone())
    }

    /// Writes only what has changed, and only as the leader.
    pub async fn report(&mut self, (figures, problems): (Value, Vec<Problem>)) {
        if !self.cluster.leadership.is_held() {
            self.written = Value::Null;
            return;
        }
        let may_be_overwritten = self.cluster.leadership.is_new();
        let failure = self.write(figures, &problems).await.err();
        if may_be_overwritten {
            self.written = Value::Null;
        }
        if let Some(error) = failure.as_ref().filter(|_| !self.is_failing) {
            warn!(resource = self.name, "cannot write its status: {error:#}");
        }
        self.is_failing = failure.is_some();
    }

    pub async fn announce(&self, type_: EventType, reason: &str, note: &str) {
        let note = Some(note[..note.floor_char_boundary(MAX_MESSAGE)].to_owned());
        let event =
            Event { type_, reason: reason.to_owned(), note, action: "Scaling".to_owned(), secondary: None };
        // A new recorder each time, since one would fold different notes into a series that shows only the first.
        if let Err(error) = in_time(self.cluster.recorder().publish(&event, &self.reference)).await {
            warn!(resource = self.name, "cannot record an Event: {error:#}");
        }
    }

    async fn write(&mut self, mut status: Value, problems: &[Problem]) -> anyhow::Result<()> {
        if self.written.is_null() {
            self.written = in_time(self.api.get(&self.name)).await?.data["status"].take();
        }
        let is_valid = problems.iter().all(|problem| problem.condition != Condition::Valid);
        let (mut conditions, mut news) = (Vec::new(), Vec::new());
        for condition in
            Condition::ALL.into_iter().filter(|&condition| is_valid || condition == Condition::Valid)
        {
            let problem = problems.iter().find(|problem| problem.condition == condition);
            let (holds, reason) = problem.map_or(("True", "AsExpected"), |problem| ("False", problem.cause));
            let old = self.written["conditions"]
                .as_array()
                .into_iter()
                .flatten()
                .find(|old| old["type"] == json!(condition));
            news.extend(problem.filter(|_| old.is_none_or(|old| old["reason"] != reason)));
            let since = old.filter(|old| old["status"] == holds).map(|old| old["lastTransitionTime"].clone());
            conditions.push(json!({
                "type": condition,
                "status": holds,
                "reason": reason,
                "message": problem.map_or("", |problem| &problem.message),
                "lastTransitionTime": since.unwrap_or_else(|| format!("{:.0}", Timestamp::now()).into()),
            }));
        }
        status["problem"] = problems.first().map(|problem| problem.cause).into();
        (status["conditions"], status["observedGeneration"]) = (conditions.into(), self.generation.into());
        if status != self.written {
            in_time(self.api.patch_status(
                &self.name,
                &PatchParams::default(),
                &Patch::Merge(json!({ "status": status })),
            ))
            .await?;
            self.written = status;
        }
        for problem in news {
            self.announce(EventType::Warning, problem.cause, &problem.message).await;
        }
        Ok(())
    }
}
