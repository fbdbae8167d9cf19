//! `predict`.

use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use crate::classifier::{Classifier, Guess, Prediction};
use crate::cli::{MachineOptions, Settings, UsageError, value};
use crate::data::{Images, Pass};
use crate::train::Result;
use clap::Args;
use serde::Serialize;

use super::{memory, report_skipped};
use crate::app::options::{InputOptions, LoaderOptions, ModelOptions, TtaOption};
use crate::app::resolve::{Purpose, Resolved, measure_range, resolve};
use crate::profile::{printable, printable_lines};

#[derive(Args)]
pub struct Options {
    /// Image files, and folders to search for images
    #[arg(value_name = "PATH", required = true)]
    images: Vec<PathBuf>,
    /// Classes to give for each image
    #[arg(long, short = 'k', value_name = "K", default_value_t = 5, value_parser = value::count)]
    top_k: usize,
    /// Print CSV, with a row for each image and class
    #[arg(long)]
    csv: bool,
    /// Add every class's logit to the lines of --json
    #[arg(long)]
    logits: bool,
    #[command(flatten)]
    model: ModelOptions,
    #[command(flatten)]
    tta: TtaOption,
    #[command(flatten)]
    loading: LoaderOptions,
    #[command(flatten)]
    input: InputOptions,
    #[command(flatten)]
    machine: MachineOptions,
}

pub fn run(settings: Settings) -> Result<ExitCode> {
    let Some(resolved) = resolve::<Options>(settings, Purpose::Apply)? else {
        return Ok(ExitCode::SUCCESS);
    };
    let Resolved {
        settings,
        options,
        mut card,
        origin,
        ..
    } = resolved;
    let format = Format::choose(&options, settings.wants_json())?;
    let images = Images::find(&options.images)?;
    measure_range(&mut card.preprocessing, [&images], None);
    let loader = options.loading.one_pass(&images, &card.preprocessing)?;
    let machine = options.machine.open_alone()?;
    let (device, _precision) = (machine.device().clone(), machine.precision().enter());
    let model = origin.load(card, &device)?.tta(options.tta.tta);
    memory::advise_on_exhaustion();
    let classifier = Classifier::new(&model, &device);

    let mut text = format.heading().as_bytes().to_vec();
    for loaded in loader.iter(Pass::evaluation()) {
        let batch = loaded?.batch;
        let predictions = classifier.predict_batch(&batch)?;
        for (prediction, &image) in predictions.iter().zip(batch.labels()) {
            let path = &images.classes()[image];
            format.write(&mut text, path, prediction, options.top_k)?;
        }
        match io::stdout().write_all(printable_lines(str::from_utf8(&text)?).as_bytes()) {
            // Nobody wants the rest.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => break,
            written => written?,
        }
        text.clear();
    }
    report_skipped([&images]);
    Ok(ExitCode::SUCCESS)
}

#[derive(Clone, Copy)]
enum Format {
    Text,
    Csv,
    Json { logits: bool },
}

#[derive(Serialize)]
struct Line<'a> {
    path: &'a str,
    top: Vec<Guess>,
    #[serde(skip_serializing_if = "Option::is_none")]
    logits: Option<&'a [f32]>,
}

impl Format {
    fn choose(&Options { csv, logits, .. }: &Options, json: bool) -> Result<Self, UsageError> {
        match (json, csv) {
            (true, true) => {
                Err(UsageError::new("both --csv and --json were given").help("keep one"))
            }
            (true, false) => Ok(Self::Json { logits }),
            _ if logits => Err(UsageError::new("--logits needs --json")),
            (false, true) => Ok(Self::Csv),
            (false, false) => Ok(Self::Text),
        }
    }

    fn heading(self) -> &'static str {
        match self {
            Self::Csv => "path,rank,index,class,probability\n",
            _ => "",
        }
    }

    fn write(self, out: &mut Vec<u8>, path: &str, prediction: &Prediction, k: usize) -> Result<()> {
        let top = prediction.top(k);
        match self {
            Self::Text => {
                writeln!(out, "{}", printable(path))?;
                for guess in top {
                    writeln!(
                        out,
                        "  {:6.2}%  {}",
                        100.0 * guess.probability,
                        printable(&guess.class)
                    )?;
                }
            }
            Self::Csv => {
                let mut rows = csv::Writer::from_writer(out);
                for (rank, guess) in (1..).zip(top) {
                    let (path, class) = (as_text(path), as_text(&guess.class));
                    rows.serialize((path, rank, guess.index, class, guess.probability))?;
                }
                rows.flush()?;
            }
            Self::Json { logits } => {
                let logits = logits.then(|| prediction.logits());
                serde_json::to_writer(&mut *out, &Line { path, top, logits })?;
                writeln!(out)?;
            }
        }
        Ok(())
    }
}

/// A cell that a spreadsheet does not run as a formula.
fn as_text(cell: &str) -> String {
    match cell.starts_with(['=', '+', '-', '@', '\t', '\r']) {
        true => format!("'{cell}"),
        false => cell.into(),
    }
}
