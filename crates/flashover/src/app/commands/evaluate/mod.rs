//! `validate` and `test`.

pub mod scoring;
mod selection;

use std::process::ExitCode;

use anyhow::Context;
use clap::{Arg, Args};
use serde_json::json;

use super::{memory, report_skipped};
use crate::app::options::{
    HostBatchOption, InputOptions, LoaderOptions, ModelOptions, Source, TableOptions, TtaOptions,
};
use crate::app::resolve::{Origin, Purpose, RecipeOption, Resolved, measure_range, resolve};
use crate::classifier::{History, Scores};
use crate::cli::{
    CheckpointOptions, EvaluationOptions, MachineOptions, Settings, note, print_result, warn,
};
use crate::data::Split;
use crate::train::Result;
use selection::Selection;
pub use selection::SplitOption;

#[derive(Args)]
#[command(mut_args(for_evaluation))]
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
    loading: LoaderOptions,
    #[command(flatten)]
    split: SplitOption,
    #[command(flatten)]
    input: InputOptions,
    #[command(flatten)]
    evaluation: EvaluationOptions,
    #[command(flatten)]
    folder: CheckpointOptions,
    #[command(flatten)]
    machine: MachineOptions,
    #[command(flatten)]
    host_batch: HostBatchOption,
}

/// An evaluation writes no run folder and resumes nothing, so `fit`'s help would mislead.
fn for_evaluation(option: Arg) -> Arg {
    match option.get_id().as_str() {
        "out" => option.help("The run folder for --resume auto"),
        "resume" => option.help("The checkpoint to evaluate; `auto` is the last one in --out"),
        _ => option,
    }
}

pub fn run(settings: Settings, split: Split) -> Result<ExitCode> {
    let has_no_data = !settings.is_set("path");
    let Some(resolved) = resolve::<Options>(settings, Purpose::Evaluate)? else {
        return Ok(ExitCode::SUCCESS);
    };
    let Resolved {
        mut settings,
        options,
        mut card,
        origin,
        data,
        ..
    } = resolved;
    let (path, data) = options
        .source
        .path
        .as_deref()
        .zip(data.as_ref())
        .expect("DATA has a default");
    let record = origin.record(Some((path, data)))?;
    if record.is_none() && matches!(card.history, History::Format1(_)) {
        warn(
            "the data that trained these weights is gone, so any of its images here are scored too",
        );
    }
    let is_ensemble = matches!(&origin, Origin::File(weights) if weights.is_ensemble());
    let selection = options
        .split
        .select(data, split, &record.unwrap_or_default());
    if is_ensemble && selection.is_err() {
        note(
            "a cross-validation's own images are scored in its report, and in its out_of_fold.csv",
        );
    }
    let Selection {
        images,
        name,
        left_out,
    } = selection?;
    let mut images = images.relabel(&card.classes).map_err(anyhow::Error::from);
    if has_no_data && data.is_demo() {
        images = images.context("no DATA was named, and the demo does not suit these weights");
    }
    let mut images = images?;
    if settings.is_set("limit_val_batches") || settings.is_set("limit_test_batches") {
        images = images.interleaved();
    }
    measure_range(&mut card.preprocessing, [&images], None);
    let machine = options.machine.open(&mut settings)?;
    let loader = options.loading.evaluation(&images, &card.preprocessing)?;
    let classifier = options.tta.apply(origin.load(card, &machine)?);
    memory::advise_on_exhaustion();

    let trainer = machine.apply(options.evaluation.trainer());
    let (result, answers) = scoring::answers(trainer, &classifier, loader, split)?;
    report_skipped([&images]);

    let stage = if split == Split::Test { "test" } else { "val" };
    let metric = |name| result.metrics.get(&format!("{stage}_{name}"));
    let [loss, top1, top5] = ["loss", "top1", "top5"].map(|x| metric(x).unwrap_or(f64::NAN));
    let (samples, scores) = (
        result.samples,
        Scores::of(&answers, classifier.card(), &images),
    );
    let mut object =
        json!({ "split": name, "samples": samples, "left_out": left_out, "loss": loss });
    let headline = if classifier.card().multi_label {
        format!("mAP {:.2}%", scores.headline().1)
    } else {
        (object["top1"], object["top5"]) = (top1.into(), top5.into());
        format!("top-1 {top1:.2}%, top-5 {top5:.2}%")
    };
    let summary = match settings.wants_json() {
        true => scoring::with_scores(object, &scores)?,
        false => format!(
            "{samples} images: loss {loss:.4}, {headline}\n{}",
            scoring::details(&scores)
        )
        .into(),
    };
    print_result(summary, result.profile.as_ref())?;
    machine.finish()?;
    Ok(ExitCode::SUCCESS)
}
