//! Batches from a data set, prepared ahead on worker threads.

mod pass;
mod plan;
mod prefetch;

use std::fmt;
use std::sync::Arc;

use crate::host::cores;
use crate::{BoxError, Dataset, Result, SampleRng};
pub use pass::Pass;
use plan::{Plan, Recipe};

/// Groups a [`Dataset`]'s items into batches of type `B`. Clones share the data set.
pub struct Loader<B> {
    start: Arc<dyn Fn(Pass) -> Stream<B> + Send + Sync>,
    len: usize,
    settings: Settings,
}

type Stream<B> = Box<dyn Iterator<Item = Result<Loaded<B>>> + Send>;

#[derive(Clone, Copy, Debug)]
struct Settings {
    batch_size: usize,
    shuffle: bool,
    drop_last: bool,
    even_last: bool,
    workers: usize,
    prefetch: usize,
}

/// A batch and its place in the epoch.
#[derive(Debug)]
#[non_exhaustive]
pub struct Loaded<B> {
    /// What the collate function made.
    pub batch: B,
    /// How many samples it holds.
    pub samples: usize,
    /// Its share of the samples in all ranks' batches of this number: 1 for a rank that is alone.
    pub weight: f64,
    /// How many samples of the epoch all ranks have read once this batch is done.
    pub position: usize,
}

impl Loader<()> {
    /// Starts a loader of `dataset`: batches of 32, in order, with a worker for each core.
    pub fn builder<D: Dataset>(dataset: D) -> LoaderBuilder<D> {
        let settings = Settings {
            batch_size: 32,
            shuffle: false,
            drop_last: false,
            even_last: false,
            workers: cores(),
            prefetch: 4,
        };
        LoaderBuilder { dataset, settings }
    }
}

impl<B> Loader<B> {
    /// Starts the workers on `pass`. Batches arrive in order, and an error is the last item.
    pub fn iter(&self, pass: Pass) -> Batches<B> {
        Batches(Some((self.start)(pass)))
    }

    /// How many batches [`iter`](Self::iter) yields for `pass`.
    pub fn batches(&self, pass: Pass) -> usize {
        pass.batching(self.len, &self.settings).batches
    }

    /// How many samples [`iter`](Self::iter) yields for `pass`.
    pub fn samples(&self, pass: Pass) -> usize {
        let batching = pass.batching(self.len, &self.settings);
        (batching.batches.checked_sub(1)).map_or(0, |last| batching.turns(last).end)
    }

    /// The number of samples in the data set.
    pub fn dataset_len(&self) -> usize {
        self.len
    }

    /// The number of samples in a full batch.
    pub fn batch_size(&self) -> usize {
        self.settings.batch_size
    }

    /// For batches that may hold fewer samples than were read: reports their true size, and leaves
    /// out the empty ones.
    pub(crate) fn counted_by(self, count: fn(&B) -> usize) -> Self
    where
        B: 'static,
    {
        let start = self.start;
        let recount = move |loaded: Loaded<B>| {
            let samples = count(&loaded.batch);
            (samples > 0).then_some(Loaded { samples, ..loaded })
        };
        let start = move |pass| -> Stream<B> {
            Box::new(start(pass).filter_map(move |loaded| loaded.map(recount).transpose()))
        };
        Self {
            start: Arc::new(start),
            ..self
        }
    }
}

impl<B> Clone for Loader<B> {
    fn clone(&self) -> Self {
        Self {
            start: Arc::clone(&self.start),
            ..*self
        }
    }
}

impl<B> fmt::Debug for Loader<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Loader of {} samples, {:?}", self.len, self.settings)
    }
}

/// The batches of one [`Pass`]. Dropping it stops each worker after its current sample.
pub struct Batches<B>(Option<Stream<B>>);

impl<B> Iterator for Batches<B> {
    type Item = Result<Loaded<B>>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = self.0.as_mut()?.next();
        if !matches!(next, Some(Ok(_))) {
            self.0 = None;
        }
        next
    }
}

/// The settings of a [`Loader`]; [`collate`](Self::collate) or [`build`](Self::build) finishes it.
#[must_use]
pub struct LoaderBuilder<D> {
    dataset: D,
    settings: Settings,
}

impl<D: Dataset> LoaderBuilder<D> {
    /// Samples in a batch, on each rank.
    ///
    /// # Panics
    /// If `batch_size` is 0.
    pub fn batch_size(mut self, batch_size: usize) -> Self {
        assert!(batch_size > 0, "a batch holds at least one sample");
        self.settings.batch_size = batch_size;
        self
    }

    /// Whether each epoch has an order of its own, drawn from the seed.
    pub fn shuffle(mut self, shuffle: bool) -> Self {
        self.settings.shuffle = shuffle;
        self
    }

    /// Whether a last batch that is not full is left out.
    pub fn drop_last(mut self, drop_last: bool) -> Self {
        self.settings.drop_last = drop_last;
        self
    }

    /// Whether a training epoch's last two batches share their samples evenly, where the last would
    /// be a third of a batch or less (no). A step on a few samples can undo an epoch's training,
    /// most of all with batch norm.
    pub fn even_last(mut self, even_last: bool) -> Self {
        self.settings.even_last = even_last;
        self
    }

    /// Threads that read samples. With 0, the consumer reads each batch when it asks for it.
    pub fn workers(mut self, workers: usize) -> Self {
        self.settings.workers = workers;
        self
    }

    /// How many batches may be ready or under way (4). It is raised to at least one, and to as
    /// many as give each worker a sample.
    pub fn prefetch(mut self, batches: usize) -> Self {
        self.settings.prefetch = batches;
        self
    }

    /// A loader whose batches are plain vectors of items.
    pub fn build(self) -> Loader<Vec<D::Item>> {
        self.collate(|items| items)
    }

    /// A loader that makes each batch with `collate`, on a worker.
    pub fn collate<B: Send + 'static>(
        self,
        collate: impl Fn(Vec<D::Item>) -> B + Send + Sync + 'static,
    ) -> Loader<B> {
        self.try_collate(move |items, _| Ok(collate(items)))
    }

    /// Like [`collate`](Self::collate), for a function that can fail or makes random choices.
    /// Its generator depends only on the seed, the epoch and the batch's first sample.
    pub fn try_collate<B: Send + 'static>(
        self,
        collate: impl Fn(Vec<D::Item>, &mut SampleRng) -> Result<B, BoxError> + Send + Sync + 'static,
    ) -> Loader<B> {
        let Self { dataset, settings } = self;
        let len = dataset.len();
        let recipe = Arc::new(Recipe {
            dataset,
            collate: Box::new(collate),
        });
        let start = move |pass: Pass| -> Stream<B> {
            let plan = Plan::new(Arc::clone(&recipe), pass, &settings);
            if settings.workers == 0 {
                return Box::new((0..plan.batches()).map(move |batch| plan.load(batch)));
            }
            match prefetch::start(plan, settings.workers, settings.prefetch) {
                Ok(batches) => Box::new(batches),
                Err(error) => Box::new(std::iter::once(Err(error))),
            }
        };
        Loader {
            start: Arc::new(start),
            len,
            settings,
        }
    }
}
