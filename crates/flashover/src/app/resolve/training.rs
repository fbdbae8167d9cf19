//! The images of a run: which train, which validate, and whether a resumed run still has them.

use std::path::Path;

use serde_json::json;

use super::{Origin, classes, measure_range};
use crate::classifier::{History, ModelCard};
use crate::cli::{Settings, UsageError, note, warn};
use crate::data::{Changes, DataRecord, Division, ImageData, Images, Split};
use crate::train::Result;

pub struct TrainingImages {
    pub training: Images,
    pub validation: Option<Images>,
    /// Whether those are test images or a fold, whose score is shown and decides nothing.
    pub only_shown: bool,
    /// A hash of the validation images.
    pub validation_id: u64,
    /// Whether the validation images have changed, for a checkpoint too old to store their hash.
    pub has_new_validation: bool,
}

/// Divides `data`, and leaves the record of that in `card`.
pub fn divide(
    settings: &mut Settings,
    origin: &Origin,
    data: &ImageData,
    card: &mut ModelCard,
) -> Result<TrainingImages> {
    let path = settings.path("path").unwrap_or_default();
    let fold = fold_of(settings)?;
    // Published results on CIFAR and IDX sets are test scores after training on the whole training
    // split.
    let is_benchmark =
        data.has_own(Split::Test) && data.is_packed() && !data.is_demo() && fold.is_none();
    let uses_validation = option_using_validation(settings);
    let stored = origin.record(Some((&path, data)))?;
    let (resumed, inherited) = match origin {
        Origin::Resumed { .. } => (stored, None),
        _ => (None, stored),
    };
    // What the initial weights have seen, in an earlier run.
    let earlier = inherited.unwrap_or_default();
    let division = match &resumed {
        Some(record) => restore_division(record, &path, data, card)?,
        None => {
            let share = settings
                .read("val_split")
                .filter(|_| !is_benchmark || uses_validation.is_some());
            let division = new_division(data, share.unwrap_or(0.0), fold, &earlier)?;
            division.relabel(&card.classes)?
        }
    };
    let record = DataRecord::new(&division, resumed.as_ref().unwrap_or(&earlier));
    if let leaks @ 1.. = record.leaks() {
        warn(format!(
            "{leaks} validation images are copies of training images, which flatters the score; `flashover check` lists them"
        ));
    }
    if let conflicts @ 1.. = record.conflicts() {
        warn(format!(
            "{conflicts} training images have copies with another label, and train with each; `flashover check` lists them"
        ));
    }
    let has_test = data.has_own(Split::Test) && !data.is_packed() && division.source != Split::Test;
    let test = has_test.then(|| data.split(Split::Test).ok()).flatten();
    if let Some(leaks @ 1..) = test
        .as_ref()
        .map(|test| test.len() - record.untrained(test).len())
    {
        warn(format!(
            "{leaks} test images are copies of training images, and `test` will leave them out"
        ));
    }

    let Division {
        training,
        mut validation,
        ..
    } = division;
    let only_shown = is_benchmark && validation.is_none();
    if only_shown {
        if let Some(option) = uses_validation {
            let cause =
                format!("{option} would follow the test images, since this run holds none out");
            return Err(UsageError::new(cause)
                .help("leave it out, or start a run with it and a --val-split above 0")
                .into());
        }
        let test = earlier.untrained(&data.split(Split::Test)?);
        validation = Some(test.relabel(&card.classes)?).filter(|it| !it.is_empty());
    }
    if let Some(option) = uses_validation.filter(|_| fold.is_some()) {
        warn(format!(
            "{option} follows the fold that is scored, so its score will be a little high"
        ));
    }
    let limit: Option<f64> = settings.read("limit_val_batches");
    if validation.is_none() || limit == Some(0.0) {
        settings.fall_back_on(&json!({ "monitor": "train_loss" }))?;
    }
    let is_sampled = settings
        .read::<String>("limit_val_batches")
        .is_some_and(|it| it != "1.0");
    let sampled = validation
        .as_ref()
        .filter(|_| is_sampled)
        .map(Images::interleaved);
    let is_reordered = (sampled.iter().zip(&validation)).any(|(a, b)| !a.labels().eq(b.labels()));
    let is_format_1 = matches!(origin, Origin::Resumed { card, .. } if matches!(card.history, History::Format1(_)));
    let has_changed = resumed.is_some_and(|it| it.validation_id() != record.validation_id());

    let kept_head = origin
        .card()
        .filter(|first| classes::difference(first, card).is_none());
    let preferred = kept_head.map(|first| first.preprocessing.decoding.value_range);
    let all = [&training].into_iter().chain(&validation).chain(&test);
    measure_range(&mut card.preprocessing, all, preferred);
    card.history = History::Recorded(record.to_bytes().into());
    settings.fall_back_on(&json!({ "num_classes": card.num_classes }))?;
    Ok(TrainingImages {
        training,
        validation: sampled.or(validation),
        only_shown: only_shown || fold.is_some(),
        validation_id: record.validation_id(),
        has_new_validation: is_format_1 && (is_reordered || has_changed),
    })
}

/// The option, if any, by which validation would change the model that a run ends with.
fn option_using_validation(settings: &Settings) -> Option<&'static str> {
    let follows_validation = |key| {
        let metric = settings.read::<String>(key).or(settings.read("monitor"));
        metric.is_some_and(|metric| metric.starts_with("val"))
    };
    let is_plateau = settings
        .read::<String>("schedule")
        .is_some_and(|it| it == "plateau");
    let options = [
        (
            settings.is_set("early_stopping"),
            "stop_monitor",
            "--early-stopping",
        ),
        (is_plateau, "plateau_monitor", "--schedule plateau"),
        (
            settings.read("save_top_k") > Some(1usize),
            "monitor",
            "--save-top-k",
        ),
    ];
    (options.into_iter())
        .find_map(|(is_on, key, option)| (is_on && follows_validation(key)).then_some(option))
}

/// The fold that is held out, and how many there are.
fn fold_of(settings: &Settings) -> Result<Option<[usize; 2]>, UsageError> {
    match (settings.read("fold"), settings.read("folds")) {
        (None, _) => Ok(None),
        (Some(fold), Some(folds)) if fold < folds => Ok(Some([fold, folds])),
        (Some(fold), _) => Err(UsageError::new(format!("there is no fold {fold}"))
            .help("give --folds K with it, and count the folds from 0")),
    }
}

fn new_division(
    data: &ImageData,
    share: f64,
    fold: Option<[usize; 2]>,
    earlier: &DataRecord,
) -> Result<Division> {
    let source = match data.has_own(Split::Validation) {
        true => Split::Validation,
        false if data.is_demo() => Split::Test,
        false => Split::Train,
    };
    let division = match fold {
        Some(fold) => Division::of_fold(data, fold, earlier)?,
        None => Division::new(data, source, share, earlier)?,
    };
    match (division.already_trained, &division.validation) {
        (0, _) => {}
        (count, Some(_)) => note(format!(
            "{count} images have trained these weights, and do not validate"
        )),
        (_, None) => warn(
            "every image that could validate has trained these weights, so this run does not validate",
        ),
    }
    Ok(division)
}

fn restore_division(
    record: &DataRecord,
    path: &Path,
    data: &ImageData,
    card: &ModelCard,
) -> Result<Division> {
    let (division, changes) = record.divide(data, &card.classes)?;
    let Changes {
        recorded,
        added,
        removed,
        moved,
    } = changes;
    let counts = format!(
        "{} differs from the run's {recorded} images: {added} added, {removed} removed, {moved} moved to another class or split",
        path.display()
    );
    if 10 * changes.total() > recorded {
        let help = "a run resumes with up to a tenth changed. --weights starts a new run from this one, with another --out";
        return Err(UsageError::new(counts).help(help).into());
    }
    if changes.total() > 0 {
        warn(counts);
    }
    Ok(division)
}
