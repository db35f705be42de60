//! Asks one apiserver's /readyz: our own, or a peer's.

use std::sync::Arc;
use std::time::Duration;

use http::{Request, StatusCode, Uri};
use tokio::time::timeout;

use crate::api::{Connection, Credential, Failure, Target, read_body};
use crate::base::text::one_line;
use crate::decision::Probe;

/// Keeps its connections, since a TLS handshake costs the apiserver more than the probe.
pub struct Prober {
    target: Target,
    credential: Arc<Credential>,
    named: Option<Connection>,
    anonymous: Option<Connection>,
}

impl Prober {
    pub fn new(target: Target) -> Self {
        Self {
            target,
            credential: Arc::default(),
            named: None,
            anonymous: None,
        }
    }

    pub fn disconnect(&mut self) {
        (self.named, self.anonymous) = (None, None);
    }

    /// The outcome, and what was wrong in words.
    pub async fn probe(
        &mut self,
        credential: &Arc<Credential>,
        limit: Duration,
    ) -> (Probe, String) {
        if !Arc::ptr_eq(credential, &self.credential) {
            self.credential = credential.clone();
            self.disconnect();
        }
        let answer = timeout(limit, self.ask_both()).await;
        let (status, body) = match answer.unwrap_or(Err(Failure::TimedOut)) {
            Ok(answer) => answer,
            Err(failure @ Failure::Refused) => return (Probe::Refused, failure.to_string()),
            Err(failure @ Failure::Untrusted(_)) => return (Probe::Untrusted, failure.to_string()),
            // As with a refused credential, the apiserver answers and only we cannot ask it.
            Err(failure @ Failure::Unverifiable(_)) => {
                return (Probe::Forbidden, failure.to_string());
            }
            Err(failure) => return (Probe::NoAnswer, failure.to_string()),
        };
        let failed = body
            .lines()
            .filter_map(|line| line.strip_prefix("[-]")?.split(' ').next());
        let failed: Vec<_> = failed.collect();
        let probe = match status {
            StatusCode::OK => Probe::Ready,
            status if is_denial(status) => Probe::Forbidden,
            _ if failed.contains(&"shutdown") => Probe::ShuttingDown,
            _ => Probe::Failed,
        };
        let detail = match failed[..] {
            [] => status.to_string(),
            _ => one_line(&format!("/readyz fails {}", failed.join(", "))),
        };
        (probe, detail)
    }

    /// An expired credential gets 401 even where nobody needs one, so anonymous comes second.
    async fn ask_both(&mut self) -> Result<(StatusCode, String), Failure> {
        if self.credential.is_complete() {
            let answer = ask(&mut self.named, &self.target, &self.credential).await?;
            if !is_denial(answer.0) {
                self.anonymous = None;
                return Ok(answer);
            }
        }
        let credential = self.credential.anonymous();
        ask(&mut self.anonymous, &self.target, &credential).await
    }
}

fn is_denial(status: StatusCode) -> bool {
    matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
}

/// A kept connection may have been closed in the meantime, so only a new one's failure counts.
async fn ask(
    kept: &mut Option<Connection>,
    target: &Target,
    credential: &Credential,
) -> Result<(StatusCode, String), Failure> {
    if let Some(mut connection) = kept.take()
        && let Ok(answer) = get(&mut connection).await
    {
        *kept = Some(connection);
        return Ok(answer);
    }
    let mut connection = Connection::open(target, credential).await?;
    let answer = get(&mut connection).await?;
    *kept = Some(connection);
    Ok(answer)
}

async fn get(connection: &mut Connection) -> Result<(StatusCode, String), Failure> {
    let mut request = Request::new(Vec::new());
    *request.uri_mut() = Uri::from_static("/readyz");
    let (head, body) = connection.send(request).await?.into_parts();
    let body = read_body(body, 64 << 10).await?;
    Ok((head.status, String::from_utf8_lossy(&body).into_owned()))
}
