//! `bench data`.

use std::process::ExitCode;
use std::time::Instant;

use crate::cli::{Settings, UsageError, print};
use crate::data::{Loader, Pass, PixelBatch, Split};
use crate::train::Result;
use serde_json::json;

pub use super::bench::Pipeline as Options;
use super::report_skipped;
use crate::app::options::Sizes;
use crate::app::resolve::{Purpose, Resolved, resolve};

pub fn run(settings: Settings) -> Result<ExitCode> {
    let Some(resolved) = resolve::<Options>(settings, Purpose::Load)? else {
        return Ok(ExitCode::SUCCESS);
    };
    let Resolved {
        settings,
        options,
        card,
        data,
        ..
    } = resolved;
    let (data, input) = (data.expect("DATA has a default"), card.preprocessing);
    let images = data.split(Split::Train)?;
    let loader = options.augment.training(
        &options.loading,
        &data,
        &images,
        (&input, &Sizes::of(&card)),
    )?;
    let (warmup, batches) = (options.rounds.bench_warmup, options.rounds.bench_iterations);
    let speed = throughput(&loader, warmup, batches)?;
    report_skipped([&images]);

    let (batch_size, side) = (loader.batch_size(), input.image_size);
    match settings.wants_json() {
        true => print(json!({
            "images_per_second": speed,
            "batches": batches,
            "batch_size": batch_size,
            "image_size": side,
        }))?,
        false => print(format!(
            "{speed:.0} img/s over {batches} batches of {batch_size} at {side} px"
        ))?,
    }
    Ok(ExitCode::SUCCESS)
}

/// The images a second over `batches` batches after `warmup` more, in as many epochs as that takes.
fn throughput(loader: &Loader<PixelBatch>, warmup: usize, batches: usize) -> Result<f64> {
    if loader.batches(Pass::training(0, 0)) == 0 {
        return Err(UsageError::new("there is no batch to time").into());
    }
    let mut stream = (0..).flat_map(|epoch| loader.iter(Pass::training(0, epoch)));
    let mut read = |batches| -> Result<usize> {
        let loaded = stream.by_ref().take(batches);
        loaded.map(|loaded| Ok(loaded?.samples)).sum()
    };
    read(warmup)?;
    let start = Instant::now();
    Ok(read(batches)? as f64 / start.elapsed().as_secs_f64())
}
