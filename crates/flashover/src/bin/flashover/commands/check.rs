//! `check`.

use std::num::NonZero;
use std::process::ExitCode;
use std::thread::available_parallelism;

use clap::Args;
use flashover::cli::{Settings, print};
use flashover::data::check;
use flashover::train::Result;

use crate::options::Source;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    source: Source,
    /// Threads that decode [default: the cores that the process may use]
    #[arg(long, short = 'j', alias = "num-workers", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(..=4096))]
    workers: Option<u16>,
}

pub fn run(settings: Settings) -> Result<ExitCode> {
    if settings.wants_config() {
        return settings.print_config();
    }
    let options: Options = settings.get()?;
    let cores = available_parallelism().map_or(1, NonZero::get);
    let report = check(
        &options.source.open()?,
        options.workers.map_or(cores, usize::from),
    )?;
    match settings.wants_json() {
        true => print(serde_json::to_string(&report)?)?,
        false => print(report)?,
    }
    Ok(ExitCode::SUCCESS)
}
