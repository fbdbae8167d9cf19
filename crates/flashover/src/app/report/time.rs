//! The section on where the time went.

use crate::profile::{Breakdown, Part};
use maud::{Markup, html};

use super::chart::{COLORS, Color};
use super::page::run_heading;
use super::{Run, percent};

pub fn section(runs: &[Run]) -> Markup {
    let timed = || (runs.iter()).filter_map(|run| Some((run, run.time.as_ref()?)));
    html! {
        section #time {
            h2 { "Where the time went" span.note { " in the last launch" } }
            @if timed().next().is_none() { p.note { "No times have been recorded." } }
            .cards { @for (run, time) in timed() {
                .card.wide[runs.len() == 1] {
                    (run_heading(run, runs))
                    .beside {
                        div { (phases(&time.parts)) (verdict(time)) }
                        @if !time.ops.is_empty() { (ops(&time.ops)) }
                    }
                }
            } }
        }
    }
}

pub fn total(parts: &[Part]) -> f64 {
    parts.iter().map(|part| part.seconds).sum()
}

/// A phase has the same colour in every run.
fn color(phase: &Part) -> Color {
    match phase.name.as_str() {
        "compute" => COLORS[0],
        "data wait" => COLORS[1],
        "validation" => COLORS[2],
        "communication" => COLORS[3],
        "saving" => COLORS[4],
        _ => COLORS[8],
    }
}

fn phases(parts: &[Part]) -> Markup {
    let total = total(parts);
    html! {
        .stack { @for part in parts {
            div style={ (color(part).style()) ";width:" (percent(part.seconds, total)) }
                title=(part.name) {}
        } }
        .phases { @for part in parts { div {
            span.key style=(color(part).style()) { (part.name) }
            div { b { (percent(part.seconds, total)) } " " span.note { (duration(part.seconds)) } }
        } } }
    }
}

fn verdict(time: &Breakdown) -> Markup {
    html! {
        .verdict { @for line in &time.verdict.lines { p { @for word in line.split(' ') {
            // A line must not break at an option's dashes.
            @if word.starts_with("--") {
                @let option = word.trim_end_matches(['.', ',']);
                code { (option) } (word[option.len()..])
            } @else { (word) }
            " "
        } } } }
    }
}

fn ops(ops: &[Part]) -> Markup {
    let (total, most) = (
        total(ops),
        ops.iter().map(|op| op.seconds).fold(0.0, f64::max),
    );
    html! {
        table.list.ops {
            tr { th { "Op" } th {} th.number { "A step" } th.number { "Share" } }
            @for op in ops { tr {
                td { (op.name) }
                td.bar { div style={ "width:" (percent(op.seconds, most)) } {} }
                td.number { (duration(op.seconds)) }
                td.number { (percent(op.seconds, total)) }
            } }
        }
    }
}

pub fn duration(seconds: f64) -> String {
    let whole = seconds.round() as u64;
    match seconds {
        ..0.1 => format!("{:.1} ms", seconds * 1e3),
        ..1.0 => format!("{:.0} ms", seconds * 1e3),
        ..60.0 => format!("{seconds:.1} s"),
        ..3599.5 => format!("{} min {} s", whole / 60, whole % 60),
        _ => format!("{} h {} min", whole / 3600, whole / 60 % 60),
    }
}
