#[derive(clap::Args)]
pub struct Options {}

pub fn run(_: &Options) -> crate::cli::Outcome {
    Err("this command is not built yet".into())
}
