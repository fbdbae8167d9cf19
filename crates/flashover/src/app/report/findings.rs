//! The section that leads: what a run has learned, and what to try next.

use maud::{Markup, html};

use super::page::run_heading;
use super::run::validated;
use super::validation::Class;
use super::{Run, Validation, with_commas};
use crate::classifier::{mean, wilson};

const WEAKEST: usize = 5;
/// A confidence interval wider than this, in percentage points, says too little.
const WIDE: f64 = 10.0;
/// Training's top-1 may be so many points ahead without overfitting.
const NORMAL_GAP: f64 = 10.0;
/// A model that is below this on its own training images has more to learn.
const WELL_FITTED: f64 = 90.0;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fit {
    NoBetterThanGuessing,
    Overfitted,
    Underfitted,
    Neither,
}

/// What the verdict rests on. The curves' values are the means of any folds.
#[derive(Clone, Copy, Default)]
struct Evidence {
    score: f64,
    interval: [f64; 2],
    baseline: f64,
    training_top1: Option<f64>,
    training_loss: Option<f64>,
    /// The lowest validation loss, and the last.
    losses: Option<[f64; 2]>,
}

impl Evidence {
    fn of(run: &Run, validation: &Validation) -> Self {
        let runs = if run.folds.is_empty() {
            std::slice::from_ref(run)
        } else {
            &run.folds
        };
        let over_runs = |of: &dyn Fn(&Run) -> Option<f64>| {
            Some(mean(runs.iter().filter_map(of))).filter(|it| it.is_finite())
        };
        let last = |run: &Run, name: &str| Some(run.history.values(name).next_back()?.1);
        // A run that fits only its head has no epochs.
        let of_training =
            |name: &str| over_runs(&|run| last(run, &format!("{name}_epoch")).or(last(run, name)));
        let lowest = over_runs(&|run| {
            let losses = run.history.values("val_loss");
            let comparable =
                losses.filter(|it| it.0.step > validation.since || validation.since == 0);
            comparable.map(|it| it.1).reduce(f64::min)
        });
        let shares = validation.classes.iter().filter(|it| it.images > 0);
        let shares = shares.map(|it| 100.0 * f64::from(it.images) / validation.images() as f64);
        let (score, interval) = validation.score();
        Self {
            score,
            interval,
            // A ranking by chance has the tag's share for its average precision.
            baseline: if validation.tags.is_some() {
                mean(shares)
            } else {
                shares.fold(0.0, f64::max)
            },
            training_top1: of_training("train_top1"),
            training_loss: of_training("train_loss"),
            losses: lowest
                .zip(over_runs(&|run| last(run, "val_loss")))
                .map(Into::into),
        }
    }

    /// The verdict, and the figures behind it.
    fn fit(self) -> (Fit, String) {
        let Self {
            score,
            interval: [low, high],
            ..
        } = self;
        let ahead = self
            .training_top1
            .filter(|&it| it > high && it - score > NORMAL_GAP);
        let rise = (self.losses.zip(self.training_loss))
            .filter(|&([lowest, last], training)| last > 1.2 * lowest + 0.02 && last > training);
        let on_both = |training: f64| {
            format!("It has {training:.1}% on its training images and {score:.1}% on these.")
        };
        if let Some(training) = ahead {
            return (Fit::Overfitted, on_both(training));
        }
        if low <= self.baseline {
            return (
                Fit::NoBetterThanGuessing,
                "Guessing lies within or above its interval.".into(),
            );
        }
        if let Some(([lowest, last], _)) = rise {
            return (
                Fit::Overfitted,
                format!("Its validation loss fell to {lowest:.3}, and then rose to {last:.3}."),
            );
        }
        match (self.training_top1, self.training_loss.zip(self.losses)) {
            (Some(training), _) if training.max(score) < WELL_FITTED && training <= high => {
                (Fit::Underfitted, on_both(training))
            }
            (Some(training), _) => (Fit::Neither, on_both(training)),
            // Tags have no training score, so their losses tell.
            (None, Some((training, [_, last]))) => {
                let fit = match last / training {
                    2.0.. if score < WELL_FITTED || last - training > 0.2 => Fit::Overfitted,
                    ..1.2 if score < WELL_FITTED => Fit::Underfitted,
                    _ => Fit::Neither,
                };
                (
                    fit,
                    format!(
                        "Its loss is {training:.3} on its training images and {last:.3} on these."
                    ),
                )
            }
            (None, None) => (Fit::Neither, "It has no curves to tell by.".into()),
        }
    }
}

/// Each class that has images and is not perfect, with its score: the lowest first.
fn weakest(validation: &Validation) -> Vec<(&Class, f64)> {
    let recall = |class: &Class| 100.0 * f64::from(class.right) / f64::from(class.images);
    let present = validation.classes.iter().filter(|it| it.images > 0);
    let scored = present.map(|it| (it, it.average_precision.unwrap_or(recall(it))));
    let mut scored: Vec<_> = scored.filter(|it| it.1 < 100.0 - 1e-9).collect();
    scored.sort_by(|a, b| a.1.total_cmp(&b.1).then(b.0.images.cmp(&a.0.images)));
    scored.truncate(WEAKEST);
    scored
}

fn advice(run: &Run, validation: &Validation, evidence: Evidence, fit: Fit) -> Vec<Markup> {
    let is = |key, value: &str| run.setting(key).is_some_and(|it| it == value);
    let is_fine_tuned = is("pretrained", "true") || run.setting("weights").is_some();
    let [low, high] = evidence.interval;
    let counts = || {
        validation
            .classes
            .iter()
            .map(|it| it.images)
            .filter(|&it| it > 0)
    };
    let weakest = weakest(validation);
    let lagging = weakest
        .first()
        .filter(|it| it.1 < evidence.score - NORMAL_GAP);
    let is_rare =
        lagging.is_some_and(|it| Some(2 * u64::from(it.0.images)) < counts().max().map(u64::from));
    let steps = [
        (
            !is_fine_tuned && !is("path", "demo"),
            html! { "Start from ImageNet's weights, with " code { "--pretrained" } "." },
        ),
        (
            fit == Fit::NoBetterThanGuessing,
            html! { "Try the learning rate that " code { "flashover find-lr" } " suggests." },
        ),
        (
            fit == Fit::Overfitted && !is("augment", "modern"),
            html! { "Vary the images more, with " code { "--augment modern" } "." },
        ),
        (fit == Fit::Overfitted, html! { "Add training images." }),
        (
            fit == Fit::Underfitted,
            html! { "Train for more " code { "--epochs" } "." },
        ),
        (
            matches!(fit, Fit::Underfitted | Fit::Neither) && !weakest.is_empty(),
            html! { "Try a larger " code { "--arch" } " or " code { "--image-size" } "." },
        ),
        (
            is_rare && validation.tags.is_none() && !is("class_weights", "balanced"),
            html! { "Give rare classes more weight, with " code { "--class-weights balanced" } "." },
        ),
        (
            lagging.is_some(),
            html! { "Collect more images of " b { (lagging.map_or("", |it| &it.0.name)) } "." },
        ),
        (
            high - low > WIDE && run.folds.is_empty(),
            html! { "Narrow the interval: " code { "--folds 5" } " scores every training image." },
        ),
        (
            true,
            html! { "Look for wrong labels and copies, with " code { "flashover check DATA --labels" } "." },
        ),
    ];
    steps
        .into_iter()
        .filter_map(|(applies, step)| applies.then_some(step))
        .collect()
}

pub fn section(runs: &[Run]) -> Markup {
    let validated: Vec<_> = validated(runs)
        .filter(|it| it.1.score().0.is_finite() && it.1.images() > 0)
        .collect();
    html! {
        @if !validated.is_empty() { section #findings {
            h2 { "What was learned" }
            @for (run, validation) in validated { .card { (run_heading(run, runs)) (card(run, validation)) } }
        } }
    }
}

fn card(run: &Run, validation: &Validation) -> Markup {
    let evidence = Evidence::of(run, validation);
    let (
        Evidence {
            score,
            interval: [low, high],
            baseline,
            ..
        },
        (fit, reason),
    ) = (evidence, evidence.fit());
    let (are_tags, weakest) = (validation.tags.is_some(), weakest(validation));
    let largest = validation.classes.iter().rev().max_by_key(|it| it.images);
    let images = match (run.folds.is_empty(), validation.is_test) {
        (false, _) => "out-of-fold",
        (_, true) => "test",
        _ => "validation",
    };
    let of_folds = |name: &str| {
        let key = format!("{name}_{}", if are_tags { "map" } else { "top1" });
        run.cross_validation.as_ref()?[key].as_f64()
    };
    html! {
        .beside {
            div {
                p.score { b { (format!("{score:.1}%")) } @if are_tags { " mAP" } @else { " top-1" } " on " (with_commas(validation.images())) " " (images) " images" }
                .range {
                    .interval style=(format!("left:{low:.1}%;width:{:.1}%", high - low)) {}
                    .mark style=(format!("left:{score:.1}%")) {}
                    .mark.baseline style=(format!("left:{baseline:.1}%")) {}
                }
                p {
                    span.label { (format!("95% interval: {low:.1}% to {high:.1}%.")) } " "
                    span.guess {
                        @if are_tags { "Guessing at random" }
                        @else { "Always guessing the largest class, " (largest.map_or("", |it| &it.name)) "," }
                        (format!(" gets {baseline:.1}%."))
                    }
                    @if let Some((centre, spread)) = of_folds("mean").zip(of_folds("std")) {
                        (format!(" The folds have a mean of {centre:.1}% and a standard deviation of {spread:.1}."))
                    }
                    @if let Some(tags) = &validation.tags {
                        @if let Some(macro_f1) = tags.macro_f1 { (format!(" Macro F1 is {macro_f1:.1}%.")) }
                        (format!(" Micro F1 is {:.1}%.", tags.micro_f1))
                    }
                }
                p {
                    b { @match fit {
                        Fit::NoBetterThanGuessing => "The model has not been shown to beat guessing: it is underfitted, or these images are too few to tell.",
                        Fit::Overfitted => "The model has overfitted.",
                        Fit::Underfitted => "The model has underfitted.",
                        Fit::Neither => "The model shows neither overfitting nor underfitting.",
                    } }
                    " " (reason)
                }
            }
            .lists {
                @if !weakest.is_empty() { table.list {
                    tr {
                        @if are_tags { th { "Weakest tags" } th.number { "Average precision" } }
                        @else { th { "Weakest classes" } th.number { "Right" } th.number { "95% interval" } }
                        th.number { "Images" }
                    }
                    @for (class, score) in weakest { tr {
                        td { (class.name) }
                        td.number { (format!("{score:.1}%")) }
                        @if !are_tags {
                            @let [low, high] = wilson(score / 100.0, class.images.into());
                            td.number { (format!("{low:.0}–{high:.0}%")) }
                        }
                        td.number { (class.images) }
                    } }
                } }
            }
        }
        h3 { "What to try next" }
        ul { @for step in advice(run, validation, evidence, fit) { li { (step) } } }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_verdict_follows_the_gap_the_level_and_the_course_of_the_loss() {
        let fit = |training_top1, score: f64, reach: f64, losses| {
            let evidence = Evidence {
                score,
                interval: [score - reach, score + reach],
                baseline: 30.0,
                training_top1,
                training_loss: Some(0.2),
                losses: Some(losses),
            };
            evidence.fit().0
        };
        assert_eq!(fit(Some(99.0), 70.0, 5.0, [0.9, 0.9]), Fit::Overfitted);
        assert_eq!(fit(Some(99.0), 85.0, 14.5, [0.4, 0.4]), Fit::Neither);
        assert_eq!(fit(Some(97.0), 92.0, 2.0, [0.3, 0.5]), Fit::Overfitted);
        assert_eq!(fit(Some(62.0), 60.0, 5.0, [0.9, 0.9]), Fit::Underfitted);
        assert_eq!(
            fit(Some(36.0), 34.0, 5.0, [1.1, 1.1]),
            Fit::NoBetterThanGuessing
        );
        assert_eq!(fit(Some(96.0), 94.0, 1.0, [0.2, 0.21]), Fit::Neither);
        assert_eq!(fit(None, 70.0, 5.0, [0.5, 0.5]), Fit::Overfitted);
        assert_eq!(fit(None, 70.0, 5.0, [0.21, 0.21]), Fit::Underfitted);
    }
}
