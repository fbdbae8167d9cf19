//! Where a trainer gets its loaders.

use flashover_data::Loader;

use crate::{Result, Stage};

/// The loaders of every stage, and the work of making them.
#[allow(unused_variables)]
pub trait DataModule {
    /// What the loaders yield.
    type Batch;

    /// Does what is needed once on each host, such as downloading. Its other processes wait.
    fn prepare(&mut self) -> Result<()> {
        Ok(())
    }

    /// Opens and splits the data for `stage`, in every process. A fit's stage is `Train`.
    fn setup(&mut self, stage: Stage) -> Result<()> {
        Ok(())
    }

    /// The training data.
    fn train_loader(&self) -> Result<Option<Loader<Self::Batch>>> {
        Ok(None)
    }

    /// The validation data.
    fn val_loaders(&self) -> Result<Vec<Loader<Self::Batch>>> {
        Ok(Vec::new())
    }

    /// The test data.
    fn test_loaders(&self) -> Result<Vec<Loader<Self::Batch>>> {
        Ok(Vec::new())
    }

    /// The data to predict on.
    fn predict_loaders(&self) -> Result<Vec<Loader<Self::Batch>>> {
        Ok(Vec::new())
    }
}

impl<D: DataModule + ?Sized> DataModule for &mut D {
    type Batch = D::Batch;

    fn prepare(&mut self) -> Result<()> {
        D::prepare(self)
    }

    fn setup(&mut self, stage: Stage) -> Result<()> {
        D::setup(self, stage)
    }

    fn train_loader(&self) -> Result<Option<Loader<D::Batch>>> {
        D::train_loader(self)
    }

    fn val_loaders(&self) -> Result<Vec<Loader<D::Batch>>> {
        D::val_loaders(self)
    }

    fn test_loaders(&self) -> Result<Vec<Loader<D::Batch>>> {
        D::test_loaders(self)
    }

    fn predict_loaders(&self) -> Result<Vec<Loader<D::Batch>>> {
        D::predict_loaders(self)
    }
}

/// A [`DataModule`] of loaders that are already built.
#[derive(Debug)]
#[must_use]
pub struct Data<B> {
    train: Option<Loader<B>>,
    val: Vec<Loader<B>>,
    test: Vec<Loader<B>>,
    predict: Vec<Loader<B>>,
}

impl<B> Data<B> {
    /// No loaders yet.
    pub fn new() -> Self {
        Self {
            train: None,
            val: Vec::new(),
            test: Vec::new(),
            predict: Vec::new(),
        }
    }

    /// Sets the training loader.
    pub fn train(mut self, loader: Loader<B>) -> Self {
        self.train = Some(loader);
        self
    }

    /// Adds a validation loader.
    pub fn val(mut self, loader: Loader<B>) -> Self {
        self.val.push(loader);
        self
    }

    /// Adds a test loader.
    pub fn test(mut self, loader: Loader<B>) -> Self {
        self.test.push(loader);
        self
    }

    /// Adds a loader to predict on.
    pub fn predict(mut self, loader: Loader<B>) -> Self {
        self.predict.push(loader);
        self
    }
}

impl<B> Default for Data<B> {
    fn default() -> Self {
        Self::new()
    }
}

impl<B> Clone for Data<B> {
    fn clone(&self) -> Self {
        Self {
            train: self.train.clone(),
            val: self.val.clone(),
            test: self.test.clone(),
            predict: self.predict.clone(),
        }
    }
}

impl<B> DataModule for Data<B> {
    type Batch = B;

    fn train_loader(&self) -> Result<Option<Loader<B>>> {
        Ok(self.train.clone())
    }

    fn val_loaders(&self) -> Result<Vec<Loader<B>>> {
        Ok(self.val.clone())
    }

    fn test_loaders(&self) -> Result<Vec<Loader<B>>> {
        Ok(self.test.clone())
    }

    fn predict_loaders(&self) -> Result<Vec<Loader<B>>> {
        Ok(self.predict.clone())
    }
}

/// What a trainer accepts as data: a [`DataModule`], or one [`Loader`] for the stage at hand.
pub trait IntoData<B> {
    /// The data module.
    type Module: DataModule<Batch = B>;

    /// Makes the data module that serves `stage`.
    fn into_data(self, stage: Stage) -> Self::Module;
}

impl<D: DataModule> IntoData<D::Batch> for D {
    type Module = D;

    fn into_data(self, _: Stage) -> D {
        self
    }
}

impl<B> IntoData<B> for Loader<B> {
    type Module = Data<B>;

    fn into_data(self, stage: Stage) -> Data<B> {
        match stage {
            Stage::Train => Data::new().train(self),
            Stage::Sanity | Stage::Validate => Data::new().val(self),
            Stage::Test => Data::new().test(self),
            Stage::Predict => Data::new().predict(self),
        }
    }
}
