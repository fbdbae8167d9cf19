//! What each image's own fold predicts for it, and the scores of those predictions.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde_json::{Value, json};

use super::Trained;
use crate::app::commands::as_text;
use crate::app::commands::evaluate::scoring;
use crate::app::report::Validation;
use crate::classifier::{Answer, ModelCard, Scores, mean, probabilities};
use crate::cli::{Machine, UsageError};
use crate::data::{Images, Split, path_text};
use crate::nn::state::write_atomically;
use crate::train::{Result, Trainer};

/// With more images times classes than this, only the guess's probability is kept.
const MAX_PROBABILITIES: usize = 10_000_000;

pub struct OutOfFold {
    images: Images,
    card: ModelCard,
    /// In the order of `images`.
    answers: Vec<Answer>,
    /// The fold of each image that has an answer.
    folds: HashMap<usize, usize>,
    /// Each fold's number of images, and its main score.
    scores: Vec<(usize, f64)>,
}

impl OutOfFold {
    pub const FILE: &str = "out_of_fold.csv";

    pub fn new(images: Images, card: ModelCard) -> Self {
        Self {
            images,
            card,
            answers: Vec::new(),
            folds: HashMap::new(),
            scores: Vec::new(),
        }
    }

    /// How many have been added.
    pub fn folds(&self) -> usize {
        self.scores.len()
    }

    /// Adds the next fold. `places` has each image's place among all.
    pub fn add(
        &mut self,
        run: &Trained,
        places: &HashMap<PathBuf, usize>,
        machine: &Machine,
    ) -> Result<()> {
        let Some(held) = &run.images.validation else {
            let error = UsageError::new("every image of the fold has trained the first weights");
            return Err(error
                .help("start from weights that have not seen them, such as --pretrained")
                .into());
        };
        let keeps_logits = self.images.len() * self.card.num_classes <= MAX_PROBABILITIES;
        let model = run.fitted.task.clone().keeping_logits(keeps_logits);
        let loader = run.loading.one_pass(held, &model.card().preprocessing)?;
        let trainer = machine.apply(Trainer::builder().progress(false));
        let (_, answers) = scoring::answers(trainer, &model, loader, Split::Validation)?;
        let score = Scores::without_bootstrap(&answers, &self.card).headline().1;
        let (paths, count) = (Vec::from_iter(held.paths()), answers.len());
        for answer in answers {
            let index = *(places.get(&paths[answer.index]))
                .context("DATA has changed between the folds")?;
            self.folds.insert(index, self.scores.len());
            self.answers.push(Answer { index, ..answer });
        }
        self.answers.sort_by_key(|it| it.index);
        self.scores.push((count, score));
        Ok(())
    }

    /// The JSON `object` with the results, and the same for people. Without all folds there is no
    /// score of the whole.
    pub fn summary(&self, mut object: Value, is_done: bool) -> Result<(Value, String)> {
        let (key, name) = if self.card.multi_label {
            ("map", "mAP")
        } else {
            ("top1", "top-1")
        };
        let (mut folds, mut lines) = (Vec::new(), Vec::new());
        for (fold, (samples, score)) in self.scores.iter().enumerate() {
            folds.push(json!({ "fold": fold, "samples": samples, key: score }));
            lines.push(format!(
                "fold {fold}: {name} {score:.2}% on {samples} images"
            ));
        }
        object["folds"] = folds.into();
        if !is_done {
            lines.push(format!("paused in fold {}", self.folds()));
            return Ok((object, lines.join("\n")));
        }
        let each = || self.scores.iter().map(|it| it.1);
        let (average, count) = (mean(each()), self.folds() as f64);
        let deviation =
            (each().map(|it| (it - average).powi(2)).sum::<f64>() / (count - 1.0)).sqrt();
        object[format!("mean_{key}")] = average.into();
        object[format!("std_{key}")] = deviation.into();
        let (scores, samples) = (
            Scores::of(&self.answers, &self.card, &self.images),
            self.answers.len(),
        );
        let file = object["run_dir"]
            .as_str()
            .map(|it| path_text(&Path::new(it).join(Self::FILE)));
        object["out_of_fold"] =
            scoring::with_scores(json!({ "path": file, "samples": samples }), &scores)?;
        lines.extend([
            format!("mean {name}: {average:.2}%, with a standard deviation of {deviation:.2} between the folds"),
            format!("out of fold, on all {samples} images: {name} {:.2}%", scores.headline().1),
            scoring::details(&scores),
        ]);
        lines.extend(file.map(|it| format!("each image: {it}")));
        Ok((object, lines.join("\n")))
    }

    /// Writes the predictions, and what the report shows of them.
    pub fn write(&self, folder: &Path) -> Result<()> {
        let path = folder.join(Self::FILE);
        write_atomically(&path, |file| self.write_rows(file))
            .with_context(|| format!("cannot write {}", path.display()))?;
        Validation::of(&self.answers, &self.card, &self.images).write(folder)
    }

    fn write_rows(&self, file: impl io::Write) -> io::Result<()> {
        let (card, mut rows) = (&self.card, csv::Writer::from_writer(file));
        let columns = self.answers.first().map_or(0, |it| it.logits.len());
        let mut header = ["path", "fold", "label", "prediction"]
            .map(String::from)
            .to_vec();
        header.extend((!card.multi_label).then(|| "probability".into()));
        header.extend((0..columns).map(|class| format!("probability_{}", card.class_name(class))));
        rows.write_record(header)?;
        let named = |classes: &[usize]| {
            as_text(&Vec::from_iter(classes.iter().map(|&it| card.class_name(it))).join(";"))
        };
        let paths = Vec::from_iter(self.images.paths());
        for answer in &self.answers {
            let cells = [
                as_text(&path_text(&paths[answer.index])),
                self.folds[&answer.index].to_string(),
                named(&answer.classes),
                named(&answer.guesses(card.multi_label)),
            ];
            let of_guess = (!card.multi_label).then(|| answer.log_probabilities[0].exp());
            let numbers = of_guess
                .into_iter()
                .chain(probabilities(&answer.logits, card.multi_label));
            rows.write_record(cells.into_iter().chain(numbers.map(|it| it.to_string())))?;
        }
        rows.flush()
    }
}
