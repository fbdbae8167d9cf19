//! Scaling the loss, so that small gradients do not vanish in `f16`.

use serde::{Deserialize, Serialize};

use super::check;
use crate::{Error, Result};

/// The factor on the loss in a backward pass. Gradients are divided by it as they are gathered.
///
/// A step whose gradients are not finite is skipped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LossScale {
    /// For a dynamic scale, the good steps after which it doubles.
    window: Option<u64>,
    pub(super) state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct State {
    pub factor: f64,
    /// The steps in a row that were good since the factor last changed, or that were skipped.
    good: u64,
    bad: u64,
}

const LARGEST: f64 = 16_777_216.0;
/// Enough for a dynamic scale to fall from its largest to far below 1.
const PATIENCE: u64 = 50;

impl LossScale {
    /// Always `factor`.
    pub fn fixed(factor: f64) -> Self {
        Self {
            window: None,
            state: State {
                factor,
                good: 0,
                bad: 0,
            },
        }
    }

    /// As in apex: from 2¹⁶, it halves at a skipped step and doubles after 2,000 good ones, up to 2²⁴.
    pub fn dynamic() -> Self {
        Self::dynamic_from(65536.0, 2000)
    }

    /// A dynamic scale that starts at `factor`, and doubles after `window` good steps.
    pub fn dynamic_from(factor: f64, window: u64) -> Self {
        Self {
            window: Some(window),
            ..Self::fixed(factor)
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        let factor = self.state.factor;
        check((factor as f32).is_normal() && factor > 0.0, || {
            format!("the loss scale must be above 0 and fit into 32 bits, not {factor:e}")
        })
    }

    /// Goes on from a checkpoint. A fixed scale is a setting, and so keeps its own factor.
    pub(super) fn resume(&mut self, saved: State) {
        if self.window.is_some() || saved.factor == self.state.factor {
            self.state = saved;
        }
    }

    pub(super) fn count_good_step(&mut self) {
        let State { factor, good, bad } = &mut self.state;
        (*good, *bad) = (*good + 1, 0);
        if self.window.is_some_and(|window| *good >= window) {
            (*factor, *good) = ((*factor * 2.0).min(LARGEST.max(*factor)), 0);
        }
    }

    pub(super) fn count_overflow(&mut self) -> Result<()> {
        let State { factor, good, bad } = &mut self.state;
        (*good, *bad) = (0, *bad + 1);
        if *bad >= PATIENCE {
            let help = match self.window {
                Some(_) => "lower the learning rate, or use --precision bf16-mixed",
                None => "lower --static-loss-scale, or use --dynamic-loss-scale",
            };
            return Err(Error::failure(format!(
                "the gradients were not finite in {bad} steps in a row, the last at a loss scale of {factor:e}\n  help: {help}"
            )));
        }
        if self.window.is_some() {
            *factor /= 2.0;
        }
        Ok(())
    }
}
