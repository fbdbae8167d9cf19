//! One offline HTML page about some runs.

mod chart;
mod confusion;
mod curves;
mod history;
mod overview;
mod page;
mod picture;
mod run;
mod time;
mod validation;

use std::fs;
use std::path::{Path, PathBuf};

use flashover::cli::{UsageError, warn};
use flashover::nn::state::write_atomically;
use flashover::train::Result;

pub use picture::Picture;
use run::Run;
pub use run::is_run;
pub use validation::{Answer, Validation};

/// The page's name in a run folder.
pub const PAGE: &str = "report.html";

/// Writes the page about the runs in `folders` to `output`, and returns how many they are.
pub fn write(folders: &[PathBuf], output: &Path) -> Result<usize> {
    let runs = Run::read_all(folders)?;
    runs.iter().flat_map(|run| &run.problems).for_each(warn);
    let page = page::render(&runs)?.into_string();
    (output.parent().map_or(Ok(()), fs::create_dir_all))
        .and_then(|()| write_atomically(output, |file| file.write_all(page.as_bytes())))
        .map_err(|cause| UsageError::new(format!("cannot write {}: {cause}", output.display())))?;
    Ok(runs.len())
}

/// `count` with commas between its thousands.
fn grouped(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", grouped(count / 1000), count % 1000),
    }
}

/// `part` as a percentage of `whole`, or a dash if that is nothing.
fn percent(part: f64, whole: f64) -> String {
    match whole > 0.0 {
        true => format!("{:.1}%", 100.0 * part / whole),
        false => "–".into(),
    }
}
