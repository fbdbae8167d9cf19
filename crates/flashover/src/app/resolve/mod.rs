//! From what a user asked for to all that a command needs.
//!
//! The command line and the configs arrive as [`Settings`]. Each source below them is read once, as
//! plain values, and fills in what is still unset: a resumed checkpoint, the weights, a recipe, and
//! then what follows from those and from the data.

mod classes;
mod data;
mod demo;
mod finetune;
mod history;
mod input;
mod origin;
mod recipe;
mod training;

use clap::Args;
use serde_json::json;

use crate::classifier::ModelCard;
use crate::cli::{MachineOptions, Settings, UsageError};
use crate::data::{ImageData, Images};
use crate::train::Result;
pub use classes::read as read_classes;
pub use data::{open_with, table_options};
pub use finetune::max_images_for_head;
pub use input::measure_range;
pub use origin::{FIXED, Origin};
pub use recipe::RecipeOption;
pub use training::TrainingImages;

/// What a command does with its model and its data.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Trains it on DATA, or resumes that.
    Train,
    /// Scores finished weights on DATA.
    Evaluate,
    /// Uses finished weights, and takes no DATA.
    Apply,
    /// Likewise, without their head.
    Embed,
    /// Times a model on DATA, or on noise.
    Time,
    /// Reads DATA as a model's training would.
    Load,
    /// Builds a model, with any weights as they are.
    Build,
}

/// A command that is ready to run.
pub struct Resolved<O> {
    /// What a run records.
    pub settings: Settings,
    pub options: O,
    pub card: ModelCard,
    pub origin: Origin,
    pub data: Option<ImageData>,
    /// Only for [`Purpose::Train`].
    pub images: Option<TrainingImages>,
}

/// Resolves `settings`. Under `--print-config` it prints them instead.
pub fn resolve<O: Args>(mut settings: Settings, purpose: Purpose) -> Result<Option<Resolved<O>>> {
    let mut origin = Origin::read(&mut settings, purpose)?;
    recipe::apply(&mut settings, &origin, purpose)?;
    let may_tune = purpose == Purpose::Train && finetune::is_candidate(&settings, &origin);
    if !may_tune {
        recipe::apply_demo(&mut settings)?;
    }
    let mut blank = origin.blank(&settings)?;
    let architecture = blank.find_architecture()?;

    let takes_data = !matches!(purpose, Purpose::Apply | Purpose::Embed | Purpose::Build)
        && settings.is_set("path");
    // Only the fine-tuning recipe needs the data to be printed, and nothing is downloaded for that.
    let is_at_hand =
        (settings.path("path")).is_some_and(|it| it.exists() || it.as_os_str() == "demo");
    let opens = !settings.wants_config() || (may_tune && is_at_hand);
    let listed = opens.then(|| classes::listed(&settings, &origin));
    let listed = listed.transpose()?.flatten();
    let data =
        (takes_data && opens).then(|| data::open(&settings, purpose, &origin, listed.as_deref()));
    let data = data.transpose()?;
    if data.as_ref().is_some_and(ImageData::is_multi_label) {
        settings.set("multi_label", &json!(true))?;
    }
    blank.multi_label = settings.is_on("multi_label");
    blank.columns = data.as_ref().and_then(|data| data.columns().cloned());
    let learns = matches!(purpose, Purpose::Train | Purpose::Time | Purpose::Load);
    let to_learn = (data.as_ref().filter(|_| learns))
        .map(|data| classes::for_training(&settings, &origin, data, listed.clone(), blank.clone()));
    let to_learn = to_learn.transpose()?;
    if may_tune {
        let known = data.as_ref().zip(to_learn.as_ref());
        finetune::apply(&mut settings, &origin, &architecture, known)?;
        recipe::apply_demo(&mut settings)?;
    }

    let own_input = origin.card().map(|card| card.preprocessing);
    input::fall_back_on_sizes(&mut settings, &own_input.unwrap_or(blank.preprocessing))?;
    let batch_size = derive_epochs_and_lr(&mut settings, &origin, purpose)?;
    if !takes_data || data.is_some() {
        let trains_on = data.as_ref().filter(|_| purpose != Purpose::Evaluate);
        input::derive(&mut settings, own_input, &blank, trains_on)?;
    }
    if settings.wants_config() {
        settings.print_config()?;
        return Ok(None);
    }

    let preprocessing = input::format(&settings, &origin, purpose, blank.preprocessing)?;
    let mut card = match to_learn {
        Some(card) => card,
        None => classes::with_kept_head(&settings, &origin, data.as_ref(), listed, blank, purpose)?,
    };
    card.preprocessing = preprocessing;
    let images = data.as_ref().filter(|_| purpose == Purpose::Train);
    let images = images.map(|data| training::divide(&mut settings, &origin, data, &mut card));
    let images = images.transpose()?;
    if let Some(images) = images.as_ref().filter(|it| may_tune && !it.only_shown)
        && finetune::is_named(&settings)
    {
        let count = images.validation.as_ref().map_or(0, Images::len);
        finetune::choose_between_stages(&mut settings, count)?;
    }

    if card.multi_label {
        settings.fall_back_on(&json!({ "monitor": "val_map" }))?;
    }
    if let Some(images) = &images
        && finetune::needs_lr(&settings, &origin)
    {
        origin = finetune::choose_lr(&mut settings, origin, images.training.len())?;
    }

    // The recorded config keeps the batch size per node, so that it repeats the run.
    let mut own = settings.clone();
    own.set("batch_size", &json!(batch_size))?;
    Ok(Some(Resolved {
        options: own.get()?,
        settings,
        card,
        origin,
        data,
        images,
    }))
}

/// Derives the length of a run and its learning rate, and returns the batch size of a replica.
fn derive_epochs_and_lr(
    settings: &mut Settings,
    origin: &Origin,
    purpose: Purpose,
) -> Result<usize> {
    let mut batch_size = settings.read("batch_size").unwrap_or(32);
    let shares_batch = settings.is_on("multiprocessing_distributed");
    if shares_batch {
        settings.fall_back_on(&json!({ "devices": "auto" }))?;
    }
    if !settings.has("lr") && !shares_batch {
        return Ok(batch_size);
    }
    let machine: MachineOptions = settings.get()?;
    if shares_batch {
        let replicas = machine.local_replicas()?;
        if batch_size < replicas {
            let cause =
                format!("a batch of {batch_size} cannot be divided among {replicas} replicas");
            return Err(UsageError::new(cause).help("raise --batch-size").into());
        }
        batch_size /= replicas;
    }

    let is_fine_tuning = match origin {
        Origin::Resumed { .. } => settings.is_set("weights") || settings.is_on("pretrained"),
        _ => !matches!(origin, Origin::Scratch),
    };
    if is_fine_tuning {
        settings.fall_back_on(&json!({ "epochs": 15 }))?;
    }
    if purpose == Purpose::Train && finetune::needs_lr(settings, origin) {
        return Ok(batch_size);
    }
    let accumulation: usize = settings.read("accumulate_grad_batches").unwrap_or(1);
    let replicas = if purpose == Purpose::Time {
        1
    } else {
        machine.replicas()?
    };
    let global_batch = batch_size as f64 * accumulation as f64 * replicas as f64;
    // One division, so that the rate prints as the short decimal that it is.
    let (numerator, denominator) = match settings.read::<String>("optimizer").as_deref() {
        Some("sgd") => (global_batch, 2560.0),
        Some("airbench") => {
            settings.fall_back_on(&json!({ "momentum": 0.6, "weight_decay": 0.0167 }))?;
            (24.0, 100.0)
        }
        _ => (1.0, 1000.0),
    };
    let lr = numerator / (denominator * if is_fine_tuning { 10.0 } else { 1.0 });
    settings.fall_back_on(&json!({ "lr": lr }))?;
    Ok(batch_size)
}
