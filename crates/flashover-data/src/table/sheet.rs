//! A CSV, TSV or JSON Lines file as rows of text.

use std::collections::HashMap;
use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::names::{is_usual_header, name_key};
use crate::decode::Format;
use crate::{Error, Result, path_text};

const MAX_BYTES: u64 = 1 << 30;
const MAX_CELLS: usize = 1 << 28;
const MAX_COLUMNS: usize = 10_000;
/// The header is among this many rows at the top.
const TOP_ROWS: usize = 30;
/// The start of the file, from which the separator is guessed.
const SNIFFED_BYTES: usize = 1 << 16;
/// Stands before each item of a cell that is a list. It is ASCII's unit separator.
pub(super) const ITEM: char = '\u{1f}';

/// A table in memory. Its rows are those below the header that are not empty.
pub(super) struct Sheet {
    pub path: PathBuf,
    /// JSON Lines have none.
    pub delimiter: Option<u8>,
    /// The header's cells, as they are written.
    pub header: Vec<String>,
    /// The text of all cells, one after another, and where each ends.
    text: String,
    ends: Vec<u32>,
    /// Each row's number as a spreadsheet shows it, and its first cell.
    rows: Vec<[u32; 2]>,
    /// How many of those are the header, or above it.
    skipped: usize,
}

fn has_extension(path: &Path, known: &[&str]) -> bool {
    let extension = path.extension().unwrap_or_default();
    known.iter().any(|it| extension.eq_ignore_ascii_case(it))
}

pub(crate) fn is_table(path: &Path) -> bool {
    has_extension(path, &["csv", "tsv", "jsonl", "ndjson"])
}

impl Sheet {
    pub fn read(path: &Path) -> Result<Self> {
        let unreadable = |cause| Error::reading(path, cause);
        let mut sheet = Self {
            path: path.into(),
            delimiter: None,
            header: Vec::new(),
            text: String::new(),
            ends: vec![0],
            rows: Vec::new(),
            skipped: 0,
        };
        if fs::metadata(path).map_err(unreadable)?.len() > MAX_BYTES {
            return Err(sheet.error("has more than 1 GiB"));
        }
        let bytes = fs::read(path).map_err(unreadable)?;
        let mut text = encoding_rs::UTF_8.decode(&bytes).0;
        if text.contains('\r') {
            text = text.replace("\r\n", "\n").replace('\r', "\n").into();
        }
        match has_extension(path, &["jsonl", "ndjson"]) {
            true => sheet.parse_json_lines(&text)?,
            false => sheet.parse_delimited(&text)?,
        }
        match sheet.len() {
            0 => Err(sheet.error("has no rows below its header")),
            _ => Ok(sheet),
        }
    }

    fn parse_delimited(&mut self, text: &str) -> Result<()> {
        let (top, rest) = text.split_at(text.floor_char_boundary(SNIFFED_BYTES));
        let whole_lines = top.rsplit_once('\n').filter(|_| !rest.is_empty());
        let top = whole_lines.map_or(top, |it| it.0);
        // The sniffer would start Rayon's global threads, whose number is for the program to set.
        let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build();
        let sniffed = (pool.map_err(Error::failure)?)
            .install(|| csv_nose::Sniffer::new().sniff_bytes(top.as_bytes()));
        // In a table of one column, the sniffer takes any frequent character for a separator.
        let delimiter = match sniffed.map(|it| it.dialect.delimiter) {
            Ok(usual @ (b',' | b';' | b'\t' | b'|')) => usual,
            _ if has_extension(&self.path, &["tsv"]) => b'\t',
            _ => b',',
        };
        self.delimiter = Some(delimiter);
        let mut reader = csv::ReaderBuilder::new()
            .delimiter(delimiter)
            .has_headers(false)
            .flexible(true)
            .from_reader(text.as_bytes());
        let (mut record, mut number, mut start) = (csv::StringRecord::new(), 0, 0);
        while (reader.read_record(&mut record)).map_err(|cause| self.error(cause))? {
            let end = reader.position().byte() as usize;
            let written = text[start..end].trim_start_matches('\n');
            number += 1 + (end - start - written.len());
            start = end;
            let runs_on = record
                .iter()
                .next_back()
                .is_some_and(|it| it.contains('\n'));
            if end == text.len() && runs_on && written.matches('"').count() % 2 == 1 {
                return Err(self.error_on(number, "a quotation mark is never closed"));
            }
            self.push(number, record.iter())?;
        }
        self.take_header()
    }

    fn parse_json_lines(&mut self, text: &str) -> Result<()> {
        let mut places = HashMap::new();
        for (line, number) in text.lines().zip(1..).filter(|it| !it.0.trim().is_empty()) {
            let object: Map<String, Value> = serde_json::from_str(line).map_err(|cause| {
                let cause = cause.to_string().replace("at line 1 column", "at column");
                self.error_on(number, cause)
                    .help("write one JSON object a line")
            })?;
            let mut cells = Vec::new();
            for (name, value) in object {
                let place = *places.entry(name).or_insert_with_key(|name| {
                    self.header.push(name.clone());
                    self.header.len() - 1
                });
                cells.resize(cells.len().max(place + 1), String::new());
                cells[place] = cell_of(value);
            }
            self.push(number, cells.iter().map(String::as_str))?;
        }
        Ok(())
    }

    fn push<'a>(&mut self, number: usize, cells: impl Iterator<Item = &'a str>) -> Result<()> {
        let (first, start) = (self.ends.len() - 1, self.text.len());
        for cell in cells {
            self.text.push_str(cell);
            self.ends.push(self.text.len() as u32);
        }
        if self.ends.len() - 1 - first > MAX_COLUMNS || self.ends.len() > MAX_CELLS {
            let limits = format!("a table has at most {MAX_COLUMNS} columns and {MAX_CELLS} cells");
            return Err(self.error_on(number, limits));
        }
        if self.text[start..].trim().is_empty() {
            self.text.truncate(start);
            self.ends.truncate(first + 1);
        } else {
            self.rows.push([number as u32, first as u32]);
        }
        Ok(())
    }

    /// The header is the first full row with a usual column name, or else the first full row.
    fn take_header(&mut self) -> Result<()> {
        let filled = |row| {
            self.untrimmed(row)
                .map(str::trim)
                .filter(|it| !it.is_empty())
        };
        let is_data = |row| filled(row).any(|cell| Format::named_by(Path::new(cell)).is_some());
        let top = 0..self.len().min(TOP_ROWS);
        let mut counts: Vec<_> = top.clone().map(|row| filled(row).count()).collect();
        counts.sort_unstable();
        let Some(&usual) = counts.get(counts.len() / 2) else {
            return Err(self.error("is empty"));
        };
        // pandas leaves its first column unnamed.
        let least = usual.min(2).max(usual - 1);
        let full = top.filter(|&row| filled(row).count() >= least);
        let mut above_data = full.clone().take_while(|&row| !is_data(row));
        let named = above_data.find(|&row| filled(row).any(is_usual_header));
        let row = named.or(full.min()).expect("half of the rows are full");

        self.header = self.untrimmed(row).map(Into::into).collect();
        self.skipped = row + 1;
        let has_more = |&row: &usize| {
            let mut extra = self.untrimmed(row).skip(self.width());
            extra.any(|cell| !cell.trim().is_empty())
        };
        match (0..self.len()).find(has_more) {
            Some(row) => {
                let header = self.rows[self.skipped - 1][0];
                let cause = format!("it has more cells than the header in row {header}");
                Err((self.error_in(row, cause)).help(
                    "name every column, and put quotes around a cell that holds the separator",
                ))
            }
            None => Ok(()),
        }
    }

    /// Takes the header for the first row, and numbers the columns.
    pub fn treat_header_as_row(&mut self) {
        self.skipped -= 1;
        self.header = (1..=self.width()).map(|it| it.to_string()).collect();
    }

    /// The cells of the header and of the rows above it, in `column`.
    pub fn top(&self, column: usize) -> impl Iterator<Item = &str> {
        (0..self.skipped).map(move |row| self.stored(row, column).unwrap_or("").trim())
    }

    pub fn len(&self) -> usize {
        self.rows.len() - self.skipped
    }

    pub fn width(&self) -> usize {
        self.header.len()
    }

    /// Here `row` counts from the top of the file, and not from below the header.
    fn stored(&self, row: usize, column: usize) -> Option<&str> {
        let at = self.rows[row][1] as usize + column;
        let next = self.rows.get(row + 1);
        let end = next.map_or(self.ends.len() - 1, |next| next[1] as usize);
        (at < end).then(|| &self.text[self.ends[at] as usize..self.ends[at + 1] as usize])
    }

    /// A row's cells, with the spaces around them.
    pub fn untrimmed(&self, row: usize) -> impl Iterator<Item = &str> {
        (0..).map_while(move |column| self.stored(self.skipped + row, column))
    }

    pub fn cell(&self, row: usize, column: usize) -> &str {
        self.stored(self.skipped + row, column).unwrap_or("").trim()
    }

    pub fn cells(&self, column: usize) -> impl Iterator<Item = &str> {
        (0..self.len()).map(move |row| self.cell(row, column))
    }

    /// At most `count` cells from all over a column.
    pub fn sample(&self, column: usize, count: usize) -> impl Iterator<Item = &str> {
        let rows = (0..self.len()).step_by(self.len().div_ceil(count));
        rows.map(move |row| self.cell(row, column))
    }

    pub fn name(&self, column: usize) -> &str {
        self.header[column].trim()
    }

    /// The column of that name, or else of that name in another case or spacing.
    pub fn column(&self, name: &str) -> Option<usize> {
        let key = name_key(name);
        let exact = (0..self.width()).find(|&it| self.name(it) == name.trim());
        let is_like = |&it: &usize| !key.is_empty() && name_key(self.name(it)) == key;
        exact.or_else(|| (0..self.width()).find(is_like))
    }

    /// The number that a spreadsheet shows beside `row`.
    pub fn number(&self, row: usize) -> usize {
        self.rows[self.skipped + row][0] as usize
    }

    /// The file and the row, as a message names them.
    pub fn place(&self, row: usize) -> String {
        format!("{}, row {}", path_text(&self.path), self.number(row))
    }

    pub fn error(&self, predicate: impl Display) -> Error {
        Error::bad_input(format!("{} {predicate}", path_text(&self.path)))
    }

    pub fn error_in(&self, row: usize, cause: impl Display) -> Error {
        self.error_on(self.number(row), cause)
    }

    fn error_on(&self, number: usize, cause: impl Display) -> Error {
        Error::bad_input(format!("{}, row {number}: {cause}", path_text(&self.path)))
    }
}

fn cell_of(value: Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text,
        Value::Array(items) => {
            let items: Vec<_> = items.into_iter().map(cell_of).collect();
            format!("{ITEM}{}", items.join(ITEM.encode_utf8(&mut [0])))
        }
        other => other.to_string(),
    }
}
