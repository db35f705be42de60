//! Delays a shutdown of the host, with a logind inhibitor, until the member is drained.

use std::time::Duration;

use futures_util::StreamExt;
use tokio::time::{sleep, timeout};
use zbus::proxy::CacheProperties;
use zbus::zvariant::OwnedFd;

use crate::agent::Parts;
use crate::decision::{HoldKind, Observation};
use crate::service::Topic;

const HOLD: &str = "logind";
const RETRY: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(5);

#[zbus::proxy(
    interface = "org.freedesktop.login1.Manager",
    default_service = "org.freedesktop.login1",
    default_path = "/org/freedesktop/login1",
    gen_blocking = false
)]
trait Manager {
    fn inhibit(&self, what: &str, who: &str, why: &str, mode: &str) -> zbus::Result<OwnedFd>;

    #[zbus(property, name = "InhibitDelayMaxUSec")]
    fn longest_delay(&self) -> zbus::Result<u64>;

    #[zbus(property)]
    fn preparing_for_shutdown(&self) -> zbus::Result<bool>;

    #[zbus(signal)]
    fn prepare_for_shutdown(&self, preparing: bool) -> zbus::Result<()>;
}

pub async fn run(parts: &Parts) {
    let decision = &parts.decision;
    loop {
        let problem = match attend(parts).await {
            Ok(()) => "it closed the connection".into(),
            Err(error) => error.to_string(),
        };
        let notice =
            format!("cannot reach logind on the system bus, so no shutdown is delayed: {problem}");
        parts.notices.set(Topic::Logind, Some(notice));
        decision.observe(Observation::HoldClosed { id: HOLD.into() });
        sleep(RETRY).await;
    }
}

async fn attend(parts: &Parts) -> zbus::Result<()> {
    let decision = &parts.decision;
    let connect = zbus::connection::Builder::system()?
        .method_timeout(TIMEOUT)
        .build();
    let bus = timeout(TIMEOUT, Box::pin(connect))
        .await
        .map_err(std::io::Error::from)??;
    let logind = ManagerProxy::builder(&bus)
        .cache_properties(CacheProperties::No)
        .build()
        .await?;
    let mut announcements = logind.receive_prepare_for_shutdown().await?;
    let mut preparing = logind.preparing_for_shutdown().await?;
    let mut inhibitor = None;
    loop {
        // Read each time, since a kubelet raises it.
        let delay = Duration::from_micros(logind.longest_delay().await?);
        let limit = delay
            .saturating_sub((delay / 10).min(Duration::from_secs(1)))
            .min(parts.config.hold_timeout.0);
        decision.apply(Observation::Logind(preparing)).await;
        let id = HOLD.to_owned();
        if preparing {
            decision
                .apply(Observation::HoldOpened {
                    id,
                    limit,
                    kind: HoldKind::Stop,
                })
                .await;
        } else {
            decision.apply(Observation::HoldClosed { id }).await;
            if inhibitor.is_none() {
                let why = "Leaving the load balancer's pool";
                inhibitor = Some(
                    logind
                        .inhibit("shutdown", "drainward", why, "delay")
                        .await?,
                );
            }
        }
        let detection = decision.snapshot().paths.timing.detection_time();
        let notice = format!(
            "logind waits only {delay:?}, and the balancer needs {detection:?}; raise InhibitDelayMaxSec"
        );
        parts
            .notices
            .set(Topic::Logind, (limit < detection).then_some(notice));

        let announcement = loop {
            let released = decision.until(|now| {
                now.holds
                    .get(HOLD)
                    .is_some_and(|hold| hold.release.is_some())
            });
            tokio::select! {
                () = released, if inhibitor.is_some() => inhibitor = None,
                announcement = announcements.next() => break announcement,
            }
        };
        let Some(announcement) = announcement else {
            return Ok(());
        };
        preparing = announcement.args()?.preparing;
    }
}
