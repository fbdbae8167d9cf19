//! How the learning rate moves over a run.

use std::f64::consts::PI;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Monitor, check, check_non_negative, check_share};
use crate::Result;

/// Where a run stands as a step begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The steps that come before this one.
    pub step: u64,
    /// The steps in one epoch.
    pub steps_per_epoch: u64,
    /// The steps in the whole run.
    pub total_steps: u64,
}

impl Progress {
    /// The point after `step` steps of `total_steps`.
    pub fn new(step: u64, steps_per_epoch: u64, total_steps: u64) -> Self {
        Self {
            step,
            steps_per_epoch: steps_per_epoch.max(1),
            total_steps,
        }
    }

    /// The epoch, from 0.
    pub fn epoch(&self) -> usize {
        (self.step / self.steps_per_epoch) as usize
    }
}

/// The factor on an optimizer's learning rates at each point of a run.
///
/// It is a function of the [`Progress`], so a resumed run has the rates of an unbroken one.
#[derive(Clone, Debug)]
pub struct Schedule {
    shape: Shape,
    warmup: usize,
    cycle_momentum: bool,
}

#[derive(Clone, Debug)]
enum Shape {
    Constant,
    Linear,
    Cosine,
    CosineByEpoch {
        epochs: usize,
        floor: f64,
    },
    OneCycle,
    Step {
        size: usize,
        gamma: f64,
    },
    Multistep {
        milestones: Vec<usize>,
        gamma: f64,
    },
    Plateau {
        monitor: Monitor,
        gamma: f64,
        patience: usize,
    },
    Custom(Custom),
}

#[derive(Clone)]
struct Custom(Arc<dyn Fn(Progress) -> f64 + Send + Sync>);

impl fmt::Debug for Custom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a function")
    }
}

/// What the plateau schedule has seen so far.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Plateau {
    best: Option<f64>,
    bad_epochs: usize,
    cuts: i32,
}

impl Plateau {
    /// Keeps the cuts that were made.
    pub fn forget_best(&mut self) {
        (self.best, self.bad_epochs) = (None, 0);
    }
}

impl Schedule {
    fn new(shape: Shape) -> Self {
        Self {
            shape,
            warmup: 0,
            cycle_momentum: true,
        }
    }

    /// The rates stay as they are.
    pub fn constant() -> Self {
        Self::new(Shape::Constant)
    }

    /// A straight line down to 0, moving every step: `LinearLR`.
    pub fn linear() -> Self {
        Self::new(Shape::Linear)
    }

    /// Half a cosine wave down to 0, moving every step: `CosineAnnealingLR`.
    pub fn cosine() -> Self {
        Self::new(Shape::Cosine)
    }

    /// Half a cosine wave down to the share `floor` of the rate over so many `epochs`, moving every
    /// epoch: `CosineAnnealingLR` as Lightning steps it. Like that, it then rises again.
    pub fn cosine_by_epoch(epochs: usize, floor: f64) -> Self {
        Self::new(Shape::CosineByEpoch { epochs, floor })
    }

    /// Up from 1/25 of the rate over 30% of the steps, then down to nearly 0, while momentum goes
    /// from 0.95 to 0.85 and back: `OneCycleLR`, whose `max_lr` is the optimizer's rate.
    pub fn one_cycle() -> Self {
        Self::new(Shape::OneCycle)
    }

    /// Multiplies by `gamma` every `size` epochs: `StepLR`.
    pub fn step(size: usize, gamma: f64) -> Self {
        Self::new(Shape::Step { size, gamma })
    }

    /// Multiplies by `gamma` as each of the epochs in `milestones` begins: `MultiStepLR`.
    pub fn multistep(milestones: impl Into<Vec<usize>>, gamma: f64) -> Self {
        let milestones = milestones.into();
        Self::new(Shape::Multistep { milestones, gamma })
    }

    /// [`plateau_with`](Self::plateau_with) PyTorch's defaults: a tenth, and a patience of 10.
    pub fn plateau(monitor: Monitor) -> Self {
        Self::plateau_with(monitor, 0.1, 10)
    }

    /// Multiplies by `gamma` once `monitor` has not improved for more than `patience` epochs:
    /// `ReduceLROnPlateau`.
    pub fn plateau_with(monitor: Monitor, gamma: f64, patience: usize) -> Self {
        Self::new(Shape::Plateau {
            monitor,
            gamma,
            patience,
        })
    }

    /// Asks `factor` before every step: `LambdaLR`.
    pub fn custom(factor: impl Fn(Progress) -> f64 + Send + Sync + 'static) -> Self {
        Self::new(Shape::Custom(Custom(Arc::new(factor))))
    }

    /// Rises in a straight line over the first `epochs`.
    ///
    /// Linear, cosine and one-cycle rise every step, and then span the rest of the run. The others
    /// rise every epoch, and their epochs still count from the start of the run.
    #[must_use]
    pub fn warmup(mut self, epochs: usize) -> Self {
        self.warmup = epochs;
        self
    }

    /// Whether one-cycle replaces the optimizer's momentum, or Adam's first beta (it does).
    #[must_use]
    pub fn cycle_momentum(mut self, cycle: bool) -> Self {
        self.cycle_momentum = cycle;
        self
    }

    pub(super) fn check(&self) -> Result<()> {
        match self.shape {
            Shape::CosineByEpoch { epochs, floor } => {
                check(epochs > 0, || {
                    "the cosine must span at least one epoch".into()
                })?;
                check_non_negative("the cosine's floor", floor)
            }
            Shape::Step { size, gamma } => {
                check(size > 0, || {
                    "the step size must be at least one epoch".into()
                })?;
                check_non_negative("gamma", gamma)
            }
            Shape::Multistep { gamma, .. } => check_non_negative("gamma", gamma),
            Shape::Plateau { gamma, .. } => check_share("gamma", gamma),
            _ => Ok(()),
        }
    }

    pub(super) fn monitor(&self) -> Option<&Monitor> {
        match &self.shape {
            Shape::Plateau { monitor, .. } => Some(monitor),
            _ => None,
        }
    }

    /// The factor on the rates at `progress`, and the momentum if the schedule sets it.
    pub(super) fn at(&self, progress: Progress, plateau: Plateau) -> (f64, Option<f64>) {
        let rise = |done: f64, length: f64| ((done + 1.0) / (length + 1.0)).min(1.0);
        let epoch = progress.epoch();
        let by_epoch = |factor: f64| (factor * rise(epoch as f64, self.warmup as f64), None);

        let warmup = self.warmup as f64 * progress.steps_per_epoch as f64;
        let by_step = rise(progress.step as f64, warmup);
        let length = (progress.total_steps as f64 - warmup).max(1.0);
        let done = (progress.step as f64 - warmup).clamp(0.0, length);
        match &self.shape {
            Shape::Constant => by_epoch(1.0),
            Shape::Linear => (by_step * (1.0 - done / length), None),
            Shape::Cosine => (by_step * anneal(1.0, 0.0, done / length), None),
            Shape::CosineByEpoch { epochs, floor } => {
                by_epoch(anneal(1.0, *floor, epoch as f64 / *epochs as f64))
            }
            Shape::OneCycle => {
                let (factor, momentum) = one_cycle(done, length);
                (by_step * factor, self.cycle_momentum.then_some(momentum))
            }
            Shape::Step { size, gamma } => by_epoch(gamma.powf((epoch / size.max(&1)) as f64)),
            Shape::Multistep { milestones, gamma } => {
                let passed = milestones.iter().filter(|&&milestone| milestone <= epoch);
                by_epoch(gamma.powf(passed.count() as f64))
            }
            Shape::Plateau { gamma, .. } => by_epoch(gamma.powi(plateau.cuts)),
            Shape::Custom(factor) => by_epoch((factor.0)(progress)),
        }
    }

    /// Takes in an epoch's `value` of the monitored metric, for an optimizer whose rate is `lr`.
    pub(super) fn observe(&self, value: f64, lr: f64, plateau: &mut Plateau) {
        let Shape::Plateau {
            monitor,
            gamma,
            patience,
        } = &self.shape
        else {
            return;
        };
        let margin = 1e-4 * plateau.best.unwrap_or(0.0).abs();
        if monitor.improves(value, plateau.best, margin) {
            plateau.best = Some(value);
            plateau.bad_epochs = 0;
        } else if plateau.bad_epochs < *patience {
            plateau.bad_epochs += 1;
        } else {
            plateau.bad_epochs = 0;
            // PyTorch leaves out cuts that are this small.
            plateau.cuts += i32::from(lr * gamma.powi(plateau.cuts) * (1.0 - gamma) > 1e-8);
        }
    }
}

/// The point that is `share` of the way along half a cosine wave.
fn anneal(from: f64, to: f64, share: f64) -> f64 {
    to + (from - to) * (1.0 + (PI * share).cos()) / 2.0
}

/// The factor and the momentum after `done` of `length` steps.
fn one_cycle(done: f64, length: f64) -> (f64, f64) {
    const START: f64 = 1.0 / 25.0;
    let (peak, end) = (0.3 * length - 1.0, length - 1.0);
    if done <= peak {
        let share = if peak > 0.0 { done / peak } else { 1.0 };
        (anneal(START, 1.0, share), anneal(0.95, 0.85, share))
    } else {
        let share = ((done - peak) / (end - peak)).min(1.0);
        (anneal(1.0, START / 1e4, share), anneal(0.85, 0.95, share))
    }
}
