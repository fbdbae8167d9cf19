//! Softmax cross-entropy.

use burn::tensor::{Int, Tensor};
use flashover_kernels::Targets;
use flashover_profile::Op;

use super::function::{Call, Function, Grads, Others, only};
use super::span::Operands;
use super::{Dense, gpu, is_on_cpu};

/// The mean cross-entropy of `[N, classes]` logits and `N` class numbers.
///
/// A label that is out of range panics on the CPU, and gives NaN on a GPU.
pub fn cross_entropy(logits: Tensor<2>, labels: Tensor<1, Int>) -> Tensor<1> {
    let ([rows, classes], [count]) = (logits.dims(), labels.dims());
    assert!(
        rows == count,
        "cross_entropy got {rows} rows of logits and {count} labels"
    );
    if !is_on_cpu(&logits) {
        return gpu::cross_entropy(logits, gpu::one_hot(labels, classes));
    }
    let checked = |label: i64| match usize::try_from(label) {
        Ok(label) if label < classes => label,
        _ => panic!("cross_entropy got the label {label} for {classes} classes"),
    };
    let labels = labels.into_data().iter().map(checked).collect();
    Call::on(logits).run(CrossEntropy::Classes(labels))
}

/// The mean cross-entropy of `[N, classes]` logits and as many probabilities, as label smoothing
/// and mixup make them. No gradient flows to the probabilities.
pub fn soft_cross_entropy(logits: Tensor<2>, targets: Tensor<2>) -> Tensor<1> {
    let (shape, given) = (logits.dims(), targets.dims());
    assert!(
        shape == given,
        "soft_cross_entropy got {shape:?} logits and {given:?} targets"
    );
    if !is_on_cpu(&logits) {
        return gpu::cross_entropy(logits, targets);
    }
    Call::on(logits).run(CrossEntropy::Probabilities(Dense::of(targets)))
}

#[derive(Debug)]
enum CrossEntropy {
    Classes(Vec<usize>),
    Probabilities(Dense),
}

impl Function for CrossEntropy {
    /// The gradient of the logits.
    type Saved = Dense;

    fn describe(&self, operands: &Operands) -> Op {
        operands.streaming("cross_entropy", [5, 2], [1, 2])
    }

    fn forward(self, logits: Dense, _: Others) -> (Dense, Dense) {
        let targets = match &self {
            Self::Classes(labels) => Targets::Classes(labels),
            Self::Probabilities(all) => Targets::Probabilities(all.values()),
        };
        let shape = logits.shape();
        let (loss, grad) = flashover_kernels::cross_entropy(logits.values(), shape[1], targets);
        (Dense::vector(vec![loss]), Dense::new(grad, shape))
    }

    fn backward(mut saved: Dense, grad: Dense, _: [bool; 4]) -> Grads {
        let factor = grad.values()[0];
        saved
            .values_mut()
            .iter_mut()
            .for_each(|grad| *grad *= factor);
        only(saved)
    }
}
