//! `Expect: 100-continue`, which only the service may answer.

use http::header::EXPECT;
use http::{Request, Version};
use tokio::sync::watch;

use crate::lists;

/// A request's extension, if its client waits for leave to send the body.
#[derive(Clone, Default)]
pub struct Expectation(watch::Sender<bool>);

impl Expectation {
    /// Adds one to a request that has a body, if it asks.
    pub fn attach<B>(request: &mut Request<B>) -> Option<Self> {
        let asks = request.version() != Version::HTTP_10 && lists(request.headers(), EXPECT, "100-continue");
        asks.then(|| request.extensions_mut().get_or_insert_default::<Self>().clone())
    }

    /// The service has said 100 Continue.
    pub fn meet(&self) {
        self.0.send_replace(true);
    }

    pub fn is_met(&self) -> bool {
        *self.0.borrow()
    }

    pub async fn until_met(&self) {
        self.0.subscribe().wait_for(|&is_met| is_met).await.expect("this is a sender");
    }
}
