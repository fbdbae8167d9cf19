//! Measuring the most that a device does.

use std::hint::black_box;
use std::time::{Duration, Instant};

use burn::tensor::{DType, Device, Distribution, Tensor};
use flashover_cuda::node::{Node, Product, Work};
use flashover_kernels::optim::add_scaled;
use flashover_kernels::{Isa, peak_flops};
use flashover_profile::Limits;

use crate::device::{cuda, is_gpu};
use crate::precision::Precision;

/// Three such vectors are beyond the caches that a process can count on, and one fits into the
/// smallest buffer that a GPU may offer.
const VECTOR: usize = 1 << 24;
const BYTES_OF_A_SUM: usize = 3 * VECTOR * size_of::<f32>();

/// Measures `device`'s arithmetic and its memory's bandwidth. It gives `None` if the device fails.
pub fn limits(device: &Device) -> Option<Limits> {
    match (is_gpu(device), cuda::current()) {
        (true, _) => through_burn(device).map(|[flops, bytes]| Limits::new(flops, bytes)),
        (false, Some(card)) => of_card(card.backend()),
        (false, None) => Some(of_kernels()),
    }
}

/// cuBLASLt's time for a large product in the current precision, and the memory's rated bandwidth.
fn of_card(card: &dyn cuda::Backend) -> Option<Limits> {
    const SIDE: usize = 4096;
    let dtype = Precision::current().on_card();
    let work = Work::Product(Product {
        batch: 1,
        rows: SIDE,
        depth: SIDE,
        columns: SIDE,
        transposed: [false; 2],
        bias: false,
        output: dtype,
    });
    let engine = card.prepare(&Node { work, dtype }).ok()??;
    let flops = 2.0 * (SIDE as f64).powi(3) / engine.seconds;
    Some(Limits::new(flops, card.properties().bandwidth as f64))
}

fn of_kernels() -> Limits {
    let best = |measure: &mut dyn FnMut() -> f64| (0..10).map(|_| measure()).fold(0.0, f64::max);
    let (mut sums, terms) = (vec![1.0; VECTOR], vec![1.0; VECTOR]);
    let mut bandwidth = || {
        let start = Instant::now();
        add_scaled(Isa::active(), black_box(&mut sums), 1.0, &terms);
        BYTES_OF_A_SUM as f64 / start.elapsed().as_secs_f64()
    };
    Limits::new(
        best(&mut || peak_flops(Isa::active())),
        best(&mut bandwidth),
    )
}

/// The FLOPs a second of Burn's matrix product in the current precision, and the bytes of its sum.
fn through_burn(device: &Device) -> Option<[f64; 2]> {
    let device = &device.clone().without_autodiff();
    let product = |side: usize| {
        let options = (device, DType::from(Precision::current().dtype()));
        let matrix = Tensor::<2>::random([side, side], Distribution::Default, options);
        let calls = calls_a_second(device, || matrix.clone().matmul(matrix.clone()))?;
        Some(calls * 2.0 * (side as f64).powi(3))
    };
    // Only a large product fills a fast device, and a slow one would take minutes over it.
    let small = product(512)?;
    let flops = if small > 2e11 {
        product(4096)?.max(small)
    } else {
        small
    };
    let [a, b] = [(); 2].map(|()| Tensor::<1>::random([VECTOR], Distribution::Default, device));
    let sums = calls_a_second(device, || a.clone() + b.clone())?;
    Some([flops, sums * BYTES_OF_A_SUM as f64])
}

/// Times ever longer runs of `work`, until the wait for the device no longer matters.
fn calls_a_second<const D: usize>(device: &Device, work: impl Fn() -> Tensor<D>) -> Option<f64> {
    let time = |calls: u32| {
        let start = Instant::now();
        for _ in 0..calls {
            // Sent off while its result is alive, so that it is neither fused nor left out.
            let _result = work();
            device.flush().ok()?;
        }
        device.sync().ok().map(|()| start.elapsed())
    };
    // The first call compiles and tunes.
    time(1)?;
    let mut calls = 1;
    loop {
        match time(calls)? {
            taken if taken < Duration::from_millis(50) => calls *= 2,
            taken => return Some(f64::from(calls) / taken.as_secs_f64()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_of_burns_devices_can_be_measured() {
        let rates = through_burn(&Device::flex()).unwrap();
        assert!(
            rates.iter().all(|rate| rate.is_normal() && *rate > 0.0),
            "{rates:?}"
        );
    }
}
