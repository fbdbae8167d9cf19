//! Muon (Jordan et al., 2024): momentum whose singular values are all brought near 1.

use std::collections::{BTreeMap, HashMap};

use burn::tensor::{DType, Device, Tensor};

use super::gradients::{Clip, Gradients};
use super::rules::{Rates, Rule, setters};
use super::update::VELOCITY;
use super::{AdamW, Optimizer, Sgd};
use crate::Result;
use crate::graph::{Value, evaluate};
use crate::precision::Precision;
use crate::state::{Floats, Weights};

/// Of x, x³ and x⁵, for each singular value x.
const POLYNOMIAL: [f32; 3] = [3.4445, -4.775, 2.0315];
/// A matrix of a smaller norm counts as having this one.
const LEAST_NORM: f64 = 1e-7;

/// `torch.optim.Muon` with `adjust_lr_fn="match_rms_adamw"`, in `f32`, for a whole model.
///
/// A convolution's weights count as a matrix with a row for each output channel. Vectors go by
/// AdamW at the same rate, whose first beta is the momentum. So should a model's head and its
/// embeddings: see [`Group::orthogonalize`](super::Group::orthogonalize).
#[derive(Clone, Copy, Debug)]
pub struct Muon {
    pub(super) rates: Rates,
    pub(super) iterations: usize,
    beta2: f64,
    eps: f64,
    renormalizes: bool,
}

impl Muon {
    /// Muon at the learning rate `lr`, which means about what AdamW's does.
    pub fn new(lr: f64) -> Self {
        Self {
            rates: Rates::new(lr, 0.95, 0.1),
            iterations: 5,
            beta2: 0.999,
            eps: 1e-8,
            renormalizes: false,
        }
    }

    /// The form of Jordan's CIFAR-10 record, for layers that a norm follows. In place of decay, each
    /// step first scales a matrix to rows of a mean square length of 1. The update is then `lr`
    /// times a nearly orthogonal matrix. Vectors go by SGD with Nesterov's momentum.
    pub fn renormalized(lr: f64) -> Self {
        Self {
            rates: Rates::new(lr, 0.6, 0.0),
            iterations: 3,
            renormalizes: true,
            ..Self::new(lr)
        }
    }

    setters! {
        /// The share of the velocity that each step keeps (0.95, or 0.6 if renormalized).
        rates.momentum as momentum: f64;
        /// Each step shrinks the weights by this times the learning rate (0.1, or 0).
        rates.weight_decay as weight_decay: f64;
        /// The Newton-Schulz iterations that orthogonalize an update (5, or 3).
        iterations as iterations: usize;
        /// The share that AdamW keeps of the squared gradient's mean (0.999).
        beta2 as beta2: f64;
        /// What AdamW adds to its denominator (1e-8).
        eps as eps: f64;
    }

    /// The rule of all that is no matrix.
    pub(super) fn for_vectors(self) -> Rule {
        match self.renormalizes {
            true => Rule::Sgd(Sgd::new(0.0).nesterov(true)),
            false => AdamW::new(0.0).betas(0.0, self.beta2).eps(self.eps).into(),
        }
    }
}

/// A parameter's values as they lie in memory.
#[derive(Clone, Copy)]
pub(super) struct Matrix {
    shape: [usize; 2],
    outputs: usize,
}

impl Optimizer {
    /// The parameters that Muon orthogonalizes. Other rules have none.
    pub(super) fn matrices(&self, module: &dyn Weights) -> HashMap<String, Matrix> {
        if !matches!(self.rule, Rule::Muon(_)) {
            return HashMap::new();
        }
        let in_memory = module.memory_shapes();
        let matrix = |(name, saved): (String, Vec<usize>)| {
            let (own, &outputs) = (in_memory.get(&name)?, saved.first()?);
            let inputs: usize = saved[1..].iter().product();
            // A state dict has the outputs first. Flashover's layers hold them last.
            let shape = match *own != saved && own.last() == Some(&outputs) {
                true => [inputs, outputs],
                false => [outputs, inputs],
            };
            let is_matrix = inputs > 1 && outputs > 1 && self.rates(&name).orthogonalizes;
            is_matrix.then_some((name, Matrix { shape, outputs }))
        };
        module
            .saved_shapes()
            .into_iter()
            .filter_map(matrix)
            .collect()
    }

    /// Updates the matrices, and takes their `gradients` out.
    pub(super) fn step_matrices(
        &mut self,
        muon: Muon,
        module: &mut dyn Weights,
        gradients: &mut BTreeMap<String, Floats>,
    ) -> Result<()> {
        let (matrices, mut directions) = (self.matrices(module), Vec::new());
        for (name, mut grad) in gradients.extract_if(.., |name, _| matrices.contains_key(name)) {
            let momentum = self.rates(&name).momentum as f32;
            let memory = self.memory.entry(name.clone()).or_default();
            memory.steps += 1;
            let velocity = (memory.buffers.entry(VELOCITY)).or_insert_with(|| grad.zeros_like());
            velocity.move_towards(grad.view(), 1.0 - momentum);
            grad.move_towards(velocity.view(), momentum);
            rescale(&mut grad, 1.0);
            let (device, shape) = (grad.gpu().unwrap_or(Device::flex()), matrices[&name].shape);
            directions.push((name, grad.into_tensor(shape.into(), &device, DType::F32)));
        }
        let updates = orthogonalized(directions, muon.iterations)?;
        module.change_values(&|name| updates.contains_key(name), &mut |name, weights| {
            let (Matrix { shape, outputs }, rates) = (matrices[name], self.rates(name));
            let factors = if muon.renormalizes {
                rescale(weights, (outputs as f64).sqrt());
                [1.0, -rates.lr]
            } else {
                let size = 0.2 * (shape[0].max(shape[1]) as f64).sqrt();
                [1.0 - rates.lr * rates.weight_decay, -rates.lr * size]
            };
            weights.mix(factors.map(|it| it as f32), updates[name].view());
        });
        Ok(())
    }
}

/// Gives `values` this Euclidean `norm`. As a clip, it does not wait for a GPU.
fn rescale(values: &mut Floats, norm: f64) {
    replace_with::replace_with_or_abort(values, |values| {
        let mut alone = Gradients([(String::new(), values)].into());
        alone.scale((norm / LEAST_NORM) as f32);
        alone.clip(Clip::Norm(norm));
        alone.0.pop_first().expect("it was put in").1
    });
}

/// `matrices` have a norm of at most 1. They make one graph, which runs on any device.
fn orthogonalized(
    matrices: Vec<(String, Tensor<2>)>,
    iterations: usize,
) -> Result<HashMap<String, Floats>> {
    let (_exact, mut outputs) = (Precision::F32.enter(), Vec::<(String, Value)>::new());
    for (name, matrix) in matrices {
        let matrix = match outputs.first() {
            Some((_, first)) => first.lift(matrix),
            None => Value::input(matrix),
        };
        outputs.push((name, newton_schulz(matrix, iterations)));
    }
    let tensors = evaluate(outputs.iter().map(|(_, value)| value))?;
    let values = |(name, value)| Ok((name, Floats::new(tensors.get::<2>(&value)?)));
    outputs.into_iter().map(values).collect()
}

fn newton_schulz(mut x: Value, iterations: usize) -> Value {
    let ([a, b, c], [rows, columns]) = (POLYNOMIAL, x.dims());
    for _ in 0..iterations {
        // Either Gram matrix gives the same result, so it takes the smaller.
        let (transposed, is_tall) = (x.permute([1, 0]), rows >= columns);
        let times = |own: &Value, other: &Value| match is_tall {
            true => own.linear(other, None),
            false => other.linear(own, None),
        };
        let gram = times(&transposed, &x);
        let odd_powers = (&gram * c).linear(&gram, None) + gram * b;
        x = times(&x, &odd_powers) + x * a;
    }
    x
}
