//! Finding wrong labels: those that a head fitted on the other images disagrees with.

use flashover_data::{Images, Suspicion};
use flashover_train::Result;

use super::probabilities;
use super::regression::{Examples, Regression};

/// The number of folds for up to `FEW_IMAGES`, and for more. More folds leave more to train on.
const FOLDS: [usize; 2] = [10, 3];
const FEW_IMAGES: usize = 5000;
/// A label is likely wrong if another has a probability above 0.5, and its own is below this
/// fraction of 1 / classes.
const IMPLAUSIBLE: f32 = 0.2;

/// For each of `images`, whose `features` are given row after row. It also returns the share of
/// the images whose label the heads agree with.
pub(crate) fn suspicions(images: &Images, features: Vec<f32>) -> Result<(Vec<Suspicion>, f64)> {
    let (classes, are_tags) = (images.classes(), images.is_multi_label());
    let most = FOLDS[usize::from(images.len() > FEW_IMAGES)];
    let fewer = (3..=most).rev().find_map(|count| images.folds(count).ok());
    let of_images = fewer.map_or_else(|| images.folds(2), Ok)?;
    let sides = |fold| (0..images.len()).partition(|&it| of_images[it] != fold);
    let folds = (0..most).map(sides).map(<[Vec<usize>; 2]>::from);
    let mut folds: Vec<_> = folds.filter(|[_, held]| !held.is_empty()).collect();
    let examples = Examples {
        features,
        labels: (0..images.len()).map(|it| images.tags(it).into()).collect(),
        weights: vec![1.0; classes.len()],
        are_tags,
    };
    let regression = Regression::new(examples, true);
    let decay = regression.cross_validate(&|| false)?;
    let (first, _) = score_labels(images, &folds, regression.held_out_logits(&folds, decay)?);

    // Wrong labels mislead the heads, so they are fitted again without the most suspect images.
    // With those gone, they need less of a penalty.
    let mut scores = Vec::from_iter(first.iter().map(|it| it.score));
    scores.sort_by(|a, b| b.total_cmp(a));
    let highest_kept = scores[images.len() / 20];
    for [rest, _] in &mut folds {
        if rest.iter().any(|&it| first[it].score <= highest_kept) {
            rest.retain(|&it| first[it].score <= highest_kept);
        }
    }
    Ok(score_labels(
        images,
        &folds,
        regression.held_out_logits(&folds, decay / 2.0)?,
    ))
}

/// The same, given the `logits` of each fold's held-out images.
fn score_labels(
    images: &Images,
    folds: &[[Vec<usize>; 2]],
    logits: Vec<Vec<f32>>,
) -> (Vec<Suspicion>, f64) {
    let (classes, are_tags) = (images.classes(), images.is_multi_label());
    let choices = if are_tags { 2.0 } else { classes.len() as f32 };
    let named = |tags: &[usize]| match tags {
        [] => "no tag".into(),
        _ => Vec::from_iter(tags.iter().map(|&it| &*classes[it])).join(", "),
    };
    let (mut all, mut agreed) = (vec![None; images.len()], 0);
    for ([rest, held], logits) in folds.iter().zip(logits) {
        let training_counts = images.select(rest.iter().copied()).class_counts();
        for (&image, logits) in held.iter().zip(logits.chunks(classes.len())) {
            let (own, predicted) = (images.tags(image), probabilities(logits, are_tags));
            let (of_label, of_other, other) = match are_tags {
                true => likelier_tags(own, &predicted, &training_counts),
                false => likelier_class(own[0], &predicted, &training_counts),
            };
            agreed += usize::from(of_label >= of_other);
            all[image] = Some(Suspicion {
                score: 1.0 - f64::from(of_label),
                label: named(own),
                likelier_class: named(&other),
                likely_wrong: of_other > 0.5 && of_label < IMPLAUSIBLE / choices,
            });
        }
    }
    let agreement = agreed as f64 / images.len() as f64;
    (all.into_iter().flatten().collect(), agreement)
}

/// The probabilities of the label and of the likeliest other class, and that class. A class without
/// training images is never suspect.
fn likelier_class(
    label: usize,
    predicted: &[f32],
    training_counts: &[usize],
) -> (f32, f32, Vec<usize>) {
    let others = (0..predicted.len()).filter(|&it| it != label);
    let other = others.max_by(|&a, &b| predicted[a].total_cmp(&predicted[b]));
    let other = other.unwrap_or(label);
    let of_label = if training_counts[label] > 0 {
        predicted[label]
    } else {
        1.0
    };
    (of_label, predicted[other], vec![other])
}

/// Likewise for the least likely of the image's yes-or-no labels. The other tags are its own, with
/// that one and all below 0.5 flipped.
fn likelier_tags(
    own: &[usize],
    predicted: &[f32],
    training_counts: &[usize],
) -> (f32, f32, Vec<usize>) {
    let belief = |tag: usize| match own.contains(&tag) {
        _ if training_counts[tag] == 0 => 1.0,
        true => predicted[tag],
        false => 1.0 - predicted[tag],
    };
    let least = (0..predicted.len()).map(belief).fold(1.0, f32::min);
    let is_flipped = |tag: usize| belief(tag) < 0.5 || belief(tag) == least;
    let other = (0..predicted.len()).filter(|&tag| own.contains(&tag) != is_flipped(tag));
    (least, 1.0 - least, other.collect())
}
