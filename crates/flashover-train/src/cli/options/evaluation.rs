use clap::Args;

use super::{ProfilerOptions, limit};
use crate::cli::value;
use crate::{Limit, Trainer, TrainerBuilder};

/// The options of the loop that training and evaluation share.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Loop")]
pub struct EvaluationOptions {
    /// Validation batches to use: a count (100) or a fraction (0.25)
    #[arg(long, value_name = "N", value_parser = limit)]
    limit_val_batches: Option<Limit>,
    /// Test batches to use: a count (100) or a fraction (0.25)
    #[arg(long, value_name = "N", value_parser = limit)]
    limit_test_batches: Option<Limit>,
    /// Run one batch of each stage and save nothing
    #[arg(long, visible_alias = "ci-train")]
    fast_dev_run: bool,
    /// Log every N steps, to metrics.csv and to redirected progress output
    #[arg(long, short, visible_alias = "log-every-n-steps", value_name = "N")]
    #[arg(default_value_t = 10, value_parser = value::count)]
    print_freq: usize,
    /// Show progress on stderr
    #[arg(long, alias = "enable-progress-bar", default_value_t = true)]
    progress: bool,
    #[command(flatten)]
    pub(super) profiler: ProfilerOptions,
}

impl EvaluationOptions {
    /// A trainer with these options, to validate or test with.
    pub fn trainer(&self) -> TrainerBuilder {
        self.without_profiler()
            .given(self.profiler.profiler(), TrainerBuilder::profiler)
    }

    pub(super) fn without_profiler(&self) -> TrainerBuilder {
        let all = (self.profiler.steps()).map_or(Limit::Fraction(1.0), Limit::Count);
        Trainer::builder()
            .limit_val_batches(self.limit_val_batches.unwrap_or(all))
            .limit_test_batches(self.limit_test_batches.unwrap_or(all))
            .fast_dev_run(self.fast_dev_run)
            .log_every_n_steps(self.print_freq as u64)
            .progress(self.progress)
    }
}
