//! The command line of a user's own task.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use burn::tensor::Device;
use clap::Args;
use flashover_profile::Profile;
use serde_json::{Value, json};

use super::{
    CheckpointOptions, CommandLine, EvaluationOptions, MachineOptions, Settings, TrainerOptions,
    UsageError, exit_status, main, print_result,
};
use crate::{Checkpoint, DataModule, Metrics, Result, Task};

#[derive(Args)]
struct Program<O: Args, L: Args> {
    #[command(flatten)]
    own: O,
    #[command(flatten)]
    trainer: L,
    #[command(flatten)]
    machine: MachineOptions,
}

#[derive(Args)]
struct Evaluate {
    /// The weights to evaluate: a checkpoint, or a run folder to take its best one
    #[arg(long, value_name = "FILE")]
    weights: Option<PathBuf>,
    #[command(flatten)]
    evaluation: EvaluationOptions,
    #[command(flatten)]
    folder: CheckpointOptions,
}

/// Runs `fit`, `validate` or `test` as the process's arguments say, on what `build` makes.
///
/// Each field of `O` becomes a flag and a key of the YAML config, next to the trainer's own. A run
/// records them, so resuming it or evaluating its checkpoint needs none of them again.
///
/// ```no_run
/// # use std::process::ExitCode;
/// # use burn::prelude::*;
/// # use flashover_train::{Data, Result, Task, cli};
/// #[derive(clap::Args)]
/// struct Options {
///     /// The width of the hidden layer
///     #[arg(long, default_value_t = 128)]
///     hidden: usize,
/// }
///
/// # fn with<T: Task>(new_task: fn(usize, &Device) -> T, data: Data<T::Batch>) -> ExitCode {
/// cli::run(|options: Options, device| Ok((new_task(options.hidden, device), data)))
/// # }
/// ```
pub fn run<O: Args, T: Task, D: DataModule<Batch = T::Batch>>(
    build: impl FnOnce(O, &Device) -> Result<(T, D)>,
) -> ExitCode {
    run_from(std::env::args_os(), build)
}

/// Like [`run`], with these `arguments`, of which the first is the program's name.
pub fn run_from<O: Args, T: Task, D: DataModule<Batch = T::Batch>>(
    arguments: impl IntoIterator<Item = impl Into<OsString>>,
    build: impl FnOnce(O, &Device) -> Result<(T, D)>,
) -> ExitCode {
    let mut arguments = arguments.into_iter().map(Into::into);
    let path = PathBuf::from(arguments.next().unwrap_or_default());
    let program = CommandLine::new(path.file_stem().unwrap_or_default().to_string_lossy())
        .command::<Program<O, TrainerOptions>>("fit", "Train, validating each epoch")
        .command::<Program<O, Evaluate>>("validate", "Evaluate on the validation data")
        .command::<Program<O, Evaluate>>("test", "Evaluate on the test data");
    main(&program, arguments, |settings| match settings.command() {
        "fit" => fit(settings, build),
        _ => evaluate(settings, build),
    })
}

fn fit<O: Args, T: Task, D: DataModule<Batch = T::Batch>>(
    mut settings: Settings,
    build: impl FnOnce(O, &Device) -> Result<(T, D)>,
) -> Result<ExitCode> {
    if let Some(path) = settings.checkpoint()? {
        settings.resume_from(&Checkpoint::read(path)?, &[])?;
    }
    if settings.wants_config() {
        return settings.print_config();
    }
    let options: Program<O, TrainerOptions> = settings.get()?;
    let machine = options.machine.open(&mut settings)?;
    settings.seed_everything()?;
    let (task, data) = build(options.own, machine.device())?;
    let trainer = machine.apply(options.trainer.trainer(&settings)?);
    let fitted = trainer.build()?.fit(task, data)?;
    let result = json!({
        "run_dir": fitted.run_dir.as_ref().map(|folder| folder.to_string_lossy()),
        "epochs": fitted.epochs,
        "steps": fitted.steps,
        "skipped_steps": fitted.skipped_steps,
        "stop_reason": fitted.stop_reason.name(),
        "best": fitted.best,
    });
    report(&settings, result, &fitted.metrics, fitted.profile.as_ref())?;
    machine.finish()?;
    Ok(exit_status(fitted.stop_reason))
}

fn evaluate<O: Args, T: Task, D: DataModule<Batch = T::Batch>>(
    mut settings: Settings,
    build: impl FnOnce(O, &Device) -> Result<(T, D)>,
) -> Result<ExitCode> {
    let given: Evaluate = settings.get()?;
    let path = given.folder.checkpoint()?.or(given.weights);
    let checkpoint = path.map(Checkpoint::read).transpose()?;
    if let Some(checkpoint) = &checkpoint {
        settings.resume_from(checkpoint, &[])?;
    }
    if settings.wants_config() {
        return settings.print_config();
    }
    let Some(checkpoint) = checkpoint else {
        let error = UsageError::new(format!("{} needs weights", settings.command()));
        return Err(error
            .help("give --weights a checkpoint or a run folder")
            .into());
    };
    // A task that draws its data from the seed must meet the same data as in training.
    flashover_nn::random::seed(checkpoint.seed().unwrap_or_default());
    let options: Program<O, Evaluate> = settings.get()?;
    let machine = options.machine.open(&mut settings)?;
    let (task, data) = build(options.own, machine.device())?;
    let task = checkpoint.into_weights().load_into(task)?;
    // The run's limits on batches were for its own speed, so only this command's apply.
    let mut trainer = machine.apply(given.evaluation.trainer()).build()?;
    let evaluation = match settings.command() {
        "test" => trainer.test(&task, data)?,
        _ => trainer.validate(&task, data)?,
    };
    let result = json!({ "samples": evaluation.samples });
    report(
        &settings,
        result,
        &evaluation.metrics,
        evaluation.profile.as_ref(),
    )?;
    machine.finish()?;
    Ok(ExitCode::SUCCESS)
}

fn report(
    settings: &Settings,
    mut result: Value,
    metrics: &Metrics,
    profile: Option<&Profile>,
) -> Result<()> {
    result["metrics"] = serde_json::to_value(metrics)?;
    Ok(match settings.wants_json() {
        true => print_result(result, profile),
        false => print_result(serde_saphyr::to_string(&result)?, profile),
    }?)
}
