//! Callbacks that only log.

use super::Callback;
use crate::{Context, Event, Result};

/// Logs each optimizer's rate as `lr/INDEX`, and each group's own as `lr/INDEX/PATTERN`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct LearningRateMonitor;

impl LearningRateMonitor {
    /// Logs the rates of every step.
    pub fn new() -> Self {
        Self
    }
}

impl Callback for LearningRateMonitor {
    fn on_event(&mut self, event: Event, context: &mut Context) -> Result<()> {
        if event == Event::StepEnd {
            for (index, optimizer) in context.optimizers().iter().enumerate() {
                context.log(format!("lr/{index}"), optimizer.lr());
                for (pattern, lr) in optimizer.group_lrs() {
                    context.log(format!("lr/{index}/{pattern}"), lr);
                }
            }
        }
        Ok(())
    }
}

/// Logs `samples_per_second`, `step_ms` and `data_ms`, the time spent waiting for batches.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct ThroughputMonitor;

impl ThroughputMonitor {
    /// Logs the speed of every step.
    pub fn new() -> Self {
        Self
    }
}

impl Callback for ThroughputMonitor {
    fn on_event(&mut self, event: Event, context: &mut Context) -> Result<()> {
        if event == Event::FitStart {
            context.time_each_step();
        }
        if event == Event::StepEnd {
            let timing = context.timing();
            context.log(
                "samples_per_second",
                timing.samples as f64 / timing.total.as_secs_f64(),
            );
            context.log("step_ms", 1e3 * timing.total.as_secs_f64());
            context.log("data_ms", 1e3 * timing.data.as_secs_f64());
        }
        Ok(())
    }
}

/// Logs the norm of the gradients before clipping, as `grad_norm`.
///
/// With several optimizers the name is `grad_norm/INDEX`. Each step then waits for a GPU.
#[derive(Debug, Default)]
pub struct GradientNormMonitor {
    per_parameter: bool,
}

impl GradientNormMonitor {
    /// Logs the norm over all of an optimizer's parameters.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether it also logs each parameter's norm, as `grad_norm/NAME`.
    #[must_use]
    pub fn per_parameter(mut self, on: bool) -> Self {
        self.per_parameter = on;
        self
    }
}

impl Callback for GradientNormMonitor {
    fn on_event(&mut self, event: Event, context: &mut Context) -> Result<()> {
        if event != Event::BeforeOptimizerStep {
            return Ok(());
        }
        let (optimizers, index) = (context.optimizers(), context.optimizer_index());
        let name = if optimizers.len() == 1 {
            "grad_norm".into()
        } else {
            format!("grad_norm/{index}")
        };
        context.log(name, optimizers[index].gradient_norm());
        if self.per_parameter {
            for (parameter, norm) in optimizers[index].gradient_norms() {
                context.log(format!("grad_norm/{parameter}"), norm);
            }
        }
        Ok(())
    }
}
