use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};
use flashover_nn::optim::{Clip, Monitor};

use super::{CheckpointOptions, EvaluationOptions, limit};
use crate::callbacks::{BestCheckpoint, EarlyStopping, GatherCheckpoints, WeightAveraging};
use crate::cli::resume::CONFIG_KEY;
use crate::cli::{Settings, UsageError, value};
use crate::{Limit, TrainerBuilder};

/// The options of [`Trainer::fit`](crate::Trainer::fit).
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Loop")]
pub struct TrainerOptions {
    /// The number of epochs; learning rate schedules span them
    #[arg(
        long,
        visible_alias = "max-epochs",
        value_name = "N",
        default_value_t = 90
    )]
    #[arg(value_parser = value::count)]
    epochs: usize,
    /// The epoch to start at, counted from 0
    #[arg(long, value_name = "N", default_value_t = 0)]
    start_epoch: usize,
    /// Stop at this optimizer step; the run can be resumed
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(-1..))]
    max_steps: Option<i64>,
    /// Stop after this long (90m, 2h or DD:HH:MM:SS); the run can be resumed
    #[arg(long, value_name = "TIME", value_parser = value::duration)]
    max_time: Option<Duration>,
    /// Training batches per epoch: a count (100) or a fraction (0.25)
    #[arg(long, value_name = "N", value_parser = limit)]
    limit_train_batches: Option<Limit>,
    /// Accumulate gradients over N batches per optimizer step
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value::count)]
    accumulate_grad_batches: usize,
    /// The gradient clipping threshold; 0 is off
    #[arg(long, value_name = "NORM", value_parser = value::non_negative)]
    gradient_clip_val: Option<f64>,
    /// Clip the gradients' norm, or each value
    #[arg(long, value_name = "KIND", default_value = "norm")]
    gradient_clip_algorithm: ClipKind,
    /// Evaluate and export an exponential moving average of the weights; 0 is off
    #[arg(long, value_name = "DECAY", value_parser = value::below_one)]
    ema: Option<f64>,
    /// Stochastic weight averaging, from this epoch (10) or fraction of the run (0.75)
    #[arg(long, value_name = "START", value_parser = limit)]
    swa: Option<Limit>,
    /// The seed for initial weights, data order and augmentation [default: random]
    #[arg(long, visible_alias = "seed-everything", value_name = "N")]
    seed: Option<u64>,
    /// Validate every N epochs
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value::count)]
    check_val_every_n_epoch: usize,
    /// Validate every N optimizer steps
    #[arg(long, value_name = "N", value_parser = value::count)]
    val_every_n_steps: Option<usize>,
    /// Validate every N batches (100), or every fraction of an epoch (0.25)
    #[arg(long, value_name = "N", value_parser = limit)]
    val_check_interval: Option<Limit>,
    /// Validation batches to run as a sanity check before training
    #[arg(long, value_name = "N", default_value_t = 2)]
    num_sanity_val_steps: usize,
    /// The metric for the best checkpoint, early stopping and the plateau schedule
    #[arg(long, value_name = "METRIC", default_value = "val_loss")]
    monitor: String,
    /// Whether to minimise or maximise --monitor [default: min for a loss or an error, else max]
    #[arg(long, value_name = "MODE")]
    monitor_mode: Option<Direction>,
    /// Keep the final model as best, unless its --monitor is worse than the initial model's by more
    /// than X
    #[arg(long, value_name = "X", value_parser = value::non_negative)]
    final_margin: Option<f64>,
    /// Stop after N validations without improvement
    #[arg(long, value_name = "N", value_parser = value::count)]
    early_stopping: Option<usize>,
    /// The metric for --early-stopping [default: --monitor]
    #[arg(long, value_name = "METRIC")]
    stop_monitor: Option<String>,
    /// The smallest change that --early-stopping counts as an improvement
    #[arg(long, value_name = "X", default_value_t = 0.0, value_parser = value::non_negative)]
    min_delta: f64,
    /// Train at least this many epochs before stopping early
    #[arg(long, value_name = "N", default_value_t = 0)]
    min_epochs: usize,
    #[command(flatten)]
    evaluation: EvaluationOptions,
    #[command(flatten)]
    folder: CheckpointOptions,
    /// The parent of new run folders if --out is not given [default: runs]
    #[arg(long, value_name = "DIR", help_heading = "Run folder")]
    default_root_dir: Option<PathBuf>,
    /// Save checkpoints
    #[arg(long, visible_alias = "save-model", alias = "enable-checkpointing")]
    #[arg(default_value_t = true, help_heading = "Run folder")]
    checkpoints: bool,
    /// Also save the last checkpoint every N steps
    #[arg(long, value_name = "N", value_parser = value::count, help_heading = "Run folder")]
    checkpoint_every: Option<usize>,
    /// Also keep a checkpoint for each of the first ten epochs, then for every tenth
    #[arg(long, help_heading = "Run folder")]
    gather_checkpoints: bool,
    /// Keep the K best checkpoints
    #[arg(long, value_name = "K", default_value_t = 1, value_parser = value::count)]
    #[arg(help_heading = "Run folder")]
    save_top_k: usize,
    #[arg(skip)]
    without_best: bool,
    #[arg(skip)]
    trains_at_start: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum ClipKind {
    Norm,
    Value,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Direction {
    Min,
    Max,
}

/// Whether the name of `metric` says that lower is better.
pub(in crate::cli) fn is_loss(metric: &str) -> bool {
    ["loss", "err"].iter().any(|word| metric.contains(word))
}

impl TrainerOptions {
    /// Keeps no best checkpoint, for a run whose validation data must not choose one.
    #[must_use]
    pub fn without_best(self) -> Self {
        Self {
            without_best: true,
            ..self
        }
    }

    /// For a task that trains itself as the fit starts. That is validated, and may be the whole run.
    #[doc(hidden)]
    #[must_use]
    pub fn trains_at_start(self, trains_at_start: bool) -> Self {
        Self {
            trains_at_start,
            ..self
        }
    }

    /// That of `--final-margin`, unless an option needs every validation ranked.
    #[doc(hidden)]
    pub fn final_margin(&self) -> Option<f64> {
        (self.final_margin).filter(|_| self.early_stopping.is_none() && self.save_top_k == 1)
    }

    /// A trainer with these options. It records `settings` in the run folder and in checkpoints.
    pub fn trainer(&self, settings: &Settings) -> Result<TrainerBuilder, UsageError> {
        let (first, epochs) = (self.start_epoch, self.epochs);
        if first >= epochs && !(self.trains_at_start && first == 0) {
            let cause = format!("--start-epoch {first} leaves none of {epochs} epochs to train");
            return Err(UsageError::new(cause).help("--epochs counts the whole run, from epoch 0"));
        }
        let profiler = &self.evaluation.profiler;
        let trainer = (self.evaluation.without_profiler())
            .max_epochs(self.epochs)
            .start_epoch(self.start_epoch)
            .limit_train_batches(self.limit_train_batches.unwrap_or(Limit::Fraction(1.0)))
            .accumulate_grad_batches(self.accumulate_grad_batches)
            .validate_every_n_epochs(self.check_val_every_n_epoch)
            .sanity_batches(self.num_sanity_val_steps)
            .checkpoints(self.checkpoints && profiler.steps().is_none())
            .resume(self.folder.resume())
            .config(settings.run_config())
            .validate_first(self.trains_at_start || self.final_margin().is_some())
            .metadata(CONFIG_KEY, settings.checkpoint_config());
        let best = BestCheckpoint::new(self.monitor());
        let best = match self.final_margin() {
            Some(margin) => best.final_margin(margin),
            None => best.top_k(self.save_top_k),
        };

        // Lightning writes -1 for no limit.
        let max_steps = self.max_steps.and_then(|steps| u64::try_from(steps).ok());
        let steps = |count: Option<usize>| count.map(|count| count as u64);
        let stopping = self.early_stopping.map(|patience| {
            let stopping = EarlyStopping::new(self.monitor_or(&self.stop_monitor), patience);
            stopping
                .min_delta(self.min_delta)
                .min_epochs(self.min_epochs)
        });
        let gather = self.gather_checkpoints.then(GatherCheckpoints::new);
        Ok(trainer
            .given(
                (!self.without_best).then_some(best),
                TrainerBuilder::callback,
            )
            .given(self.default_root_dir.clone(), TrainerBuilder::root)
            .given(
                self.val_check_interval,
                TrainerBuilder::validate_every_n_batches,
            )
            .given(max_steps, TrainerBuilder::max_steps)
            .given(profiler.for_fit(), TrainerBuilder::profiler)
            .given(steps(profiler.steps()), TrainerBuilder::launch_steps)
            .given(self.max_time, TrainerBuilder::max_time)
            .given(self.clip(), TrainerBuilder::clip)
            .given(self.seed.or(settings.read("seed")), TrainerBuilder::seed)
            .given(self.folder.out.clone(), TrainerBuilder::out)
            .given(
                steps(self.checkpoint_every),
                TrainerBuilder::checkpoint_every,
            )
            .given(
                steps(self.val_every_n_steps),
                TrainerBuilder::validate_every_n_steps,
            )
            .given(self.average()?, TrainerBuilder::callback)
            .given(stopping, TrainerBuilder::callback)
            .given(gather, TrainerBuilder::callback))
    }

    /// The metric that `--monitor` names, and which way is better.
    pub fn monitor(&self) -> Monitor {
        match (self.monitor_mode, is_loss(&self.monitor)) {
            (Some(Direction::Min), _) | (None, true) => Monitor::min(&self.monitor),
            (Some(Direction::Max), _) | (None, false) => Monitor::max(&self.monitor),
        }
    }

    /// `metric` in the direction that its name suggests, or [`monitor`](Self::monitor) without one.
    pub fn monitor_or(&self, metric: &Option<String>) -> Monitor {
        match metric.as_ref().filter(|&metric| *metric != self.monitor) {
            Some(metric) if is_loss(metric) => Monitor::min(metric),
            Some(metric) => Monitor::max(metric),
            None => self.monitor(),
        }
    }

    fn average(&self) -> Result<Option<WeightAveraging>, UsageError> {
        match (self.ema.filter(|&decay| decay > 0.0), self.swa) {
            (Some(_), Some(_)) => {
                Err(UsageError::new("both --ema and --swa were given").help("keep one"))
            }
            (Some(decay), None) => Ok(Some(WeightAveraging::ema(decay))),
            (None, start) => {
                Ok(start.map(|it| WeightAveraging::mean().start_epoch(it.of(self.epochs))))
            }
        }
    }

    /// Batches in one optimizer step.
    pub fn accumulation(&self) -> usize {
        self.accumulate_grad_batches
    }

    fn clip(&self) -> Option<Clip> {
        let bound = self.gradient_clip_val.filter(|&bound| bound > 0.0)?;
        Some(match self.gradient_clip_algorithm {
            ClipKind::Norm => Clip::Norm(bound),
            ClipKind::Value => Clip::Value(bound),
        })
    }
}

impl TrainerBuilder {
    pub(in crate::cli) fn given<T>(self, value: Option<T>, set: fn(Self, T) -> Self) -> Self {
        match value {
            Some(value) => set(self, value),
            None => self,
        }
    }
}
