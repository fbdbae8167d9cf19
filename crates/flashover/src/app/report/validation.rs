//! `mistakes.json`: what one validation got right and wrong.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::nn::state::write_atomically;
use crate::train::Result;
use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

use super::{Picture, tail};

const VERSION: u32 = 1;
const MOST_CONFUSIONS: usize = 20_000;
pub(super) const MOST_MISTAKES: usize = 24;
/// Stands for a logit past the data's classes, and for logits that are not numbers.
const NO_CLASS: &str = "(no class)";

/// What the model made of one image.
pub struct Answer {
    pub index: usize,
    pub label: usize,
    pub guess: Option<usize>,
    /// Of the guess, and of the label.
    pub log_probabilities: [f32; 2],
}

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
    /// The step after which the run has validated on these images.
    #[serde(default, skip_serializing_if = "is_default")]
    pub since: u64,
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
pub struct Class {
    pub name: String,
    pub images: u32,
    pub right: u32,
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
}

impl Validation {
    pub const FILE: &str = "mistakes.json";

    /// Sums up `answers`. Only the indices of the worst mistakes are given to `describe`.
    pub fn of(
        names: &[String],
        answers: impl Iterator<Item = Answer>,
        describe: impl Fn(usize) -> (PathBuf, Option<Picture>),
    ) -> Self {
        let class = |name: &str| Class {
            name: name.into(),
            images: 0,
            right: 0,
        };
        let mut classes: Vec<_> = names.iter().map(|name| class(name)).collect();
        let (mut counts, mut wrong) = (BTreeMap::new(), Vec::new());
        for answer in answers {
            let guess = answer.guess.unwrap_or(usize::MAX).min(names.len());
            classes[answer.label].images += 1;
            if guess == answer.label {
                classes[guess].right += 1;
            } else {
                *counts.entry((answer.label, guess)).or_insert(0) += 1;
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
        confusions.truncate(MOST_CONFUSIONS);

        let loss = |answer: &Answer| answer.log_probabilities[1].abs();
        wrong.sort_by(|(a, _), (b, _)| loss(b).total_cmp(&loss(a)));
        let mistake = |(answer, guess): (Answer, usize)| {
            let (path, picture) = describe(answer.index);
            let [guess_probability, label_probability] =
                (answer.log_probabilities).map(|log| (!log.is_nan()).then(|| log.exp()));
            Mistake {
                path: tail(&path, 2),
                label: answer.label,
                guess,
                label_probability,
                guess_probability,
                picture,
            }
        };
        Self {
            version: VERSION,
            classes,
            confusions,
            mistakes: wrong.into_iter().take(MOST_MISTAKES).map(mistake).collect(),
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
        self.classes.iter().map(|c| u64::from(c.images)).sum()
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
            label,
            guess,
            log_probabilities: [of_label.max(0.0), of_label],
        }
    }

    fn summed(classes: usize, answers: impl IntoIterator<Item = Answer>) -> Validation {
        let names: Vec<_> = (0..classes).map(|class| class.to_string()).collect();
        Validation::of(&names, answers.into_iter(), |i| {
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
