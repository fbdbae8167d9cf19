//! The section of curves: which columns of which runs share a chart.

use std::collections::BTreeSet;

use crate::train::Result;
use maud::{Markup, html};

use super::Run;
use super::chart::{self, COLORS, Color, Line};

/// A classifier's metrics, each with the title of its chart when several runs are compared.
const COMPARED: [(&str, &str); 6] = [
    ("train_loss", "Training loss"),
    ("val_loss", "Validation loss"),
    ("lr", "Learning rate"),
    ("train_top1", "Training top-1, %"),
    ("val_top1", "Validation top-1, %"),
    ("val_top5", "Validation top-5, %"),
];
/// Charts of whatever else a task has logged.
const MAX_OTHERS: usize = 9;

/// A column of a run, and its mean over each epoch if that was logged too.
struct Curve<'a> {
    run: &'a Run,
    metric: &'a str,
    color: Color,
    label: Option<&'a str>,
}

pub fn section(runs: &[Run]) -> Result<Markup> {
    let mut charts: Vec<(&str, Vec<Curve>)> = Vec::new();
    let of_each = |metric| {
        let curve = |run| Curve::new(run, metric, None);
        runs.iter().map(curve).collect()
    };
    if let [run] = runs {
        let both = |training, validation| {
            let mut validation = Curve::new(run, validation, Some("validation"));
            validation.color = COLORS[1];
            vec![Curve::new(run, training, Some("training")), validation]
        };
        charts.push(("Loss", both("train_loss", "val_loss")));
        charts.push(("Top-1 accuracy, %", both("train_top1", "val_top1")));
        charts.push(("Learning rate", of_each("lr")));
    } else {
        charts.extend(COMPARED.map(|(metric, title)| (title, of_each(metric))));
    }
    let logged = runs.iter().flat_map(|run| run.history.names());
    let others: BTreeSet<_> = logged
        .map(|name| name.strip_suffix("_epoch").unwrap_or(name))
        .filter(|&name| name != "train_top5" && COMPARED.iter().all(|known| known.0 != name))
        .collect();
    charts.extend((others.into_iter().take(MAX_OTHERS)).map(|name| (name, of_each(name))));

    let mut started = runs.iter().filter(|run| run.history.end().is_some());
    let by_epoch = started.all(|run| run.history.has_epochs);
    let mut figures = Vec::new();
    for (title, curves) in charts {
        figures.extend(figure(title, &curves, by_epoch)?);
    }
    Ok(html! {
        section #curves {
            h2 { "Curves" }
            @if figures.is_empty() { p.note { "No metrics have been logged." } }
            .charts { @for figure in figures { (figure) } }
        }
    })
}

impl<'a> Curve<'a> {
    fn new(run: &'a Run, metric: &'a str, label: Option<&'a str>) -> Self {
        let color = run.color;
        Self {
            run,
            metric,
            color,
            label,
        }
    }

    /// Single steps are noisy, so they are faint behind the means of several epochs.
    fn lines(&self, by_epoch: bool) -> [Line; 2] {
        let points = |name: &str| -> Vec<_> {
            let values = self.run.history.values(name);
            let drawable = values.filter(|&(_, value)| chart::is_drawable(value));
            let place = |at: super::history::Place| match by_epoch {
                true => at.epochs,
                false => at.step as f64,
            };
            drawable.map(|(at, value)| (place(at), value)).collect()
        };
        let means = points(&format!("{}_epoch", self.metric));
        let steps = (points(self.metric), means.len() > 1);
        [steps, (means, false)].map(|(points, is_faint)| Line {
            points,
            color: self.color,
            is_faint,
        })
    }

    fn left_out(&self) -> usize {
        let values = self.run.history.values(self.metric);
        values.filter(|&(_, x)| !chart::is_drawable(x)).count()
    }
}

fn figure(title: &str, curves: &[Curve], by_epoch: bool) -> Result<Option<Markup>> {
    let (mut lines, mut legend) = (Vec::new(), Vec::new());
    for curve in curves {
        let before = lines.len();
        let own = curve.lines(by_epoch).into_iter();
        lines.extend(own.filter(|line| !line.points.is_empty()));
        let label = curve.label.filter(|_| lines.len() > before);
        legend.extend(label.map(|label| (label, curve.color)));
    }
    if lines.is_empty() {
        return Ok(None);
    }
    lines.sort_by_key(|line| !line.is_faint);
    let logarithmic = curves[0].metric.contains("loss") && chart::needs_log_scale(&lines);
    let left_out: usize = curves.iter().map(Curve::left_out).sum();
    let unit = if by_epoch { "epochs" } else { "steps" };
    Ok(Some(html! {
        figure.card.chart {
            figcaption {
                h3 { (title) @if logarithmic { span.note { " log scale" } } }
                @for (label, color) in legend { span.key style=(color.style()) { (label) } }
            }
            (chart::draw(lines, unit, logarithmic)?)
            @if left_out > 0 { p.note { "Values that are not finite: " (left_out) } }
        }
    }))
}
