//! Which images of DATA a score may come from.

use clap::{Args, ValueEnum};

use crate::cli::{UsageError, note, warn};
use crate::data::{DataRecord, ImageData, Images, Split};
use crate::train::Result;

#[derive(Args)]
#[command(next_help_heading = "Data")]
pub struct SplitOption {
    /// The split to evaluate; auto follows the command. Only train and all include images that the
    /// weights were trained on
    #[arg(long, value_name = "SPLIT", default_value = "auto")]
    split: Choice,
}

#[derive(Clone, Copy, ValueEnum)]
enum Choice {
    Auto,
    Train,
    #[value(aliases = ["val", "valid"])]
    Validation,
    Test,
    All,
}

pub struct Selection {
    pub images: Images,
    /// The split that they are, or `all` for the whole of DATA.
    pub name: String,
    /// How many others were left out, because the weights have seen them.
    pub left_out: usize,
}

impl SplitOption {
    /// The images to score. `own` is the command's split, and `record` lists what the weights have
    /// seen.
    pub fn select(&self, data: &ImageData, own: Split, record: &DataRecord) -> Result<Selection> {
        let whole = |images, name: &str| Selection {
            images,
            name: name.into(),
            left_out: 0,
        };
        match self.split {
            Choice::All => Ok(whole(data.all()?, "all")),
            Choice::Train => Ok(whole(data.split(Split::Train)?, "train")),
            Choice::Auto => unseen(data, own, record),
            Choice::Validation => unseen(data, Split::Validation, record),
            Choice::Test => unseen(data, Split::Test, record),
        }
    }
}

/// The images to pick `split` from, and the split that they are reported as, unless they are all of
/// `data`.
fn candidates(
    data: &ImageData,
    split: Split,
    record: &DataRecord,
) -> Result<(Images, Option<Split>)> {
    if !data.has_own(Split::Validation) && !data.has_own(Split::Test) {
        return Ok((data.split(Split::Train)?, None));
    }
    if data.has_own(split) || split == Split::Test || data.is_demo() {
        return Ok((data.split(split)?, Some(split)));
    }
    if record.validation_source() == Some(Split::Train) && data.has_own(Split::Train) {
        let training = data.split(Split::Train)?;
        let [_, held_out, _] = record.sort(&training);
        if !held_out.is_empty() {
            return Ok((training, Some(split)));
        }
    }
    Ok((data.split(Split::Test)?, Some(Split::Test)))
}

/// Validation leaves out what has trained the weights, and a test also what has validated them.
fn unseen(data: &ImageData, split: Split, record: &DataRecord) -> Result<Selection> {
    let (candidates, found) = candidates(data, split, record)?;
    let [trained, validated, never] = record.sort(&candidates);
    // The demo and the runs of format 1 have no test split but the one that validated them.
    let has_no_other = record.validation_source() == Some(Split::Test);
    let images = match split == Split::Test && !has_no_other {
        true => never,
        false => record.untrained(&candidates),
    };
    let left_out = candidates.len() - images.len();
    let seen = match (trained.len(), left_out - trained.len()) {
        (trained, 0) => format!("{trained} images that trained these weights"),
        (0, validated) => format!("{validated} images that validated these weights"),
        (trained, validated) => format!(
            "{trained} images that trained these weights and {validated} that validated them"
        ),
    };
    if images.is_empty() {
        let help = match validated.is_empty() {
            true => "give other images; --split all scores these",
            false => {
                "give other images; `validate` scores the held-out ones, and --split all every one"
            }
        };
        return Err(
            UsageError::new(format!("no image is unseen: DATA has only {seen}"))
                .help(help)
                .into(),
        );
    }
    if left_out > 0 {
        note(format!(
            "leaving out {seen}; --split all scores every image"
        ));
    }
    if split == Split::Test && has_no_other && !validated.is_empty() {
        warn(
            "these images also chose the run's best checkpoint, so its score here is a little high",
        );
    }
    let name = found.or((left_out > 0).then_some(split));
    Ok(Selection {
        images,
        name: name.map_or("all".into(), |it| it.to_string()),
        left_out,
    })
}
