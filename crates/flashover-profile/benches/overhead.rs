//! What an op's span and the counting of an allocation cost. Whole steps vary by far more.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::time::Instant;

use flashover_profile::{CountingAllocator, Op, Profiler, module, op, step};

const CALLS: u32 = 10_000;

/// The nanoseconds of a call of `work` in the best of many steps.
fn time(profiler: Option<Profiler>, work: impl Fn()) -> f64 {
    let round = |_| {
        let recording = profiler.as_ref().map(Profiler::start);
        recording
            .iter()
            .for_each(|it| it.name_modules([(1, "layer1.0.conv1".into())]));
        let (_step, start) = (step("training_step"), Instant::now());
        (0..CALLS).for_each(|_| work());
        start.elapsed().as_secs_f64() * 1e9 / f64::from(CALLS)
    };
    (0..50).map(round).fold(f64::INFINITY, f64::min)
}

#[allow(unsafe_code, reason = "an allocator's interface is unsafe")]
fn allocate(allocator: &impl GlobalAlloc) {
    let layout = Layout::new::<[u8; 4096]>();
    // SAFETY: the size is not 0, and the block is freed once with the same layout.
    unsafe {
        let block = black_box(allocator.alloc(layout));
        assert!(!block.is_null());
        allocator.dealloc(block, layout);
    }
}

fn main() {
    let both_passes = || {
        let _module = module(black_box(1));
        let later = op(|| Op::new("conv", [[32, 56, 56, 64], [3, 3, 64, 64]])).backward();
        drop(black_box(later).enter());
    };
    for (name, profiler) in [
        ("off", None),
        ("simple", Some(Profiler::simple())),
        ("ops", Some(Profiler::ops())),
    ] {
        println!(
            "an op's two spans, profiler {name}: {:.1} ns",
            time(profiler, both_passes)
        );
    }
    let plain = time(None, || allocate(&System));
    let counted = time(None, || allocate(&CountingAllocator::new(System)));
    println!("allocating and freeing 4 KiB: {plain:.1} ns, or {counted:.1} ns counted");
}
