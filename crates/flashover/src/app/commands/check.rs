//! `check`.

use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;
use std::thread::available_parallelism;

use clap::Args;
use serde_json::json;

use super::{memory, prepare_output};
use crate::app::options::{InputOptions, LoaderOptions, ModelOptions, Source, TableOptions};
use crate::app::report;
use crate::app::resolve::{
    Purpose, Resolved, measure_range, open_with, read_classes, resolve, table_options,
};
use crate::burn::module::Module;
use crate::classifier::suspicions;
use crate::cli::{MachineOptions, Settings, UsageError, note, print, warn};
use crate::data::{Augment, ImageData, Images, OnBadRow, Pass, Problem, check, check_closely};
use crate::train::Result;

/// The limits of `--labels`, whose features and probabilities are held in memory.
const MAX_IMAGES: usize = 250_000;
const MAX_PROBABILITIES: usize = 1 << 27;
/// Enlarging thumbnails further gives no better features.
const THUMBNAILS_SIDE: usize = 128;
/// Where the heads agree with fewer labels, hard images crowd out the wrong ones.
const GOOD_AGREEMENT: f64 = 0.8;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    source: Source,
    /// Also look for wrong labels, using pretrained features, and for near-duplicates
    #[arg(long)]
    labels: bool,
    /// Write an HTML page with thumbnails of suspect labels and duplicates
    #[arg(long, short, value_name = "FILE.html")]
    output: Option<PathBuf>,
    #[command(flatten)]
    table: TableOptions,
    #[command(flatten)]
    model: ModelOptions,
    #[command(flatten)]
    loading: LoaderOptions,
    #[command(flatten)]
    input: InputOptions,
    #[command(flatten)]
    machine: MachineOptions,
}

pub fn run(settings: Settings) -> Result<ExitCode> {
    if settings.wants_config() {
        return settings.print_config();
    }
    let options: Options = settings.get()?;
    if let Some(output) = &options.output {
        prepare_output(output, "check.html", report::is_check_page)?;
    }
    let mut opening = table_options(&settings)?;
    let classes = settings.path("classes").as_deref().map(read_classes);
    opening.classes = classes.transpose()?.unwrap_or_default();
    opening.on_bad_row = OnBadRow::Report;
    let data = open_with(&settings, &opening)?;

    let cores = available_parallelism().map_or(1, NonZero::get);
    let workers = options.loading.workers.map_or(cores, usize::from);
    let report = if options.labels {
        let suspects = suspects(settings.clone(), &data)?;
        let mut report = check_closely(&data, workers)?;
        report.problems.extend(suspects);
        report
    } else {
        check(&data, workers)?
    };
    if let Some(output) = &options.output {
        report::write_check_page(&report, &data, output)?;
        note(format!("wrote {}", output.display()));
    }
    match settings.wants_json() {
        true => print(serde_json::to_string(&report)?)?,
        false => print(report)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// The most suspect tenth of the images, the worst first.
fn suspects(mut settings: Settings, data: &ImageData) -> Result<Vec<Problem>> {
    let all = data.all()?;
    refuse_size(&all)?;
    settings.fall_back_on(&json!({ "pretrained": true }))?;
    settings.set("classes", &json!(null))?;
    // Other architectures may take one size only.
    let takes_any_size = (settings.read::<String>("arch")).is_some_and(|it| is_resnet(&it));
    let are_thumbnails = Augment::for_size(data.native_size()) == Augment::Cifar;
    if takes_any_size && are_thumbnails && !settings.is_set("weights") {
        settings.fall_back_on(&json!({ "image_size": THUMBNAILS_SIDE }))?;
    }
    let resolved = resolve::<Options>(settings, Purpose::Embed)?;
    let Resolved {
        options,
        mut card,
        origin,
        ..
    } = resolved.expect("no config is printed");
    let record = origin.record(None)?;
    if record.is_some_and(|it| it.untrained(&all).len() < all.len()) {
        warn(
            "these weights have trained on some of the images, and may have learned their wrong labels; --pretrained has not",
        );
    }
    measure_range(&mut card.preprocessing, [&all], None);
    // What a label is about may lie at the edge.
    let loader = options.loading.uncropped(&all, &card.preprocessing)?;
    let machine = options.machine.open_alone()?;
    let (device, precision) = (machine.device().clone(), machine.precision().enter());
    let architecture = card.architecture.clone();
    let model = origin.backbone(card, &machine)?.valid();
    memory::advise_on_exhaustion();

    note(format!(
        "computing the features of {} images with {architecture}",
        all.len()
    ));
    let (mut readable, mut features) = (Vec::new(), Vec::new());
    for loaded in loader.iter(Pass::evaluation()) {
        let batch = loaded?.batch;
        readable.extend_from_slice(batch.indices());
        features.extend(model.features(&batch, &device).into_data().iter::<f32>());
    }
    drop(precision);
    if !features.iter().all(|it| it.is_finite()) {
        return Err(UsageError::new("the weights give features that are not finite").into());
    }
    let images = all.select(readable);
    let (suspicions, agreement) = suspicions(&images, features)?;
    let advice = match agreement < GOOD_AGREEMENT {
        true => {
            "; that is few, so many suspects are only hard, and a larger --arch such as resnet50 tells them apart better"
        }
        false => "",
    };
    note(format!(
        "heads that were fitted on the other images agree with {:.1}% of the labels{advice}",
        100.0 * agreement
    ));

    let mut ranked: Vec<_> = images.paths().zip(suspicions).collect();
    ranked.sort_by(|a, b| b.1.score.total_cmp(&a.1.score));
    ranked.truncate(images.len().div_ceil(10));
    Ok(ranked
        .into_iter()
        .map(|(path, it)| Problem::suspect(path, it))
        .collect())
}

fn is_resnet(arch: &str) -> bool {
    arch.to_lowercase().starts_with("resnet")
}

fn refuse_size(all: &Images) -> Result<(), UsageError> {
    let (images, classes) = (all.len(), all.classes().len());
    let most = MAX_IMAGES.min(MAX_PROBABILITIES / classes.max(1));
    match (
        classes + usize::from(all.is_multi_label()) > 1,
        images <= most,
    ) {
        (false, _) => Err(UsageError::new("--labels needs two classes or more")),
        (_, false) => Err(UsageError::new(format!(
            "--labels takes at most {most} images of {classes} classes, and DATA has {images}"
        ))
        .help("check a part of it at a time")),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::is_resnet;

    #[test]
    fn a_resnet_is_known_in_any_case_and_with_a_tag() {
        assert!(is_resnet("resnet18") && is_resnet("ResNet50.IMAGENET1K_V2"));
        assert!(!is_resnet("vit_b_16"));
    }
}
