//! Averaging over several views of an image, and over the models of an ensemble.

use burn::prelude::*;
use burn::tensor::activation::{log_sigmoid, log_softmax};
use flashover_data::transform::ReflectCrop;

use super::ImageClassifier;

/// The test-time augmentations that are on.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Views {
    mirrors: bool,
    shift: usize,
}

impl Views {
    /// Each view of `images`, and how often it counts.
    fn of(self, images: Tensor<4>) -> Vec<(Tensor<4>, usize)> {
        let mut views = vec![(images.clone(), 1)];
        if let shift @ 1.. = self.shift.cast_signed() {
            views[0].1 = 2;
            views.extend([-shift, shift].map(|by| (shifted(images.clone(), by), 1)));
        }
        if self.mirrors {
            let mirror = |(view, count): (Tensor<4>, _)| (view.flip([2]), count);
            views.extend(views.clone().into_iter().map(mirror));
        }
        views
    }
}

fn shifted(images: Tensor<4>, by: isize) -> Tensor<4> {
    [1, 2].into_iter().fold(images, |images, axis| {
        let places = ReflectCrop::places(images.dims()[axis], by).map(|it| it as i64);
        let places = Tensor::from_data(&Vec::from_iter(places)[..], &images.device());
        images.select(axis, places)
    })
}

impl ImageClassifier {
    /// Test-time augmentation: whether evaluating and predicting average the probabilities of an
    /// image and its mirror image. The logits are then those of the means.
    #[must_use]
    pub fn tta(mut self, on: bool) -> Self {
        self.setup.views.mirrors = on;
        self
    }

    /// Adds two more views to that: the image moved both ways along its diagonal by so many
    /// `pixels`, with reflected edges. Together they count as much as the image itself. 0 is off.
    #[must_use]
    pub fn tta_shift(mut self, pixels: u16) -> Self {
        self.setup.views.shift = pixels.into();
        self
    }

    pub(super) fn uses_tta(&self) -> bool {
        self.setup.views != Views::default()
    }

    pub(super) fn classify(&self, images: Tensor<4>) -> Tensor<2> {
        if !self.uses_tta() && self.others.is_empty() {
            return self.model.forward(images);
        }
        let (views, mut all) = (self.setup.views.of(images), Vec::new());
        for model in [&self.model].into_iter().chain(&self.others) {
            for (view, count) in &views {
                all.extend(std::iter::repeat_n(model.forward(view.clone()), *count));
            }
        }
        let log_mean = |log_probabilities: fn(Tensor<2>) -> Tensor<2>| {
            let terms = all.iter().cloned().map(log_probabilities);
            // Log-sum-exp, so that an unlikely class does not round to a probability of 0.
            let sum = terms.reduce(|a, b| {
                let gap = (a.clone() - b.clone()).abs();
                a.max_pair(b) + gap.neg().exp().log1p()
            });
            sum.expect("there is a model") - (all.len() as f32).ln()
        };
        match self.card().multi_label {
            true => log_mean(log_sigmoid) - log_mean(|logits| log_sigmoid(logits.neg())),
            false => log_mean(|logits| log_softmax(logits, 1)),
        }
    }
}
