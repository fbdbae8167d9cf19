//! The trainer: fitting, validating, testing and predicting.

mod ahead;
mod builder;
mod erased;
mod fit;
mod lr_finder;
mod optimize;
mod outcome;
mod plan;
mod prepare;
mod profiling;
mod replica;
mod run;
mod saving;
mod settings;

use flashover_nn::device::{check, cuda};
use flashover_nn::optim::Optimizers;
use flashover_nn::random;

use crate::error::require;
use crate::ranks::{Ranks, Work, run_replicas};
use crate::{Callback, DataModule, IntoData, Logger, Output, Result, Stage, Task, bad_input};
pub use builder::TrainerBuilder;
pub(crate) use erased::AnyTask;
use erased::{AnyLoader, erase};
pub use lr_finder::{LrCurve, LrSweep};
pub use outcome::{Evaluation, Fitted, StopReason};
pub use profiling::conclude_recording;
use replica::Replica;
use run::Draws;
pub use settings::Limit;
use settings::Settings;

/// Runs a [`Task`] on data.
pub struct Trainer {
    settings: Settings,
    callbacks: Vec<Box<dyn Callback>>,
    loggers: Vec<Box<dyn Logger>>,
}

impl Trainer {
    /// Starts from the default settings.
    pub fn builder() -> TrainerBuilder {
        TrainerBuilder::default()
    }

    /// Trains `task`, validating if `data` has validation loaders.
    ///
    /// While it runs, SIGINT, SIGTERM, SIGHUP and SIGUSR1 make it save and return
    /// [`StopReason::Signal`]. A second SIGINT ends the process at once.
    pub fn fit<T: Task>(&mut self, task: T, data: impl IntoData<T::Batch>) -> Result<Fitted<T>> {
        self.fit_with(task, data, T::configure_optimizers)
    }

    fn fit_with<T: Task>(
        &mut self,
        task: T,
        data: impl IntoData<T::Batch>,
        optimizers: impl Fn(&T) -> Optimizers,
    ) -> Result<Fitted<T>> {
        let (data, seed) = self.set_up(data, Stage::Train)?;
        let train = data
            .train_loader()?
            .ok_or_else(|| bad_input("the data has no training loader"))?;
        let val = erase(data.val_loaders()?);
        // Burn's own layers draw their weights on first use, which may be here.
        random::seek(seed, &[Draws::Setup as u64], &self.settings.device);
        let mut tasks = vec![task.train().fork(&self.settings.device)];
        for device in &self.settings.devices[1..] {
            // A clone would share its gradients and its running state.
            tasks.push(tasks[0].valid().train().fork(device));
        }
        let (train, val) = (&train as &dyn AnyLoader, &val[..]);
        let each = tasks.iter_mut().map(|task| (optimizers(task), task as _));
        let fitted = self.run(seed, each.collect(), &|replica| replica.fit(train, val))?;
        Ok(fitted.with(tasks.swap_remove(0)))
    }

    /// Runs [`Task::validation_step`] over the validation loaders. It writes no file.
    pub fn validate<T: Task>(
        &mut self,
        task: &T,
        data: impl IntoData<T::Batch>,
    ) -> Result<Evaluation> {
        Ok(self.evaluate(Stage::Validate, task, data)?.0)
    }

    /// Runs [`Task::test_step`] over the test loaders. It writes no file.
    pub fn test<T: Task>(&mut self, task: &T, data: impl IntoData<T::Batch>) -> Result<Evaluation> {
        Ok(self.evaluate(Stage::Test, task, data)?.0)
    }

    /// Runs [`Task::predict_step`] over the prediction loaders, and returns the outputs in order.
    ///
    /// One replica does it all, in each process that calls it.
    pub fn predict<T: Task>(
        &mut self,
        task: &T,
        data: impl IntoData<T::Batch>,
    ) -> Result<Vec<Output>> {
        let alone = Settings {
            devices: vec![self.settings.device.clone()],
            processes: None,
            local_rank: 0,
            ..self.settings.clone()
        };
        let settings = std::mem::replace(&mut self.settings, alone);
        let outcome = self.evaluate(Stage::Predict, task, data);
        self.settings = settings;
        Ok(outcome?.1)
    }

    fn evaluate<T: Task>(
        &mut self,
        stage: Stage,
        task: &T,
        data: impl IntoData<T::Batch>,
    ) -> Result<(Evaluation, Vec<Output>)> {
        let ((data, seed), settings) = (self.set_up(data, stage)?, &self.settings);
        let (name, loaders, limit) = match stage {
            Stage::Test => ("test", data.test_loaders()?, settings.test_batches),
            Stage::Predict => (
                "prediction",
                data.predict_loaders()?,
                settings.predict_batches,
            ),
            _ => ("validation", data.val_loaders()?, settings.val_batches),
        };
        require!(!loaders.is_empty(), "the data has no {name} loader");
        let copy = |device| task.valid().fork(device);
        let (mut tasks, loaders) = (
            Vec::from_iter(settings.devices.iter().map(copy)),
            erase(loaders),
        );
        let each = tasks.iter_mut().map(|task| (Vec::new().into(), task as _));
        self.run(seed, each.collect(), &|it| {
            it.evaluate(stage, &loaders, limit)
        })
    }

    /// The data for `stage`, and the seed that all processes use.
    fn set_up<B, D: IntoData<B>>(&self, data: D, stage: Stage) -> Result<(D::Module, u64)> {
        let (settings, mut data) = (&self.settings, data.into_data(stage));
        let processes = Ranks::of(settings.processes.clone());
        processes.require_same(settings.common())?;
        for card in &settings.cards {
            let _card = cuda::enter(Some(card.clone()));
            check::require_operations(settings.precision).inspect_err(|_| processes.abort())?;
        }
        if settings.local_rank == 0 {
            data.prepare().inspect_err(|_| processes.abort())?;
        }
        // This is also where the others wait.
        let seed = processes.follow(settings.seed())?;
        data.setup(stage).inspect_err(|_| processes.abort())?;
        Ok((data, seed))
    }

    /// Has a replica do `work` with each of `tasks`. The first gets the callbacks and the loggers.
    fn run<T: Send>(
        &mut self,
        seed: u64,
        tasks: Vec<(Optimizers, &mut dyn AnyTask)>,
        work: &(dyn Fn(Replica) -> Result<T> + Sync),
    ) -> Result<T> {
        let mut watchers = Some((&mut self.callbacks[..], &mut self.loggers[..]));
        let each = tasks.into_iter().zip(self.settings.of_replicas(seed));
        let replicas = each.map(|((optimizers, task), settings)| -> Work<T> {
            let (callbacks, loggers) = watchers.take().unwrap_or_default();
            Box::new(move |ranks| {
                let _card = cuda::enter(settings.card.clone());
                work(Replica {
                    settings: &settings,
                    ranks,
                    task,
                    optimizers,
                    callbacks,
                    loggers,
                })
            })
        });
        run_replicas(self.settings.processes.clone(), replicas.collect())
    }
}
