//! The options of image classification, in groups that commands share.

mod data;
mod input;
mod model;
mod optimizer;
mod sizes;
mod tuning;

pub use data::{AugmentOptions, HostBatchOption, LoaderOptions, Source, TableOptions};
pub use input::InputOptions;
pub use model::{ClassesOption, ModelOptions, TtaOptions, architecture};
pub use optimizer::{OptimizerOptions, ScheduleOptions};
pub use sizes::{SizeOptions, Sizes};
pub use tuning::TuningOptions;

use std::fmt::Debug;
use std::str::FromStr;

use clap::builder::{PossibleValuesParser, TypedValueParser};

/// Parses one of the `names` of a library's enum.
fn choice<T>(names: &'static [&str]) -> impl TypedValueParser<Value = T>
where
    T: FromStr<Err: Debug> + Clone + Send + Sync + 'static,
{
    let parse = |name: String| name.parse().expect("it is one of the names");
    PossibleValuesParser::new(names).map(parse)
}
