//! `fit`.

mod best;
mod folds;
mod hints;
mod out_of_fold;
mod refuse;
mod report;
mod review;

use std::process::ExitCode;

use clap::builder::RangedU64ValueParser;
use clap::{Arg, Args};

use super::evaluate::{self, SplitOption};
use super::{bench, memory, report_skipped};
use crate::app::options::{
    AugmentOptions, HostBatchOption, InputOptions, LoaderOptions, ModelOptions, OptimizerOptions,
    ScheduleOptions, SizeOptions, Source, TableOptions, TtaOptions, TuningOptions,
};
use crate::app::resolve::{Purpose, RecipeOption, Resolved, TrainingImages, resolve};
use crate::classifier::{Folds, ImageClassifier};
use crate::cli::{
    Machine, MachineOptions, Parent, Settings, TrainerOptions, exit_status, note, print_result,
    value,
};
use crate::data::{Images, Split};
use crate::train::{Data, Fitted, Result};
use best::BestTop1;
use review::{Page, Review};

#[derive(Args)]
#[command(mut_args(for_classifiers))]
pub struct Options {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    table: TableOptions,
    #[command(flatten)]
    recipe: RecipeOption,
    #[command(flatten)]
    model: ModelOptions,
    #[command(flatten)]
    tta: TtaOptions,
    #[command(flatten)]
    tuning: TuningOptions,
    #[command(flatten)]
    loading: LoaderOptions,
    /// The fraction of each class to hold out for validation, if DATA has no validation split
    #[arg(long, value_name = "FRACTION", default_value_t = 0.1, value_parser = value::below_one)]
    val_split: f64,
    /// K-fold cross-validation on the training split
    #[arg(long, value_name = "K")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(2..=Folds::MOST as u64))]
    folds: Option<usize>,
    /// Train only this fold of --folds, counted from 0
    #[arg(long, value_name = "N")]
    fold: Option<usize>,
    #[command(flatten)]
    augment: AugmentOptions,
    #[command(flatten)]
    sizes: SizeOptions,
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
    host_batch: HostBatchOption,
    #[command(flatten)]
    instead: Instead,
    #[command(flatten)]
    split: SplitOption,
    #[command(flatten)]
    rounds: bench::Rounds,
}

fn for_classifiers(option: Arg) -> Arg {
    match option.get_id().as_str() {
        "monitor" => option.default_value("val_top1"),
        "epochs" => option
            .value_parser(epochs)
            .help("The number of epochs; 15 from loaded weights, or the recipe's"),
        _ => option,
    }
}

/// A run may end with `--fit-head`.
fn epochs(text: &str) -> Result<usize, String> {
    if text == "0" {
        Ok(0)
    } else {
        value::count(text)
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

pub fn run(settings: Settings) -> Result<ExitCode> {
    if settings.is_on("benchmark_training") {
        return bench::run(settings, bench::Work::Train);
    }
    if settings.is_on("benchmark_inference") {
        return bench::run(settings, bench::Work::Infer);
    }
    if settings.is_on("evaluate") {
        return evaluate::run(settings, Split::Validation);
    }
    if let Some(plan) = folds::Plan::of(&settings)? {
        return plan.run(settings);
    }
    let Some(mut resolved) = resolve::<Options>(settings, Purpose::Train)? else {
        return Ok(ExitCode::SUCCESS);
    };
    refuse::run(&resolved)?;
    let machine = resolved.options.machine.open(&mut resolved.settings)?;
    let wants_json = resolved.settings.wants_json();
    let run = train(resolved, &machine)?;
    let result = match wants_json {
        true => report::as_json(&run),
        false => report::as_text(&run, machine.world_size()).into(),
    };
    print_result(result, run.fitted.profile.as_ref())?;
    machine.finish()?;
    Ok(exit_status(run.fitted.stop_reason))
}

/// A run that has ended or paused.
struct Trained {
    fitted: Fitted<ImageClassifier>,
    /// The top-1 or the mAP of the checkpoint that it stands for.
    best: Option<f64>,
    images: TrainingImages,
    loading: LoaderOptions,
    page: Page,
}

fn train(resolved: Resolved<Options>, machine: &Machine) -> Result<Trained> {
    let Resolved {
        mut settings,
        options,
        card,
        origin,
        data,
        images,
    } = resolved;
    let (data, images) = data.zip(images).expect("training has data");
    let (training, validation) = (&images.training, images.validation.as_ref());
    settings.seed_everything()?;
    let (loading, input) = (&options.loading, card.preprocessing);
    let sizes = (options.sizes).plan(&card, settings.read("epochs").unwrap_or(0))?;
    let loader = (options.augment).training(loading, &data, training, (&input, &sizes))?;
    let mut loaders = Data::new().train(loader);
    if let Some(images) = validation {
        loaders = loaders.val(loading.evaluation(images, &input)?);
    }

    let schedule = options.schedule.build(
        &options.optimizer,
        options.schedule.monitor(&options.trainer),
    )?;
    let hint = hints::few_images(&origin, &card, &images);
    let classifier = origin.for_training(card, machine, (loading, training))?;
    let classifier = options.tta.apply(classifier);
    let scored = validation.map_or(0, Images::len);
    let classifier = (options.tuning).apply(classifier, &settings, loading, (training, scored))?;
    let classifier = options.optimizer.apply(classifier, schedule)?;
    memory::advise_on_exhaustion();
    let batch = [loading.batch_size.min(training.len()), sizes.last];
    memory::check_training(&classifier, batch, machine)?;
    note(report::plan(&classifier, &images, options.fold.is_some()));
    report::recipe(&settings)
        .into_iter()
        .chain(sizes.describe(classifier.card()))
        .chain(hint)
        .for_each(note);

    let (best, review) = (
        BestTop1::new(classifier.card(), options.trainer.final_margin().is_some()),
        Review::new(&images, classifier.card(), options.trainer.monitor()),
    );
    let page = review.page();
    let trainer = options.trainer.trains_at_start(options.tuning.fit_head);
    let trainer = match images.only_shown {
        true => trainer.without_best().trainer(&settings)?,
        false => trainer.trainer(&settings)?.callback(best.clone()),
    };
    // A limit counts batches, so the sample that it leaves depends on their size.
    let limit = settings
        .read::<String>("limit_val_batches")
        .filter(|it| it != "1.0");
    let sample = limit.map(|limit| format!(" {limit}x{}", loading.batch_size * machine.replicas()));
    let trainer = (machine.apply(trainer.callback(review)))
        .validation_id(format!(
            "{:016x}{}{}",
            images.validation_id,
            sample.unwrap_or_default(),
            options.tta.id()
        ))
        .new_validation(images.has_new_validation);
    let trainer = match Parent::logger(options.fold) {
        Some(logger) => trainer.logger(logger),
        None => trainer,
    };
    let fitted = trainer.sample_unit("img").build()?.fit(classifier, loaders);
    // The curves of a run that has failed may show why.
    page.write();
    let fitted = fitted?;
    report_skipped(validation.into_iter().chain([training]));
    hints::near_chance(&fitted, best.get(), &images, &settings)
        .into_iter()
        .for_each(note);
    Ok(Trained {
        fitted,
        best: best.get(),
        images,
        loading: options.loading,
        page,
    })
}
