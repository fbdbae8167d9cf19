//! Keeping the features of a frozen backbone, so that each image passes through it once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use burn::prelude::*;
use flashover_data::PixelBatch;
use flashover_train::Step;

use super::ImageClassifier;

/// The features of one loader's images, by their index. The replicas of a process share it.
pub(crate) struct FeatureCache {
    batch_size: usize,
    rows: Mutex<HashMap<usize, Box<[f32]>>>,
}

impl FeatureCache {
    /// For batches of at most that many images, whose pixels are the same in every epoch.
    pub fn new(batch_size: usize) -> Arc<Self> {
        let rows = Mutex::default();
        Arc::new(Self { batch_size, rows })
    }

    fn rows(&self) -> MutexGuard<'_, HashMap<usize, Box<[f32]>>> {
        self.rows.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The features of `batch`, row after row.
    pub(super) fn of(
        &self,
        model: &ImageClassifier,
        batch: &PixelBatch,
        device: &Device,
    ) -> Vec<f32> {
        let known = self.rows();
        let rows = batch.indices().iter().map(|it| Some(&known.get(it)?[..]));
        if let Some(rows) = rows.collect::<Option<Vec<_>>>() {
            return rows.concat();
        }
        drop(known);
        // Kernels round by the shape of their batch. With one shape for all, an image has the same
        // features whichever batch first holds it, as a resumed run needs.
        let [count, height, width, _] = batch.shape();
        let shape = [self.batch_size.max(count), height, width, 3];
        let mut pixels = batch.pixels().to_vec();
        pixels.resize(shape.iter().product(), 0);
        let full = PixelBatch::new(pixels, shape, vec![0; shape[0]]).expect("it has that shape");
        let features = model.features(&full, &device.clone().without_autodiff());
        let width = features.dims()[1];
        let values: Vec<f32> = features.into_data().iter().take(count * width).collect();
        let rows = values.chunks(width).map(Into::into);
        self.rows()
            .extend(batch.indices().iter().copied().zip(rows));
        values
    }
}

impl ImageClassifier {
    /// Computes the features of each image once. The backbone must be frozen, and each cache serves
    /// one loader.
    pub(crate) fn reuse_features(
        mut self,
        training: Option<Arc<FeatureCache>>,
        validation: Option<Arc<FeatureCache>>,
    ) -> Self {
        (self.setup.training_features, self.setup.validation_features) = (training, validation);
        self
    }

    /// The logits of `batch`, if there is a `cache` and a head that can take its features.
    pub(super) fn cached_logits(
        &self,
        cache: Option<&FeatureCache>,
        batch: &PixelBatch,
        step: &Step,
    ) -> Option<Tensor<2>> {
        let (cache, head) = cache.zip(self.model.head())?;
        let values = cache.of(self, batch, step.device());
        let shape = [batch.len(), values.len() / batch.len()];
        Some(head.forward(Tensor::from_data(
            TensorData::new(values, shape),
            step.device(),
        )))
    }
}
