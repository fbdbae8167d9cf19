//! `check`.

use std::num::NonZero;
use std::process::ExitCode;
use std::thread::available_parallelism;

use crate::cli::{Settings, print, warn};
use crate::data::{ImageData, check};
use crate::train::Result;
use clap::Args;

use crate::app::options::{ClassesOption, Source};
use crate::app::resolve::read_classes;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    classes: ClassesOption,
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
    let path = options.source.path.unwrap_or("demo".into());
    let classes = settings
        .path("classes")
        .as_deref()
        .map(read_classes)
        .transpose()?;
    let data = ImageData::open_with_classes(path, &classes.unwrap_or_default())?;
    data.warnings().iter().for_each(warn);
    let report = check(&data, options.workers.map_or(cores, usize::from))?;
    match settings.wants_json() {
        true => print(serde_json::to_string(&report)?)?,
        false => print(report)?,
    }
    Ok(ExitCode::SUCCESS)
}
