//! `fit`.

mod best;
mod freeze;
mod origin;
mod refuse;
mod report;
mod review;

use std::process::ExitCode;

use clap::{Arg, Args};
use flashover::cli::{
    CheckpointOptions, MachineOptions, Settings, TrainerOptions, exit_status, note, print_result,
    value,
};
use flashover::data::Split;
use flashover::train::{Data, Result};
use serde_json::json;

use super::{bench, evaluate, report_skipped};
use crate::options::{
    AugmentOptions, InputOptions, LoaderOptions, ModelOptions, OptimizerOptions, ScheduleOptions,
    Source,
};
use crate::recipe::{self, RecipeOption};
use best::BestTop1;
use origin::Origin;
pub use origin::transfer;
use review::Review;

#[derive(Args)]
#[command(mut_args(for_classifiers))]
pub struct Options {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    recipe: RecipeOption,
    #[command(flatten)]
    model: ModelOptions,
    /// Keep the parameters that match this glob as they are; `backbone` is all but the head
    #[arg(long, value_name = "PATTERN")]
    freeze: Vec<String>,
    #[command(flatten)]
    loading: LoaderOptions,
    /// The share of each class that validates, if DATA has no validation split
    #[arg(long, value_name = "SHARE", default_value_t = 0.1, value_parser = value::below_one)]
    val_split: f64,
    #[command(flatten)]
    augment: AugmentOptions,
    #[command(flatten)]
    input: InputOptions,
    #[command(flatten)]
    optimizer: OptimizerOptions,
    #[command(flatten)]
    schedule: ScheduleOptions,
    #[command(flatten)]
    trainer: TrainerOptions,
    #[command(flatten)]
    machine: MachineOptions,
    #[command(flatten)]
    instead: Instead,
    #[command(flatten)]
    rounds: bench::Rounds,
}

fn for_classifiers(option: Arg) -> Arg {
    match option.get_id().as_str() {
        "monitor" => option.default_value("val_top1"),
        "epochs" => {
            option.help("The length of the run, which schedules span; 15 from given weights")
        }
        _ => option,
    }
}

// The reference scripts have one command, and switches for the rest.
#[derive(Args)]
#[command(next_help_heading = "Instead of training")]
struct Instead {
    /// Act as `validate`, on --resume's weights if given
    #[arg(long, short)]
    evaluate: bool,
    /// Act as `bench train`
    #[arg(long)]
    benchmark_training: bool,
    /// Act as `bench infer`
    #[arg(long)]
    benchmark_inference: bool,
}

pub fn run(mut settings: Settings) -> Result<ExitCode> {
    let instead: Instead = settings.get()?;
    if instead.benchmark_training {
        return bench::run(settings, bench::Work::Train);
    }
    if instead.benchmark_inference {
        return bench::run(settings, bench::Work::Infer);
    }
    let checkpoint = settings.get::<CheckpointOptions>()?.checkpoint()?;
    if instead.evaluate {
        if let Some(path) = checkpoint {
            Origin::recall(&mut settings, path)?;
        }
        return evaluate::run(settings, Split::Validation);
    }

    let origin = match checkpoint {
        Some(path) => Origin::resume(&mut settings, path)?,
        None => Origin::start(&mut settings)?,
    };
    resolve_without_data(&mut settings)?;
    match settings.wants_config() {
        true => settings.print_config(),
        false => train(settings, origin),
    }
}

fn resolve_without_data(settings: &mut Settings) -> Result<()> {
    recipe::apply(settings)?;
    let options: Options = settings.get()?;
    let from_weights = options.model.weights.is_some() || options.model.pretrained;
    if from_weights {
        settings.fall_back_on(&json!({ "epochs": 15 }))?;
    }
    let batches = options.trainer.accumulation() * options.machine.replicas()?;
    let global_batch = options.loading.batch_size.saturating_mul(batches);
    OptimizerOptions::resolve(settings, global_batch, from_weights)?;
    InputOptions::resolve_sizes(settings, &options.model.blank_card().preprocessing)
}

fn train(mut settings: Settings, origin: Origin) -> Result<ExitCode> {
    let options: Options = settings.get()?;
    let data = options.source.open()?.hold_out(options.val_split)?;
    let mut card = options.model.card_for(data.classes())?;
    card.preprocessing = InputOptions::resolve(&mut settings, &card.preprocessing, Some(&data))?;
    AugmentOptions::resolve(&mut settings, &data)?;
    settings.fall_back_on(&json!({ "num_classes": card.num_classes }))?;
    let limit = settings.to_json()["limit_val_batches"].as_f64();
    if !data.has(Split::Validation) || limit == Some(0.0) {
        settings.fall_back_on(&json!({ "monitor": "train_loss" }))?;
    }
    let options: Options = settings.get()?;

    let training = data.split(Split::Train)?;
    let validation = (data.has(Split::Validation)).then(|| data.split(Split::Validation));
    let validation = validation.transpose()?;
    refuse::batch(&options, &training, options.machine.replicas()?)?;
    refuse::monitor(&options, validation.is_some())?;
    refuse::classes(&card)?;
    refuse::run_folder(
        &settings,
        &options.source.path.clone().unwrap_or_default(),
        &card,
    )?;
    let machine = options.machine.open(&mut settings)?;
    settings.seed_everything()?;
    let options: Options = settings.get()?;
    let (loading, input) = (&options.loading, card.preprocessing);
    let mut loaders = Data::new().train(
        options
            .augment
            .training(loading, &data, &training, &input)?,
    );
    if let Some(images) = &validation {
        loaders = loaders.val(loading.evaluation(images, &input)?);
    }

    let classifier = freeze::apply(origin.build(card, machine.device())?, &options.freeze)?;
    let schedule = options.schedule.build(options.trainer.monitor());
    let classifier = options.optimizer.apply(classifier, schedule);
    note(report::plan(&classifier, &training, validation.as_ref()));

    let best = BestTop1::default();
    let trainer = options.trainer.trainer(&settings)?.callback(best.clone());
    let monitor = options.trainer.monitor();
    let review = Review::new(validation.clone(), input, loading.ignore_exif, monitor);
    let page = review.page();
    let trainer = machine.apply(trainer.callback(review));
    let fitted = trainer.sample_unit("img").build()?.fit(classifier, loaders);
    // The curves of a run that has failed may show why.
    page.write();
    let fitted = fitted?;
    report_skipped(validation.iter().chain([&training]));
    let result = match settings.wants_json() {
        true => report::as_json(&fitted, best.get()),
        false => report::as_text(&fitted, best.get(), machine.world_size()).into(),
    };
    print_result(result, fitted.profile.as_ref())?;
    machine.finish()?;
    Ok(exit_status(fitted.stop_reason))
}
