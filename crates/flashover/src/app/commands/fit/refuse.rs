//! Runs that cannot end well, found before they begin.

use std::path;

use crate::classifier::ModelCard;
use crate::cli::{Settings, UsageError, warn};
use crate::data::{ImageData, Images, Split};

use super::{Options, report};
use crate::app::resolve::Resolved;
use crate::train::Result;

pub fn run(resolved: &Resolved<Options>) -> Result<()> {
    let Resolved {
        settings,
        options,
        card,
        data,
        images,
        ..
    } = resolved;
    let (data, images) = data
        .as_ref()
        .zip(images.as_ref())
        .expect("training has data");
    batch(options, &images.training, options.machine.replicas()?)?;
    monitors(settings, card, images.validation.is_some())?;
    no_training(settings)?;
    classes(card)?;
    Ok(run_folder(settings, data)?)
}

fn classes(card: &ModelCard) -> Result<(), UsageError> {
    let ([class], 1, false) = (&card.classes[..], card.num_classes, card.multi_label) else {
        return Ok(());
    };
    let cause = format!("the data has one class, \"{class}\", so there is nothing to tell apart");
    Err(UsageError::new(cause).help("DATA should be the folder that holds a folder for each class"))
}

fn no_training(settings: &Settings) -> Result<(), UsageError> {
    match settings.read::<usize>("epochs") == Some(0) && !settings.is_on("fit_head") {
        true => Err(
            UsageError::new("--epochs is 0, so nothing would be trained")
                .help("give at least 1, or --fit-head to fit the head alone"),
        ),
        false => Ok(()),
    }
}

/// A run folder among the class folders would pass for a class at the next launch.
fn run_folder(settings: &Settings, data: &ImageData) -> Result<(), UsageError> {
    let out = settings.path("out").or(settings.path("default_root_dir"));
    let out = path::absolute(out.unwrap_or("runs".into())).unwrap_or_default();
    let existing = out
        .ancestors()
        .find_map(|folder| folder.canonicalize().ok());
    let splits = [Split::Train, Split::Validation, Split::Test].into_iter();
    let mut roots = splits.filter_map(|split| data.folder(split)?.canonicalize().ok());
    let inside = existing.is_some_and(|out| roots.any(|root| out.starts_with(root)));
    // A run that is resumed from a file may go on in that file's folder.
    let is_placed = settings.is_set("out") || !settings.is_set("resume");
    if inside && is_placed && !settings.is_on("fast_dev_run") {
        let cause = format!("{} would lie among the class folders", out.display());
        return Err(UsageError::new(cause).help("give --out a folder outside DATA"));
    }
    Ok(())
}

fn batch(options: &Options, training: &Images, replicas: usize) -> Result<(), UsageError> {
    let (images, batch) = (
        training.len(),
        options.loading.batch_size.saturating_mul(replicas),
    );
    if options.augment.drop_last && images < batch {
        let cause = format!("--drop-last leaves no batch of {batch} in {images} training images");
        return Err(UsageError::new(cause).help("lower --batch-size, or give --no-drop-last"));
    }
    if batch == 1 && options.tuning.freeze.is_empty() && !options.tuning.freeze_norm_stats {
        warn("batch norm learns little from batches of one image, with or without accumulation");
    }
    Ok(())
}

fn monitors(settings: &Settings, card: &ModelCard, validates: bool) -> Result<(), UsageError> {
    let mut logged = report::metrics(card).to_vec();
    logged.retain(|name| validates || name.starts_with("train"));
    for key in ["monitor", "stop_monitor", "plateau_monitor"] {
        if let Some(metric) = settings
            .read::<String>(key)
            .filter(|it| !logged.contains(&&**it))
        {
            let cause = format!(
                "--{} is {metric}, which this run does not log",
                key.replace('_', "-")
            );
            return Err(UsageError::new(cause).help(format!("choose from {}", logged.join(", "))));
        }
    }
    Ok(())
}
