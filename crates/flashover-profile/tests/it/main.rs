//! Tests of the profiler through its public interface.

mod recording;
mod traces;
mod verdict;

use std::alloc::System;

use flashover_profile::{
    Capture, CountingAllocator, Machine, Op, OpRow, Profile, Profiler, Stage, Times, step,
};
use proptest::test_runner::{Config, RngSeed};

#[global_allocator]
static ALLOCATOR: CountingAllocator<System> = CountingAllocator::new(System);

/// Records `steps` training steps, each of which calls `work` with its number.
fn capture(profiler: Profiler, steps: usize, mut work: impl FnMut(usize)) -> Capture {
    let recording = profiler.start();
    for number in 0..steps {
        let _step = step("training_step");
        work(number);
    }
    recording.stop()
}

fn profile(profiler: Profiler, steps: usize, work: impl FnMut(usize)) -> Profile {
    capture(profiler, steps, work).profile(&Times::default(), &Machine::default())
}

fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

fn sized(name: &'static str, size: usize) -> Op {
    Op::new(name, [[size]])
}

#[track_caller]
fn row<'a>(stage: &'a Stage, name: &str) -> &'a OpRow {
    stage.ops.iter().find(|row| row.name == name).unwrap()
}
