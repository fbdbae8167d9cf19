//! A run's `metrics.csv`.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use crate::train::Result;
use anyhow::ensure;
use csv::{ByteRecord, ReaderBuilder, Trim};

/// Where in a run a row was logged.
#[derive(Clone, Copy)]
pub struct Place {
    pub step: u64,
    /// The epochs done, with the fraction of the present one.
    pub epochs: f64,
}

#[derive(Default)]
pub struct History {
    places: Vec<Place>,
    /// The rows and values of each column, `lr` included.
    columns: BTreeMap<String, Vec<(usize, f64)>>,
    /// Whether an epoch has ended. Until then its length, and so [`Place::epochs`], is unknown.
    pub has_epochs: bool,
    pub damaged_rows: usize,
}

/// The last row of an epoch.
#[derive(Clone, Copy)]
struct End {
    step: u64,
    is_complete: bool,
}

impl History {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(std::fs::File::open(path)?)
    }

    fn parse(text: impl Read) -> Result<Self> {
        let mut builder = ReaderBuilder::new();
        let mut reader = builder.flexible(true).trim(Trim::All).from_reader(text);
        let header = reader.headers()?.clone();
        if header.is_empty() {
            return Ok(Self::default());
        }
        let is_ours = header.iter().take(2).eq(["epoch", "step"]);
        ensure!(is_ours, "its first columns are not epoch and step");

        let mut history = Self::default();
        let mut columns = vec![Vec::new(); header.len() - 2];
        let mut ends = BTreeMap::new();
        for record in reader.byte_records() {
            let cells = numbers(&record?).filter(|cells| cells.len() == header.len());
            let Some(
                &[
                    Some(epoch @ 0.0..1e15),
                    Some(step @ 0.0..1e15),
                    ref values @ ..,
                ],
            ) = cells.as_deref()
            else {
                history.damaged_rows += 1;
                continue;
            };
            let (row, step, epochs) = (history.places.len(), step as u64, epoch.floor());
            for (column, value) in columns.iter_mut().zip(values) {
                column.extend(value.map(|value| (row, value)));
            }
            let mut named = header.iter().skip(2).zip(values);
            let is_complete = named.any(|(name, x)| x.is_some() && name.ends_with("_epoch"));
            ends.insert(epoch as u64, End { step, is_complete });
            history.places.push(Place { step, epochs });
        }
        history.columns = header.iter().skip(2).map(Into::into).zip(columns).collect();
        history.columns.retain(|_, values| !values.is_empty());
        history.place_within_epochs(ends);
        Ok(history)
    }

    /// An epoch whose start or end is not in the file is taken to be as long as its neighbour.
    fn place_within_epochs(&mut self, mut ends: BTreeMap<u64, End>) {
        let last = ends.keys().next_back().copied();
        ends.retain(|&epoch, end| end.is_complete || Some(epoch) != last);
        self.has_epochs = !ends.is_empty();
        let end = |epoch: u64| ends.get(&epoch).map(|end| end.step as f64);
        let start = |epoch: u64| epoch.checked_sub(1).map_or(Some(0.0), end);
        let known_length = |epoch| Some(end(epoch)? - start(epoch)?);
        let length = |epoch| {
            known_length(epoch)
                .or(known_length(epoch + 1))
                .or(end(epoch))
        };
        for place in &mut self.places {
            let (epoch, step) = (place.epochs as u64, place.step as f64);
            let ended = || Some(1.0 - (end(epoch)? - step) / length(epoch)?.max(1.0));
            let open = || Some((step - start(epoch)?) / length(epoch.checked_sub(1)?)?.max(1.0));
            place.epochs += ended().or_else(open).unwrap_or(0.0).clamp(0.0, 1.0);
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.columns.keys().map(String::as_str)
    }

    /// The values of a column in order, be they finite or not.
    pub fn values(&self, name: &str) -> impl DoubleEndedIterator<Item = (Place, f64)> + use<'_> {
        let cells = self.columns.get(name).into_iter().flatten();
        cells.map(|&(row, value)| (self.places[row], value))
    }

    pub fn end(&self) -> Option<Place> {
        self.places.last().copied()
    }
}

/// A row's cells, unless one is neither empty nor a number.
fn numbers(record: &ByteRecord) -> Option<Vec<Option<f64>>> {
    let number = |cell: &[u8]| match cell {
        [] => Some(None),
        _ => str::from_utf8(cell).ok()?.parse().ok().map(Some),
    };
    record.iter().map(number).collect()
}

#[cfg(test)]
mod tests {
    use super::History;

    fn epochs(rows: &str) -> Vec<f64> {
        let text = format!("epoch,step,lr,loss_epoch\n{}", rows.replace(' ', "\n"));
        let history = History::parse(text.as_bytes()).unwrap();
        history.values("lr").map(|(at, _)| at.epochs).collect()
    }

    #[test]
    fn a_row_is_placed_within_its_epoch_even_if_that_has_not_ended() {
        let rows = "0,1,1, 0,4,1,9 1,8,1, 1,12,1,9 2,14,1,";
        assert_eq!(epochs(rows), [0.25, 1.0, 1.5, 2.0, 2.25]);
    }

    #[test]
    fn a_history_may_begin_in_the_middle_of_a_run() {
        assert_eq!(epochs("7,31,1, 7,32,1,9 8,36,1,9"), [7.75, 8.0, 9.0]);
    }

    #[test]
    fn a_spreadsheets_copy_reads_as_the_original() {
        let text = "\u{feff}epoch,step,\"lr\"\r\n0,1, 1E-2\r\n\r\n";
        let history = History::parse(text.as_bytes()).unwrap();
        let rates: Vec<_> = history.values("lr").map(|(_, rate)| rate).collect();
        assert_eq!((rates, history.damaged_rows), (vec![0.01], 0));
    }
}
