//! The work of one pass, whichever thread does it.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use flashover_profile::span;

use super::pass::Batching;
use super::{Loaded, Pass, Settings};
use crate::random::{Stream, generator};
use crate::{BoxError, Dataset, Error, Result, SampleRng};

type Collate<T, B> = dyn Fn(Vec<T>, &mut SampleRng) -> Result<B, BoxError> + Send + Sync;

pub(super) struct Recipe<D: Dataset, B> {
    pub dataset: D,
    pub collate: Box<Collate<D::Item, B>>,
}

/// A *turn* is a place in this rank's list of indices.
pub(super) struct Plan<D: Dataset, B> {
    recipe: Arc<Recipe<D, B>>,
    pass: Pass,
    indices: Vec<usize>,
    batching: Batching,
}

impl<D: Dataset, B> Plan<D, B> {
    pub fn new(recipe: Arc<Recipe<D, B>>, pass: Pass, settings: &Settings) -> Self {
        let batching = pass.batching(recipe.dataset.len(), settings);
        Self {
            recipe,
            pass,
            indices: batching.indices(settings.shuffle),
            batching,
        }
    }

    pub fn batches(&self) -> usize {
        self.batching.batches
    }

    /// No batch of this rank is larger.
    pub fn batch_size(&self) -> usize {
        self.batching.size.min(self.indices.len().max(1))
    }

    pub fn turns(&self, batch: usize) -> Range<usize> {
        self.batching.turns(batch)
    }

    pub fn read(&self, turn: usize) -> Result<D::Item> {
        let index = self.indices[turn];
        let mut rng = generator(Stream::Sample, self.pass.seed, self.pass.epoch, index);
        guarded(
            || {
                self.recipe
                    .dataset
                    .item_in_epoch(index, self.pass.epoch, &mut rng)
            },
            || format!("reading sample {index}"),
        )
    }

    pub fn collate(&self, batch: usize, items: Vec<D::Item>) -> Result<Loaded<B>> {
        let _span = span("collate");
        let turns = self.turns(batch);
        let first = self.indices[turns.start];
        let mut rng = generator(Stream::Batch, self.pass.seed, self.pass.epoch, first);
        let collate = || (self.recipe.collate)(items, &mut rng);
        Ok(Loaded {
            batch: guarded(collate, || format!("collating batch {batch}"))?,
            samples: turns.len(),
            weight: self.batching.weight(batch),
            position: self.batching.positions(batch).end,
        })
    }

    pub fn load(&self, batch: usize) -> Result<Loaded<B>> {
        let reading = span("read samples");
        let items = self.turns(batch).map(|turn| self.read(turn));
        let items = items.collect::<Result<_>>()?;
        drop(reading);
        self.collate(batch, items)
    }
}

/// Turns a panic in the user's code into an error, so that the run can save before it ends.
fn guarded<T>(
    work: impl FnOnce() -> Result<T, BoxError>,
    what: impl FnOnce() -> String,
) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(result) => Ok(result?),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text
                .or(panic.downcast_ref::<&str>().copied())
                .unwrap_or("no message");
            Err(Error::failure(format!("{} panicked: {text}", what())))
        }
    }
}
