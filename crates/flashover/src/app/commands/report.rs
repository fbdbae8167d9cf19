//! `report`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use crate::cli::{Settings, UsageError, print};
use crate::data::path_text;
use crate::train::Result;
use clap::Args;
use serde_json::json;

use super::refuse_to_replace;
use crate::app::report;

#[derive(Args)]
pub struct Options {
    /// Run folders to compare
    #[arg(value_name = "RUN_DIR", required = true)]
    runs: Vec<PathBuf>,
    /// The page to write [default: report.html, in the run folder if there is only one]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(settings: Settings) -> Result<ExitCode> {
    if settings.wants_config() {
        return settings.print_config();
    }
    let Options { runs, output } = settings.get()?;
    if let Some(output) = output.as_ref().filter(|it| is_html(it)) {
        refuse_to_replace(output, report::is_report)?;
    }
    let output = output.unwrap_or_else(|| match &runs[..] {
        [folder] => report::page_of(folder),
        _ => report::page_of(Path::new("")),
    });
    if !is_html(&output) {
        let error = UsageError::new(format!("{} is no .html file", output.display()));
        return Err(error.help("write -o report.html").into());
    }
    let count = report::write(&runs, &output)?;

    let path = path_text(&output);
    match settings.wants_json() {
        true => print(json!({ "path": path, "runs": count }))?,
        false => print(format!("wrote {path}"))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn is_html(file: &Path) -> bool {
    let ending = file.extension().unwrap_or_default().to_ascii_lowercase();
    ending == "html" || ending == "htm"
}
