//! `drainward measure`: acts as a cluster's clients do, and counts what they lose.

mod client;
mod leaders;
mod load;
mod nodes;
mod picture;
mod reflector;
mod report;

use std::error::Error;
use std::fs::File;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::{Args, value_parser};
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, interval_at, sleep, timeout};

use crate::api::Endpoint;
use crate::api::kubectl::KubeconfigArgs;
use crate::base::runtime::Signals;
use crate::base::terminal::{Outcome, complain, text_or_json};
use crate::config::{Name, Server, Span};
use leaders::Leaders;
use load::Load;
use nodes::Nodes;
use report::Report;

#[derive(Args)]
#[command(
    after_help = "The user must be allowed every verb on Leases in the namespace, and should be on ReplicaSets and Pods, and to list Nodes."
)]
pub struct Options {
    #[command(flatten)]
    kubeconfig: KubeconfigArgs,
    /// The balancer, if it is not the kubeconfig's server
    #[arg(long, value_name = "URL")]
    server: Option<Server>,
    /// Where the Leases and the ReplicaSet are made. They are deleted at the end
    #[arg(long, value_name = "NAME", default_value = "default")]
    namespace: Name,
    /// How long to go on, unless Ctrl-C comes first
    #[arg(long, value_name = "TIME", default_value = "30m")]
    duration: Span,
    /// New connections a second, each with one read
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = value_parser!(u32).range(1..=500))]
    rate: u32,
    /// Long-lived HTTP/2 connections, each with a writer and a watch
    #[arg(long, value_name = "N", default_value_t = 12, value_parser = value_parser!(u32).range(1..=500))]
    clients: u32,
    /// The time between two writes of one client
    #[arg(long, value_name = "TIME", default_value = "500ms")]
    write_interval: Span,
    /// Print the result as JSON, with the timeline
    #[arg(long)]
    json: bool,
    /// Also draw the timeline
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

const PROGRESS: Duration = Duration::from_secs(2);

pub fn run(options: &Options) -> Outcome {
    if options.write_interval.0 < Duration::from_millis(10) {
        return Err("--write-interval must be 10ms or more".into());
    }
    let mut endpoint = Endpoint::new(crate::base::runtime::run(options.kubeconfig.configure())??)?;
    endpoint.server = options.server.clone().unwrap_or(endpoint.server);
    let cannot_draw = |path: &PathBuf, error| format!("cannot write {}: {error}", path.display());
    if let Some(path) = &options.svg {
        // Tried now, so that a wrong path does not cost a whole rollout.
        let file = File::options().create(true).append(true).open(path);
        file.map_err(|error| cannot_draw(path, error))?;
    }
    // Connections that hang stay open for a while, and running out must not look like a loss.
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    let _ = setrlimit(Resource::Nofile, files);

    let load = Arc::new(Load::new(endpoint, &options.namespace));
    let report = crate::base::runtime::run(measure(options, &load))??;
    if let Some(path) = &options.svg
        && let Err(error) = std::fs::write(path, picture::draw(&report))
    {
        complain(&cannot_draw(path, error));
    }
    text_or_json(&report, options.json)?;
    Ok(ExitCode::from(u8::from(report.has_losses())))
}

async fn measure(options: &Options, load: &Arc<Load>) -> Result<Report, Box<dyn Error>> {
    let mut signals = Signals::new()?;
    let (mut nodes, mut leaders, mut leaderless) = (Nodes::default(), Leaders::new(load), None);
    let prepared = load.create_leases(options.clients).await;
    if prepared.is_ok() {
        let (stop, stopped) = watch::channel(false);
        let mut tasks = JoinSet::new();
        tasks.spawn(load.clone().new_connections(options.rate, stopped.clone()));
        for index in 0..options.clients {
            let interval = options.write_interval.0;
            let offset = interval * index / options.clients;
            let (load, stopped) = (load.clone(), stopped.clone());
            tasks.spawn(load.long_lived(index, offset, interval, stopped));
        }
        complain("measuring; press Ctrl-C to stop");
        let progress = async {
            let mut ticks = interval_at(Instant::now() + PROGRESS, PROGRESS);
            loop {
                ticks.tick().await;
                complain(&load.report().progress());
            }
        };
        let time_leaders = async {
            complain(&format!(
                "the leaders are not timed: {}",
                leaders.follow().await
            ));
            std::future::pending::<()>().await;
        };
        tokio::select! {
            () = time_leaders => {}
            () = progress => {}
            () = poll_nodes(load, &mut nodes) => {}
            () = sleep(options.duration.0) => {}
            _ = signals.next() => {}
        }
        leaderless = leaders.longest_wait();
        complain("waiting for the requests under way");
        stop.send_replace(true);
        let client = load.client();
        let last_poll = timeout(client::TIMEOUT, nodes.poll(&client));
        if let (_, Err(failure)) = tokio::join!(tasks.join_all(), async { last_poll.await? }) {
            complain(&format!(
                "cannot list the Nodes, so some that went NotReady may be missing: {failure}"
            ));
        }
    }
    let (leases, replica_set) = tokio::join!(load.delete_leases(), leaders.clean_up());
    for problem in [leases, replica_set].into_iter().filter_map(Result::err) {
        complain(&problem);
    }
    prepared?;
    let mut report = load.report();
    report.not_ready_nodes = nodes.went_not_ready();
    report.longest_leaderless_seconds = leaderless.map(report::seconds);
    Ok(report)
}

/// A poll that fails loses nothing, since the next one sees the same transition times.
async fn poll_nodes(load: &Load, nodes: &mut Nodes) {
    loop {
        let _ = nodes.poll(&load.client()).await;
        sleep(nodes::POLL_INTERVAL).await;
    }
}
