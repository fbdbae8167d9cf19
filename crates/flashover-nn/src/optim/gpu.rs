//! The kernels' update rules again, in Burn's operations. Fusion makes one pass of each.

use burn::tensor::Tensor;
use flashover_kernels::optim::{Adam, RmsProp, Sgd};

type Values = Tensor<1>;

/// The new weights. `buffers` are the velocity, if there is momentum.
pub(super) fn sgd(rule: Sgd, weights: Values, grads: Values, buffers: &mut [Values]) -> Values {
    let mut direction = grads + weights.clone() * rule.weight_decay;
    if let [velocity] = buffers {
        *velocity = velocity.clone() * rule.momentum + direction.clone() * (1.0 - rule.dampening);
        direction = match rule.nesterov {
            true => direction + velocity.clone() * rule.momentum,
            false => velocity.clone(),
        };
    }
    weights - direction * rule.lr
}

/// The new weights. `buffers` are the means of the gradient and of its square.
pub(super) fn adam(rule: Adam, weights: Values, grads: Values, buffers: &mut [Values]) -> Values {
    let [beta1, beta2] = rule.betas;
    let [bias1, bias2] = rule.betas.map(|beta| 1.0 - beta.powf(rule.step as f64));
    let (weights, grads) = match rule.decoupled {
        true => (weights * (1.0 - rule.lr * rule.weight_decay), grads),
        false => (weights.clone(), grads + weights * rule.weight_decay),
    };
    let mean = (grads.clone() - buffers[0].clone()) * (1.0 - beta1) + buffers[0].clone();
    let square = buffers[1].clone() * beta2 + grads.square() * (1.0 - beta2);
    buffers.clone_from_slice(&[mean.clone(), square.clone()]);
    weights - mean * (rule.lr / bias1) / (square.sqrt() / bias2.sqrt() + rule.eps)
}

/// The new weights. `buffers` are the mean square, and the velocity if there is momentum.
pub(super) fn rms_prop(
    rule: RmsProp,
    weights: Values,
    grads: Values,
    buffers: &mut [Values],
) -> Values {
    let grads = grads + weights.clone() * rule.weight_decay;
    buffers[0] = buffers[0].clone() * rule.alpha + grads.clone().square() * (1.0 - rule.alpha);
    let mut direction = grads / (buffers[0].clone().sqrt() + rule.eps);
    if let [_, velocity] = buffers {
        *velocity = velocity.clone() * rule.momentum + direction;
        direction = velocity.clone();
    }
    weights - direction * rule.lr
}

#[cfg(test)]
mod tests {
    use crate::device::check::train;
    use crate::device::testing::assert_agrees;
    use crate::layers::Linear;
    use crate::optim::*;
    use crate::random::normal;
    use crate::state::StateDict;

    #[test]
    fn rules_clipping_and_averaging_agree_with_the_cpu() {
        let sgd = Sgd::new(0.1).weight_decay(0.1);
        let cases: [(Optimizer, Clip); 7] = [
            (sgd.into(), Clip::Norm(1.0)),
            (sgd.momentum(0.9).dampening(0.3).into(), Clip::Norm(1e3)),
            (sgd.momentum(0.9).nesterov(true).into(), Clip::Value(1.0)),
            (Adam::new(0.1).weight_decay(0.1).into(), Clip::Norm(1.0)),
            (AdamW::new(0.1).into(), Clip::Norm(1.0)),
            (RmsProp::new(0.1).into(), Clip::Norm(1.0)),
            (RmsProp::new(0.1).momentum(0.5).into(), Clip::Norm(1.0)),
        ];
        for (optimizer, clip) in cases {
            assert_agrees(optimizer.name(), 2e-5, |device| {
                train(&optimizer, clip, device)
            });
        }
    }

    #[test]
    fn muon_agrees_with_the_cpu() {
        for muon in [Muon::new(0.1), Muon::renormalized(0.1)] {
            assert_agrees("muon", 1e-4, |device| {
                let mut layers =
                    [[9, 4], [4, 6]].map(|[ins, outs]| Linear::new(ins, outs).init(device));
                let mut optimizer = Optimizer::from(muon);
                for _ in 0..3 {
                    let output = layers[1].forward(layers[0].forward(normal([12, 9], device)));
                    let loss = (output * normal([12, 6], device)).sum();
                    optimizer.backward(&layers, loss).unwrap();
                    optimizer.step(&mut layers).unwrap();
                }
                let state = StateDict::of(&layers);
                state
                    .iter()
                    .map(|(name, it)| (name.into(), it.iter().collect()))
                    .collect()
            });
        }
    }
}
