//! Many watches on one member, over HTTP/2 connections that they share as client-go's do.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use drainward_lab::{API_PORT, Host, Protected, VIP, WAIT_LIMIT, wait_for};
use h2::client::SendRequest;
use tokio::sync::Mutex;
use tokio_rustls::TlsConnector;

pub const COUNT: usize = 5000;
const PER_CONNECTION: usize = 50;
const MAPS: &str = "/api/v1/namespaces/default/configmaps";

#[derive(Default)]
pub struct Counts {
    pub running: AtomicUsize,
    /// Watches that ended, and were begun again.
    pub resumed: AtomicUsize,
    /// Watches that were refused, or ended with an error status. client-go lists again after those.
    pub relists: AtomicUsize,
    /// Connections that could not be made. client-go dials again.
    pub failed_dials: AtomicUsize,
}

struct Client {
    host: Host,
    tls: TlsConnector,
    sender: Mutex<Option<SendRequest<Bytes>>>,
    counts: Arc<Counts>,
}

impl Client {
    /// The present connection, or a new one to `address` if that takes no more requests.
    async fn connection(&self, address: SocketAddr) -> SendRequest<Bytes> {
        let mut kept = self.sender.lock().await;
        if let Some(sender) = kept.clone()
            && let Ok(sender) = sender.ready().await
        {
            return sender;
        }
        loop {
            match self.dial(address).await {
                Ok(sender) => return kept.insert(sender).clone(),
                Err(error) => println!("  a dial of {address} failed: {error}"),
            }
            self.counts.failed_dials.fetch_add(1, Relaxed);
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    async fn dial(&self, address: SocketAddr) -> io::Result<SendRequest<Bytes>> {
        let tcp = self.host.connect(address)?;
        tcp.set_nonblocking(true)?;
        let tcp = tokio::net::TcpStream::from_std(tcp)?;
        let tls = self.tls.connect("kubernetes".try_into().unwrap(), tcp);
        let handshake = h2::client::handshake(tls.await?).await;
        let (sender, connection) = handshake.map_err(io::Error::other)?;
        tokio::spawn(connection);
        Ok(sender)
    }

    /// Returns when the watch ends, and says whether client-go would list again.
    async fn watch(&self, address: SocketAddr, url: &str) -> Result<bool, h2::Error> {
        let request = http::Request::get(url).body(()).unwrap();
        let response = self
            .connection(address)
            .await
            .send_request(request, true)?
            .0
            .await?;
        if !response.status().is_success() {
            return Ok(response.status() != 429);
        }
        self.counts.running.fetch_add(1, Relaxed);
        // Nothing changes what is watched, so the only event is an error.
        let event = response.into_body().data().await;
        self.counts.running.fetch_sub(1, Relaxed);
        self.counts.resumed.fetch_add(1, Relaxed);
        Ok(event.is_some_and(|event| event.is_ok_and(|bytes| !bytes.is_empty())))
    }
}

/// Returns when all run on the first member. Each goes on through the balancer when it ends.
pub fn start(site: &Protected) -> Arc<Counts> {
    let (counts, first) = (Arc::<Counts>::default(), site.members[0].address(API_PORT));
    let mut tls = (*site.members[0].apiserver.admin()).clone();
    tls.alpn_protocols = vec![b"h2".into()];
    let tls = TlsConnector::from(Arc::new(tls));
    let version = site.lab.api.get(MAPS)["metadata"]["resourceVersion"].take();
    let version = version.as_str().unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    for connection in 0..COUNT / PER_CONNECTION {
        let client = Arc::new(Client {
            host: site.lab.client.clone(),
            tls: tls.clone(),
            sender: Mutex::default(),
            counts: counts.clone(),
        });
        for number in 0..PER_CONNECTION {
            let (client, name) = (client.clone(), format!("w-{connection}-{number}"));
            let url =
                format!("https://kubernetes{MAPS}?watch=1&fieldSelector=metadata.name={name}");
            let mut from = format!("{url}&resourceVersion={version}");
            runtime.spawn(async move {
                let mut address = first;
                loop {
                    if client.watch(address, &from).await.unwrap_or(false) {
                        client.counts.relists.fetch_add(1, Relaxed);
                        from.clone_from(&url);
                    }
                    address = (VIP, API_PORT).into();
                    tokio::task::yield_now().await;
                }
            });
        }
    }
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    counts.wait_until_all_run();
    counts
}

impl Counts {
    pub fn wait_until_all_run(&self) {
        wait_for("every watch to run", 2 * WAIT_LIMIT, || {
            (self.running.load(Relaxed) == COUNT).then_some(())
        });
    }
}
