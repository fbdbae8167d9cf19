//! A batch that does not fit into the host's memory.

use std::io::{self, Write};

use crate::burn::module::Module;
use crate::classifier::ImageClassifier;
use crate::cli::{Machine, UsageError};
use crate::data::{PixelBatch, available_memory};
use crate::nn::device::computes_on_gpu;
use crate::profile::{in_use, on_exhaustion};
use crate::train::Result;

const ADVICE: &str = "lower --batch-size, and raise --accumulate-grad-batches to keep the same steps; or lower --image-size";

/// No architecture keeps more for a pixel, so smaller batches need no measuring.
const MOST_BYTES_A_PIXEL: u64 = 16 << 10;

/// From here on, an allocation that fails ends the process with advice.
pub fn advise_on_exhaustion() {
    on_exhaustion(|| {
        for part in [
            "error: the machine has run out of memory; no checkpoint was replaced\n  help: ",
            ADVICE,
            "\n",
        ] {
            let _ = io::stderr().write_all(part.as_bytes());
        }
        std::process::exit(1);
    });
}

/// Refuses training on `batch` images of this `side` a replica if Linux would end the process for
/// it, unannounced.
pub fn check_training(
    classifier: &ImageClassifier,
    [batch, side]: [usize; 2],
    machine: &Machine,
) -> Result<()> {
    let images = (batch * machine.replicas() / machine.world_size()) as u64;
    let (available, at_most) = (
        available_memory(),
        (side * side) as u64 * MOST_BYTES_A_PIXEL,
    );
    let is_in_doubt = available > 0 && batch > 2 && images.saturating_mul(at_most) > available;
    if !cfg!(target_os = "linux") || computes_on_gpu(machine.device()) || !is_in_doubt {
        return Ok(());
    }
    let (device, _precision) = (
        machine.device().clone().autodiff(),
        machine.precision().enter(),
    );
    // What a forward pass keeps for the backward one.
    let kept = |count: usize| -> Result<u64> {
        let batch = PixelBatch::new(
            vec![0; count * side * side * 3],
            [count, side, side, 3],
            vec![0; count],
        )?;
        let (model, before) = (classifier.valid().train(), in_use());
        let _logits = model.logits(&batch, &device);
        Ok(in_use().saturating_sub(before))
    };
    let first = kept(1)?;
    let needed = images.saturating_mul(match first < available / 4 {
        // The first pass of each size also leaves the kernels' scratch buffers.
        true => kept(2).and_then(|_| Ok(kept(2)?.saturating_sub(kept(1)?)))?,
        false => first,
    });
    if needed <= available {
        return Ok(());
    }
    let [needed, available] = [needed, available].map(|bytes| bytes as f64 / f64::from(1 << 30));
    let cause = format!(
        "training on {images} images at {side} px takes over {needed:.1} GiB, and {available:.1} GiB of memory is available"
    );
    Err(UsageError::new(cause).help(ADVICE).into())
}
