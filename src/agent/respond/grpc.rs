//! The gRPC health service.

use futures_util::stream::{self, BoxStream, StreamExt};
use tonic::{Request, Response, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_server::{Health, HealthServer};
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};

use crate::agent::Parts;
use crate::service::http::Caller;

pub struct Service(&'static Parts);

pub fn service(parts: &'static Parts) -> HealthServer<Service> {
    HealthServer::new(Service(parts)).max_decoding_message_size(1024)
}

fn response(status: ServingStatus) -> HealthCheckResponse {
    let status = status.into();
    HealthCheckResponse { status }
}

fn serving(passing: bool) -> HealthCheckResponse {
    response(if passing {
        ServingStatus::Serving
    } else {
        ServingStatus::NotServing
    })
}

impl Service {
    /// Says whether the request is about the whole server, which is all there is.
    fn accepts(&self, request: &Request<HealthCheckRequest>) -> bool {
        if let Some(Caller { ip, .. }) = request.extensions().get() {
            self.0.checks.answered("grpc", *ip, None);
        }
        request.get_ref().service.is_empty()
    }
}

#[tonic::async_trait]
impl Health for Service {
    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    async fn check(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<HealthCheckResponse>, Status> {
        if !self.accepts(&request) {
            return Err(Status::not_found("leave the service name empty"));
        }
        Ok(Response::new(serving(self.0.decision.snapshot().passing)))
    }

    async fn watch(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        if !self.accepts(&request) {
            // The protocol wants this call to stay open.
            let unknown = stream::iter([Ok(response(ServingStatus::ServiceUnknown))]);
            return Ok(Response::new(unknown.chain(stream::pending()).boxed()));
        }
        let changes = stream::unfold((&self.0.decision, None), async |(decision, said)| {
            decision.until(|now| Some(now.passing) != said).await;
            let passing = decision.snapshot().passing;
            Some((Ok(serving(passing)), (decision, Some(passing))))
        });
        Ok(Response::new(changes.boxed()))
    }
}
