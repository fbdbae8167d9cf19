//! A whole model as a case.

use std::collections::HashSet;
use std::ops::Range;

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
    (&mut copy as &mut dyn Weights).change_values(&|_| true, &mut |_, stored| {
        if stored.view().read().iter().all(|&it| it == 0.0) {
            let noise = random::normal([stored.view().len()], &Device::flex()) * 0.02;
            *stored = values(noise).into();
        }
    });
    copy
}

/// Raises the bias of each batch norm, so that few of the ReLUs after it give zero.
///
/// Where half of them do, rounding alone changes a fresh ResNet-50's gradients by all their length,
/// and no error could be told from that. With this it is about a tenth, in bf16.
fn raise_norm_biases(model: &mut dyn Weights) {
    let mut biases = HashSet::new();
    model.read_values(&mut |name, _, _| {
        biases.extend(
            name.strip_suffix("running_mean")
                .map(|norm| format!("{norm}bias")),
        );
    });
    model.change_values(&|name| biases.contains(name), &mut |_, values| {
        values.host_mut().iter_mut().for_each(|bias| *bias += 2.0);
    });
}

/// Each trainable tensor of `model`, and all its other values.
fn state(model: &dyn Weights) -> (Vec<Vec<f32>>, Vec<f32>) {
    let (mut trained, mut others) = (Vec::new(), Vec::new());
    model.read_values(&mut |_, trains, values| match trains {
        true => trained.push(values.read().into()),
        false => others.extend(&*values.read()),
    });
    (trained, others)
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
        raise_norm_biases(&mut model);
        let ((before, _), logits) = (state(&model), logits(&model, device));
        let [rows, classes] = logits.dims();
        let labels = Tensor::<1, Int>::arange(0..rows as i64, device) % classes as i64;
        let loss = scale_scalar(cross_entropy(logits.clone(), labels), LOSS_SCALE);
        let mut optimizer = Optimizer::from(Sgd::new(1.0).momentum(0.9));
        // It fails only for a model with nothing to train, whose step is then empty.
        let _ = (optimizer.backward(&model, loss)).and_then(|()| optimizer.step(&mut model));
        let ((after, statistics), half) = (state(&model), before.len() / 2);
        let step = |tensors: Range<usize>| {
            let [after, before] = [&after, &before].map(|it| it[tensors.clone()].iter().flatten());
            after
                .zip(before)
                .map(|(after, before)| after - before)
                .collect()
        };
        // In one row, the head's large step would hide those that the whole backward pass gives.
        vec![
            ("the logits".into(), values(logits)),
            ("the first layers' step".into(), step(0..half)),
            ("the last layers' step".into(), step(half..before.len())),
            ("the running statistics".into(), statistics),
        ]
    })
}
