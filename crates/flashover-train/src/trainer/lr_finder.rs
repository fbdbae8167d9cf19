//! The learning-rate range test.

use std::sync::mpsc;

use flashover_nn::optim::{Optimizer, Progress, Schedule};

use super::{Limit, Settings, Trainer};
use crate::error::require;
use crate::tracker::Diverged;
use crate::{Event, IntoData, Result, Resume, Task, callbacks};

/// The rates that [`Trainer::find_lr`] tries.
#[derive(Clone, Copy, Debug)]
pub struct LrSweep {
    from: f64,
    to: f64,
    steps: u64,
}

impl LrSweep {
    /// `steps` rates, evenly spaced on a log scale. The default is 100 from 1e-8 to 1.
    pub fn new(from: f64, to: f64, steps: u64) -> Self {
        Self { from, to, steps }
    }

    fn lr(&self, step: u64) -> f64 {
        self.from * (self.to / self.from).powf(step as f64 / (self.steps - 1) as f64)
    }
}

impl Default for LrSweep {
    fn default() -> Self {
        Self::new(1e-8, 1.0, 100)
    }
}

/// What [`Trainer::find_lr`] has measured.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LrCurve {
    /// Each learning rate, with the smoothed loss of its step.
    pub points: Vec<(f64, f64)>,
}

impl LrCurve {
    /// The rate at which the loss fell fastest, or none if it never fell.
    pub fn suggestion(&self) -> Option<f64> {
        // The first points are hardly smoothed, so their slopes are mostly noise.
        let slopes = self
            .points
            .windows(3)
            .skip(self.points.len() / 10)
            .map(|around| (around[1].0, around[2].1 - around[0].1));
        let steepest = slopes.min_by(|a, b| a.1.total_cmp(&b.1));
        steepest.filter(|&(_, slope)| slope < 0.0).map(|(lr, _)| lr)
    }
}

/// The share of the smoothed loss that each step keeps.
const SMOOTHING: f64 = 0.9;

impl Trainer {
    /// Trains a copy of `task` at ever higher rates, until the sweep ends or the loss blows up.
    ///
    /// It uses the trainer's devices, accumulation, clipping, precision and seed, but no callbacks and no files.
    pub fn find_lr<T: Task>(
        &self,
        task: &T,
        data: impl IntoData<T::Batch>,
        sweep: LrSweep,
    ) -> Result<LrCurve> {
        let is_rising = 0.0 < sweep.from && sweep.from < sweep.to && sweep.to.is_finite();
        require!(
            is_rising && sweep.steps > 1,
            "a sweep rises from a rate above 0 over at least 2 steps, unlike {sweep:?}"
        );
        let optimizers = task.configure_optimizers();
        require!(
            optimizers.len() == 1,
            "the learning-rate finder needs a task with one optimizer"
        );
        let base = optimizers[0].lr();
        require!(
            base > 0.0,
            "the learning-rate finder scales the optimizer's rate, which must be above 0"
        );
        let schedule = Schedule::custom(move |progress: Progress| sweep.lr(progress.step) / base);
        let optimizer = Optimizer::clone(&optimizers[0]).schedule(schedule);

        let (sender, points) = mpsc::channel();
        let (mut mean, mut lowest) = (0.0, f64::INFINITY);
        let recorder = callbacks::from_fn(move |event, context| {
            if let (Event::StepEnd, Some(loss)) = (event, context.shared.tracker.loss) {
                mean = SMOOTHING * mean + (1.0 - SMOOTHING) * loss;
                let smoothed = mean / (1.0 - SMOOTHING.powf(context.global_step() as f64));
                sender.send((context.optimizers()[0].lr(), smoothed))?;
                lowest = lowest.min(smoothed);
                if smoothed > lowest + 3.0 * lowest.abs() {
                    context.stop();
                }
            }
            Ok(())
        });
        let settings = Settings {
            max_epochs: None,
            start_epoch: 0,
            max_steps: Some(sweep.steps),
            launch_steps: None,
            max_time: None,
            train_batches: Limit::ALL,
            val_batches: Limit::Count(0),
            validate_first: false,
            resume: Resume::No,
            save: false,
            log_every: 1,
            progress: false,
            profiler: None,
            ..self.settings.clone()
        };
        let mut trainer = Trainer {
            settings,
            callbacks: vec![Box::new(recorder)],
            loggers: Vec::new(),
        };
        match trainer.fit_with(task.valid(), data, |_| optimizer.clone().into()) {
            Err(error) if !error.is::<Diverged>() => Err(error),
            _ => Ok(LrCurve {
                points: points.try_iter().collect(),
            }),
        }
    }
}
