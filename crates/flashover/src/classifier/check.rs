//! Comparing a classifier's results on a GPU with the CPU's.

use burn::tensor::Device;
use flashover_data::PixelBatch;
use flashover_data::rand::{Rng, SeedableRng, rngs::StdRng};
use flashover_nn::device::check::{self, Finding};
use flashover_nn::precision::Precision;
use flashover_train::Result;
use flashover_train::cli::Machine;

use super::ImageClassifier;

/// Enough for a batch norm after a global pool to have something to measure.
const IMAGES: usize = 4;

impl ImageClassifier {
    /// Compares its logits on `device` or on this thread's card, and a whole step if it `trains`.
    pub(crate) fn compare_with_cpu(&self, on: (&Device, Precision), trains: bool) -> Vec<Finding> {
        let (name, side) = (
            &self.card().architecture,
            self.card().preprocessing.image_size,
        );
        let mut pixels = vec![0; IMAGES * side * side * 3];
        StdRng::seed_from_u64(0).fill_bytes(&mut pixels);
        let batch = PixelBatch::new(pixels, [IMAGES, side, side, 3], vec![0; IMAGES]);
        let batch = batch.expect("the pixels have this shape");
        // Burn's GPUs draw other masks than the CPU.
        let (model, logits) = (
            self.clone().without_dropout(),
            |it: &Self, device: &Device| it.logits(&batch, device),
        );
        let mut findings = vec![check::inference(
            &format!("{name}, inference"),
            on,
            &model,
            logits,
        )];
        if trains {
            let case = format!("{name}, training step");
            findings.push(check::training_step(&case, on, &model, logits));
        }
        findings
    }

    /// Fails unless each CUDA card of `machine` agrees with the CPU on this model.
    pub(crate) fn checked_on(self, machine: &Machine, trains: bool) -> Result<Self> {
        let (name, side) = (
            &self.card().architecture,
            self.card().preprocessing.image_size,
        );
        let what = format!(
            "{name:?} at {side} px{}",
            if trains { " in training" } else { "" }
        );
        machine.check_cards(|precision| {
            let on = (machine.device(), precision);
            check::require(&what, precision, || self.compare_with_cpu(on, trains))
        })?;
        Ok(self)
    }
}
