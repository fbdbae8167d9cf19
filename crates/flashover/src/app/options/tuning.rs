//! How training treats the weights that it starts from.

use clap::{Args, ValueEnum};

use super::LoaderOptions;
use crate::app::resolve::max_images_for_head;
use crate::classifier::{FeatureCache, HeadFit, ImageClassifier};
use crate::cli::{Settings, UsageError, value};
use crate::data::{Images, available_memory};
use crate::nn::state::{Pattern, freeze_matching, freeze_statistics, parameter_names};
use crate::train::Result;

/// An upper bound on the size of one image's features.
const FEATURE_BYTES: u64 = 8192 * 4;

#[derive(Args)]
#[command(next_help_heading = "Fine-tuning")]
pub struct TuningOptions {
    /// Freeze the parameters that match this glob; `backbone` is all but the head
    #[arg(long, value_name = "PATTERN")]
    pub freeze: Vec<String>,
    /// Keep batch norms in eval mode; their weights and biases still train
    #[arg(long)]
    pub freeze_norm_stats: bool,
    /// Start with a linear probe: fit the head by logistic regression on frozen features
    #[arg(long)]
    pub fit_head: bool,
    /// The L2 penalty of --fit-head [default: cross-validated on the training images]
    #[arg(long, value_name = "DECAY", value_parser = value::positive)]
    head_decay: Option<f64>,
    /// Class weights in the training loss; balanced is inverse to class size
    #[arg(long, value_name = "KIND", default_value = "none")]
    class_weights: ClassWeights,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum ClassWeights {
    None,
    Balanced,
}

impl TuningOptions {
    /// Readies `classifier` to learn from `training`, and to be scored on so many `validation` images.
    pub fn apply(
        &self,
        mut classifier: ImageClassifier,
        settings: &Settings,
        loading: &LoaderOptions,
        (training, validation): (&Images, usize),
    ) -> Result<ImageClassifier> {
        classifier = freeze(classifier, &self.freeze)?;
        let is_head_alone = self.freeze.iter().any(|it| it == "backbone");
        if self.freeze_norm_stats {
            classifier = freeze_statistics(classifier);
        }
        if self.class_weights == ClassWeights::Balanced {
            let counts = training.class_counts();
            classifier = match classifier.card().multi_label {
                true => classifier.balanced_tags(&counts, training.len()),
                false => classifier.balanced(&counts),
            };
        }

        let bytes = (training.len() + validation) as u64 * FEATURE_BYTES;
        let fits_cache = is_head_alone && bytes <= available_memory().max(1 << 30) / 2;
        let cache = |images: usize| FeatureCache::new(loading.batch_size.min(images));
        // Auxiliary heads learn from the layers inside the backbone.
        let can_cache = fits_cache && has_fixed_pixels(settings) && classifier.heads().len() == 1;
        let has_epochs = settings.read::<usize>("epochs") != Some(0);
        let of_training = (can_cache && has_epochs).then(|| cache(training.len()));
        let of_validation = (fits_cache && has_epochs).then(|| cache(validation));
        classifier = classifier.reuse_features(of_training.clone(), of_validation);
        if !self.fit_head {
            return Ok(classifier);
        }

        let most = max_images_for_head(classifier.card().num_classes);
        let limit = epoch_limit(settings, training.len(), loading.batch_size);
        let sample = training.sample(most.min(limit));
        let loader = loading.one_pass(&sample, &classifier.card().preprocessing)?;
        let fit = HeadFit::new(loader)
            .cache_features(of_training.filter(|_| sample.len() == training.len()));
        classifier.head_first(match self.head_decay {
            Some(decay) => fit.decay(decay),
            None => fit,
        })
    }
}

/// Whether a training image has the same pixels in every epoch.
fn has_fixed_pixels(settings: &Settings) -> bool {
    let is_off = |key| settings.read(key) == Some(0.0);
    (settings.read::<String>("augment")).is_some_and(|it| it == "none")
        && is_off("mixup")
        && is_off("cutmix")
        && !settings.is_on("alternate_flips")
        && !(settings.is_set("start_size") || settings.is_set("train_size"))
}

/// How many of the `images` an epoch reads, under the options that limit its batches.
fn epoch_limit(settings: &Settings, images: usize, batch_size: usize) -> usize {
    let key = "limit_train_batches";
    match (settings.read::<usize>(key), settings.read::<f64>(key)) {
        _ if ["fast_dev_run", "prof", "trace"]
            .iter()
            .any(|it| settings.is_on(it)) =>
        {
            batch_size
        }
        (Some(batches), _) => batches.saturating_mul(batch_size).max(1),
        (_, Some(share)) => ((images as f64 * share) as usize).max(batch_size),
        _ => images,
    }
}

fn freeze(mut classifier: ImageClassifier, patterns: &[String]) -> Result<ImageClassifier> {
    let names = parameter_names(&classifier);
    let mut trainable = names.clone();
    for text in patterns {
        let is_backbone = text == "backbone";
        let heads = format!("{{{}}}", classifier.heads().join(","));
        let pattern = Pattern::new(if is_backbone { &heads } else { text })?;
        let is_frozen = |name: &str| pattern.matches(name) != is_backbone;
        if !names.iter().any(|name| is_frozen(name)) {
            let mut layers: Vec<_> = names.iter().filter_map(|n| n.split('.').next()).collect();
            layers.dedup();
            let error = UsageError::new(format!("--freeze {text} matches no parameter"));
            let help = format!("their names begin with {}", layers.join(", "));
            return Err(error.help(help).into());
        }
        trainable.retain(|name| !is_frozen(name));
        classifier = freeze_matching(classifier, is_frozen);
    }
    if trainable.is_empty() {
        let error = UsageError::new("--freeze leaves no parameter to train");
        return Err(error.help("--freeze backbone trains the head alone").into());
    }
    Ok(classifier)
}
