//! `--recipe finetune`: a linear probe, and then the whole model at a low learning rate.
//!
//! Its rules follow from the number of images and of classes. They were tuned on the jobs `TUNING`
//! in `benches/peers/finetune_jobs.py`.

use serde_json::json;

use super::{Origin, classes};
use crate::classifier::ModelCard;
use crate::cli::Settings;
use crate::data::{ImageData, Images, Split};
use crate::models::Architecture;
use crate::train::Result;

/// Giving any of these turns the default recipe off.
const OPTIMIZER_KEYS: [&str; 5] = ["recipe", "optimizer", "lr", "momentum", "nesterov"];
/// Giving any of these leaves the choice of the best checkpoint to the user.
const BEST_CHECKPOINT_KEYS: [&str; 4] = ["monitor", "monitor_mode", "early_stopping", "save_top_k"];
/// What `--print-config` assumes of data that it cannot open.
const ASSUMED_CLASS_COUNTS: [usize; 10] = [50; 10];
/// The head's learning rate, as a fraction of the weights' median root mean square.
const LR_PER_RMS: f64 = 0.008;
/// On fewer training images the rate falls in proportion, or the backbone would overfit.
const IMAGES_FOR_FULL_LR: f64 = 500.0;
/// The median root mean square of torchvision's ResNets.
const DEFAULT_RMS: f64 = 0.03;

/// The most images that a head of so many `classes` is fitted on. Their features and their logits
/// then take half a GiB each, at most.
pub fn max_images_for_head(classes: usize) -> usize {
    (1 << 27) / classes.max(2048)
}

/// Whether the recipe is named, or is the default if the weights turn out to get a new head.
pub fn is_candidate(settings: &Settings, origin: &Origin) -> bool {
    let is_default = !OPTIMIZER_KEYS.iter().any(|key| settings.is_set(key));
    matches!(origin, Origin::File(_) | Origin::Published(..)) && (is_named(settings) || is_default)
}

pub fn is_named(settings: &Settings) -> bool {
    (settings.read::<String>("recipe")).is_some_and(|name| name == "finetune")
}

/// Falls back on the recipe, if it is named or `data` needs a new head.
pub fn apply(
    settings: &mut Settings,
    origin: &Origin,
    architecture: &Architecture,
    data: Option<(&ImageData, &ModelCard)>,
) -> Result<()> {
    let is_new_head =
        data.is_none_or(|(_, card)| classes::why_new_head(origin, architecture, card).is_some());
    if !is_new_head && !is_named(settings) {
        return Ok(());
    }
    let training = data.map(|(data, _)| data.split(Split::Train)).transpose()?;
    let counts = (training.as_ref()).map_or(ASSUMED_CLASS_COUNTS.into(), Images::class_counts);
    let logits = data.map_or(counts.len(), |(_, card)| card.num_classes);
    let images = training.map_or(counts.iter().sum(), |it| it.len());
    let present = || counts.iter().copied().filter(|&count| count > 0);
    // Class weights would make a multi-label model predict rare tags far too often.
    let is_unbalanced = present().max() > present().min().map(|least| least * 3 / 2)
        && !settings.is_on("multi_label");

    // SqueezeNet classifies each pixel, so its head takes no pooled features.
    let can_fit =
        architecture.family() != "squeezenet" && max_images_for_head(logits) >= 2 * logits;
    settings.fall_back_on(&json!({ "recipe": "finetune", "fit_head": is_new_head && can_fit }))?;
    let frozen = settings.to_json()["freeze"].take();
    let is_head_alone = (frozen.as_array()).is_some_and(|it| it.contains(&json!("backbone")));
    if is_head_alone {
        let is_all = settings.is_on("fit_head") && images <= max_images_for_head(logits);
        let epochs = is_all.then_some(0);
        settings.fall_back_on(&json!({ "epochs": epochs, "augment": "none", "layer_decay": 1 }))?;
    }
    settings.fall_back_on(&json!({
        "optimizer": "adamw",
        "weight_decay": 0.01,
        "layer_decay": 0.9,
        "epochs": 10,
        "augment": "light",
        "freeze_norm_stats": true,
        "class_weights": is_unbalanced.then_some("balanced"),
    }))?;
    let epochs: usize = settings.read("epochs").unwrap_or(0);
    // The mean of all steps stays nearer to the first stage's model than the last step does.
    let averages = settings.is_on("fit_head") && !is_head_alone && !settings.is_set("ema");
    Ok(settings.fall_back_on(&json!({
        "warmup": usize::from(epochs > 2),
        "swa": averages.then_some(0),
    }))?)
}

/// Whether [`choose_lr`] is to give the learning rate.
pub fn needs_lr(settings: &Settings, origin: &Origin) -> bool {
    let is_adam = (settings.read::<String>("optimizer")).is_some_and(|it| it.starts_with("adam"));
    is_named(settings) && is_candidate(settings, origin) && is_adam && !settings.is_set("lr")
}

/// Fetches the weights, and falls back on a rate in proportion to their size.
///
/// Adam moves every weight by about its rate, and one recipe leaves weights seven times the size
/// that another does, so no one rate suits both.
pub fn choose_lr(settings: &mut Settings, origin: Origin, images: usize) -> Result<Origin> {
    let weights = origin.fetch()?.expect("a candidate has weights");
    let share = match settings.is_on("fit_head") {
        true => (images as f64 / IMAGES_FOR_FULL_LR).min(1.0),
        // The head may start from random weights, and no weight averaging steadies the steps.
        false => 0.5,
    };
    let rate = share * LR_PER_RMS * weights.median_rms().unwrap_or(DEFAULT_RMS);
    settings.fall_back_on(&json!({ "lr": format!("{rate:.1e}").parse::<f64>()? }))?;
    Ok(Origin::File(weights))
}

/// Sets `--final-margin`, so that the fine-tuned model wins unless the linear probe gets three more
/// of the `validation` images right.
///
/// Two such models differ on about a tenth of the images, and the second is mostly the better, so
/// a smaller lead is more likely luck. A lead of 20 points never is.
pub fn choose_between_stages(settings: &mut Settings, validation: usize) -> Result<()> {
    if validation > 0 && !BEST_CHECKPOINT_KEYS.iter().any(|key| settings.is_set(key)) {
        let points = (250.0 / validation as f64).min(20.0);
        settings.fall_back_on(&json!({ "final_margin": (points * 1e4).round() / 1e4 }))?;
    }
    Ok(())
}
