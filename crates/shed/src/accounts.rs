//! Quotas, caps and minimum shed ratios: what refuses a request even with a slot free.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::{Priority, Progress, Quota, Reason, Recent, Refusal, Request, Terms};

const SHARDS: usize = 16;
const ACCOUNTS: usize = 1 << 16;

#[derive(Debug)]
pub(crate) struct Accounts([Mutex<Recent<Arc<Mutex<Account>>>>; SHARDS]);

#[derive(Debug, Default)]
struct Account {
    open: u32,
    /// For requests and for tokens: the second by which all that was used will have been earned.
    paid_until: [f64; 2],
    /// The part of a refusal that a minimum ratio is still owed.
    owed: f64,
}

/// What one request has taken from accounts. Unless it is settled, dropping it gives everything back.
#[derive(Debug, Default)]
pub(crate) struct Tab {
    tenant: Option<Arc<Mutex<Account>>>,
    route: Option<Arc<Mutex<Account>>>,
    /// In seconds of each quota.
    refund: [f64; 2],
    seconds_a_token: f64,
}

impl Default for Accounts {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Mutex::new(Recent::new(ACCOUNTS / SHARDS))))
    }
}

impl Accounts {
    /// None if the request's terms need no account.
    pub fn open(&self, now: Duration, request: &Request, strain: f64) -> Result<Option<Box<Tab>>, Refusal> {
        let Terms { max_concurrency, requests, tokens, min_shed, .. } = request.terms();
        let has_account =
            max_concurrency.is_some() || requests.is_some() || tokens.is_some() || *min_shed > 0.0;
        let cap = request.route.and_then(|route| route.cap);
        if !has_account && cap.is_none() {
            return Ok(None);
        }
        let mut tab = Tab::default();
        if has_account {
            let account = self.find(request.tenant.id);
            tab.refund = account.lock().charge(now.as_secs_f64(), request)?;
            (tab.tenant, tab.seconds_a_token) = (Some(account), seconds_each(*tokens));
        }
        if let Some(cap) = cap {
            let account = self.find(cap.id);
            let tightened = f64::from(cap.most).powf(1.0 - strain).round() as u32;
            match &mut account.lock().open {
                open if *open >= cap.most => return Err(Reason::RouteCap.into()),
                open if *open >= tightened && is_expendable(request) => return Err(Reason::Heavy.into()),
                open => *open += 1,
            }
            tab.route = Some(account);
        }
        Ok(Some(Box::new(tab)))
    }

    fn find(&self, id: u64) -> Arc<Mutex<Account>> {
        Arc::clone(self.0[id as usize % SHARDS].lock().entry(id, Arc::default))
    }
}

fn is_expendable(request: &Request) -> bool {
    request.priority != Priority::Critical && request.progress == Progress::New
}

fn seconds_each(quota: Option<Quota>) -> f64 {
    quota.map_or(0.0, |quota| quota.period.as_secs_f64() / quota.amount)
}

impl Account {
    /// Returns the seconds of each quota that it took.
    fn charge(&mut self, now: f64, request: &Request) -> Result<[f64; 2], Refusal> {
        let terms = request.terms();
        if is_expendable(request) {
            self.owed += terms.min_shed;
            if self.owed >= 1.0 {
                self.owed -= 1.0;
                return Err(Reason::MinimumShed.into());
            }
        }
        if terms.max_concurrency.is_some_and(|most| self.open >= most) {
            return Err(Reason::TenantBudget.into());
        }
        let cost = request.route.and_then(|route| route.cost).unwrap_or(1.0).into();
        let quotas = [
            (terms.requests, cost, Reason::RateQuota),
            (terms.tokens, request.tokens.into(), Reason::TokenQuota),
        ];
        let prices = quotas.map(|(quota, amount, _): (_, f64, _)| amount * seconds_each(quota));
        // A later step runs into debt instead, since refusing it would waste what was spent.
        for (index, (quota, _, reason)) in
            quotas.into_iter().enumerate().filter(|_| request.progress == Progress::New)
        {
            let Some(period) = quota.map(|quota| quota.period.as_secs_f64()) else { continue };
            // One that is larger than the whole quota waits for all of it, and not for ever.
            let wait = self.paid_until[index] + prices[index].min(period) - period - now;
            if wait > 1e-9 {
                return Err(Refusal { reason, retry_after: Duration::from_secs_f64(wait.clamp(1.0, 1e9)) });
            }
        }
        self.paid_until = [0, 1].map(|index| self.paid_until[index].max(now) + prices[index]);
        self.open += 1;
        Ok(prices)
    }
}

impl Tab {
    /// Keeps the charge, corrected to the tokens that were really used.
    pub fn settle(mut self, tokens: u32) {
        self.refund = [0.0, self.refund[1] - f64::from(tokens) * self.seconds_a_token];
    }
}

impl Drop for Tab {
    fn drop(&mut self) {
        for (account, refund) in [(&self.tenant, self.refund), (&self.route, [0.0; 2])] {
            if let Some(mut account) = account.as_deref().map(Mutex::lock) {
                account.open -= 1;
                account.paid_until = [0, 1].map(|index| account.paid_until[index] - refund[index]);
            }
        }
    }
}
