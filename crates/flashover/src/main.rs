//! Trains, evaluates and benchmarks image classifiers.
#![forbid(unsafe_code)]

use std::process::ExitCode;

use flashover::nn::cpu::BestFit;
use flashover::profile::CountingAllocator;
use mimalloc::MiMalloc;

// A step frees and allocates the same large buffers again and again. The system's allocator hands
// them back to the kernel in between, and each page then faults anew.
#[global_allocator]
static ALLOCATOR: CountingAllocator<BestFit<MiMalloc>> =
    CountingAllocator::new(BestFit::new(MiMalloc));

fn main() -> ExitCode {
    // By default mimalloc too hands memory back after a second, which is less than a step can take.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, -1);
    flashover::run_image_commands(std::env::args_os().skip(1))
}
