//! Advice for a run that will not end well, or has not.

use crate::app::resolve::{Origin, TrainingImages};
use crate::classifier::{ImageClassifier, ModelCard, Pretrained};
use crate::cli::Settings;
use crate::train::Fitted;

/// Pretrained weights are far better on fewer training images than this.
const FEW_IMAGES: usize = 2000;

pub fn few_images(origin: &Origin, card: &ModelCard, images: &TrainingImages) -> Option<String> {
    let count = images.training.len();
    let has_weights = card.config.is_some() || Pretrained::find(&card.architecture).is_ok();
    let arch = if has_weights { "" } else { " --arch resnet18" };
    (matches!(origin, Origin::Scratch) && count < FEW_IMAGES).then(|| {
        format!(
            "hint: {count} images are few to train from scratch; --pretrained{arch} starts from ImageNet's weights"
        )
    })
}

/// `top1` is that of the checkpoint that the run stands for.
pub fn near_chance(
    fitted: &Fitted<ImageClassifier>,
    top1: Option<f64>,
    images: &TrainingImages,
    settings: &Settings,
) -> Option<String> {
    let has_ended = super::report::has_ended(fitted.stop_reason);
    let (scored, top1) = match &images.validation {
        Some(images) => (images, top1.or(fitted.metrics.get("val_top1"))),
        None => (&images.training, fitted.metrics.get("train_top1")),
    };
    let top1 = top1.filter(|_| {
        has_ended && !fitted.task.card().multi_label && !settings.is_on("fast_dev_run")
    })?;
    let commonest = scored.class_counts().into_iter().max().unwrap_or(0);
    let chance = commonest as f64 / scored.len() as f64;
    is_near(top1 / 100.0, chance, scored.len()).then(|| {
        let advice = match settings.is_set("weights") || settings.is_on("pretrained") {
            true => "try another --lr, which `flashover find-lr` suggests",
            false => "try --pretrained, more --epochs or another --lr",
        };
        format!(
            "hint: {top1:.1}% is near chance, as always guessing the commonest class gets {:.1}%; check the labels, and {advice}",
            100.0 * chance
        )
    })
}

/// Whether `accuracy` is within two standard errors of `chance`. The margin is clamped to between
/// 1/50 and 1/3 of the gap from chance to 100%, for very many and very few `images`.
fn is_near(accuracy: f64, chance: f64, images: usize) -> bool {
    let (error, gap) = (
        (chance * (1.0 - chance) / images as f64).sqrt(),
        1.0 - chance,
    );
    gap > 0.0 && accuracy <= chance + (2.0 * error).clamp(gap / 50.0, gap / 3.0)
}

#[cfg(test)]
mod tests {
    use super::is_near;

    #[test]
    fn near_chance_allows_for_luck_on_few_images() {
        assert!(is_near(0.2, 0.1, 30) && !is_near(0.2, 0.1, 1000));
        assert!(is_near(0.11, 0.1, 50_000) && is_near(0.9, 0.9, 100));
        assert!(!is_near(1.0, 0.5, 2) && !is_near(1.0, 1.0, 5));
    }
}
