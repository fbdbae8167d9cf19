//! Applying a rule to one parameter, on the device that holds it.

use std::collections::BTreeMap;

use flashover_kernels::{Isa, optim as kernels};

use super::gpu;
use super::rules::{Rates, Rule};
use crate::state::{Floats, View};

/// What an optimizer remembers of one parameter.
#[derive(Clone, Debug, Default)]
pub(super) struct Memory {
    pub steps: u64,
    /// Under the names that PyTorch gives them.
    pub buffers: BTreeMap<&'static str, Floats>,
}

pub(super) const VELOCITY: &str = "momentum_buffer";
const MEAN: &str = "exp_avg";
const MEAN_SQUARE: &str = "exp_avg_sq";
const RMS_SQUARE: &str = "square_avg";
pub(super) const BUFFERS: [&str; 4] = [VELOCITY, MEAN, MEAN_SQUARE, RMS_SQUARE];

/// A rule with the numbers of one step.
#[derive(Clone, Copy)]
pub(super) enum Kernel {
    Sgd(kernels::Sgd),
    Adam(kernels::Adam),
    RmsProp(kernels::RmsProp),
}

impl Rule {
    /// The buffers that [`update`](Self::update) keeps for a parameter.
    pub fn buffers(&self, rates: Rates) -> &'static [&'static str] {
        match (self, rates.momentum != 0.0) {
            (Self::Sgd(_), true) => &[VELOCITY],
            (Self::Adam(_) | Self::AdamW(_), _) => &[MEAN, MEAN_SQUARE],
            (Self::RmsProp(_), true) => &[RMS_SQUARE, VELOCITY],
            (Self::RmsProp(_), false) => &[RMS_SQUARE],
            (Self::Muon(muon), _) => muon.for_vectors().buffers(rates),
            (Self::Sgd(_), false) | (Self::Lbfgs(_), _) => &[],
        }
    }

    /// Updates one parameter. L-BFGS moves them all together instead, and Muon its matrices.
    pub fn update(&self, rates: Rates, weights: &mut Floats, grads: View, memory: &mut Memory) {
        memory.steps += 1;
        let (kernel, names) = (self.kernel(rates, memory), self.buffers(rates));
        let take = |name| (memory.buffers.remove(name)).unwrap_or_else(|| weights.zeros_like());
        let mut buffers: Vec<Floats> = names.iter().map(take).collect();
        match weights {
            Floats::Gpu(weights) => {
                let device = weights.device();
                let on_device = buffers.drain(..).map(|buffer| buffer.view().on(&device));
                let mut tensors: Vec<_> = on_device.collect();
                let (old, grads) = (weights.clone(), grads.on(&device));
                *weights = match kernel {
                    Kernel::Sgd(rule) => gpu::sgd(rule, old, grads, &mut tensors),
                    Kernel::Adam(rule) => gpu::adam(rule, old, grads, &mut tensors),
                    Kernel::RmsProp(rule) => gpu::rms_prop(rule, old, grads, &mut tensors),
                };
                buffers.extend(tensors.into_iter().map(Floats::Gpu));
            }
            _ => kernel.run_on_host(weights.host_mut(), &grads.read(), &mut buffers),
        }
        memory.buffers.extend(names.iter().copied().zip(buffers));
    }

    pub fn kernel(&self, rates: Rates, memory: &Memory) -> Kernel {
        let (lr, momentum) = (rates.lr as f32, rates.momentum as f32);
        let weight_decay = rates.weight_decay as f32;
        match *self {
            Self::Sgd(sgd) => {
                let started = memory.steps > 1 && memory.buffers.contains_key(VELOCITY);
                Kernel::Sgd(kernels::Sgd {
                    lr,
                    momentum,
                    dampening: if started { sgd.dampening as f32 } else { 0.0 },
                    weight_decay,
                    nesterov: sgd.nesterov,
                })
            }
            Self::Adam(adam) | Self::AdamW(adam) => Kernel::Adam(kernels::Adam {
                lr: rates.lr,
                betas: [rates.momentum, adam.beta2],
                eps: adam.eps,
                weight_decay: rates.weight_decay,
                decoupled: matches!(self, Self::AdamW(_)),
                step: memory.steps,
            }),
            Self::RmsProp(rms) => Kernel::RmsProp(kernels::RmsProp {
                lr,
                alpha: rms.alpha,
                eps: rms.eps as f32,
                momentum,
                weight_decay,
            }),
            Self::Muon(muon) => muon.for_vectors().kernel(rates, memory),
            Self::Lbfgs(_) => unreachable!("L-BFGS has no update for a single parameter"),
        }
    }
}

impl Kernel {
    fn run_on_host(self, weights: &mut [f32], grads: &[f32], buffers: &mut [Floats]) {
        let (isa, mut buffers) = (Isa::active(), buffers.iter_mut().map(Floats::host_mut));
        match (self, buffers.next(), buffers.next()) {
            (Self::Sgd(rule), velocity, _) => rule.step(isa, weights, grads, velocity),
            (Self::Adam(rule), Some(mean), Some(square)) => {
                rule.step(isa, weights, grads, [mean, square]);
            }
            (Self::RmsProp(rule), Some(square), velocity) => {
                rule.step(isa, weights, grads, square, velocity);
            }
            _ => unreachable!("a rule gets the buffers that it names"),
        }
    }
}
