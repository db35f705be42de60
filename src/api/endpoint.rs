//! The server that kubectl would use, for a command that must own its connections.

use std::error::Error;
use std::future::ready;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt, TryFutureExt};
use http::{Request, Response, Uri};
use http_body_util::Full;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use kube::Config;
use kube::client::ConfigExt;
use kube::client::middleware::{AuthLayer, ExtraHeadersLayer};
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tower::{BoxError, Layer, ServiceExt, service_fn};

use super::chain::Roots;
use super::{Failure, Verifier};
use crate::base::text::root_cause;
use crate::config::Server;

/// Boxed, since the compiler cannot prove that an `async fn` around tower's services is `Send`.
type Pending<T> = BoxFuture<'static, Result<T, Failure>>;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub struct Endpoint {
    pub server: Server,
    name: ServerName<'static>,
    tls: TlsConnector,
    auth: Option<AuthLayer>,
    headers: ExtraHeadersLayer,
    config: Config,
}

impl Endpoint {
    /// It speaks HTTP/2.
    pub fn new(config: Config) -> Result<Self, String> {
        let unusable =
            |error: kube::Error| format!("cannot use the kubeconfig: {}", root_cause(&error));
        let server = config.cluster_url.to_string().parse::<Server>();
        let server =
            server.map_err(|fix| format!("the kubeconfig's server is not usable; {fix}"))?;
        let name = config.tls_server_name.clone();
        let name = ServerName::try_from(name.unwrap_or_else(|| server.host.clone()));
        let mut tls = config.rustls_client_config().map_err(unusable)?;
        // Ours accepts the certificates that Go's clients do.
        let roots = config
            .root_cert
            .clone()
            .filter(|_| !config.accept_invalid_certs);
        if let Some(roots) =
            roots.and_then(|all| Roots::new(all.into_iter().map(CertificateDer::from).collect()))
        {
            tls.dangerous()
                .set_certificate_verifier(Arc::new(Verifier::Full(Arc::new(roots))));
        }
        tls.alpn_protocols = vec![b"h2".into()];
        tls.resumption = rustls::client::Resumption::disabled();
        Ok(Self {
            server,
            name: name.map_err(|error| format!("the kubeconfig's tls-server-name: {error}"))?,
            tls: Arc::new(tls).into(),
            auth: config.auth_layer().map_err(unusable)?,
            headers: config.extra_headers_layer().map_err(unusable)?,
            config,
        })
    }

    pub async fn dial(&self) -> Result<impl Stream + use<>, Failure> {
        let server = format!("https://{}", self.server.authority()).parse();
        let server: Uri = server.map_err(|error| Failure::broken(&error))?;
        let proxy = self
            .config
            .proxy_url
            .as_ref()
            .map(|url| Matcher::builder().all(url.to_string()).build());
        let stream: Box<dyn Stream> = if let Some(proxy) =
            proxy.and_then(|one| one.intercept(&server))
        {
            self.tunnel(&proxy, server).await?
        } else {
            let addresses = crate::base::dns::resolve(&self.server.host, self.server.port).await?;
            let tcp = TcpStream::connect(addresses.as_slice()).await?;
            tcp.set_nodelay(true)?;
            Box::new(tcp)
        };
        Ok(self.tls.connect(self.name.clone(), stream).await?)
    }

    fn tunnel(&self, proxy: &Intercept, server: Uri) -> Pending<Box<dyn Stream>> {
        fn failed(error: &(dyn Error + 'static)) -> Failure {
            Failure::Broken(format!("the proxy: {}", root_cause(error)))
        }
        let (mut tcp, url) = (HttpConnector::new(), proxy.uri().clone());
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        if matches!(url.scheme_str(), Some("socks5" | "socks5h")) {
            let mut socks = SocksV5::new(url, tcp);
            if let Some((user, password)) = proxy.raw_auth() {
                socks = socks.with_auth(user.into(), password.into());
            }
            let stream = socks.oneshot(server).map_err(|error| failed(&error));
            return stream.map_ok(|io| Box::new(io.into_inner()) as _).boxed();
        }
        // The connector speaks TLS only to a proxy whose scheme is https.
        let mut tunnel = match self.config.rustls_https_connector_with_connector(tcp) {
            Ok(connector) => Tunnel::new(url, connector),
            Err(error) => return ready(Err(failed(&error))).boxed(),
        };
        if let Some(auth) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(auth.clone());
        }
        let stream = tunnel.oneshot(server).map_err(|error| failed(&error));
        stream.map_ok(|io| Box::new(TokioIo::new(io)) as _).boxed()
    }

    /// Adds the headers that say who is asking. An exec plugin is run again when its token is due.
    pub fn sign(&self, mut request: Request<Full<Bytes>>) -> Pending<Request<Full<Bytes>>> {
        super::Credential::default().sign(request.headers_mut());
        // kube signs in layers around a service, so this one answers with the request that it got.
        let echo = service_fn(|request| ready(Ok::<_, BoxError>(Response::new(request))));
        let echo = self.headers.layer(echo);
        let signed = match &self.auth {
            Some(auth) => auth.layer(echo).oneshot(request).boxed(),
            None => echo.oneshot(request).boxed(),
        };
        let signed = signed.map_err(|error| Failure::Broken(root_cause(&*error)));
        signed.map_ok(Response::into_body).boxed()
    }
}
