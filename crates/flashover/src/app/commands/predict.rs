//! `predict`.

use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use crate::classifier::{Classifier, Guess, ModelCard, Prediction};
use crate::cli::{MachineOptions, Settings, UsageError, note, value, warn};
use crate::data::{
    Images, Loader, OnBadImage, OnBadRow, OpenOptions, Pass, PixelBatch, Submission,
};
use crate::train::Result;
use clap::Args;
use serde::Serialize;

use super::{as_text, memory, report_skipped};
use crate::app::options::{InputOptions, LoaderOptions, ModelOptions, TtaOptions};
use crate::app::resolve::{Purpose, Resolved, measure_range, resolve};
use crate::profile::{printable, printable_lines};

#[derive(Args)]
pub struct Options {
    /// Image files, and folders to search for images
    #[arg(value_name = "PATH")]
    images: Vec<PathBuf>,
    /// Fill in a Kaggle-style sample submission and print it; its images are in PATH or beside it
    #[arg(long, value_name = "FILE.csv")]
    submission: Option<PathBuf>,
    /// The sample submission's id column [default: detected]
    #[arg(long, value_name = "NAME")]
    image_column: Option<String>,
    /// Classes to list per image
    #[arg(long, short = 'k', value_name = "K", default_value_t = 5, value_parser = value::count)]
    top_k: usize,
    /// Print CSV, with a row for each image and class
    #[arg(long)]
    csv: bool,
    /// Include all logits in the --json output
    #[arg(long)]
    logits: bool,
    #[command(flatten)]
    model: ModelOptions,
    #[command(flatten)]
    tta: TtaOptions,
    #[command(flatten)]
    loading: LoaderOptions,
    #[command(flatten)]
    input: InputOptions,
    #[command(flatten)]
    machine: MachineOptions,
}

pub fn run(settings: Settings) -> Result<ExitCode> {
    if !["images", "submission"]
        .iter()
        .any(|it| settings.is_set(it))
        && !settings.wants_config()
    {
        let help = "Image files, and folders to search for images; or give --submission";
        return Err(UsageError::new("predict needs PATH").help(help).into());
    }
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
    let submission = options.submission(&card)?;
    let images = match &submission {
        Some(submission) => submission.images.clone(),
        None => Images::find(&options.images)?,
    };
    measure_range(&mut card.preprocessing, [&images], None);
    let loader = options.loading.one_pass(&images, &card.preprocessing)?;
    let machine = options.machine.open_alone()?;
    let (device, _precision) = (machine.device().clone(), machine.precision().enter());
    let model = options.tta.apply(origin.load(card, &machine)?);
    memory::advise_on_exhaustion();
    let classifier = Classifier::new(&model, &device);

    match submission {
        Some(submission) => fill_in(&submission, &classifier, &loader)?,
        None => stream(&classifier, &loader, &images, (format, options.top_k))?,
    }
    report_skipped([&images]);
    Ok(ExitCode::SUCCESS)
}

/// Prints each batch as soon as it is done.
fn stream(
    classifier: &Classifier,
    loader: &Loader<PixelBatch>,
    images: &Images,
    (format, k): (Format, usize),
) -> Result<()> {
    let mut text = format.heading().as_bytes().to_vec();
    for loaded in loader.iter(Pass::evaluation()) {
        let batch = loaded?.batch;
        let predictions = classifier.predict_batch(&batch)?;
        for (prediction, &image) in predictions.iter().zip(batch.labels()) {
            let tags = (classifier.card().multi_label).then(|| prediction.labels());
            format.write(&mut text, &images.classes()[image], prediction, k, tags)?;
        }
        if !emit(&printable_lines(str::from_utf8(&text)?))? {
            break;
        }
        text.clear();
    }
    Ok(())
}

/// Returns whether anybody still reads it.
fn emit(text: &str) -> io::Result<bool> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true),
    }
}

/// Prints nothing unless every row is done, so that no scorer gets a part.
fn fill_in(
    submission: &Submission,
    classifier: &Classifier,
    loader: &Loader<PixelBatch>,
) -> Result<()> {
    let mut answers = vec![None; submission.images.len()];
    for loaded in loader.iter(Pass::evaluation()) {
        let batch = loaded?.batch;
        for (prediction, &image) in classifier.predict_batch(&batch)?.iter().zip(batch.labels()) {
            let mut classes = Vec::from_iter(prediction.labels().iter().map(|it| it.index));
            classes.sort_unstable();
            let probabilities = submission
                .asks_for_probabilities()
                .then(|| prediction.probabilities());
            answers[image] = Some((classes, probabilities.unwrap_or_default()));
        }
    }
    emit(&submission.fill(&answers)?)?;
    Ok(())
}

impl Options {
    fn submission(&self, card: &ModelCard) -> Result<Option<Submission>> {
        let Some(path) = &self.submission else {
            return Ok(None);
        };
        let mut options = OpenOptions::default();
        options.classes = (0..card.num_classes)
            .map(|it| card.class_name(it))
            .collect();
        options.usual = card.columns.clone();
        options.image_column = self.image_column.clone();
        options.images = self.images.clone();
        if self.loading.on_bad_image == OnBadImage::Skip {
            options.on_bad_row = OnBadRow::SkipMissingFiles;
        }
        let submission = Submission::read(path, &options, card.multi_label)?;
        note(&submission.summary);
        (submission.warnings.iter()).for_each(|it| warn(format!("{it}; the row stays as it is")));
        Ok(Some(submission))
    }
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
    tags: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    logits: Option<&'a [f32]>,
}

impl Format {
    fn choose(
        options @ &Options { csv, logits, .. }: &Options,
        json: bool,
    ) -> Result<Self, UsageError> {
        match (json, csv) {
            (true, _) if options.submission.is_some() => {
                Err(UsageError::new("both --submission and --json were given").help("keep one"))
            }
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

    /// It gives `k` classes, or all the `tags` of a multi-label model if those are more.
    fn write(
        self,
        out: &mut Vec<u8>,
        path: &str,
        prediction: &Prediction,
        k: usize,
        tags: Option<Vec<Guess>>,
    ) -> Result<()> {
        let top = prediction.top(k.max(tags.as_ref().map_or(0, Vec::len)));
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
                let tags = tags.map(|all| all.into_iter().map(|it| it.class).collect());
                serde_json::to_writer(
                    &mut *out,
                    &Line {
                        path,
                        top,
                        tags,
                        logits,
                    },
                )?;
                writeln!(out)?;
            }
        }
        Ok(())
    }
}
