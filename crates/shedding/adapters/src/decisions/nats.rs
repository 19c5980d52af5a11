//! Takes pipeline events from NATS. While it is away, the gate goes on with what its own calls tell it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use alse_net::security::identity::client_config;
pub use async_nats::ServerAddr;
use async_nats::{ConnectOptions, Event};
use futures_util::StreamExt;
use prometheus::{IntGauge, Registry, register_int_gauge_with_registry};
use tracing::{info, warn};

use super::{Decisions, Invalid, MAX_CALL_BYTES};

/// Past this the client drops events, which the gate is built to bear.
const MAX_WAITING: usize = 4_096;
const WARN_EVERY: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq, Eq)]
pub struct Bus {
    /// It may hold a secret.
    pub server: ServerAddr,
    pub subject: String,
}

impl Decisions {
    pub fn subscribe(self: Arc<Self>, bus: Bus, registry: &Registry) -> prometheus::Result<()> {
        let is_up =
            register_int_gauge_with_registry!("alse_event_bus_up", "1 while NATS is connected.", registry)?;
        tokio::spawn(async move {
            loop {
                if let Err(error) = self.listen(&bus, is_up.clone()).await {
                    warn!(host = bus.server.host(), port = bus.server.port(), %error, "cannot reach NATS");
                }
                tokio::time::sleep(WARN_EVERY).await;
            }
        });
        Ok(())
    }

    /// Once connected, the client reconnects by itself.
    async fn listen(&self, bus: &Bus, is_up: IntGauge) -> Result<(), async_nats::Error> {
        let options = match (bus.server.username(), bus.server.password()) {
            (Some(user), Some(password)) => {
                ConnectOptions::with_user_and_password(user.into(), password.into())
            }
            (Some(token), None) => ConnectOptions::with_token(token.into()),
            _ => ConnectOptions::new(),
        };
        let follow = move |event| {
            match event {
                Event::Connected => {
                    is_up.set(1);
                    info!("NATS is connected");
                }
                Event::Disconnected => {
                    is_up.set(0);
                    warn!("NATS is gone, so pipeline events are being lost");
                }
                _ => {}
            }
            std::future::ready(())
        };
        let options = options
            .tls_client_config(client_config(&[]))
            .name("alse")
            .subscription_capacity(MAX_WAITING)
            .event_callback(follow);
        let client = options.connect(&bus.server).await?;
        let (mut messages, mut complained) = (client.subscribe(bus.subject.clone()).await?, None::<Instant>);
        while let Some(message) = messages.next().await {
            let event = match message.payload.len() {
                ..=MAX_CALL_BYTES => alse_net::api::read(&message.payload),
                _ => Err(Invalid("over 16 KiB".into())),
            };
            if let Err(error) = self.publish(event)
                && complained.is_none_or(|then| then.elapsed() > WARN_EVERY)
            {
                complained = Some(Instant::now());
                warn!(%error, "a malformed event was skipped");
            }
        }
        Ok(())
    }
}
