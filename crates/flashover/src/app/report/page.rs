//! The page around the sections.

use crate::train::Result;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{Run, confusion, curves, findings, overview, time};

/// The browser then runs no script and fetches nothing, whatever a run folder holds.
const POLICY: &str = "default-src 'none'; img-src data:; style-src 'unsafe-inline'";

const TITLE_END: &str = " · Flashover";

/// Whether `text` is a page that any release has rendered.
pub fn is_ours(text: &str) -> bool {
    text.contains(&format!("{TITLE_END}</title>"))
}

pub fn render(runs: &[Run]) -> Result<Markup> {
    let title = match runs {
        [run] => run.name.clone(),
        _ => format!("{} runs", runs.len()),
    };
    // A cross-validation's curves are those of its folds.
    let trained = match runs {
        [run] if !run.folds.is_empty() => &run.folds,
        _ => runs,
    };
    let body = html! {
        header { h1 { (title) } p.note { (subtitle(runs)) } }
        @for problem in runs.iter().flat_map(|run| &run.problems) { p.problem { (problem) } }
        @if runs.len() == 1 { (findings::section(runs)) }
        (overview::figures(trained))
        @if runs.len() > 1 { (findings::section(runs)) (overview::settings(runs)) }
        (curves::section(trained)?)
        (time::section(trained))
        (confusion::section(runs)?)
        (confusion::mistakes(runs))
        @if runs.len() == 1 { (overview::settings(runs)) }
    };
    Ok(frame(&format!("{title}{TITLE_END}"), body))
}

pub fn frame(title: &str, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                link rel="icon" href="data:,";
                title { (title) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body { (body) footer.note { "Flashover " (env!("CARGO_PKG_VERSION")) } }
        }
    }
}

/// The main settings, as far as all runs share them.
fn subtitle(runs: &[Run]) -> String {
    let main = [
        ("", "arch", ""),
        ("", "path", ""),
        ("", "num_classes", " classes"),
        ("", "image_size", " px"),
        ("batch ", "batch_size", ""),
        ("", "optimizer", ""),
        ("rate ", "lr", ""),
    ];
    let shared = main.into_iter().filter_map(|(before, key, after)| {
        let value = runs.first()?.setting(key)?;
        let is_shared = (runs.iter()).all(|run| run.setting(key).as_ref() == Some(&value));
        is_shared.then(|| format!("{before}{value}{after}"))
    });
    shared.collect::<Vec<_>>().join(" · ")
}

/// A run's name, with its colour.
pub fn run_key(run: &Run) -> Markup {
    html! { span.key style=(run.color.style()) { (run.name) } }
}

/// Says which of several `runs` a card is about.
pub fn run_heading(run: &Run, runs: &[Run]) -> Markup {
    html! { @if runs.len() > 1 { h3 { (run_key(run)) } } }
}
