//! Softmax cross-entropy.

use burn::tensor::{Int, Tensor};

use super::node::{Node, given};

/// Labels as probabilities. Checking them would mean reading them, so a label that is out of range
/// gives a row of NaN, and with it a loss that a trainer refuses.
pub(crate) fn one_hot(labels: Tensor<1, Int>, classes: usize) -> Tensor<2> {
    let labels = labels.without_autodiff();
    let (shape, options) = (
        [labels.dims()[0], classes],
        (&labels.device(), labels.dtype()),
    );
    let classes = Tensor::<1, Int>::arange(0..classes as i64, options).unsqueeze::<2>();
    let labels = labels.unsqueeze_dim::<2>(1);
    let hits = classes.expand(shape).equal(labels.expand(shape)).float();
    hits.clone() / hits.sum_dim(1)
}

pub(crate) fn cross_entropy(logits: Tensor<2>, targets: Tensor<2>) -> Tensor<1> {
    let mut node = Node::new("cross_entropy");
    let (logits, targets) = (node.operand(logits), targets.without_autodiff());
    let rows = logits.dims()[0] as f64;
    node.run(|| {
        let shifted = logits.clone() - logits.max_dim(1);
        let log_shares = shifted.clone() - shifted.exp().sum_dim(1).log();
        // A class that is ruled out by a logit of minus infinity costs nothing unless it is right.
        let terms = log_shares.clone() * targets.clone();
        let terms = terms.mask_fill(targets.clone().equal_elem(0.0), 0.0);
        (terms.sum() / -rows, move |grad: Tensor<1>| {
            let slope = log_shares.exp() * targets.clone().sum_dim(1) - targets;
            [given(slope * grad.unsqueeze() / rows), None, None, None]
        })
    })
}
