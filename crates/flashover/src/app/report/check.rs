//! The page of `check`: thumbnails of suspect labels and of copies.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use maud::{Markup, html};

use super::page::frame;
use super::picture::MAX_THUMBNAIL_SIDE;
use super::{Picture, path_tail, save, with_commas};
use crate::data::{Decoding, ImageData, Problem, ProblemKind, Report, ValueRange};
use crate::train::Result;

const TITLE: &str = "Flashover's check of a data set";
/// Of each section.
const MAX_SHOWN: usize = 300;

/// Whether `file` is a page that this command has written, and may replace.
pub fn is_check_page(file: &Path) -> bool {
    fs::read_to_string(file).is_ok_and(|it| it.contains(&format!("<title>{TITLE}</title>")))
}

pub fn write_check_page(report: &Report, data: &ImageData, output: &Path) -> Result<()> {
    let sections = [
        "Likely wrong labels",
        "Other suspect labels",
        "Copies with different labels",
        "Copies across splits",
        "Other copies",
    ];
    let section = |problem: &Problem| match (&problem.suspicion, problem.kind) {
        (Some(suspicion), _) => Some(usize::from(!suspicion.likely_wrong)),
        _ if problem.copy_of.is_none() => None,
        (_, ProblemKind::LabelConflict) => Some(2),
        (_, ProblemKind::Leak) => Some(3),
        _ => Some(4),
    };
    let of = |place| {
        report
            .problems
            .iter()
            .filter(move |it| section(it) == Some(place))
    };
    let shown = (0..sections.len()).flat_map(|place| of(place).take(MAX_SHOWN));
    let pictures = pictures(
        data,
        shown
            .flat_map(|it| [&it.path].into_iter().chain(&it.copy_of))
            .collect(),
    );
    let figure = |path: &PathBuf, caption: Markup| {
        html! {
            figure title=(path_tail(path, 3)) {
                @match pictures.get(path) {
                    Some(picture) => { img src=(picture.url()) alt=(path_tail(path, 2)); }
                    None => { .missing.note { "unreadable" } }
                }
                figcaption { (caption) .note { span.file { bdi { (path_tail(path, 3)) } } } }
            }
        }
    };
    let others = report
        .problems
        .iter()
        .filter(|it| section(it).is_none())
        .count();
    let body = html! {
        header {
            h1 { "Labels and copies" }
            p.note {
                (with_commas(report.images as u64)) " images of " (with_commas(report.classes as u64)) " classes. A suspect has its "
                span.label { "label" } ", and the " span.guess { "likelier class" } " with the score."
                @if others > 0 { " The command also lists " (others) " problems of other kinds." }
            }
        }
        @if others == report.problems.len() { p { "No suspect label or copy was found." } }
        @for (place, heading) in sections.iter().enumerate() { @if let count @ 1.. = of(place).count() { section {
            h2 { (heading) ": " (with_commas(count as u64)) }
            @if count > MAX_SHOWN { p.note { "These are the first " (MAX_SHOWN) "." } }
            .card { .gallery { @for problem in of(place).take(MAX_SHOWN) {
                @if let Some(it) = &problem.suspicion {
                    (figure(&problem.path, html! {
                        .label title=(it.label) { span { (it.label) } }
                        .guess title=(it.likelier_class) { span { (it.likelier_class) } span { (format!("{:.2}", it.score)) } }
                    }))
                } @else if let Some(original) = &problem.copy_of {
                    .pair { (figure(original, html! {})) (figure(&problem.path, html! {})) }
                }
            } } }
        } } }
    };
    Ok(save(frame(TITLE, body), output)?)
}

/// Those of the `wanted` images that can be read.
fn pictures(data: &ImageData, wanted: HashSet<&PathBuf>) -> HashMap<PathBuf, Picture> {
    let Ok(all) = data.all() else {
        return HashMap::new();
    };
    let found = all.paths().enumerate().filter(|it| wanted.contains(&it.1));
    let picture = |(index, path): (usize, PathBuf)| {
        let mut decoding = Decoding::default();
        decoding.value_range = ValueRange::of_file(&path);
        let picture = Picture::of_centre(&all.select([index]), [MAX_THUMBNAIL_SIDE; 2], decoding);
        Some((path, picture.ok()?))
    };
    found.filter_map(picture).collect()
}
