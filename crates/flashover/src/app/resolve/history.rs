//! The record of the images that some weights have seen.

use std::path::Path;

use anyhow::Context as _;

use crate::classifier::{Format1Run, History, ModelCard};
use crate::cli::note;
use crate::data::{DataRecord, Division, ImageData};
use crate::train::Result;

/// The record of the weights with this `card`, if they have one. Checkpoints of format 1 store
/// none, so it is rebuilt from the run's settings and data. If that data has moved, `given` may be
/// it.
pub fn record_of(
    card: &ModelCard,
    given: Option<(&Path, &ImageData)>,
    is_resumed: bool,
) -> Result<Option<DataRecord>> {
    let run = match &card.history {
        History::Unknown => return Ok(None),
        History::Recorded(bytes) => {
            return Ok(Some(
                DataRecord::from_bytes(bytes).context("cannot use the weights")?,
            ));
        }
        History::Format1(run) => run,
    };
    let divide = |data: &ImageData| {
        let has_its_classes = data.classes().len() == card.classes.len();
        let division = has_its_classes.then(|| Division::of_format_1(data, run.val_split))?;
        division.and_then(|it| it.relabel(&card.classes)).ok()
    };
    // A data set that is only named is not downloaded for this.
    let in_place =
        (run.path.exists()).then(|| ImageData::open_with_classes(&run.path, &card.classes));
    let division = match (in_place.and_then(|data| divide(&data.ok()?)), given) {
        (None, Some((path, data))) => {
            divide(data).filter(|it| is_resumed || has_moved(run, path, it))
        }
        (division, _) => division,
    };
    Ok(division.map(|division| DataRecord::new(&division, &DataRecord::default())))
}

/// Whether the data of `run`, which is no longer in its place, is probably that at `path`.
fn has_moved(run: &Format1Run, path: &Path, division: &Division) -> bool {
    let is_it =
        path.file_name() == run.path.file_name() || run.could_train_on(division.training.len());
    if is_it && path != run.path {
        let (now, then) = (path.display(), run.path.display());
        note(format!(
            "these weights trained on {then}, which is gone; {now} is taken for it"
        ));
    }
    is_it
}
