//! Holding a GPU's results against the CPU's.
//!
//! What rounding may cost depends on the work, and so it is measured: the CPU does each case in
//! `f32`, and again with its products rounded. The GPU may be a few times as far off as that.
//!
//! It is for Flashover's own crates, and any release may change it.
#![doc(hidden)]

mod cases;
mod step;
#[cfg(test)]
mod tests;

use std::fmt;
use std::fs;

use burn::tensor::Device;
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

use super::catch_out_of_memory;
use super::cuda::{self, Card};
use crate::precision::Precision;
use crate::{Error, Result, random};
#[cfg(test)]
pub(crate) use cases::train;
pub use step::{inference, training_step};

/// Named rows of numbers.
pub(crate) type Results = Vec<(String, Vec<f32>)>;

/// How many times the CPU's own error of rounding a GPU may have.
const SLACK: f32 = 4.0;

/// How one case has gone, by the row of its results that is nearest to failing.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// What was run.
    pub case: String,
    /// That row, or why the case could not run.
    pub worst: String,
    /// The row's relative L2 error against the CPU's. NaN if the case could not run.
    pub error: f32,
    /// The largest that passes.
    pub allowed: f32,
}

impl Finding {
    /// Whether the GPU agrees.
    pub fn passes(&self) -> bool {
        self.error <= self.allowed
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            case,
            worst,
            error,
            allowed,
        } = self;
        match allowed.is_nan() {
            true => write!(f, "{case}: {worst}"),
            false => write!(
                f,
                "{case}: the error of {worst} is {error:.1e}, where {allowed:.1e} is allowed"
            ),
        }
    }
}

/// Each operation, the optimizers and the metrics, on `device` or on this thread's card.
pub fn operations(device: &Device, precision: Precision) -> Vec<Finding> {
    // On small cases, the plain engines would be timed as the faster ones.
    let _card = cuda::enter(cuda::current().map(Card::always_fusing));
    let cases = cases::all().into_iter();
    Vec::from_iter(cases.map(|(case, work)| compare(&case, device, precision, &work)))
}

/// Has this thread's card, if it has one, pass the [`operations`] once.
pub fn require_operations(precision: Precision) -> Result<()> {
    require("its operations", precision, || {
        operations(&Device::flex(), precision)
    })
}

/// Has this thread's card, if it has one, pass the `check` of `what`. A pass is kept for this model
/// of card with these libraries and this release.
pub fn require(
    what: &str,
    precision: Precision,
    check: impl FnOnce() -> Vec<Finding>,
) -> Result<()> {
    let Some(card) = cuda::current() else {
        return Ok(());
    };
    let (properties, precision) = (card.backend().properties(), precision.name());
    let (model, versions) = (&properties.model, &properties.versions);
    let kernels = xxh3_64(flashover_cuda::kernels::source().as_bytes());
    let release = env!("CARGO_PKG_VERSION");
    let record = format!("{model}, {versions:?}, {release} {kernels:x}: {what} in {precision}\n");
    let (mut passed, folder) = card.passed();
    if passed.contains(&record) {
        return Ok(());
    }
    let name = format!("{:016x}.txt", xxh3_64(record.as_bytes()));
    if !folder.as_ref().is_some_and(|it| it.join(&name).exists()) {
        eprintln!(
            "checking {what} on {model} against the CPU, once; the first run also times cuDNN's engines"
        );
        if let Some(finding) = check().into_iter().find(|it| !it.passes()) {
            return Err(Error::failure(format!(
                "{model} disagrees with the CPU in {precision}\n  {finding}\n  help: report what `flashover devices --check` prints; another version of cuDNN or another --precision may pass"
            )));
        }
        // Without a record, the next run only checks again.
        if let Some(folder) = folder {
            let _ =
                fs::create_dir_all(&folder).and_then(|()| fs::write(folder.join(name), &record));
        }
    }
    passed.push(record);
    Ok(())
}

fn compare(
    case: &str,
    device: &Device,
    precision: Precision,
    work: &dyn Fn(&Device) -> Results,
) -> Finding {
    let run = |device: &Device, precision: Precision| {
        let _precision = precision.enter();
        random::with_fixed_seed(|| work(&device.clone().autodiff()))
    };
    // In `32` a GPU may multiply in TF32, which has the digits of `f16`.
    let (rounded, least) = match precision {
        Precision::F32 => (Precision::F16Mixed, 5e-3),
        Precision::F16Mixed => (precision, 1e-2),
        Precision::Bf16Mixed => (precision, 5e-2),
    };
    let [exact, rounded] = [Precision::F32, rounded].map(|precision| {
        let _cpu = cuda::enter(None);
        run(&Device::flex(), precision)
    });
    let failure = |worst: String| Finding {
        case: case.into(),
        worst,
        error: f32::NAN,
        allowed: f32::NAN,
    };
    let actual = match catch_out_of_memory(|| Ok::<_, Error>(run(device, precision))) {
        Ok(actual) if actual.len() == exact.len() => actual,
        Ok(_) => return failure("a result is missing".into()),
        Err(error) => return failure(error.to_string()),
    };
    let rows = exact.iter().zip(&rounded).zip(&actual);
    let findings = rows.map(|(((name, exact), (_, rounded)), (_, actual))| {
        let (own, error) = (
            relative_error(rounded, exact),
            relative_error(actual, exact),
        );
        // Where the CPU overflows too, the GPU may.
        let is_excused = !own.is_finite() && precision == Precision::F16Mixed;
        Finding {
            case: case.into(),
            worst: name.clone(),
            error: if is_excused { 0.0 } else { error },
            allowed: match own.is_finite() {
                true => (SLACK * own).max(least),
                false => 10.0 * least,
            },
        }
    });
    let share = |it: &Finding| (it.error / it.allowed).abs();
    (findings.max_by(|a, b| share(a).total_cmp(&share(b)))).expect("a case has results")
}

/// In the L2 norm.
fn relative_error(values: &[f32], exact: &[f32]) -> f32 {
    if values.len() != exact.len() {
        return f32::NAN;
    }
    let squares =
        |each: &mut dyn Iterator<Item = f32>| each.map(|it| f64::from(it).powi(2)).sum::<f64>();
    let apart = squares(&mut values.iter().zip(exact).map(|(a, b)| a - b));
    (apart / (squares(&mut exact.iter().copied()) + 1e-20)).sqrt() as f32
}
