//! Progress on stderr: bars on a terminal, plain lines anywhere else. A parent process may draw the
//! bars instead.

use std::fmt::Write;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;

use crate::cli::Parent;
use crate::error::tell;
use crate::{Callback, Context, Event, Result, Stage, Timing};

const BAR: &str = "{prefix} {wide_bar} {pos}/{len} {eta:>3}\n{wide_msg}";
/// A notebook slows down if it is redrawn much more often.
const REDRAW: Duration = Duration::from_millis(250);

pub(crate) struct Progress {
    every: u64,
    unit: String,
    on_terminal: bool,
    bar: Option<ProgressBar>,
    /// When the parent last drew this pass's bar.
    drawn_at: Option<Instant>,
    /// The steps since the last report, and those of the epoch.
    recent: Timing,
    epoch: Timing,
}

impl Progress {
    pub fn new(every: u64, unit: &str) -> Self {
        Self {
            every,
            unit: unit.into(),
            on_terminal: io::stderr().is_terminal(),
            bar: None,
            drawn_at: None,
            recent: Timing::default(),
            epoch: Timing::default(),
        }
    }

    fn advance(&mut self, context: &Context) -> Result<()> {
        let parent = Parent::with_bar();
        if self.bar.is_none() && (self.on_terminal || parent.is_some()) {
            let bar = parent.map_or_else(|| ProgressBar::new(0), |_| ProgressBar::hidden());
            let bar = bar.with_style(ProgressStyle::with_template(BAR)?);
            self.drawn_at = None;
            self.bar = Some(
                bar.with_prefix(title(context))
                    .with_finish(ProgressFinish::AndClear),
            );
        }
        if let Some(bar) = &self.bar {
            bar.update(|state| {
                state.set_len(context.shared.batches as u64);
                state.set_pos(context.batch_index() as u64 + 1);
            });
            if let Some(parent) = parent
                && self.drawn_at.is_none_or(|at| at.elapsed() >= REDRAW)
            {
                self.drawn_at = Some(Instant::now());
                let (done, total) = (bar.position(), bar.length());
                let (title, text) = (bar.prefix(), bar.message());
                let state = json!({ "title": title, "done": done, "total": total, "text": text });
                parent.send(json!({ "bar": state }));
            }
        }
        Ok(())
    }

    fn end_step(&mut self, context: &Context) {
        for sum in [&mut self.recent, &mut self.epoch] {
            sum.total += context.timing().total;
            sum.data += context.timing().data;
            sum.samples += context.timing().samples;
        }
        if !context.global_step().is_multiple_of(self.every) {
            return;
        }
        // Validation's metrics have had their own line, and would not fit under the bar.
        let shown = &context.shared.tracker.shown;
        let names = shown
            .iter()
            .filter(|name| context.shared.tracker.is_from_training(name));
        let report = metrics(context, names) + &speed(std::mem::take(&mut self.recent), &self.unit);
        match &self.bar {
            Some(bar) => bar.set_message(report),
            None => {
                let (done, all) = (context.batch_index() + 1, context.shared.batches);
                tell(format_args!(
                    "{} [{done}/{all}]  step {}  {report}",
                    title(context),
                    context.global_step()
                ));
            }
        }
    }
}

impl Callback for Progress {
    fn on_event(&mut self, event: Event, context: &mut Context) -> Result<()> {
        match event {
            Event::BatchEnd => self.advance(context)?,
            Event::StepEnd => self.end_step(context),
            Event::EvaluationStart | Event::EvaluationEnd | Event::EpochEnd | Event::FitEnd => {
                self.bar = None
            }
            Event::MetricsReady => {
                let report = metrics(context, context.shared.tracker.shown.iter());
                let speed = speed(std::mem::take(&mut self.epoch), &self.unit);
                tell(format_args!(
                    "{}  step {}  {report}{speed}",
                    title(context),
                    context.global_step()
                ));
            }
            _ => {}
        }
        Ok(())
    }
}

fn title(context: &Context) -> String {
    match context.stage() {
        Stage::Train => format!("epoch {}", context.epoch()),
        Stage::Sanity => "checking".into(),
        Stage::Validate => "validating".into(),
        Stage::Test => "testing".into(),
        Stage::Predict => "predicting".into(),
    }
}

/// The named metrics, after the trainer's own view of the loss unless the task shows one.
fn metrics<'a>(context: &Context, names: impl Iterator<Item = &'a String>) -> String {
    let tracker = &context.shared.tracker;
    let shows_loss = tracker
        .shown
        .iter()
        .any(|name| name.contains("loss") && tracker.is_from_training(name));
    let loss = tracker
        .loss
        .filter(|_| !shows_loss)
        .map(|loss| ("loss", loss));
    let named = names.filter_map(|name| Some((name.as_str(), tracker.latest.get(name)?)));
    let mut text = String::new();
    for (name, value) in loss.into_iter().chain(named) {
        let _ = match value.abs() {
            size if size >= 10.0 || size == 0.0 => write!(text, "{name} {value:.2}  "),
            size if size >= 1.0 => write!(text, "{name} {value:.3}  "),
            size if size >= 0.001 => write!(text, "{name} {value:.4}  "),
            _ => write!(text, "{name} {value:.2e}  "),
        };
    }
    text
}

fn speed(timing: Timing, unit: &str) -> String {
    if timing.total.is_zero() {
        return String::new();
    }
    let rate = timing.samples as f64 / timing.total.as_secs_f64();
    let waited = 100.0 * timing.data.div_duration_f64(timing.total);
    let digits = usize::from(rate < 100.0);
    format!("{rate:.digits$} {unit}/s  data wait {waited:.0}%")
}
