//! An optimizer's step on one of NVIDIA's cards: one launch for all parameters.

use std::collections::{BTreeMap, HashMap};

use flashover_cuda::{Card, Rule, Update};

use super::Optimizer;
use super::update::Kernel;
use crate::device::cuda::OrFault;
use crate::state::{Floats, Weights};

impl Optimizer {
    pub(super) fn step_on_card(
        &mut self,
        card: &Card,
        module: &mut dyn Weights,
        gradients: &BTreeMap<String, Floats>,
    ) {
        let (mut names, mut updates) = (Vec::new(), Vec::new());
        module.read_values(&mut |name, _, weights| {
            let Some(grads) = gradients.get(name) else {
                return;
            };
            let (rates, memory) = (
                self.rates(name),
                self.memory.entry(name.into()).or_default(),
            );
            memory.steps += 1;
            let (rule, [lr, decay, keeps]) = self.rule.kernel(rates, memory).on_card();
            let buffer = |name| Some(memory.buffers.get(name)?.view().on_card(card));
            names.push((name.to_owned(), self.rule.buffers(rates)));
            updates.push(Update {
                rule,
                lr,
                decay,
                keeps,
                weights: weights.on_card(card),
                grads: grads.view().on_card(card),
                buffers: self.rule.buffers(rates).iter().map(buffer).collect(),
            });
        });
        let mut new_weights = HashMap::new();
        for ((name, buffers), arrays) in names.into_iter().zip(card.update(&updates).or_fault()) {
            let mut arrays = arrays.into_iter().map(Floats::Card);
            let (weights, memory) = (arrays.next(), self.memory.entry(name.clone()).or_default());
            memory.buffers.extend(buffers.iter().copied().zip(arrays));
            new_weights.extend(weights.map(|it| (name, it)));
        }
        module.change_values(&|name| new_weights.contains_key(name), &mut |name, it| {
            it.clone_from(&new_weights[name]);
        });
    }
}

impl Kernel {
    /// With the learning rate, the decay in the gradient, and the share of a weight that is kept.
    fn on_card(self) -> (Rule, [f32; 3]) {
        match self {
            Self::Sgd(sgd) => {
                let rule = Rule::Sgd {
                    momentum: sgd.momentum,
                    dampening: sgd.dampening,
                    nesterov: sgd.nesterov,
                };
                (rule, [sgd.lr, sgd.weight_decay, 1.0])
            }
            Self::Adam(adam) => {
                let [first, second] = adam.betas.map(|beta| 1.0 - beta.powf(adam.step as f64));
                let rule = Rule::Adam {
                    shares: adam.betas.map(|beta| (1.0 - beta) as f32),
                    root_of_correction: second.sqrt() as f32,
                    epsilon: adam.eps as f32,
                };
                let numbers = match adam.decoupled {
                    true => [adam.lr / first, 0.0, 1.0 - adam.lr * adam.weight_decay],
                    false => [adam.lr / first, adam.weight_decay, 1.0],
                };
                (rule, numbers.map(|it| it as f32))
            }
            Self::RmsProp(rms) => {
                let rule = Rule::RmsProp {
                    share: (1.0 - rms.alpha) as f32,
                    epsilon: rms.eps,
                    momentum: rms.momentum,
                };
                (rule, [rms.lr, rms.weight_decay, 1.0])
            }
        }
    }
}
