//! Tiers, tenants and routes, from the config file to the answer.

use alse_testkit::{body, eventually};
use http::Request;
use http_body_util::BodyExt;
use tokio::task::JoinSet;

use crate::{GENEROUS, PINNED, TIGHT, start};

#[tokio::test]
async fn each_tenant_of_a_tier_has_its_quota_and_may_override_it() {
    let tiers = "default_tier = 'free'
        tier.free.rate = '1/h'
        tier.gold = { rate = '3/h', tenants = ['acme', 42] }
        tenant.acme.rate = '5/h'";
    let (_backend, alse) = start(&format!("{GENEROUS}{tiers}")).await;
    for (tenant, allowed) in [("acme", 5), ("42", 3), ("one", 1), ("another", 1)] {
        let headers = [("x-tenant-id", tenant)];
        for _ in 0..allowed {
            assert_eq!(alse.client.get_with("/", &headers).await.status, 200, "{tenant}");
        }
        let refusal = alse.client.get_with("/", &headers).await;
        assert_eq!(refusal.headers["x-shedding-reason"], "rate_quota");
        let wait: u64 = refusal.headers["retry-after"].to_str().unwrap().parse().unwrap();
        assert!(wait.abs_diff(3_600 / allowed) < 60, "{tenant}: {wait}");
    }
}

#[tokio::test]
async fn the_service_is_held_to_the_strictest_tier() {
    let (_backend, alse) =
        start(&format!("{TIGHT}tier.gold = {{ target = '150ms', tenants = ['a'] }}")).await;
    assert_eq!(alse.metric("alse_target_seconds").await, 0.15);
}

#[tokio::test]
async fn headers_count_only_from_trusted_networks() {
    for (network, labels) in [
        ("127.0.0.0/8", r#"priority="critical",shedded="false",tenant="acme""#),
        ("10.0.0.0/8", r#"priority="normal",shedded="false",tenant="(none)""#),
    ] {
        let (_backend, alse) = start(&format!("{GENEROUS}trusted_networks = ['{network}']")).await;
        alse.client.get_with("/", &[("x-priority", "critical"), ("x-tenant-id", "acme")]).await;
        assert_eq!(alse.metric(&format!("alse_requests_total{{{labels}}}")).await, 1.0);
    }
}

#[tokio::test]
async fn a_route_sets_priority_or_is_exempt() {
    let routes = "route = [{ path = '/batch', priority = 'low' }, { path = '/free', methods = ['get'], exempt = true }]";
    let (_backend, alse) = start(&format!("{PINNED}{routes}")).await;
    let _holders = alse.saturate().await;
    assert_eq!(alse.client.get("/free/1").await.status, 200);
    assert_eq!(alse.client.post("/free/1", "").await.status, 429);
    alse.client.get_with("/batch/1", &[("x-priority", "critical")]).await;
    assert_eq!(
        alse.metric(r#"alse_requests_total{priority="low",shedded="true",tenant="(none)"}"#).await,
        1.0
    );
}

#[tokio::test]
async fn a_routes_cap_refuses_that_route_alone() {
    let (backend, alse) =
        start(&format!("{GENEROUS}route = [{{ path = '/hold', max_concurrency = 1 }}]")).await;
    let client = alse.client.clone();
    let first = tokio::spawn(async move { client.get("/hold").await });
    eventually("it is held", async || backend.held() == 1).await;
    assert_eq!(alse.client.get("/hold").await.headers["x-shedding-reason"], "route_cap");
    assert_eq!(alse.client.get("/").await.status, 200);
    backend.release();
    first.await.unwrap();
    eventually("its place is free", async || alse.client.get("/hold").await.status == 200).await;
}

#[tokio::test]
async fn a_ceiling_that_costs_the_target_is_in_the_log_and_the_metrics() {
    let (_backend, alse) = start(&format!("{TIGHT}max_shed = '15%'")).await;
    let mut requests = JoinSet::new();
    eventually("it says so", async || {
        let client = alse.client.clone();
        requests.spawn(async move { client.get("/hold").await });
        let is_logged =
            !alse.logged("max_shed puts the target out of reach: raise it, or add capacity").is_empty();
        is_logged && alse.metric("alse_ceiling_costs_target").await == 1.0
    })
    .await;
    assert!(alse.metric("alse_requests_past_limit_total").await > 0.0);
}

#[tokio::test]
async fn a_generation_leaves_its_slot_at_the_first_token_and_is_charged_for_what_it_streams() {
    let (backend, alse) = start(&format!("{GENEROUS}first_token = true\ntenant.a.tokens = '1/h'")).await;
    let request = || Request::get("/events").header("x-tenant-id", "a").body(body("")).unwrap();
    let mut stream = alse.client.open(request()).await;
    stream.frame().await;
    alse.until_gate_holds(0, 1).await;
    backend.release();
    stream.collect().await.unwrap();
    alse.until_gate_holds(0, 0).await;
    assert_eq!(alse.client.send(request()).await.headers["x-shedding-reason"], "token_quota");
}
