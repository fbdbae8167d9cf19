//! Limited-memory BFGS, over all of an optimizer's parameters as one vector.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use burn::tensor::{Tensor, TensorData};
use flashover_kernels::{Isa, optim as kernels};

use super::line_search::{self, Trial};
use super::rules::setters;
use super::{Optimizer, check, check_non_negative};
use crate::state::{StateDict, Weights};
use crate::{Error, Result};

/// `torch.optim.LBFGS`. One step evaluates the loss many times, so it suits full batches.
#[derive(Clone, Copy, Debug)]
pub struct Lbfgs {
    pub(super) lr: f64,
    max_iterations: usize,
    history_size: usize,
    tolerance_grad: f64,
    tolerance_change: f64,
    strong_wolfe: bool,
}

impl Lbfgs {
    /// L-BFGS with the step length `lr`, which is usually 1.
    pub fn new(lr: f64) -> Self {
        Self {
            lr,
            max_iterations: 20,
            history_size: 100,
            tolerance_grad: 1e-7,
            tolerance_change: 1e-9,
            strong_wolfe: false,
        }
    }

    setters! {
        /// The most iterations in one step (20). A step stops at 1.25 times as many evaluations.
        max_iterations as max_iterations: usize;
        /// How many past iterations shape the direction (100).
        history_size as history_size: usize;
        /// A step ends once no gradient is larger than this (1e-7).
        tolerance_grad as tolerance_grad: f64;
        /// A step ends once the loss or the parameters change less than this (1e-9).
        tolerance_change as tolerance_change: f64;
        /// Whether a line search finds each length by the strong Wolfe conditions (no).
        strong_wolfe as strong_wolfe: bool;
    }

    pub(super) fn check(&self) -> Result<()> {
        check(self.max_iterations > 0 && self.history_size > 0, || {
            "L-BFGS needs at least one iteration and one entry of history".into()
        })?;
        check_non_negative("the gradient tolerance", self.tolerance_grad)?;
        check_non_negative("the change tolerance", self.tolerance_change)
    }

    /// Takes one step from where `evaluate` has just given `loss` and gradients to `optimizer`.
    pub(super) fn step<M: Weights, E: From<Error>>(
        &self,
        optimizer: &mut Optimizer,
        module: &mut M,
        loss: Tensor<1>,
        evaluate: &mut impl FnMut(&mut Optimizer, &M) -> Result<Tensor<1>, E>,
    ) -> Result<(), E> {
        let (layout, mut position) = Layout::of(optimizer, module);
        let (start, lr) = (layout.point(optimizer, loss), optimizer.lr());
        let mut history = std::mem::take(&mut optimizer.history);
        if history
            .last
            .as_ref()
            .is_some_and(|last| last.step.len() != position.len())
        {
            // Parameters were frozen or thawed, so the old curvature describes another space.
            history = History::default();
        }
        let outcome = self.minimise(lr, &mut history, &mut position, start, &mut |position| {
            layout.assign(module, position);
            let loss = evaluate(optimizer, module)?;
            Ok(layout.point(optimizer, loss))
        });
        layout.assign(module, &position);
        optimizer.history = history;
        outcome
    }

    fn minimise<E>(
        &self,
        lr: f64,
        history: &mut History,
        position: &mut Vec<f32>,
        mut here: Point,
        evaluate: &mut dyn FnMut(&[f32]) -> Result<Point, E>,
    ) -> Result<(), E> {
        let mut evaluations_left = (self.max_iterations * 5 / 4).saturating_sub(1);
        for iteration in 1..=self.max_iterations {
            if largest(&here.gradient) <= self.tolerance_grad {
                break;
            }
            let mut length = lr;
            if history.last.is_none() {
                length /= here
                    .gradient
                    .iter()
                    .map(|x| f64::from(x.abs()))
                    .sum::<f64>()
                    .max(1.0);
            }
            let direction = history.direction(&here.gradient, self.history_size);
            let (slope, loss) = (dot(&here.gradient, &direction), here.loss);
            history.remember(&here.gradient, &direction, length);
            if slope > -self.tolerance_change {
                break;
            }
            let mut try_length = |length: f64| {
                let point = evaluate(&moved(position, length, &direction))?;
                Ok(Trial {
                    length,
                    slope: dot(&point.gradient, &direction),
                    point,
                })
            };
            if self.strong_wolfe {
                let gradient = here.gradient.clone();
                let origin = Trial {
                    length: 0.0,
                    slope,
                    point: here,
                };
                let resolution = 1e-9 / largest(&direction);
                let (found, used) = line_search::strong_wolfe(
                    origin,
                    length,
                    resolution,
                    evaluations_left,
                    &mut try_length,
                )?;
                (length, here) = (found.length, found.point);
                history.remember(&gradient, &direction, length);
                evaluations_left = evaluations_left.saturating_sub(used);
            } else if iteration < self.max_iterations {
                here = try_length(length)?.point;
                evaluations_left = evaluations_left.saturating_sub(1);
            }
            *position = moved(position, length, &direction);
            let stalled = largest(&direction) * length <= self.tolerance_change
                || (here.loss - loss).abs() < self.tolerance_change;
            if evaluations_left == 0 || stalled {
                break;
            }
        }
        Ok(())
    }
}

/// The loss and its gradient somewhere.
#[derive(Clone)]
pub(super) struct Point {
    pub loss: f64,
    pub gradient: Vec<f32>,
}

/// Where each parameter lies in the joint vector.
struct Layout {
    ranges: HashMap<String, Range<usize>>,
    len: usize,
}

impl Layout {
    /// The layout of `optimizer`'s parameters, and their values.
    fn of(optimizer: &Optimizer, module: &dyn Weights) -> (Self, Vec<f32>) {
        let (mut ranges, mut position) = (HashMap::new(), Vec::new());
        module.read_values(&mut |name, trainable, values| {
            if trainable && optimizer.owns(name) {
                ranges.insert(name.into(), position.len()..position.len() + values.len());
                position.extend_from_slice(&values.read());
            }
        });
        (
            Self {
                ranges,
                len: position.len(),
            },
            position,
        )
    }

    fn assign(&self, module: &mut dyn Weights, position: &[f32]) {
        module.change_values(
            &|name| self.ranges.contains_key(name),
            &mut |name, values| {
                *values = position[self.ranges[name].clone()].to_vec().into();
            },
        );
    }

    /// Takes the gradients that `optimizer` has gathered. Those that it lacks are 0.
    fn point(&self, optimizer: &mut Optimizer, loss: Tensor<1>) -> Point {
        let mut gradient = vec![0.0; self.len];
        for (name, values) in std::mem::take(&mut optimizer.gradients).0 {
            gradient[self.ranges[&name].clone()].copy_from_slice(&values.view().read());
        }
        Point {
            loss: loss.into_scalar(),
            gradient,
        }
    }
}

/// What past iterations have shown of the curvature.
#[derive(Clone, Debug, Default)]
pub(super) struct History {
    /// Each step, oldest first, with the change of the gradient over it.
    secants: VecDeque<Step>,
    /// The latest step, with the gradient where it began.
    last: Option<Step>,
}

#[derive(Clone, Debug)]
struct Step {
    step: Vec<f32>,
    gradient: Vec<f32>,
}

impl History {
    fn remember(&mut self, gradient: &[f32], direction: &[f32], length: f64) {
        self.last = Some(Step {
            step: scaled(direction, length),
            gradient: gradient.to_vec(),
        });
    }

    /// Learns from the latest step, then applies the inverse Hessian by the two-loop recursion.
    fn direction(&mut self, gradient: &[f32], size: usize) -> Vec<f32> {
        if let Some(last) = self.last.take() {
            let change = moved(gradient, -1.0, &last.gradient);
            if dot(&change, &last.step) > 1e-10 {
                self.secants.push_back(Step {
                    step: last.step,
                    gradient: change,
                });
                self.secants
                    .drain(..self.secants.len().saturating_sub(size));
            }
        }
        let mut direction = scaled(gradient, -1.0);
        let mut passed = Vec::new();
        for secant in self.secants.iter().rev() {
            let curvature = dot(&secant.gradient, &secant.step);
            let weight = dot(&secant.step, &direction) / curvature;
            kernels::add_scaled(
                Isa::active(),
                &mut direction,
                -weight as f32,
                &secant.gradient,
            );
            passed.push((secant, curvature, weight));
        }
        if let Some((newest, curvature, _)) = passed.first() {
            direction = scaled(
                &direction,
                curvature / dot(&newest.gradient, &newest.gradient),
            );
        }
        for (secant, curvature, weight) in passed.into_iter().rev() {
            let correction = weight - dot(&secant.gradient, &direction) / curvature;
            kernels::add_scaled(
                Isa::active(),
                &mut direction,
                correction as f32,
                &secant.step,
            );
        }
        direction
    }

    /// The secants and then the latest step, as the rows of two matrices.
    pub fn state_dict(&self) -> StateDict {
        let mut dict = StateDict::default();
        if let Some(last) = &self.last {
            let rows = || self.secants.iter().chain([last]);
            let shape = [self.secants.len() + 1, last.step.len()];
            let steps: Vec<f32> = rows().flat_map(|row| row.step.clone()).collect();
            let gradients: Vec<f32> = rows().flat_map(|row| row.gradient.clone()).collect();
            dict.insert("steps", TensorData::new(steps, shape));
            dict.insert("gradients", TensorData::new(gradients, shape));
        }
        dict
    }

    pub fn from_state_dict(dict: StateDict) -> Result<Self> {
        let (Some(steps), Some(gradients)) = (dict.get("steps"), dict.get("gradients")) else {
            return Ok(Self::default());
        };
        let sound =
            steps.shape() == gradients.shape() && steps.rank() == 2 && steps.num_elements() > 0;
        check(sound, || "the history of L-BFGS is damaged".into())?;
        let len = steps.shape()[1];
        let [steps, gradients] =
            [steps, gradients].map(|data| data.iter::<f32>().collect::<Vec<_>>());
        let rows = steps.chunks(len).zip(gradients.chunks(len));
        let mut secants: VecDeque<_> = rows
            .map(|(step, gradient)| Step {
                step: step.into(),
                gradient: gradient.into(),
            })
            .collect();
        Ok(Self {
            last: secants.pop_back(),
            secants,
        })
    }
}

fn dot(left: &[f32], right: &[f32]) -> f64 {
    kernels::dot(Isa::active(), left, right)
}

/// The largest magnitude, or NaN if there is one.
fn largest(values: &[f32]) -> f64 {
    let magnitudes = values.iter().map(|value| value.abs());
    magnitudes.max_by(f32::total_cmp).unwrap_or(0.0).into()
}

fn scaled(values: &[f32], factor: f64) -> Vec<f32> {
    values.iter().map(|value| value * factor as f32).collect()
}

fn moved(from: &[f32], length: f64, direction: &[f32]) -> Vec<f32> {
    let mut to = from.to_vec();
    kernels::add_scaled(Isa::active(), &mut to, length as f32, direction);
    to
}
