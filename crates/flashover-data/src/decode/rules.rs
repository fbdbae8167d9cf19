//! The choices that turn a file's values into 8-bit RGB.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How a file's values become 8-bit RGB. Weights suit only the choices that they were trained with.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Decoding {
    /// Whether images are read as stored, as torchvision reads them, instead of upright.
    pub ignore_exif: bool,
    /// The grey level that shows through transparent pixels. With `None`, alpha is dropped.
    pub background: Option<u8>,
    /// The values that become black and white in an image of more than 8 bits.
    pub value_range: ValueRange,
}

/// The values that become black and white in an image of more than 8 bits, or of floats.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ValueRange {
    /// No such image has been met yet. Until one is measured, this decodes as [`Full`](Self::Full).
    Unknown,
    /// All that an integer type can hold, and 0 to 1 for floats.
    Full,
    /// These two. Values beyond them are clipped, and NaN is black.
    #[serde(untagged)]
    Between([f32; 2]),
}

impl Decoding {
    /// Pillow's `convert("RGB")` of the upright image, with deep images scaled by their type.
    pub const PLAIN: Self = Self {
        ignore_exif: false,
        background: None,
        value_range: ValueRange::Full,
    };
}

impl Default for Decoding {
    /// Upright, over a grey on which both black and white strokes show.
    fn default() -> Self {
        Self {
            ignore_exif: false,
            background: Some(128),
            value_range: ValueRange::Unknown,
        }
    }
}

impl fmt::Display for ValueRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown => f.write_str("unknown"),
            Self::Full => f.write_str("the full range of each type"),
            Self::Between([low, high]) => write!(f, "{low} to {high}"),
        }
    }
}
