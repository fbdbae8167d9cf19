//! One offline HTML page about some runs.

mod chart;
mod check;
mod confusion;
mod curves;
mod findings;
mod history;
mod overview;
mod page;
mod picture;
mod run;
mod time;
mod validation;

use std::fs;
use std::path::{Component, Path, PathBuf};

use crate::cli::{UsageError, warn};
use crate::data::path_text;
use crate::nn::state::write_atomically;
use crate::train::{Result, second_choice};

pub use check::{is_check_page, write_check_page};
use picture::Picture;
use run::Run;
pub use run::is_run;
pub use validation::Validation;

const PAGE: &str = "report.html";

/// The report's path in `folder`: `report.html`, unless a user's own file has that name.
pub fn page_of(folder: &Path) -> PathBuf {
    let first = folder.join(PAGE);
    match !first.exists() || is_report(&first) {
        true => first,
        false => second_choice(folder, PAGE),
    }
}

/// Whether `file` is a report that any release has written.
pub fn is_report(file: &Path) -> bool {
    fs::read_to_string(file).is_ok_and(|text| page::is_ours(&text))
}

/// The last `parts` of `path`. Pages get shared, so they show no full paths.
fn path_tail(path: &Path, parts: usize) -> String {
    let is_name = |part: &Component| matches!(part, Component::Normal(_));
    let names: Vec<_> = path.components().filter(is_name).collect();
    path_text(&PathBuf::from_iter(
        &names[names.len().saturating_sub(parts)..],
    ))
}

/// Writes the page about the runs in `folders` to `output`, and returns how many they are.
pub fn write(folders: &[PathBuf], output: &Path) -> Result<usize> {
    let runs = Run::read_all(folders)?;
    runs.iter().flat_map(|run| &run.problems).for_each(warn);
    save(page::render(&runs)?, output)?;
    Ok(runs.len())
}

fn save(page: maud::Markup, output: &Path) -> Result<(), UsageError> {
    (output.parent().map_or(Ok(()), fs::create_dir_all))
        .and_then(|()| write_atomically(output, |file| file.write_all(page.0.as_bytes())))
        .map_err(|cause| UsageError::new(format!("cannot write {}: {cause}", output.display())))
}

/// `count` with commas between its thousands.
fn with_commas(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", with_commas(count / 1000), count % 1000),
    }
}

/// `part` as a percentage of `whole`, or a dash if that is nothing.
fn percent(part: f64, whole: f64) -> String {
    match whole > 0.0 {
        true => format!("{:.1}%", 100.0 * part / whole),
        false => "–".into(),
    }
}
