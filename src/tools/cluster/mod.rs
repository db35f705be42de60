//! `drainward cluster`: whether the control plane is protected, seen through the API alone.
//!
//! Each agent keeps a report in an annotation on its Node, and writes it only when it changes. An
//! old report says nothing of whether its agent lives, so this asks each agent for a new one.

mod cilium;
mod judge;
pub(super) mod survey;
#[cfg(test)]
mod tests;
mod verdict;

use std::process::ExitCode;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::api::kubectl::KubeconfigArgs;
use crate::base::terminal::{Outcome, complain, print};
use crate::config::Span;
use crate::protocol::problem::Level;
use verdict::Verdict;

const PAUSE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct ClusterArgs {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Also exit 1 for a warning
    #[arg(long)]
    strict: bool,
    /// Try again until the cluster is protected, for this long [default: 2m]
    #[arg(long, value_name = "TIME", num_args = 0..=1, default_missing_value = "2m")]
    wait: Option<Span>,
    /// How long a member may be withdrawn or deferred before that is a fault
    #[arg(long, value_name = "TIME", default_value = "30m")]
    max_withdrawn: Span,
    /// How long to wait for the agents' answers
    #[arg(long, value_name = "TIME", default_value = "15s")]
    timeout: Span,
    #[command(flatten)]
    kubeconfig: KubeconfigArgs,
}

pub fn run(options: &ClusterArgs) -> Outcome {
    let verdict = crate::base::runtime::run(last_verdict(options))??;
    if options.json {
        print(&(serde_json::to_string_pretty(&verdict)? + "\n"))?;
    } else {
        print(&verdict)?;
    }
    Ok(ExitCode::from(exit_code(&verdict, options.strict)))
}

async fn last_verdict(options: &ClusterArgs) -> Result<Verdict, String> {
    let config = options.kubeconfig.configure().await?;
    let deadline = Instant::now() + options.wait.map_or(Duration::ZERO, |wait| wait.0);
    let mut has_said = false;
    loop {
        let survey = survey::take(config.clone(), options.timeout.0).await;
        let now = jiff::Timestamp::now();
        let mut verdict = survey.map(|nodes| judge::judge(&nodes, now, options.max_withdrawn));
        if let Ok(verdict) = &mut verdict
            && let Some(warning) = cilium::examine(config.clone()).await
        {
            verdict.problems.add(None, &warning);
            verdict.level = verdict.level.max(Level::Warning);
        }
        let passes = (verdict.as_ref()).is_ok_and(|one| exit_code(one, options.strict) == 0);
        if passes || Instant::now() >= deadline {
            return verdict;
        }
        if !std::mem::replace(&mut has_said, true) {
            complain("not protected yet; trying again until the end of --wait");
        }
        sleep(PAUSE).await;
    }
}

fn exit_code(verdict: &Verdict, strict: bool) -> u8 {
    match verdict.level {
        Level::Fault => 1,
        Level::Warning if strict => 1,
        _ if verdict.protected => 0,
        _ => 3,
    }
}
