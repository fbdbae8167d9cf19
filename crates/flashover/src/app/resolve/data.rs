//! Opening DATA as the options and the weights say.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use super::{Origin, Purpose};
use crate::app::options::TableOptions;
use crate::cli::{Settings, note, warn};
use crate::data::{ImageData, OnBadImage, OnBadRow, OpenOptions, Tags};
use crate::train::Result;

/// `listed` are the classes of `--classes`.
pub fn open(
    settings: &Settings,
    purpose: Purpose,
    origin: &Origin,
    listed: Option<&[String]>,
) -> Result<ImageData> {
    // A new run may have any classes, whatever those of its initial weights are.
    let has_fixed_classes =
        purpose == Purpose::Evaluate || matches!(origin, Origin::Resumed { .. });
    let own = origin.card().filter(|_| has_fixed_classes);
    let mut options = table_options(settings)?;
    options.classes = listed
        .or(own.map(|card| &card.classes[..]))
        .unwrap_or_default()
        .into();
    options.usual = own.and_then(|card| card.columns.clone());
    let has_tags = origin.card().is_some_and(|card| card.multi_label);
    options.tags = match options.tags {
        _ if own.is_some() && has_tags => Tags::Always,
        Tags::Detect if own.is_some() => Tags::Never,
        Tags::Detect if matches!(purpose, Purpose::Train | Purpose::Evaluate) && !has_tags => {
            Tags::Refuse
        }
        given => given,
    };
    if settings.read("on_bad_image") == Some(OnBadImage::Skip) {
        options.on_bad_row = OnBadRow::SkipMissingFiles;
    }
    open_with(settings, &options)
}

/// What the command line says of a table.
pub fn table_options(settings: &Settings) -> Result<OpenOptions> {
    let (given, mut options) = (settings.get::<TableOptions>()?, OpenOptions::default());
    options.image_column = given.image_column;
    options.label_columns = given.label_column;
    options.split_column = given.split_column;
    options.group_column = given.group_column;
    options.images = given.images;
    options.tags = match (
        settings.is_set("multi_label"),
        settings.is_on("multi_label"),
    ) {
        (false, _) => Tags::Detect,
        (true, true) => Tags::Always,
        (true, false) => Tags::Never,
    };
    Ok(options)
}

/// Opens DATA and prints its notes and warnings, each only once, since every fold opens it again.
pub fn open_with(settings: &Settings, options: &OpenOptions) -> Result<ImageData> {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let data = ImageData::open_with(settings.path("path").unwrap_or("demo".into()), options)?;
    let mut said = SAID.lock().unwrap_or_else(PoisonError::into_inner);
    let mut is_new = |text: &&str| said.insert((*text).into());
    data.table_summary()
        .filter(&mut is_new)
        .into_iter()
        .for_each(note);
    data.warnings()
        .iter()
        .map(String::as_str)
        .filter(is_new)
        .for_each(warn);
    Ok(data)
}
