//! Takes pipeline events from NATS. While it is away, the gate goes on with what its own calls tell it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use alse_net::security::identity::client_config;
pub use async_nats::ServerAddr;
use async_nats::{ConnectOptions, Event, Message, ServerError};
use futures_util::StreamExt;
use percent_encoding::percent_decode_str;
use prometheus::{
    IntCounter, IntGauge, Registry, register_int_counter_with_registry, register_int_gauge_with_registry,
};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{info, warn};

use super::{Decisions, Invalid, MAX_CALL_BYTES};

/// Past this the client drops events, which the gate is built to bear.
const MAX_WAITING: usize = 4_096;
const WARN_EVERY: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_secs(2);
const PING_EVERY: Duration = Duration::from_secs(5);
/// The client has no deadline of its own for a server that takes a connection and then says nothing.
const CONNECT_WITHIN: Duration = Duration::from_secs(10);
const RECONNECT_WITHIN: Duration = Duration::from_secs(30);
/// So that a client that has been given up on stops trying too.
const MAX_RECONNECTS: usize = 30;
/// NATS answers a subscription only to deny it. One that has not been denied after this long holds.
const DENIED_WITHIN: Duration = Duration::from_millis(500);

#[derive(Clone, PartialEq, Eq)]
pub struct Bus {
    /// It may hold a secret.
    pub server: ServerAddr,
    pub subject: String,
}

#[derive(Clone)]
enum Link {
    Connected,
    Disconnected,
    Denied(String),
}

struct Subscriber {
    decisions: Arc<Decisions>,
    bus: Bus,
    is_up: IntGauge,
    dropped: IntCounter,
    /// The last that was logged.
    error: Option<String>,
    warned_at: Option<Instant>,
}

impl Decisions {
    pub fn subscribe(self: Arc<Self>, bus: Bus, registry: &Registry) -> prometheus::Result<()> {
        let is_up = register_int_gauge_with_registry!(
            "alse_event_bus_up",
            "1 while the gate is subscribed to NATS.",
            registry
        )?;
        let dropped = register_int_counter_with_registry!(
            "alse_event_bus_dropped_total",
            "Events from NATS that came faster than the gate could take them.",
            registry
        )?;
        alse_telemetry::tasks::spawn(
            "NATS",
            Subscriber { decisions: self, bus, is_up, dropped, error: None, warned_at: None }.run(),
        );
        Ok(())
    }
}

impl Subscriber {
    async fn run(mut self) {
        loop {
            let Err(error) = self.listen().await;
            self.is_up.set(0);
            let (server, error) = (&self.bus.server, error.to_string());
            if self.error.as_ref() != Some(&error) {
                warn!(host = server.host(), port = server.port(), error, "cannot subscribe to NATS");
                self.error = Some(error);
            }
            sleep(RETRY_AFTER).await;
        }
    }

    /// Once connected, the client reconnects and subscribes again by itself.
    async fn listen(&mut self) -> Result<Infallible, async_nats::Error> {
        let (changes, mut link) = watch::channel(Link::Connected);
        let connecting = async {
            let client = self.options(changes).connect(&self.bus.server).await?;
            let messages = client.subscribe(self.bus.subject.clone()).await?;
            Ok::<_, async_nats::Error>((client, messages))
        };
        let (_client, mut messages) =
            timeout(CONNECT_WITHIN, connecting).await.map_err(|_| "no answer")??;
        let mut dropped = self.dropped.get();
        let (mut is_connected, mut deadline) = (true, Instant::now() + DENIED_WITHIN);
        loop {
            tokio::select! {
                biased;
                changed = link.changed() => {
                    changed.map_err(|_| "the connection is closed")?;
                    is_connected = match &*link.borrow_and_update() {
                        Link::Connected => true,
                        Link::Disconnected => false,
                        Link::Denied(reason) => return Err(reason.clone().into()),
                    };
                    if self.is_up.get() == 1 {
                        warn!("NATS is gone, so pipeline events are being lost");
                    }
                    self.is_up.set(0);
                    deadline = Instant::now() + if is_connected { DENIED_WITHIN } else { RECONNECT_WITHIN };
                }
                () = sleep_until(deadline), if self.is_up.get() == 0 => {
                    if !is_connected {
                        return Err("it has not come back".into());
                    }
                    self.is_up.set(1);
                    self.error = None;
                    info!("NATS is connected");
                }
                message = messages.next() => {
                    self.take(&message.ok_or("the connection is closed")?);
                    if self.dropped.get() > dropped && self.may_warn() {
                        dropped = self.dropped.get();
                        warn!("events come from NATS too fast, and some were dropped");
                    }
                }
            }
        }
    }

    fn options(&self, changes: watch::Sender<Link>) -> ConnectOptions {
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let options = match (self.bus.server.username().map(decoded), self.bus.server.password().map(decoded))
        {
            (Some(user), Some(password)) => ConnectOptions::with_user_and_password(user, password),
            (Some(token), None) => ConnectOptions::with_token(token),
            _ => ConnectOptions::new(),
        };
        let dropped = self.dropped.clone();
        let follow = move |event| {
            match event {
                Event::Connected => drop(changes.send_replace(Link::Connected)),
                Event::Disconnected => drop(changes.send_replace(Link::Disconnected)),
                Event::ServerError(ServerError::Other(error)) if is_denial(&error) => {
                    changes.send_replace(Link::Denied(error));
                }
                Event::ServerError(error) => warn!(%error, "NATS reports an error"),
                Event::SlowConsumer(_) => dropped.inc(),
                // The rest tell of attempts to reconnect, which end in one of the above or at their deadline.
                _ => {}
            }
            std::future::ready(())
        };
        options
            .tls_client_config(client_config(&[]))
            .name("alse")
            .subscription_capacity(MAX_WAITING)
            .ping_interval(PING_EVERY)
            .max_reconnects(MAX_RECONNECTS)
            .event_callback(follow)
    }

    fn take(&mut self, message: &Message) {
        let event = match message.payload.len() {
            ..=MAX_CALL_BYTES => alse_net::api::read(&message.payload),
            _ => Err(Invalid("over 16 KiB".into())),
        };
        if let Err(error) = self.decisions.publish(event)
            && self.may_warn()
        {
            warn!(%error, "a malformed event was skipped");
        }
    }

    fn may_warn(&mut self) -> bool {
        let is_due = self.warned_at.is_none_or(|then| then.elapsed() > WARN_EVERY);
        if is_due {
            self.warned_at = Some(Instant::now());
        }
        is_due
    }
}

/// After these errors the connection stays open, with no subscription.
fn is_denial(error: &str) -> bool {
    let error = error.to_ascii_lowercase();
    error.contains("subscription") || error.contains("invalid subject")
}
