//! `validate` and `test`.

use std::process::ExitCode;

use anyhow::Context;
use clap::Args;
use flashover::classifier::{ImageClassifier, ModelCard};
use flashover::cli::{
    CheckpointOptions, EvaluationOptions, MachineOptions, Settings, UsageError, note, print_result,
    warn,
};
use flashover::data::{Images, Split};
use flashover::train::Result;
use serde_json::json;

use super::report_skipped;
use crate::options::{InputOptions, LoaderOptions, ModelOptions, Source, Start};
use crate::recipe::{self, RecipeOption};

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    recipe: RecipeOption,
    #[command(flatten)]
    model: ModelOptions,
    #[command(flatten)]
    loading: LoaderOptions,
    #[command(flatten)]
    input: InputOptions,
    #[command(flatten)]
    evaluation: EvaluationOptions,
    #[command(flatten)]
    folder: CheckpointOptions,
    #[command(flatten)]
    machine: MachineOptions,
}

pub fn run(mut settings: Settings, split: Split) -> Result<ExitCode> {
    let given: Options = settings.get()?;
    let start = match given.folder.checkpoint()? {
        Some(path) => Some(Start::File(ModelOptions::read_weights(
            &mut settings,
            &path,
        )?)),
        None => Start::resolve(&mut settings)?,
    };
    recipe::apply(&mut settings)?;
    if settings.wants_config() {
        let model = settings.get::<ModelOptions>()?.blank_card();
        InputOptions::resolve_sizes(&mut settings, &model.preprocessing)?;
        return settings.print_config();
    }

    let options: Options = settings.get()?;
    let data = options.source.open()?;
    let weights = Start::require(start, "evaluate")?;
    let mut card = options.model.card_of(&weights)?;
    card.preprocessing = InputOptions::resolve(&mut settings, &card.preprocessing, Some(&data))?;
    let mut images = label_for(&card, data.split(split)?);
    if given.source.path.is_none() && data.is_demo() {
        images = images.context("no DATA was named, and the demo does not suit these weights");
    }
    let images = images?;
    if !data.clone().hold_out(0.0)?.has(Split::Validation) {
        note("DATA has no splits, so all of it is read, with any images that were trained on");
    }
    let machine = options.machine.open(&mut settings)?;
    let loader = options.loading.evaluation(&images, &card.preprocessing)?;
    let classifier = weights.load_into(ImageClassifier::new(card, machine.device())?)?;

    let trainer = machine.apply(options.evaluation.trainer());
    let mut trainer = trainer.sample_unit("img").build()?;
    let (stage, result) = match split {
        Split::Test => ("test", trainer.test(&classifier, loader)?),
        _ => ("val", trainer.validate(&classifier, loader)?),
    };
    report_skipped([&images]);

    let metric = |name| result.metrics.get(&format!("{stage}_{name}"));
    let [loss, top1, top5] = ["loss", "top1", "top5"].map(|x| metric(x).unwrap_or(f64::NAN));
    let samples = result.samples;
    let summary = match settings.wants_json() {
        true => json!({ "samples": samples, "loss": loss, "top1": top1, "top5": top5 }),
        false => {
            format!("{samples} images: loss {loss:.4}, top-1 {top1:.2}%, top-5 {top5:.2}%").into()
        }
    };
    print_result(summary, result.profile.as_ref())?;
    machine.finish()?;
    Ok(ExitCode::SUCCESS)
}

/// Numbers the images' classes as the model does: by name if it has names, else in sorted order.
fn label_for(card: &ModelCard, images: Images) -> Result<Images> {
    let classes = card.classes_as_in(images.classes());
    if !classes.is_empty() {
        return Ok(images.relabel(&classes)?);
    }
    let (ours, theirs) = (images.classes().len(), card.num_classes);
    let counts = format!("the data has {ours} classes and the weights have {theirs}");
    if ours > theirs {
        let help = "`fit --weights` trains a new head for these classes";
        return Err(UsageError::new(counts).help(help).into());
    }
    if ours < theirs {
        warn(format!(
            "{counts}, without names: the accuracy holds only if these are their first {ours}"
        ));
    }
    Ok(images)
}
