//! Times the kernels on the shapes of four models. The arguments are a mode and a filter.
//!
//! `train` is the three passes at batch 32, `fused` the same with a norm on either side, and `bf16`
//! that on tensors of bf16. `infer` and `latency` are prepared layers at batch 32 and 1. Work is
//! counted as direct convolution, so Winograd can pass 100%. A filter keeps the rows that contain it.

mod convolutions;
mod shapes;

use std::hint::black_box;
use std::time::Instant;

use flashover_kernels::{Activation, Conv, Isa, Moments, Norm, Pool, Sliding, UnknownIsa, bf16};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const BATCH: usize = 32;
const ROUNDS: usize = 5;

fn values(shape: [usize; 4]) -> Vec<f32> {
    let len = shape.iter().product();
    let value = |i: usize| (i.wrapping_mul(2_654_435_761) >> 8 & 1023) as f32 / 512.0 - 1.0;
    (0..len).map(value).collect()
}

fn seconds<T>(work: impl FnOnce() -> T) -> f64 {
    let start = Instant::now();
    black_box(work());
    start.elapsed().as_secs_f64()
}

/// The least of each timing over the rounds.
fn best<const N: usize>(mut round: impl FnMut() -> [f64; N]) -> [f64; N] {
    (0..ROUNDS).fold([f64::INFINITY; N], |least, _| {
        let times = round();
        std::array::from_fn(|index| least[index].min(times[index]))
    })
}

/// These wait for memory, so they are shown as the bytes that they read and write in a second.
fn print_traffic(name: &str, tensor_len: usize, times: [f64; 2], tensors: [f64; 2]) {
    print!("{name:30}");
    for (time, tensors) in times.into_iter().zip(tensors) {
        let rate = tensors * (tensor_len * size_of::<f32>()) as f64 / time * 1e-9;
        print!("{:>7.1} ms {rate:>4.0} GB/s", time * 1e3);
    }
    println!();
}

fn norm(isa: Isa, name: &str, shape: [usize; 4], has_residual: bool) {
    let (input, ones) = (values(shape), vec![1.0; shape[3]]);
    let residual = has_residual.then(|| input.clone());
    let times = best(|| {
        let (mut input, mut grad, mut made) = (input.clone(), input.clone(), None);
        let forward = seconds(|| {
            let moments = Moments::of(isa, &input, shape[3]);
            let norm = Norm::new(&moments, [&ones, &ones], 1e-5, Activation::Relu);
            made = Some((norm.forward(isa, &input, residual.as_deref()), norm));
        });
        let (output, norm) = &made.expect("the forward pass ran");
        let backward = seconds(|| match has_residual {
            true => norm.backward_with_residual(isa, [&mut input, &mut grad], output, true),
            false => norm.backward(isa, &input, &mut grad, true),
        });
        [forward, backward]
    });
    let tensors = if has_residual { [4.0, 7.0] } else { [3.0, 5.0] };
    print_traffic(name, input.len(), times, tensors);
}

fn max_pool(isa: Isa, name: &str) {
    let window = Sliding {
        kernel: 3,
        stride: 2,
        padding: 1,
        dilation: 1,
        ceil_mode: false,
        count_padding: false,
    };
    let pool = Pool::sliding([BATCH, 112, 112, 64], [window; 2]);
    let input = values(pool.input());
    let (grad, places) = pool.max(isa, &input);
    let times = best(|| {
        [
            seconds(|| pool.max(isa, &input)),
            seconds(|| pool.max_backward(isa, &grad, &places)),
        ]
    });
    print_traffic(name, input.len(), times, [1.5; 2]);
}

fn main() -> Result<(), UnknownIsa> {
    // As in the binary: freed memory is kept, or its page faults would be timed too.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, -1);
    let isa = Isa::from_env()?;
    let mut arguments = std::env::args()
        .skip(1)
        .filter(|argument| argument != "--bench");
    let [mode, filter] = [(); 2].map(|()| arguments.next().unwrap_or_default());
    println!("{}, {} threads", isa.name(), rayon::current_num_threads());
    // As in the binary, the caller is one of the pool's threads.
    rayon::scope(|_| match mode.as_str() {
        "latency" => convolutions::inference(isa, &filter, 1),
        "infer" => convolutions::inference(isa, &filter, BATCH),
        "fused" => convolutions::training::<f32>(isa, &filter, true),
        "bf16" => convolutions::training::<bf16>(isa, &filter, true),
        "train" | "" => {
            convolutions::training::<f32>(isa, &filter, false);
            passes_over_memory(isa, &filter);
        }
        _ => eprintln!("the modes are train, fused, bf16, infer and latency, not {mode}"),
    });
    Ok(())
}

fn passes_over_memory(isa: Isa, filter: &str) {
    let norms = [
        (112, 64, false),
        (56, 256, true),
        (28, 128, false),
        (14, 1024, true),
    ];
    for (side, channels, has_residual) in norms {
        let fused = if has_residual { "+add+relu" } else { "+relu" };
        let name = format!("norm{fused} {side}px {channels}");
        if name.contains(filter) {
            norm(isa, &name, [BATCH, side, side, channels], has_residual);
        }
    }
    let name = "max pool 3x3/2 112px 64";
    if name.contains(filter) {
        max_pool(isa, name);
    }
}
