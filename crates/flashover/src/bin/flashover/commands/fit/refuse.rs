//! Runs that cannot end well, found before they begin.

use std::path::{self, Path};

use flashover::classifier::ModelCard;
use flashover::cli::{Settings, UsageError, warn};
use flashover::data::Images;

use super::{Options, report};

pub fn classes(card: &ModelCard) -> Result<(), UsageError> {
    let ([class], 1) = (&card.classes[..], card.num_classes) else {
        return Ok(());
    };
    let cause = format!("the data has one class, \"{class}\", so there is nothing to tell apart");
    Err(UsageError::new(cause).help("DATA should be the folder that holds a folder for each class"))
}

/// A run folder among the class folders would pass for a class at the next launch.
pub fn run_folder(settings: &Settings, data: &Path, card: &ModelCard) -> Result<(), UsageError> {
    let given = settings.to_json();
    let holds_classes = card.classes.iter().all(|class| data.join(class).is_dir());
    let out = path::absolute(given["out"].as_str().unwrap_or("runs")).unwrap_or_default();
    let existing = out
        .ancestors()
        .find_map(|folder| folder.canonicalize().ok());
    let inside = (existing.zip(data.canonicalize().ok())).is_some_and(|(a, b)| a.starts_with(b));
    // A run that is resumed from a file may go on in that file's folder.
    let is_placed = given["out"].is_string() || given["resume"].is_null();
    if holds_classes && inside && is_placed && given["fast_dev_run"] == false {
        let cause = format!("{} would lie among the class folders", out.display());
        return Err(UsageError::new(cause).help("give --out a folder outside DATA"));
    }
    Ok(())
}

pub fn batch(options: &Options, training: &Images, replicas: usize) -> Result<(), UsageError> {
    let (images, batch) = (
        training.len(),
        options.loading.batch_size.saturating_mul(replicas),
    );
    if options.augment.drop_last && images < batch {
        let cause = format!("--drop-last leaves no batch of {batch} in {images} training images");
        return Err(UsageError::new(cause).help("lower --batch-size, or give --no-drop-last"));
    }
    if batch == 1 && options.freeze.is_empty() {
        warn("batch norm learns little from batches of one image, with or without accumulation");
    }
    Ok(())
}

pub fn monitor(options: &Options, validates: bool) -> Result<(), UsageError> {
    let monitor = options.trainer.monitor();
    let mut logged = report::METRICS.to_vec();
    logged.retain(|name| validates || name.starts_with("train"));
    if logged.contains(&monitor.name()) {
        return Ok(());
    }
    let cause = format!(
        "--monitor is {}, which this run does not log",
        monitor.name()
    );
    Err(UsageError::new(cause).help(format!("choose from {}", logged.join(", "))))
}
