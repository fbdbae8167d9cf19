//! Muon (Jordan et al., 2024): momentum whose singular values are all brought near 1.

use std::collections::{BTreeMap, HashMap};

use burn::tensor::{DType, Device, Tensor};

use super::gradients::{Clip, clip_all, scale_all};
use super::rules::{Rates, Rule, setters};
use super::update::VELOCITY;
use super::{AdamW, Optimizer, Sgd};
use crate::Result;
use crate::graph::{Value, evaluate};
use crate::precision::Precision;
use crate::state::{Floats, Weights};

/// The Newton-Schulz coefficients of x, x³ and x⁵, for each singular value x.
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

    /// The rule for every parameter that is not orthogonalized.
    pub(super) fn for_vectors(self) -> Rule {
        match self.renormalizes {
            true => Rule::Sgd(Sgd::new(0.0).nesterov(true)),
            false => AdamW::new(0.0).betas(0.0, self.beta2).eps(self.eps).into(),
        }
    }
}

/// A parameter as a matrix, in the order that it has in memory. A vector has a side of 1.
#[derive(Clone, Copy, Debug)]
pub(super) struct Matrix {
    shape: [usize; 2],
    outputs: usize,
}

impl Optimizer {
    /// Notes the shapes of `module`, if the rule is Muon. That copies the module's tree, so a step
    /// does it only for a gradient that the earlier shapes do not fit.
    pub(super) fn find_matrices(&mut self, module: &dyn Weights) {
        if !matches!(self.rule, Rule::Muon(_)) {
            return;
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
            Some((name, Matrix { shape, outputs }))
        };
        let shapes = module.saved_shapes().into_iter();
        self.matrices = shapes.filter_map(matrix).collect();
    }

    /// Whether Muon treats this parameter as a matrix.
    pub(super) fn orthogonalizes(&self, name: &str) -> bool {
        let is_matrix = |it: &Matrix| it.shape.iter().all(|&len| len > 1);
        self.matrices.get(name).is_some_and(is_matrix) && self.rates(name).orthogonalizes
    }

    /// Updates the matrices, and takes their `gradients` out.
    pub(super) fn step_matrices(
        &mut self,
        muon: Muon,
        module: &mut dyn Weights,
        gradients: &mut BTreeMap<String, Floats>,
    ) -> Result<()> {
        let fits = |(name, grad): (&String, &Floats)| {
            let shape = self.matrices.get(name).map(|it| it.shape);
            shape.is_some_and(|[rows, columns]| rows * columns == grad.view().len())
        };
        if !gradients.iter().all(fits) {
            self.find_matrices(module);
        }
        let own = Vec::from_iter(gradients.extract_if(.., |name, _| self.orthogonalizes(name)));
        let mut directions = Vec::new();
        for (name, mut grad) in own {
            let momentum = self.rates(&name).momentum as f32;
            let memory = self.memory.entry(name.clone()).or_default();
            memory.steps += 1;
            let velocity = (memory.buffers.entry(VELOCITY)).or_insert_with(|| grad.zeros_like());
            velocity.move_towards(grad.view(), 1.0 - momentum);
            grad.move_towards(velocity.view(), momentum);
            rescale(&mut grad, 1.0);
            let device = grad.gpu().unwrap_or(Device::flex());
            let shape = self.matrices[&name].shape;
            directions.push((name, grad.into_tensor(shape.into(), &device, DType::F32)));
        }
        let updates = orthogonalized(directions, muon.iterations)?;
        module.change_values(&|name| updates.contains_key(name), &mut |name, weights| {
            let (Matrix { shape, outputs }, rates) = (self.matrices[name], self.rates(name));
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

/// Gives `values` this Euclidean `norm`. Scaling up and then clipping does not wait for a GPU.
fn rescale(values: &mut Floats, norm: f64) {
    scale_all(&mut [values], (norm / LEAST_NORM) as f32);
    clip_all(&mut [values], Clip::Norm(norm));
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
