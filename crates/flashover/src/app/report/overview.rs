//! The headline figures of runs, and their settings.

use maud::{Markup, html};

use super::page::run_key;
use super::{Run, time, with_commas};

type Figure = (&'static str, fn(&Run) -> Option<String>);

const FIGURES: [Figure; 11] = [
    ("Test top-1", |run| tested(run, "val_top1")),
    ("Test mAP", |run| tested(run, "val_map")),
    ("Best top-1", |run| best(run, "val_top1")),
    ("Best top-5", |run| best(run, "val_top5")),
    ("Best mAP", |run| best(run, "val_map")),
    ("Validation loss", |run| last(run, "val_loss")),
    ("Training loss", |run| {
        last(run, "train_loss_epoch").or_else(|| last(run, "train_loss"))
    }),
    ("Trained / scored", |run| {
        let validation = run.validation.as_ref()?;
        let counts = [validation.training_images? as u64, validation.images()];
        Some(counts.map(with_commas).join(" / "))
    }),
    ("Epochs", |run| {
        let end = run.history.end().filter(|_| run.history.has_epochs)?;
        let done = (end.epochs * 10.0).floor() / 10.0;
        let planned = run.setting("epochs").filter(|all| *all != done.to_string());
        Some(planned.map_or(done.to_string(), |all| format!("{done} of {all}")))
    }),
    ("Steps", |run| Some(with_commas(run.history.end()?.step))),
    ("Last launch", |run| {
        Some(time::duration(time::total(&run.time.as_ref()?.parts)))
    }),
];

fn tested(run: &Run, score: &str) -> Option<String> {
    let (_, score) = run.history.values(score).next_back()?;
    let is_test = run.validation.as_ref()?.is_test;
    is_test.then(|| format!("{score:.2}%"))
}

fn best(run: &Run, accuracy: &str) -> Option<String> {
    let (is_test, since) =
        (run.validation.as_ref()).map_or((false, 0), |it| (it.is_test, it.since));
    // With a final margin, the epochs in between do not compete.
    let kept = (run.validation.as_ref()).filter(|_| run.setting("final_margin").is_some());
    let counts = |step| kept.map_or(step > since || since == 0, |kept| kept.step == step);
    let values = (run.history.values(accuracy)).filter(|(at, _)| !is_test && counts(at.step));
    let values = values.map(|(_, value)| value);
    Some(format!("{:.2}%", values.reduce(f64::max)?))
}

fn last(run: &Run, loss: &str) -> Option<String> {
    let (_, loss) = run.history.values(loss).next_back()?;
    Some(match loss.abs() {
        1e-3..1e4 => format!("{loss:.4}"),
        _ => format!("{loss:.2e}"),
    })
}

pub fn figures(runs: &[Run]) -> Markup {
    let is_known = |(_, of): &&Figure| runs.iter().any(|run| of(run).is_some());
    let known: Vec<_> = FIGURES.iter().filter(is_known).collect();
    html! {
        @if let [run] = runs {
            .tiles { @for (name, of) in known {
                .card { .note { (name) } b { (of(run).unwrap_or_default()) } }
            } }
        } @else {
            .card.scroll { table.list #runs {
                tr { th { "Run" } @for (name, _) in &known { th.number { (name) } } }
                @for run in runs { tr {
                    td { (run_key(run)) }
                    @for (_, of) in &known { td.number { (of(run).unwrap_or("–".into())) } }
                } }
            } }
        }
    }
}

pub fn settings(runs: &[Run]) -> Markup {
    let configured: Vec<_> = runs.iter().filter(|run| !run.settings.is_empty()).collect();
    let mut keys = Vec::new();
    for key in configured.iter().flat_map(|run| run.settings.keys()) {
        if !keys.contains(&key) {
            keys.push(key);
        }
    }
    let (shared, differing): (Vec<_>, Vec<_>) = keys.into_iter().partition(|key| {
        (configured.iter()).all(|run| run.setting(key) == configured[0].setting(key))
    });
    html! {
        @if let Some(first) = configured.first() { section #settings {
            h2 { @if differing.is_empty() { "Settings" } @else { "Settings that differ" } }
            .card {
                @if !differing.is_empty() { .scroll { table.list #differing {
                    tr { th { "Run" } @for key in &differing { th { code { (key) } } } }
                    @for run in &configured { tr {
                        td { (run_key(run)) }
                        @for key in &differing { td { (run.setting(key).unwrap_or("–".into())) } }
                    } }
                } } }
                details {
                    summary { @if runs.len() == 1 { "All settings" } @else { "Shared settings" } }
                    dl { @for key in shared { @if let Some(value) = first.setting(key) {
                        div { dt { code { (key) } } dd { (value) } }
                    } } }
                }
            }
        } }
    }
}
