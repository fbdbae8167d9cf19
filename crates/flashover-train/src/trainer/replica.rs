//! One replica's fit or evaluation, from start to end, on the thread that runs it.

use flashover_nn::device::catch_out_of_memory;
use flashover_nn::optim::Optimizers;
use serde_json::json;

use super::erased::{AnyLoader, AnyTask};
use super::fit::Fit;
use super::plan::Plan;
use super::run::{Evaluated, Run};
use super::{Evaluation, Fitted, Limit, Settings};
use crate::loggers::{CsvLogger, Loggers, TensorBoardLogger};
use crate::ranks::Ranks;
use crate::{Callback, Logger, Output, Precision, Result, Stage};

pub(super) struct Replica<'a> {
    pub settings: &'a Settings,
    pub ranks: Ranks,
    pub task: &'a mut dyn AnyTask,
    pub optimizers: Optimizers,
    pub callbacks: &'a mut [Box<dyn Callback>],
    pub loggers: &'a mut [Box<dyn Logger>],
}

impl Replica<'_> {
    pub fn fit(mut self, train: &dyn AnyLoader, val: &[Box<dyn AnyLoader>]) -> Result<Fitted<()>> {
        let (settings, ranks) = (self.settings, self.ranks);
        let plan = Plan::new(train, &ranks, settings)?;
        let _precision = settings.precision.enter();
        if settings.precision == Precision::F16Mixed {
            let unscaled = (self.optimizers.iter_mut()).filter(|it| it.loss_scale().is_none());
            unscaled.for_each(|optimizer| optimizer.set_loss_scale(settings.loss_scale));
        }
        let (mut csv, mut tensorboard) = (CsvLogger::default(), TensorBoardLogger::default());
        let mut loggers: Vec<&mut dyn Logger> = Vec::new();
        if ranks.rank() == 0 {
            if settings.save {
                loggers.extend([&mut csv as &mut dyn Logger, &mut tensorboard]);
            }
            loggers.extend(
                self.loggers
                    .iter_mut()
                    .map(|it| &mut **it as &mut dyn Logger),
            );
        }
        let run = Run::new(settings, ranks, self.task, self.optimizers, self.callbacks);
        let mut fit = Fit::new(settings, run, plan, val, Loggers(loggers));
        let stop_reason = catch_out_of_memory(|| fit.fit())?;
        let run = fit.run;
        if let Some(average) = run.shared.average {
            average.state_dict(run.task).load(run.task)?;
        }
        run.step.ranks.share_weights(run.task)?;
        Ok(Fitted {
            task: (),
            run_dir: run.shared.run_dir,
            epochs: fit.position.epoch,
            steps: fit.position.step,
            skipped_steps: fit.position.skipped,
            stop_reason,
            metrics: run.shared.tracker.latest,
            best: run.shared.best,
            profile: run.profile,
        })
    }

    pub fn evaluate(
        self,
        stage: Stage,
        loaders: &[Box<dyn AnyLoader>],
        limit: Limit,
    ) -> Result<(Evaluation, Vec<Output>)> {
        let (settings, ranks) = (self.settings, self.ranks);
        let sizes: Vec<_> = loaders.iter().map(|loader| loader.sizes()).collect();
        ranks.require_same(json!({ "the number of samples and the batch size": sizes }))?;
        let mut run = Run::new(settings, ranks, self.task, self.optimizers, self.callbacks);
        let _precision = settings.precision.enter();
        let watch = run.watch(settings);
        let Evaluated { outputs, samples } =
            catch_out_of_memory(|| run.evaluate(stage, loaders, limit))?.unwrap_or_default();
        run.sum_up(watch, settings);
        let evaluation = Evaluation {
            metrics: run.shared.tracker.latest,
            samples,
            profile: run.profile,
        };
        Ok((evaluation, outputs.into_iter().flatten().collect()))
    }
}
