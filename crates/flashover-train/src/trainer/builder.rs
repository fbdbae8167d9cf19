//! Setting up a trainer.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use burn::tensor::Device;
use flashover_dist::{Collective, Member};
use flashover_nn::optim::{Clip, LossScale};
use flashover_profile::Profiler;

use super::{Limit, Settings, Trainer};
use crate::{Callback, Logger, Precision, Result, Resume, Strategy};

/// The settings of a [`Trainer`]. Defaults are in brackets.
#[derive(Default)]
#[must_use]
pub struct TrainerBuilder {
    settings: Settings,
    callbacks: Vec<Box<dyn Callback>>,
    loggers: Vec<Box<dyn Logger>>,
}

/// Defines a method for each listed setting.
macro_rules! setters {
    ($($(#[$doc:meta])* $method:ident($argument:ident: $type:ty) $field:ident = $value:expr;)*) => {$(
        $(#[$doc])*
        pub fn $method(mut self, $argument: $type) -> Self {
            self.settings.$field = $value;
            self
        }
    )*};
}

impl TrainerBuilder {
    setters! {
        /// The length of the run, which schedules span (1000, unless another limit is set).
        max_epochs(epochs: usize) max_epochs = Some(epochs);
        /// The epoch that a fresh run begins in (0).
        start_epoch(epoch: usize) start_epoch = epoch;
        /// Pauses once the run has this many steps. Without `max_epochs`, schedules span them.
        max_steps(steps: u64) max_steps = Some(steps);
        /// Pauses once a fit has run for this long.
        max_time(time: Duration) max_time = Some(time);
        /// How many batches a training epoch has (all).
        limit_train_batches(limit: impl Into<Limit>) train_batches = limit.into();
        /// How many batches of each validation loader are used (all). With 0, a fit does not validate.
        limit_val_batches(limit: impl Into<Limit>) val_batches = limit.into();
        /// How many batches of each test loader are used (all).
        limit_test_batches(limit: impl Into<Limit>) test_batches = limit.into();
        /// How many batches of each loader are predicted on (all).
        limit_predict_batches(limit: impl Into<Limit>) predict_batches = limit.into();
        /// Runs one batch of each stage, and neither resumes nor saves anything.
        fast_dev_run(on: bool) fast_dev_run = on;
        /// The validation batches that run before a fresh fit, to find faults early (2).
        sanity_batches(batches: usize) sanity_batches = batches;
        /// Validates every so many steps instead of by epoch, and at the end of the run.
        validate_every_n_steps(steps: u64) validate_every_steps = Some(steps);
        /// Validates every so many batches of an epoch, or after each such fraction of it.
        validate_every_n_batches(interval: impl Into<Limit>) validate_every_batches = Some(interval.into());
        /// Stands for the validation data. A run that is resumed with another does not compare its
        /// metrics with the earlier ones, and sets its best checkpoint aside.
        validation_id(id: impl Into<String>) validation_id = Some(id.into());
        /// Says that it has changed, for a checkpoint that stores no `validation_id`.
        #[doc(hidden)]
        new_validation(is_new: bool) new_validation = is_new;
        /// Validates every so many epochs (1), and at the end of the run.
        validate_every_n_epochs(epochs: usize) validate_every_epochs = epochs;
        /// Whether a fresh fit also validates and saves its first weights, as step 0 (it does not).
        validate_first(on: bool) validate_first = on;
        /// The batches whose mean gradient makes one step (1). An epoch's last step may have fewer.
        accumulate_grad_batches(batches: usize) accumulate = batches;
        /// Bounds each optimizer's gradients before its step.
        clip(clip: Clip) clip = Some(clip);
        /// The seed of the data's order, augmentation and dropout (this thread's
        /// [`current_seed`](flashover_nn::random::current_seed)). A resumed run keeps its own.
        seed(seed: u64) seed = Some(seed);
        /// Where the task runs (the CPU).
        device(device: Device) device = device;
        /// The replicas that share each step in this process, each on its share of the CPU (1).
        devices(count: usize) cpu_replicas = count;
        /// Runs a replica on each of these, in place of `device` and `devices`.
        replicas_on(devices: impl IntoIterator<Item = Device>) devices = Vec::from_iter(devices);
        /// What replicas do with their gradients ([`DataParallel`](crate::DataParallel)).
        strategy(strategy: impl Strategy + 'static) strategy = Arc::new(strategy);
        /// Whether Flashover's batch norms measure all replicas' batches as one (they do not).
        sync_batchnorm(on: bool) sync_batchnorm = on;
        /// What Flashover's layers compute in (`f32`).
        precision(precision: Precision) precision = precision;
        /// Under [`Precision::F16Mixed`], the scale of optimizers that have none (a dynamic one).
        loss_scale(scale: LossScale) loss_scale = scale;
        /// The run folder (the next `runs/version_N`). One that holds a run needs `resume`.
        out(folder: impl Into<PathBuf>) out = Some(folder.into());
        /// Where `version_N` goes without `out` (`runs`).
        root(folder: impl Into<PathBuf>) root = folder.into();
        /// The checkpoint to continue from (none).
        resume(resume: Resume) resume = resume;
        /// Whether a fit has a run folder (it has). Without one, it writes no file.
        save(on: bool) save = on;
        /// Whether checkpoints are written (they are).
        checkpoints(on: bool) checkpoints = on;
        /// Also saves the last checkpoint every so many steps.
        checkpoint_every(steps: u64) checkpoint_every = Some(steps);
        /// The longest that training goes without saving the last checkpoint (ten minutes).
        checkpoint_interval(time: Duration) checkpoint_interval = time;
        /// How often loggers get a row and progress shows new values (10).
        log_every_n_steps(steps: u64) log_every = steps;
        /// Whether progress is shown on stderr (it is).
        progress(on: bool) progress = on;
        /// What records where the time goes, for [`Fitted::profile`](crate::Fitted::profile) (nothing).
        profiler(profiler: Profiler) profiler = Some(profiler);
        /// What progress calls a sample in its rate (`samples`).
        sample_unit(unit: &str) sample_unit = unit.into();
    }

    /// Trains together with the other processes of a job, if [`Job::join`] has found one.
    ///
    /// [`Job::join`]: flashover_dist::Job::join
    pub fn job(self, member: Option<&Member>) -> Self {
        match member {
            Some(member) => (self.nccl_timeout(Some(member.timeout())))
                .processes(member.collective(), member.local_rank()),
            None => self,
        }
    }

    /// How long NCCL waits for a rank. With none, cards sum through the host.
    pub(crate) fn nccl_timeout(mut self, timeout: Option<Duration>) -> Self {
        self.settings.nccl_timeout = timeout;
        self
    }

    /// Like [`job`](Self::job), for any engine. On each host, one process has the `local_rank` 0.
    pub fn processes(mut self, collective: Arc<dyn Collective>, local_rank: usize) -> Self {
        self.settings.processes = Some(collective).filter(|it| it.world_size() > 1);
        self.settings.local_rank = local_rank;
        self
    }

    /// Writes `text` to the file `name` in the run folder as training begins. If a file of that
    /// name was there before the run, it stays, and the run's own gets `.run` before its extension.
    pub fn run_file(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        self.settings.files.insert(name.into(), text.into());
        self
    }

    /// Writes a command's `settings` as the run's config.
    pub(crate) fn config(mut self, settings: serde_json::Value) -> Self {
        self.settings.config = Some(settings);
        self
    }

    /// Stores `value` in every checkpoint, for [`Checkpoint::metadata`](crate::Checkpoint::metadata).
    pub fn metadata(mut self, key: impl Into<String>, value: serde_json::Value) -> Self {
        self.settings.metadata.insert(key.into(), value);
        self
    }

    /// Pauses once a fit has made this many steps, however many it has resumed with.
    pub(crate) fn launch_steps(mut self, steps: u64) -> Self {
        self.settings.launch_steps = Some(steps);
        self
    }

    /// Adds a callback.
    pub fn callback(mut self, callback: impl Callback + 'static) -> Self {
        self.callbacks.push(Box::new(callback));
        self
    }

    /// Adds a logger. A run folder always gets a CSV file and a TensorBoard event file.
    pub fn logger(mut self, logger: impl Logger + 'static) -> Self {
        self.loggers.push(Box::new(logger));
        self
    }

    /// Checks the settings and makes the trainer.
    pub fn build(self) -> Result<Trainer> {
        Ok(Trainer {
            settings: self.settings.resolve()?,
            callbacks: self.callbacks,
            loggers: self.loggers,
        })
    }
}
