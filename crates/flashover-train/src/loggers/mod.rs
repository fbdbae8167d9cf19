//! Where a fit's metrics go.

mod csv;
mod tensorboard;

use std::path::Path;

use crate::error::warn;
use crate::{Metrics, Result};
pub(crate) use {csv::CsvLogger, tensorboard::TensorBoardLogger};

/// What is logged for one step. A fit writes at most one row a step.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Row {
    /// The epoch that the step belongs to.
    pub epoch: usize,
    /// How many optimizer steps the run has finished.
    pub step: u64,
    /// The first optimizer's learning rate in that step.
    pub lr: f64,
    /// The step's values, and those of any validation or epoch that ended with it.
    pub metrics: Metrics,
}

/// Receives the rows of a fit. One that fails causes a warning and gets no more rows.
#[allow(unused_variables)]
pub trait Logger: Send {
    /// A fit begins. Rows from `first_step` on, which a killed launch may have logged, come again.
    fn start(&mut self, run_dir: Option<&Path>, first_step: u64) -> Result<()> {
        Ok(())
    }

    /// Takes a row.
    fn log(&mut self, row: &Row) -> Result<()>;

    /// Makes the rows so far last. It is called before each checkpoint and as the fit ends.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

/// The loggers of a fit that have not failed.
pub(crate) struct Loggers<'a>(pub Vec<&'a mut dyn Logger>);

impl Loggers<'_> {
    pub fn each(&mut self, mut call: impl FnMut(&mut dyn Logger) -> Result<()>) {
        self.0.retain_mut(|logger| {
            let outcome = call(*logger);
            outcome
                .inspect_err(|error| warn(format_args!("a logger has stopped: {error:#}")))
                .is_ok()
        });
    }
}
