//! Data sets, image transforms and a prefetching loader.
//!
//! A [`Dataset`] yields items by index. A [`Loader`] groups them into batches on its own threads.
//!
//! ```
//! use flashover_data::{Loader, Pass};
//!
//! let loader = Loader::builder(vec![1, 2, 3, 4, 5])
//!     .batch_size(2)
//!     .collate(|items| items.iter().sum::<i32>());
//! let mut sums = Vec::new();
//! for loaded in loader.iter(Pass::evaluation()) {
//!     sums.push(loaded?.batch);
//! }
//! assert_eq!(sums, [3, 7, 5]);
//! # Ok::<(), flashover_data::Error>(())
//! ```
//!
//! [`ImageData`] opens a data set of images, and gives loaders of `u8` batches.
//!
//! ```
//! use flashover_data::{Augment, ImageData, Pass, Preprocessing, Split};
//!
//! let data = ImageData::open("demo")?;
//! let transform = Preprocessing::new(28, 28).training(Augment::Cifar, data.native_size());
//! let loader = data.split(Split::Train)?.training_loader(transform).batch_size(8).build()?;
//! let first = loader.iter(Pass::training(1, 0)).next().unwrap()?;
//! assert_eq!(first.batch.shape(), [8, 28, 28, 3]);
//! # Ok::<(), flashover_data::Error>(())
//! ```
#![forbid(unsafe_code)]

mod check;
mod choice;
mod dataset;
mod decode;
mod error;
mod host;
mod images;
mod lazy;
mod loader;
mod random;
mod raster;
mod record;
mod resize;
mod simd;
mod source;
mod table;
mod text;
pub mod transform;

pub use check::{Problem, ProblemKind, Report, Suspicion, check, check_closely};
pub use dataset::Dataset;
pub use decode::{Decoding, ValueRange};
pub use error::{BoxError, Error, Result};
pub use host::share_host;
pub use images::{Cache, ImageLoaderBuilder, Images, OnBadImage, PixelBatch, available_memory};
pub use lazy::LazyImage;
pub use loader::{Batches, Loaded, Loader, LoaderBuilder, Pass};
pub use rand;
pub use random::SampleRng;
pub use raster::{Image, Rect};
#[doc(hidden)]
pub use record::{Changes, DataRecord, Division};
pub use resize::Interpolation;
pub use source::{ImageData, Split, download};
#[doc(hidden)]
pub use table::{ColumnNames, Submission, is_formula};
pub use table::{OnBadRow, OpenOptions, Tags};
pub use text::{class_key, path_text, some_of};
pub use transform::{Augment, BoxTransform, Preprocessing, Transform};
