//! The models of a cross-validation, as one set of weights.

use std::path::Path;

use flashover_data::DataRecord;
use flashover_train::{Checkpoint, Result, bad_input};

use super::Weights;
use crate::classifier::{Folds, History, ModelCard};

impl Weights {
    /// Those of all `folds` in `folder`. Their card records every image that any of them has seen.
    pub(super) fn of_folds(folder: &Path, folds: &Folds) -> Result<Self> {
        let shown = folder.display();
        if folds.result.is_none() {
            return Err(bad_input(format!(
                "the cross-validation in {shown} is not finished\n  help: go on with `flashover fit --resume auto --out {shown}`"
            )));
        }
        let (mut models, mut cards, mut records) = (Vec::new(), Vec::new(), Vec::new());
        for run in (0..folds.folds).map(|fold| Folds::run_of(folder, fold)) {
            let model = Self::of(Checkpoint::read(&run)?, &run)?;
            if let Some(
                card @ ModelCard {
                    history: History::Recorded(bytes),
                    ..
                },
            ) = model.card()
            {
                records.push(DataRecord::from_bytes(bytes)?);
                cards.push(ModelCard {
                    history: History::Unknown,
                    ..card.clone()
                });
            }
            models.push(model);
            if cards.len() < models.len() || cards.first() != cards.last() {
                let run = run.display();
                return Err(bad_input(format!(
                    "{run} is not a model like those of the other folds"
                )));
            }
        }
        let history = History::Recorded(DataRecord::union(records).to_bytes().into());
        let first = models.remove(0);
        Ok(Self {
            path: folder.into(),
            card: cards.pop().map(|card| ModelCard { history, ..card }),
            others: models,
            ..first
        })
    }

    /// Whether they are those of several models, whose probabilities are averaged.
    pub fn is_ensemble(&self) -> bool {
        !self.others.is_empty()
    }

    /// Refuses an ensemble for a `purpose` that takes one model.
    pub(crate) fn require_one(&self, purpose: &str) -> Result<()> {
        if !self.is_ensemble() {
            return Ok(());
        }
        Err(bad_input(format!(
            "{} stands for the mean of {} models, and {purpose} takes one\n  help: name a fold, such as {}",
            self.path.display(),
            self.others.len() + 1,
            Folds::run_of(&self.path, 0).display()
        )))
    }
}
