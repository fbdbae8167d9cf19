//! Running the same work on the CPU and as a GPU does it.

use std::cell::Cell;

use burn::tensor::Device;

use crate::random;

thread_local! {
    /// Makes the CPU take the path of a GPU, so that every build tests that path's arithmetic.
    pub(super) static STAND_IN: Cell<bool> = const { Cell::new(false) };
}

/// Named rows of numbers.
pub(crate) type Results = Vec<(String, Vec<f32>)>;

/// What `work` gives on a GPU: in a build that has one, `FLASHOVER_TEST_DEVICE` or else Vulkan's.
pub(crate) fn on_gpu<T>(work: impl FnOnce(&Device) -> T) -> T {
    random::seed(0);
    if cfg!(feature = "accelerated") {
        let name = std::env::var("FLASHOVER_TEST_DEVICE").unwrap_or("vulkan".into());
        let adapter = name.parse::<super::Choice>().unwrap().find().unwrap();
        return work(&adapter.expect("it is a GPU").open().unwrap().autodiff());
    }
    STAND_IN.set(true);
    let outcome = work(&Device::flex().autodiff());
    STAND_IN.set(false);
    outcome
}

/// Each row agrees to the share `tolerance` of its largest value on the CPU, or of 1. NaN fails.
#[track_caller]
pub(crate) fn assert_agrees(case: &str, tolerance: f32, work: impl Fn(&Device) -> Results) {
    random::seed(0);
    let (expected, actual) = (work(&Device::flex().autodiff()), on_gpu(&work));
    assert!(
        !expected.is_empty() && expected.len() == actual.len(),
        "{case}"
    );
    for ((name, expected), (_, actual)) in expected.iter().zip(&actual) {
        assert_eq!(actual.len(), expected.len(), "{case}: {name}");
        let allowed = tolerance * expected.iter().fold(1.0, |most, it| it.abs().max(most));
        for (at, (actual, expected)) in actual.iter().zip(expected).enumerate() {
            assert!(
                (actual - expected).abs() <= allowed,
                "{case}: {name}[{at}] is {actual}, not {expected}"
            );
        }
    }
}
