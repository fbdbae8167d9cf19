//! `find-lr`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;
use plotters::prelude::*;
use serde_json::json;

use super::{memory, prepare_output, report_skipped};
use crate::app::options::{
    AugmentOptions, InputOptions, LoaderOptions, ModelOptions, OptimizerOptions, Sizes, Source,
    TableOptions, TuningOptions,
};
use crate::app::resolve::{Purpose, RecipeOption, Resolved, resolve};
use crate::cli::{MachineOptions, Settings, UsageError, note, print, value};
use crate::data::path_text;
use crate::nn::optim::Schedule;
use crate::nn::state::write_atomically;
use crate::train::{LrSweep, Result, Trainer};

/// Marks a picture as one that this command may replace.
const TITLE: &str = "Smoothed training loss by learning rate";

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    table: TableOptions,
    /// The plot to write [default: lr.svg]
    #[arg(long, short, value_name = "FILE.svg")]
    #[arg(help_heading = "Sweep")]
    output: Option<PathBuf>,
    /// The lowest learning rate to try
    #[arg(long, value_name = "RATE", default_value = "1e-6", value_parser = value::positive)]
    #[arg(help_heading = "Sweep")]
    start_lr: f64,
    /// The highest; the sweep stops earlier if the loss diverges
    #[arg(long, value_name = "RATE", default_value = "10", value_parser = value::positive)]
    #[arg(help_heading = "Sweep")]
    end_lr: f64,
    /// The number of steps in the sweep
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = value::count)]
    #[arg(help_heading = "Sweep")]
    lr_steps: usize,
    #[command(flatten)]
    recipe: RecipeOption,
    #[command(flatten)]
    model: ModelOptions,
    #[command(flatten)]
    tuning: TuningOptions,
    #[command(flatten)]
    loading: LoaderOptions,
    /// The fraction of each class to leave out, as `fit` does for validation
    #[arg(long, value_name = "FRACTION", default_value_t = 0.1, value_parser = value::below_one)]
    val_split: f64,
    #[command(flatten)]
    augment: AugmentOptions,
    #[command(flatten)]
    input: InputOptions,
    #[command(flatten)]
    optimizer: OptimizerOptions,
    /// Accumulate gradients over N batches per optimizer step
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value::count)]
    accumulate_grad_batches: usize,
    /// The seed for initial weights, data order and augmentation [default: random]
    #[arg(long, visible_alias = "seed-everything", value_name = "N")]
    seed: Option<u64>,
    #[command(flatten)]
    machine: MachineOptions,
}

pub fn run(mut settings: Settings) -> Result<ExitCode> {
    // The sweep scales this rate. With it given, the settings are those of `fit --lr`.
    settings.set("lr", &json!(1))?;
    let Some(resolved) = resolve::<Options>(settings, Purpose::Train)? else {
        return Ok(ExitCode::SUCCESS);
    };
    let Resolved {
        mut settings,
        options,
        card,
        origin,
        data,
        images,
    } = resolved;
    let (data, images) = data.zip(images).expect("training has data");
    let (output, sweep) = (options.picture()?, options.sweep()?);
    let machine = options.machine.open(&mut settings)?;
    settings.seed_everything()?;
    let (loading, training) = (&options.loading, &images.training);
    let (input, sizes) = (card.preprocessing, Sizes::of(&card));
    let loader = (options.augment).training(loading, &data, training, (&input, &sizes))?;
    let classifier = origin.for_training(card, &machine, (loading, training))?;
    let classifier = (options.tuning).apply(classifier, &settings, loading, (training, 0))?;
    let classifier = options.optimizer.apply(classifier, Schedule::constant())?;
    memory::advise_on_exhaustion();
    let batch = [loading.batch_size.min(training.len()), sizes.last];
    memory::check_training(&classifier, batch, &machine)?;

    let (from, to, steps) = (options.start_lr, options.end_lr, options.lr_steps);
    note(format!(
        "trying up to {steps} rates from {from:e} to {to:e}"
    ));
    let trainer = Trainer::builder().accumulate_grad_batches(options.accumulate_grad_batches);
    let trainer = machine.apply(trainer).build()?;
    let curve = trainer.find_lr(&classifier, loader, sweep)?;
    report_skipped([training]);
    let suggestion = curve
        .suggestion()
        .and_then(|lr| format!("{lr:.1e}").parse().ok());

    if machine.is_first() {
        let svg = draw(&curve.points, suggestion)?;
        write_atomically(&output, |file| file.write_all(svg.as_bytes()))?;
    }
    let picture = path_text(&output);
    if settings.wants_json() {
        let points = curve
            .points
            .iter()
            .map(|(lr, loss)| json!({ "lr": lr, "loss": loss }));
        let points: Vec<_> = points.collect();
        print(json!({ "suggestion": suggestion, "picture": picture, "curve": points }))?;
    } else {
        print(as_text(&curve.points, suggestion, &picture))?;
    }
    machine.finish()?;
    Ok(ExitCode::SUCCESS)
}

impl Options {
    fn sweep(&self) -> Result<LrSweep, UsageError> {
        if self.start_lr >= self.end_lr || self.lr_steps < 2 {
            let error = UsageError::new("there is no range of rates to try");
            return Err(error.help("put --end-lr above --start-lr, with 2 or more --lr-steps"));
        }
        Ok(LrSweep::new(
            self.start_lr,
            self.end_lr,
            self.lr_steps as u64,
        ))
    }

    /// The plot's path, checked before the sweep begins.
    fn picture(&self) -> Result<PathBuf, UsageError> {
        let path = self.output.clone().unwrap_or("lr.svg".into());
        let is_ours =
            |path: &Path| std::fs::read_to_string(path).is_ok_and(|it| it.contains(TITLE));
        prepare_output(&path, "lr.svg", is_ours)?;
        Ok(path)
    }
}

fn as_text(points: &[(f64, f64)], suggestion: Option<f64>, picture: &str) -> String {
    let mut lines = vec![format!("{:>8}  {:>10}", "rate", "loss")];
    let shown = points.iter().step_by(points.len().div_ceil(20).max(1));
    lines.extend(shown.map(|(lr, loss)| format!("{lr:>8.1e}  {loss:>10.4}")));
    lines.push(match suggestion {
        Some(lr) => format!("suggested: --lr {lr}"),
        None => "no rate lowered the loss, so none is suggested".into(),
    });
    lines.push(format!("picture:   {picture}"));
    lines.join("\n")
}

fn draw(points: &[(f64, f64)], suggestion: Option<f64>) -> Result<String> {
    let [first, last] = [points.first(), points.last()].map(|it| it.copied().unwrap_or((1.0, 1.0)));
    let least = points.iter().map(|it| it.1).fold(first.1, f64::min);
    // A loss that has blown up would flatten the rest.
    let most = points
        .iter()
        .map(|it| it.1)
        .fold(first.1, f64::max)
        .min(2.0 * first.1);
    let margin = (0.05 * (most - least)).max(1e-3);
    let (bottom, top) = (least - margin, most + margin);

    let mut svg = String::new();
    let area = SVGBackend::with_string(&mut svg, (720, 480)).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .caption(TITLE, ("sans-serif", 22))
        .margin(20)
        .x_label_area_size(50)
        .y_label_area_size(60)
        .build_cartesian_2d(
            (first.0..last.0.max(first.0 * 10.0)).log_scale(),
            bottom..top,
        )?;
    let advice = suggestion.map_or(String::new(), |lr| format!(" (suggested: {lr})"));
    (chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style(("sans-serif", 16)))
    .x_label_formatter(&|lr| format!("{lr:.0e}"))
    .x_desc(format!("learning rate{advice}"))
    .draw()?;
    let line = points.iter().map(|&(lr, loss)| (lr, loss.min(top)));
    chart.draw_series(LineSeries::new(line, BLUE.stroke_width(2)))?;
    if let Some(lr) = suggestion {
        chart.draw_series(LineSeries::new([(lr, bottom), (lr, top)], RED))?;
    }
    area.present()?;
    drop((chart, area));
    Ok(svg)
}
