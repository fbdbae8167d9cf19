//! `mistakes.json`: what one validation got right and wrong.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::classifier::{Answer, Kind, ModelCard, Scores, mean, probabilities, wilson};
use crate::data::Images;
use crate::nn::state::write_atomically;
use crate::train::Result;
use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

use super::{Picture, path_tail};

const VERSION: u32 = 1;
const MAX_CONFUSIONS: usize = 20_000;
pub(super) const MAX_MISTAKES: usize = 24;
/// Stands for a logit past the data's classes, and for logits that are not numbers.
const NO_CLASS: &str = "(no class)";

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Validation {
    pub version: u32,
    pub epoch: usize,
    pub step: u64,
    /// The metric by which it is the run's best, and its value if that is finite.
    pub monitor: String,
    pub monitored: Option<f64>,
    /// How many images the run trains on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub training_images: Option<usize>,
    /// Whether it is of test images, and so the run's latest and not its best.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_test: bool,
    /// The step at which the validation set last changed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub since: u64,
    /// The 95% interval of its top-1 or its mAP.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interval: Option<[f64; 2]>,
    /// Only a multi-label model has it, and has no confusions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tags: Option<Tagging>,
    pub classes: Vec<Class>,
    /// The commonest first. The rarest are left out if there are too many.
    pub confusions: Vec<Confusion>,
    /// Those with the highest loss, the worst first.
    pub mistakes: Vec<Mistake>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Tagging {
    pub images: u32,
    pub macro_f1: Option<f64>,
    pub micro_f1: f64,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Class {
    pub name: String,
    pub images: u32,
    pub right: u32,
    /// For a tag: the images that were given it, and its average precision if any has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guessed: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub average_precision: Option<f64>,
}

/// A label, another class, and how many images with the one were taken for the other.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Confusion(pub usize, pub usize, pub u32);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Mistake {
    pub path: String,
    pub label: usize,
    pub guess: usize,
    pub label_probability: Option<f32>,
    pub guess_probability: Option<f32>,
    pub picture: Option<Picture>,
    /// For tags, `label` and `guess` are both the most mistaken one, and this says if the image has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub has_tag: Option<bool>,
}

/// An image's path and picture, which only the worst mistakes are asked for.
type Described = (PathBuf, Option<Picture>);

impl Validation {
    pub const FILE: &str = "mistakes.json";

    /// Sums up the `answers` about `images` of the model with this `card`.
    pub fn of(answers: &[Answer], card: &ModelCard, images: &Images) -> Self {
        let describe = |index| {
            let path = images.paths().nth(index).unwrap_or_default();
            (
                path,
                Picture::as_seen(images, index, &card.preprocessing).ok(),
            )
        };
        let scores = Scores::of(answers, card, images);
        let interval = Some(scores.headline().2).filter(|it| it.iter().all(|end| end.is_finite()));
        let this = match scores.kind {
            Kind::Tags { micro_f1, .. } => Self::of_tags(answers, scores, micro_f1, describe),
            Kind::Classes { .. } => Self::of_classes(images.classes(), answers, describe),
        };
        Self { interval, ..this }
    }

    fn of_tags(
        answers: &[Answer],
        scores: Scores,
        micro_f1: f64,
        describe: impl Fn(usize) -> Described,
    ) -> Self {
        // Each image's worst tag, and how far its logit is on the wrong side of 0.
        let worst = |answer: &Answer| {
            let error = |tag: usize| {
                if answer.has(tag) {
                    -answer.logits[tag]
                } else {
                    answer.logits[tag]
                }
            };
            let errors = (0..scores.classes.len()).map(|tag| (error(tag), tag));
            errors
                .filter(|it| it.0 > 0.0)
                .max_by(|a, b| a.0.total_cmp(&b.0))
        };
        let mut wrong = Vec::from_iter(answers.iter().filter_map(|it| Some((worst(it)?, it))));
        wrong.sort_by(|a, b| b.0.0.total_cmp(&a.0.0));
        let mistake = |((error, tag), answer): ((f32, usize), &Answer)| {
            let ((path, picture), confidence) =
                (describe(answer.index), probabilities(&[error], true)[0]);
            Mistake {
                path: path_tail(&path, 2),
                label: tag,
                guess: tag,
                label_probability: Some(1.0 - confidence),
                guess_probability: Some(confidence),
                picture,
                has_tag: Some(answer.has(tag)),
            }
        };
        let classes = scores.classes.iter().map(|it| Class {
            name: it.name.clone(),
            images: it.count as u32,
            right: it.right as u32,
            guessed: Some(it.guessed as u32),
            average_precision: it.average_precision,
        });
        Self {
            version: VERSION,
            tags: Some(Tagging {
                images: answers.len() as u32,
                macro_f1: Some(scores.macro_f1).filter(|it| it.is_finite()),
                micro_f1,
            }),
            classes: classes.collect(),
            mistakes: wrong.into_iter().take(MAX_MISTAKES).map(mistake).collect(),
            ..Self::default()
        }
    }

    fn of_classes(
        names: &[String],
        answers: &[Answer],
        describe: impl Fn(usize) -> Described,
    ) -> Self {
        let class = |name: &str| Class {
            name: name.into(),
            ..Class::default()
        };
        let mut classes: Vec<_> = names.iter().map(|name| class(name)).collect();
        let (mut counts, mut wrong) = (BTreeMap::new(), Vec::new());
        for answer in answers {
            let label = answer.classes[0];
            let guess = answer.guess.unwrap_or(usize::MAX).min(names.len());
            classes[label].images += 1;
            if guess == label {
                classes[guess].right += 1;
            } else {
                *counts.entry((label, guess)).or_insert(0) += 1;
                wrong.push((answer, guess));
            }
        }
        if wrong.iter().any(|&(_, guess)| guess == names.len()) {
            classes.push(class(NO_CLASS));
        }
        let confusions = counts.into_iter().map(|((a, b), n)| Confusion(a, b, n));
        let mut confusions: Vec<_> = confusions.collect();
        // Of equally rare ones, those of all labels alike are left out, not those of the last.
        confusions.sort_by_key(|&Confusion(a, b, count)| (Reverse(count), (a + b) % 64));
        confusions.truncate(MAX_CONFUSIONS);

        let loss = |answer: &Answer| answer.log_probabilities[1].abs();
        wrong.sort_by(|(a, _), (b, _)| loss(b).total_cmp(&loss(a)));
        let mistake = |(answer, guess): (&Answer, usize)| {
            let (path, picture) = describe(answer.index);
            let [guess_probability, label_probability] =
                (answer.log_probabilities).map(|log| (!log.is_nan()).then(|| log.exp()));
            Mistake {
                path: path_tail(&path, 2),
                label: answer.classes[0],
                guess,
                label_probability,
                guess_probability,
                picture,
                has_tag: None,
            }
        };
        Self {
            version: VERSION,
            classes,
            confusions,
            mistakes: wrong.into_iter().take(MAX_MISTAKES).map(mistake).collect(),
            ..Self::default()
        }
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        let path = folder.join(Self::FILE);
        write_atomically(&path, |file| Ok(serde_json::to_writer(file, self)?))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// `None` if the run folder has none.
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        match fs::read(folder.join(Self::FILE)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            bytes => Self::parse(&bytes?).map(Some),
        }
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }
        let Header { version } = serde_json::from_slice(bytes)?;
        ensure!(
            version == VERSION,
            "it has format {version}, and this version reads format {VERSION}"
        );
        let this: Self = serde_json::from_slice(bytes)?;
        let confused = this.confusions.iter().flat_map(|pair| [pair.0, pair.1]);
        let mistaken = this.mistakes.iter().flat_map(|one| [one.label, one.guess]);
        let listed = confused.chain(mistaken).all(|i| i < this.classes.len());
        ensure!(listed, "it uses a class that it does not list");
        let adds_up = this.classes.iter().all(|class| class.right <= class.images);
        ensure!(adds_up, "a class has more images right than it has images");
        Ok(this)
    }

    pub fn images(&self) -> u64 {
        match &self.tags {
            Some(tags) => tags.images.into(),
            None => self.classes.iter().map(|c| u64::from(c.images)).sum(),
        }
    }

    /// Its top-1 or its mAP, with the interval, which older files leave to be worked out.
    pub fn score(&self) -> (f64, [f64; 2]) {
        if self.tags.is_some() {
            let map = mean(self.classes.iter().filter_map(|it| it.average_precision));
            return (map, self.interval.unwrap_or([f64::NAN; 2]));
        }
        let images = self.images() as f64;
        let share = 1.0 - self.wrong() as f64 / images.max(1.0);
        (
            100.0 * share,
            self.interval.unwrap_or_else(|| wilson(share, images)),
        )
    }

    pub fn wrong(&self) -> u64 {
        let wrong = |class: &Class| u64::from(class.images - class.right);
        self.classes.iter().map(wrong).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(index: usize, label: usize, guess: Option<usize>, of_label: f32) -> Answer {
        Answer {
            index,
            classes: vec![label],
            guess,
            log_probabilities: [of_label.max(0.0), of_label],
            logits: Vec::new(),
        }
    }

    fn summed(classes: usize, answers: impl IntoIterator<Item = Answer>) -> Validation {
        let names: Vec<_> = (0..classes).map(|class| class.to_string()).collect();
        Validation::of_classes(&names, &Vec::from_iter(answers), |i| {
            (i.to_string().into(), None)
        })
    }

    #[test]
    fn the_first_format_is_read_and_written() {
        let text = include_str!("../../../tests/formats/mistakes-1.json");
        let validation = Validation::parse(text.as_bytes()).unwrap();
        assert_eq!((validation.images(), validation.wrong()), (5, 2));
        assert_eq!(validation.confusions, [Confusion(1, 0, 2)]);
        let picture = validation.mistakes[0].picture.as_ref().unwrap();
        assert!(picture.url().starts_with("data:image/png;base64,iVBOR"));
        assert_eq!(serde_json::to_string(&validation).unwrap(), text.trim());
    }

    #[test]
    fn logits_that_name_no_class_are_mistakes_and_the_highest_loss_comes_first() {
        let answers = [
            answer(0, 0, Some(1), -1.0),
            answer(1, 1, Some(1), -0.1),
            answer(2, 1, Some(700), -900.0),
            answer(3, 0, None, f32::NAN),
            answer(4, 0, Some(1), -800.0),
        ];
        let validation = summed(2, answers);
        let worst = validation.mistakes.iter().map(|m| (&*m.path, m.guess));
        let worst: Vec<_> = worst.collect();
        assert_eq!(worst, [("3", 2), ("2", 2), ("4", 1), ("0", 1)]);
        assert_eq!(validation.classes[2].name, NO_CLASS);
        assert_eq!(validation.confusions[0], Confusion(0, 1, 2));
        let stored = serde_json::to_vec(&validation).unwrap();
        assert_eq!(Validation::parse(&stored).unwrap(), validation);
    }

    #[test]
    fn the_record_of_many_mistakes_is_bounded_and_keeps_the_commonest() {
        let scattered = (0..200_000).map(|i| answer(i, i % 1000, Some(i / 1000), -1.0));
        let validation = summed(1000, scattered.chain([answer(0, 999, Some(7), -1.0)]));
        assert_eq!(validation.images(), 200_001);
        assert_eq!(validation.confusions[0], Confusion(999, 7, 2));
        assert!(serde_json::to_vec(&validation).unwrap().len() < 300_000);
    }
}
