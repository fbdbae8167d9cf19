//! The one range of values that serves all the deep images of a data set.

use std::path::Path;

use image::DynamicImage;

use super::Images;
use crate::ValueRange;

impl ValueRange {
    /// The range for all the deep images of `sets`, or `Unknown` if there is none.
    pub fn of<'a>(sets: impl IntoIterator<Item = &'a Images>) -> Self {
        Self::of_paths(sets.into_iter().flat_map(Images::paths))
    }

    /// The range for one file, or `Unknown` if it is not deep or cannot be read.
    pub fn of_file(path: impl AsRef<Path>) -> Self {
        Self::of_paths([path].into_iter())
    }

    fn of_paths(paths: impl Iterator<Item = impl AsRef<Path>>) -> Self {
        let is_deep =
            |image: &DynamicImage| image.color().bytes_per_pixel() > image.color().channel_count();
        let images = paths.filter_map(|path| image::open(path).ok());
        let values = images
            .filter(is_deep)
            .flat_map(|image| image.into_rgb16().into_raw());
        values.max().map_or(Self::Unknown, |largest| {
            let high = [1, 255, 1023, 4095, 16383]
                .into_iter()
                .find(|&high| high >= largest);
            Self::Between([0.0, high.unwrap_or(u16::MAX).into()])
        })
    }
}
