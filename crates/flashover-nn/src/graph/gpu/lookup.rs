//! The operations that take integers: an embedding, and softmax cross-entropy.

use burn::backend::Dispatch;
use burn::backend::ops::IntTensorOps;
use burn::tensor::{IndexingUpdateOp, Int, Tensor};

use super::{Call, Done, given};
use crate::graph::op::{INPUT, WEIGHT};

pub(super) fn embed(mut call: Call) -> Done {
    let flat = call.shape(INPUT).clone().flatten();
    let indices =
        Tensor::<1, Int>::from_dispatch(Dispatch::int_reshape(call.take_any(INPUT), flat));
    let table = call.take::<2>(WEIGHT);
    let shape = table.shape();
    call.done(table.select(0, indices.clone()), |grad| {
        let zeros = Tensor::zeros(shape, &grad.device());
        let sums = zeros.select_assign(0, indices, grad, IndexingUpdateOp::Add);
        [None, given(sums)]
    })
}

/// Labels as probabilities. Checking them would mean reading them, so a label that is out of range
/// gives a row of NaN, and with it a loss that a trainer refuses.
fn one_hot(labels: Tensor<1, Int>, classes: usize) -> Tensor<2> {
    let (shape, options) = (
        [labels.dims()[0], classes],
        (&labels.device(), labels.dtype()),
    );
    let classes = Tensor::<1, Int>::arange(0..classes as i64, options).unsqueeze::<2>();
    let labels = labels.unsqueeze_dim::<2>(1);
    let hits = classes.expand(shape).equal(labels.expand(shape)).float();
    hits.clone() / hits.sum_dim(1)
}

pub(super) fn cross_entropy(mut call: Call) -> Done {
    let logits = call.take::<2>(INPUT);
    let [rows, classes] = logits.dims();
    let targets = match call.shape(WEIGHT).rank() {
        1 => one_hot(Tensor::from_dispatch(call.take_any(WEIGHT)), classes),
        _ => call.take(WEIGHT),
    };
    let shifted = logits.clone() - logits.max_dim(1);
    let log_probabilities = shifted.clone() - shifted.exp().sum_dim(1).log();
    // A class that is ruled out by a logit of minus infinity costs nothing unless it is right.
    let terms = log_probabilities.clone() * targets.clone();
    let terms = terms.mask_fill(targets.clone().equal_elem(0.0), 0.0);
    call.done(terms.sum() / -(rows as f64), move |grad| {
        let slope = log_probabilities.exp() * targets.clone().sum_dim(1) - targets;
        [given(slope * grad.unsqueeze() / rows as f64)]
    })
}
