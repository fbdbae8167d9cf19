//! Running the same work on the CPU and as a GPU does it.

use std::cell::Cell;

use burn::tensor::Device;
use flashover_stand_in::{Counts, StandIn, Traits};

pub(crate) use super::check::Results;
use super::cuda::{self, Card};
use crate::random;

thread_local! {
    /// Makes the CPU take the path of a GPU, so that every build tests that path's arithmetic.
    pub(super) static STAND_IN: Cell<bool> = const { Cell::new(false) };
}

/// What `work` gives on Burn's GPU: in a build that has one, `FLASHOVER_TEST_DEVICE` or else Vulkan's.
pub(crate) fn on_gpu<T>(work: impl FnOnce(&Device) -> T) -> T {
    random::seed(0);
    if cfg!(feature = "gpu") {
        let name = std::env::var("FLASHOVER_TEST_DEVICE").unwrap_or("vulkan".into());
        let adapter = name.parse::<super::Choice>().unwrap().find().unwrap();
        return work(&adapter.expect("it is a GPU").open().unwrap().autodiff());
    }
    STAND_IN.set(true);
    let outcome = work(&Device::flex().autodiff());
    STAND_IN.set(false);
    outcome
}

/// What `work` gives with the host in the place of one of NVIDIA's cards.
pub(crate) fn on_card<T>(traits: Traits, work: impl FnOnce(&Device, &Counts) -> T) -> T {
    random::seed(0);
    let card = StandIn::new(traits);
    let _card = cuda::enter(Some(Card::new(card.clone(), None).always_fusing()));
    work(&Device::flex().autodiff(), &card.counts)
}

/// What it gives on Burn's GPU, and on a card with fused engines and on one without.
pub(crate) fn on_each_gpu<T>(work: impl Fn(&Device) -> T) -> [(&'static str, T); 3] {
    let card = |is_plain| {
        on_card(
            Traits {
                is_plain,
                ..Traits::default()
            },
            |device, _| work(device),
        )
    };
    [
        ("Burn", on_gpu(&work)),
        ("fused", card(false)),
        ("plain", card(true)),
    ]
}

/// What `work` gives on each GPU [is close](assert_close) to what it gives on the CPU.
#[track_caller]
pub(crate) fn assert_agrees(case: &str, tolerance: f32, work: impl Fn(&Device) -> Results) {
    random::seed(0);
    let expected = work(&Device::flex().autodiff());
    for (gpu, actual) in on_each_gpu(&work) {
        assert_close(&format!("{case} ({gpu})"), tolerance, &expected, &actual);
    }
}

/// Each row agrees to the share `tolerance` of its largest value on the CPU, or of 1. NaN fails.
#[track_caller]
pub(crate) fn assert_close(case: &str, tolerance: f32, expected: &Results, actual: &Results) {
    assert!(
        !expected.is_empty() && expected.len() == actual.len(),
        "{case}"
    );
    for ((name, expected), (_, actual)) in expected.iter().zip(actual) {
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
