//! Pixels that another library has decoded.

use super::Decoding;
use super::samples::{Samples, Values};
use crate::{Error, Image, Result};

impl Image {
    /// Converts `[row][column][channel]` values of grey or RGB, with or without alpha, as a file's.
    #[doc(hidden)]
    pub fn from_values(shape: [usize; 3], values: Vec<u8>, decoding: Decoding) -> Result<Self> {
        let [height, width, channels] = shape;
        let len = height.saturating_mul(width).saturating_mul(channels);
        if !(1..=4).contains(&channels) || len == 0 || len != values.len() {
            let cause = format!("an image cannot have the shape {shape:?}");
            return Err(Error::bad_input(cause).help("give [height, width, 1 to 4 channels]"));
        }
        Samples::new([width, height], channels, Values::Bytes(values)).into_rgb(decoding)
    }
}
