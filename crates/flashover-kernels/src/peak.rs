//! The yardstick for the kernels: how fast the pool can multiply and add at all.

use std::hint::black_box;
use std::time::Instant;

use crate::Isa;
use crate::isa::with_simd;
use crate::simd::Simd;

/// Independent sums: enough to hide the latency of two FMA units, and they fit in 16 registers.
const CHAINS: usize = 12;
const ROUNDS: usize = 1 << 21;

/// Measures the floating-point operations a second of all threads on registers alone.
pub fn peak_flops(isa: Isa) -> f64 {
    let start = Instant::now();
    let threads = rayon::broadcast(|_| with_simd!(isa, |simd| spin(simd))).len();
    (2 * threads * ROUNDS * CHAINS * isa.lanes()) as f64 / start.elapsed().as_secs_f64()
}

fn spin<S: Simd>(simd: S) {
    simd.compile(
        #[inline(always)]
        || {
            let (factor, term) = black_box((simd.splat(0.5), simd.splat(1.0)));
            let mut sums = black_box([term; CHAINS]);
            for _ in 0..ROUNDS {
                for sum in &mut sums {
                    *sum = simd.mul_add(*sum, factor, term);
                }
            }
            black_box(sums);
        },
    );
}
