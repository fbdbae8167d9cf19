//! A whole model as a case.

use burn::module::Module;
use burn::tensor::{Device, Int, Tensor};

use super::cases::values;
use super::{Finding, compare};
use crate::ops::{cross_entropy, scale_scalar};
use crate::optim::{Optimizer, Sgd};
use crate::precision::Precision;
use crate::random;
use crate::state::Weights;

/// Keeps small gradients within the range of `f16`, and large ones too.
const LOSS_SCALE: f32 = 32.0;

/// A copy of `model` on `device`. A layer of zeros would hide all before it, and so gets noise.
fn copy<M: Module + 'static>(model: &M, device: &Device) -> M {
    let mut copy = model.valid().train().fork(device);
    (&mut copy as &mut dyn Weights).change_values(&|_| true, &mut |_, values| {
        if values.view().read().iter().all(|&it| it == 0.0) {
            let noise = random::normal([values.view().len()], &Device::flex()) * 0.02;
            *values = super::cases::values(noise).into();
        }
    });
    copy
}

/// All trainable values of `model`, and all others.
fn state(model: &dyn Weights) -> [Vec<f32>; 2] {
    let mut state = [Vec::new(), Vec::new()];
    model.read_values(&mut |_, trains, values| state[usize::from(!trains)].extend(&*values.read()));
    state
}

/// The `logits` of a copy of `model` for evaluation.
pub fn inference<M: Module + 'static>(
    case: &str,
    (device, precision): (&Device, Precision),
    model: &M,
    logits: impl Fn(&M, &Device) -> Tensor<2>,
) -> Finding {
    compare(case, device, precision, &|device| {
        let logits = logits(
            &copy(model, device).valid(),
            &device.clone().without_autodiff(),
        );
        vec![("the logits".into(), values(logits))]
    })
}

/// A step of a copy of `model`, from its `logits` to its new weights and statistics.
pub fn training_step<M: Module + 'static>(
    case: &str,
    (device, precision): (&Device, Precision),
    model: &M,
    logits: impl Fn(&M, &Device) -> Tensor<2>,
) -> Finding {
    compare(case, device, precision, &|device| {
        let mut model = copy(model, device);
        let ([before, _], logits) = (state(&model), logits(&model, device));
        let [rows, classes] = logits.dims();
        let labels = Tensor::<1, Int>::arange(0..rows as i64, device) % classes as i64;
        let loss = scale_scalar(cross_entropy(logits.clone(), labels), LOSS_SCALE);
        let mut optimizer = Optimizer::from(Sgd::new(1.0).momentum(0.9));
        // It fails only for a model with nothing to train, whose step is then empty.
        let _ = (optimizer.backward(&model, loss)).and_then(|()| optimizer.step(&mut model));
        let [after, statistics] = state(&model);
        let step = after
            .iter()
            .zip(before)
            .map(|(after, before)| after - before);
        vec![
            ("the logits".into(), values(logits)),
            ("the weights' step".into(), step.collect()),
            ("the running statistics".into(), statistics),
        ]
    })
}
