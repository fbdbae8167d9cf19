//! `metrics.csv`: the columns epoch, step and lr, then one for each metric.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::Context as _;
use csv::{ReaderBuilder, StringRecord, Writer};
use flashover_nn::state::write_atomically;

use super::{Logger, Row};
use crate::Result;
use crate::run_folder::METRICS;

const FIXED: [&str; 3] = ["epoch", "step", "lr"];

#[derive(Default)]
pub(crate) struct CsvLogger {
    path: PathBuf,
    columns: Vec<String>,
    writer: Option<Writer<File>>,
}

impl CsvLogger {
    /// Replaces the file with its rows before `step`, widened to the current columns.
    fn rewrite(&mut self, step: u64) -> Result<()> {
        self.writer = None;
        let text = match fs::read(&self.path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Vec::new(),
            text => text?,
        };
        // A crash or a full disk can cut the last row short, even within its last number.
        let end = text.iter().rposition(|byte| b"\r\n".contains(byte));
        let whole = &text[..end.unwrap_or(0)];
        let mut reader = ReaderBuilder::new().flexible(true).from_reader(whole);
        let header = reader.headers()?.clone();
        if header.iter().take(FIXED.len()).eq(FIXED) && self.columns.len() < header.len() {
            self.columns = header.iter().map(String::from).collect();
        }
        let is_earlier = |row: &StringRecord| {
            row.get(1)
                .and_then(|cell| cell.parse().ok())
                .is_some_and(|at: u64| at < step)
        };
        let rows = reader.into_records().flatten();
        let rows = rows.filter(|row| row.len() == header.len() && is_earlier(row));
        write_atomically(&self.path, |file| {
            let mut writer = Writer::from_writer(file);
            writer.write_record(&self.columns)?;
            for row in rows {
                writer.write_record(
                    row.iter()
                        .chain(std::iter::repeat(""))
                        .take(self.columns.len()),
                )?;
            }
            writer.flush()
        })?;
        self.writer = Some(Writer::from_writer(
            File::options().append(true).open(&self.path)?,
        ));
        Ok(())
    }

    fn append(&mut self, row: &Row) -> Result<()> {
        let mut cells = vec![row.epoch.to_string(), row.step.to_string(), number(row.lr)];
        cells.resize(self.columns.len(), String::new());
        for (name, value) in row.metrics.iter() {
            let heading = heading(name);
            match self.columns.iter().position(|column| *column == heading) {
                Some(column) => cells[column] = number(value),
                None => {
                    self.columns.push(heading);
                    cells.push(number(value));
                    self.writer = None;
                }
            }
        }
        if self.writer.is_none() {
            self.rewrite(row.step)?;
        }
        if let Some(writer) = &mut self.writer {
            writer.write_record(&cells)?;
            writer.flush()?;
        }
        Ok(())
    }

    fn failure(&self) -> String {
        format!("cannot write {}", self.path.display())
    }
}

impl Logger for CsvLogger {
    fn start(&mut self, run_dir: Option<&Path>, first_step: u64) -> Result<()> {
        self.path = run_dir.context("there is no run folder")?.join(METRICS);
        self.columns = FIXED.map(String::from).into();
        if self.path.exists() {
            self.rewrite(first_step).with_context(|| self.failure())?;
        }
        Ok(())
    }

    fn log(&mut self, row: &Row) -> Result<()> {
        self.append(row).with_context(|| self.failure())
    }

    fn flush(&mut self) -> Result<()> {
        let synced = self
            .writer
            .iter()
            .try_for_each(|writer| writer.get_ref().sync_data());
        synced.with_context(|| self.failure())
    }
}

/// A heading that is no fixed column's, and that a spreadsheet does not run as a formula.
fn heading(name: &str) -> String {
    match name {
        _ if FIXED.contains(&name) => format!("{name}_logged"),
        _ if name.starts_with(['=', '+', '-', '@', '\t', '\r']) => format!("'{name}"),
        _ => name.into(),
    }
}

/// The shortest text that reads back as `value`, in the precision that it came in.
fn number(value: f64) -> String {
    let narrow = value as f32;
    if f64::from(narrow) == value {
        format!("{narrow:?}")
    } else {
        format!("{value:?}")
    }
}
