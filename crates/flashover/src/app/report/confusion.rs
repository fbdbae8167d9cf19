//! The sections on a validation: what is taken for what, and the worst mistakes.

use std::path::Path;

use crate::train::Result;
use maud::{Markup, html};

use super::chart::{COLORS, Color};
use super::page::run_heading;
use super::run::validated;
use super::validation::{Class, Confusion, MAX_MISTAKES, Mistake};
use super::{Picture, Run, Validation, percent, with_commas};

/// Past this many classes a matrix of numbers gives way to a picture.
const MAX_IN_TABLE: usize = 20;
/// Past this many classes a square of the picture stands for several.
const MAX_IN_PICTURE: usize = 125;
const LISTED: usize = 8;
const RIGHT: Color = COLORS[0];
const WRONG: Color = COLORS[7];

pub fn section(runs: &[Run]) -> Result<Markup> {
    let are_tags =
        validated(runs).next().is_some() && validated(runs).all(|it| it.1.tags.is_some());
    Ok(html! {
        section #confusion {
            h2 { @if are_tags { "Tags" } @else { "Confusion matrix" } }
            @if validated(runs).next().is_none() { p.note { "No validation has been recorded." } }
            .cards { @for (run, validation) in validated(runs) {
                .card.wide[runs.len() == 1 || validation.classes.len() > 12] {
                    (run_heading(run, runs))
                    p.note { (caption(run, validation)) }
                    .beside {
                        @if validation.tags.is_some() {
                            (tags(validation))
                        } @else if validation.classes.len() <= MAX_IN_TABLE {
                            (table(validation))
                        } @else {
                            (heat_map(validation)?)
                        }
                        @if validation.classes.len() > 3 && !validation.confusions.is_empty() {
                            .lists { (commonest(validation)) }
                        }
                    }
                }
            } }
        }
    })
}

fn caption(run: &Run, validation: &Validation) -> Markup {
    let (images, is_one_run) = (with_commas(validation.images()), run.folds.is_empty());
    let kind = if is_one_run {
        " validation images"
    } else {
        " images"
    };
    html! {
        @match validation.tags {
            Some(_) => { "On " (images) (kind) }
            None => { (with_commas(validation.wrong())) " of " (images) (kind) " were wrong" }
        }
        @if is_one_run {
            " at step " (with_commas(validation.step)) " (epoch " (validation.epoch) ", counted from 0)"
        } @else {
            ", each by the model that had not seen it"
        }
        @if validation.is_test {
            ", of the test images, which chose nothing"
        } @else if validation.monitored.is_some() {
            ", the best by " (validation.monitor)
        }
        "."
    }
}

/// The commonest tags. One is given if it is more likely than not.
fn tags(validation: &Validation) -> Markup {
    let mut tags: Vec<_> = validation.classes.iter().collect();
    tags.sort_by_key(|tag| std::cmp::Reverse(tag.images));
    html! {
        .scroll { table.list.tags {
            tr {
                th { "Tag" }
                @for name in ["Images", "Average precision", "Precision", "Recall"] { th.number { (name) } }
            }
            @for tag in tags.into_iter().take(MAX_IN_PICTURE) { tr {
                td { (tag.name) }
                td.number { (tag.images) }
                td.number { (tag.average_precision.map_or("–".into(), |it| percent(it, 100.0))) }
                td.number { (percent(tag.right.into(), tag.guessed.unwrap_or(0).into())) }
                td.number { (accuracy(tag)) }
            } }
        } }
    }
}

fn table(validation: &Validation) -> Markup {
    let classes = &validation.classes;
    let mut counts = vec![vec![0; classes.len()]; classes.len()];
    for &Confusion(label, guess, count) in &validation.confusions {
        counts[label][guess] = count;
    }
    let cell = |label: usize, guess: usize| {
        let (class, is_right) = (&classes[label], label == guess);
        let count = if is_right {
            class.right
        } else {
            counts[label][guess]
        };
        let share = f64::from(count) / f64::from(class.images.max(1));
        let (color, tint) = if is_right {
            (RIGHT, share)
        } else {
            (WRONG, share.sqrt())
        };
        let style = format!("{};--tint:{:.0}%", color.style(), 62.0 * tint);
        let title = format!("{} taken for {}", class.name, classes[guess].name);
        html! { td.zero[count == 0] style=(style) title=(title) { (count) } }
    };
    html! {
        .scroll { table.matrix.few[classes.len() <= 4] {
            tr {
                th.axes { "taken for →" br; "true class ↓" }
                @for class in classes { th scope="col" title=(class.name) { span { (class.name) } } }
                th.total { "right" }
            }
            @for (label, class) in classes.iter().enumerate() { tr {
                th scope="row" title=(class.name) { span { (class.name) } }
                @for guess in 0..classes.len() { (cell(label, guess)) }
                td.total { (accuracy(class)) }
            } }
        } }
    }
}

fn accuracy(class: &Class) -> String {
    percent(class.right.into(), class.images.into())
}

fn heat_map(validation: &Validation) -> Result<Markup> {
    let classes = validation.classes.len();
    let block = classes.div_ceil(MAX_IN_PICTURE);
    let side = classes.div_ceil(block);
    let mut squares = vec![[0.0; 2]; side * side];
    for (label, class) in validation.classes.iter().enumerate() {
        squares[label / block * (side + 1)][0] += f64::from(class.right);
    }
    let mut shown = 0;
    for &Confusion(label, guess, count) in &validation.confusions {
        squares[label / block * side + guess / block][1] += f64::from(count);
        shown += u64::from(count);
    }
    let most = [0, 1].map(|kind| squares.iter().map(|n| n[kind]).fold(1.0, f64::max));
    let pixel = |&[right, wrong]: &[f64; 2]| {
        let share = wrong / (right + wrong).max(1.0);
        let mix =
            move |(a, b): (u8, u8)| (f64::from(a) * (1.0 - share) + f64::from(b) * share) as u8;
        let opacity = (right / most[0]).max(wrong / most[1]).sqrt();
        let color = RIGHT.rgb().into_iter().zip(WRONG.rgb()).map(mix);
        color.chain([(255.0 * opacity) as u8])
    };
    let pixels: Vec<u8> = squares.iter().flat_map(pixel).collect();
    let left_out = validation.wrong().saturating_sub(shown);
    Ok(html! {
        figure.map {
            img src=(Picture::of_rgba(&pixels, side as u32)?.url()) alt="The confusion matrix";
            figcaption.note {
                span.key style=(RIGHT.style()) { "right" }
                span.key style=(WRONG.style()) { "wrong" }
                br;
                (with_commas(classes as u64)) " true classes down and guesses across, in order"
                @if block > 1 { ", " (block) " to a square" }
                "."
                @if left_out > 0 { " The " (with_commas(left_out)) " rarest mistakes are left out." }
            }
        }
    })
}

fn commonest(validation: &Validation) -> Markup {
    let name = |class: usize| &validation.classes[class].name;
    html! {
        table.list {
            tr { th { "Most often confused" } th { "Taken for" } th.number { "Images" } }
            @for &Confusion(label, guess, count) in validation.confusions.iter().take(LISTED) {
                tr { td { (name(label)) } td { (name(guess)) } td.number { (count) } }
            }
        }
    }
}

pub fn mistakes(runs: &[Run]) -> Markup {
    let shown = if runs.len() == 1 { MAX_MISTAKES } else { 8 };
    html! {
        @if validated(runs).next().is_some() { section #mistakes {
            h2 { "Worst mistakes" }
            p.note {
                "The images with the highest loss, each with its " span.label { "label" }
                " and the model's " span.guess { "guess" } ". Wrong labels turn up here."
            }
            @for (run, validation) in validated(runs) { .card {
                (run_heading(run, runs))
                @if validation.mistakes.is_empty() { p { "Every image was classified right." } }
                .gallery {
                    @for one in validation.mistakes.iter().take(shown) { (mistake(one, validation)) }
                }
            } }
        } }
    }
}

fn mistake(mistake: &Mistake, validation: &Validation) -> Markup {
    let line = |kind: &str, class: usize, probability: Option<f32>| {
        let is_denied = mistake.has_tag == Some(kind == "guess");
        let name = format!(
            "{}{}",
            if is_denied { "not " } else { "" },
            validation.classes[class].name
        );
        html! {
            div class=(kind) title=(name) {
                span { (name) }
                @if let Some(probability) = probability { span { (percent(probability.into(), 1.0)) } }
            }
        }
    };
    let path = super::path_tail(Path::new(&mistake.path), 2);
    let file = Path::new(&mistake.path).file_name().unwrap_or_default();
    html! {
        figure title=(path) {
            @match &mistake.picture {
                Some(picture) => { img src=(picture.url()) alt=(path); }
                None => { .missing.note { "unreadable" } }
            }
            figcaption {
                (line("label", mistake.label, mistake.label_probability))
                (line("guess", mistake.guess, mistake.guess_probability))
                .note { span.file { bdi { (file.display()) } } }
            }
        }
    }
}
