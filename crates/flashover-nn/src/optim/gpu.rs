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
    use burn::tensor::Device;

    use crate::device::testing::{Results, assert_agrees};
    use crate::layers::LayerNorm;
    use crate::optim::*;
    use crate::random;
    use crate::state::{StateDict, Weights};

    /// Three steps of two backward passes each, with a trip through a state dict after each.
    fn train(optimizer: &Optimizer, clip: Clip, device: &Device) -> Results {
        let (mut layer, mut average) = (LayerNorm::new(7).init(device), Average::default());
        let (mut live, mut norms) = (optimizer.clone(), Vec::new());
        for _ in 0..3 {
            for _ in 0..2 {
                let [input, target] = [(); 2].map(|()| random::normal([2, 3, 7], device));
                live.backward(&layer, (layer.forward(input) * target).sum())
                    .unwrap();
            }
            norms.push(live.gradient_norm() as f32);
            live.clip(clip).unwrap();
            live.step(&mut layer).unwrap();
            average.update(&layer, 0.25);
            let saved = live.state_dict(&layer);
            live = optimizer.clone();
            live.load_state_dict(&layer, saved).unwrap();
        }
        let mut all = StateDict::of(&layer as &dyn Weights);
        all.nest("average", average.state_dict(&layer));
        all.nest("optimizer", live.state_dict(&layer));
        let rows = all
            .iter()
            .map(|(name, data)| (name.into(), data.iter().collect()));
        rows.chain([("norms".into(), norms)]).collect()
    }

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
}
