//! Convolutions, as a share of the FMA peak that is measured between the rounds.

use flashover_kernels::{Activation, Conv, Element, Epilogue, Input, Isa, cast, peak_flops};

use crate::{best, seconds, shapes, values};

fn name(conv: &Conv) -> String {
    let ([_, side, _, ins], [kernel, _], [stride, _]) = (conv.input, conv.kernel, conv.stride);
    let kind = if conv.groups > 1 { "depthwise" } else { "conv" };
    format!(
        "{kind} {kernel}x{kernel}/{stride} {side}px {ins}>{}",
        conv.out_channels
    )
}

fn distinct(convs: &[Conv]) -> impl Iterator<Item = &Conv> {
    let firsts = convs
        .iter()
        .enumerate()
        .filter(|(index, conv)| !convs[..*index].contains(conv));
    firsts.map(|(_, conv)| conv)
}

/// DenseNet's 1×1 convolutions read the first channels of their block's one buffer.
fn pitch(model: &str, conv: &Conv) -> usize {
    match (model, conv.kernel, conv.input[1]) {
        ("densenet121", [1, 1], side) => (14_336 / side).min(1024),
        _ => conv.input[3],
    }
}

/// Prints a time, its share of the peak, and the rate at which the two activations move.
fn print_pass<E>(conv: &Conv, time: f64, flop_time: f64) {
    let share = 200.0 * conv.macs() as f64 * flop_time / time;
    let values: usize = [conv.input, conv.output()]
        .iter()
        .map(|shape| shape.iter().product::<usize>())
        .sum();
    let rate = (values * size_of::<E>()) as f64 / time * 1e-9;
    print!("{:>9.3} ms {share:>3.0}% {rate:>2.0} GB/s", time * 1e3);
}

/// The three passes at batch 32. If `is_fused`, the input is normalised and the output measured.
pub fn training<E: Element>(isa: Isa, filter: &str, is_fused: bool) {
    for (model, convs) in shapes::models(32) {
        let mut totals = [0.0; 3];
        for conv in distinct(&convs) {
            let name = format!("{model} {}", name(conv));
            if !filter.split(',').any(|part| name.contains(part)) {
                continue;
            }
            let (pitch, [images, height, width, _]) = (pitch(model, conv), conv.input);
            let [input, weight, grad] =
                [[images, height, width, pitch], conv.weight(), conv.output()].map(values);
            let [input, grad] = [input, grad].map(|values| cast::<f32, E>(isa, &values));
            let input = Input::new(&input).pitch(pitch).rounded(E::HALF);
            let grad = Input::new(&grad).rounded(E::HALF);
            let terms = values([1, 1, 1, conv.input[3]]);
            // Nothing normalises the image, or asks for its gradient.
            let is_image = conv.input[3] == 3;
            let input = match is_fused && !is_image {
                true => input.normalized(&terms, &terms, Activation::Relu),
                false => input,
            };
            let forward = || match is_fused {
                true => {
                    conv.forward_with_moments::<E>(isa, input, &weight, Epilogue::default())
                        .0
                }
                false => conv.forward(isa, input, &weight, Epilogue::default()),
            };
            let [flop_time, passes @ ..] = best(|| {
                [
                    peak_flops(isa).recip(),
                    seconds(forward),
                    seconds(|| (!is_image).then(|| conv.input_grad::<E>(isa, grad, &weight))),
                    seconds(|| conv.weight_grad(isa, input, grad)),
                ]
            });
            print!("{name:43}");
            let uses = convs.iter().filter(|other| *other == conv).count();
            for (pass, time) in passes.into_iter().enumerate() {
                totals[pass] += uses as f64 * time * 1e3;
                match pass == 1 && is_image {
                    true => print!("{:25}", ""),
                    false => print_pass::<E>(conv, time, flop_time),
                }
            }
            println!("{:>6.0} GFLOP/s", 1e-9 / flop_time);
        }
        if totals[0] > 0.0 {
            println!("{model}: forward, input gradient and weight gradient take {totals:.0?} ms\n");
        }
    }
}

/// Each model's convolutions in order, so that the weights come from as far away as they would.
pub fn inference(isa: Isa, filter: &str, batch: usize) {
    let models = shapes::models(batch).into_iter();
    for (model, convs) in models.filter(|(model, _)| model.contains(filter)) {
        let prepare = |conv: &Conv| conv.prepare(isa, &values(conv.weight()), None);
        let layers: Vec<_> = convs.iter().map(prepare).collect();
        let longest = convs.iter().map(|conv| conv.input.iter().product()).max();
        let input = values([1, 1, 1, longest.unwrap_or(0)]);
        let (mut least, mut flop_time) = (vec![f64::INFINITY; convs.len()], f64::INFINITY);
        for _ in 0..3 + 30 / batch {
            flop_time = flop_time.min(peak_flops(isa).recip());
            for ((conv, layer), least) in convs.iter().zip(&layers).zip(&mut least) {
                let input = &input[..conv.input.iter().product()];
                *least = least.min(seconds(|| layer.forward::<f32>(input, Epilogue::default())));
            }
        }
        for conv in distinct(&convs) {
            let uses = convs.iter().zip(&least).filter(|(other, _)| *other == conv);
            let times: Vec<_> = uses.map(|(_, time)| *time).collect();
            print!("{:43}", format!("{model} {}", name(conv)));
            print_pass::<f32>(
                conv,
                times.iter().sum::<f64>() / times.len() as f64,
                flop_time,
            );
            println!("{:>4} uses", times.len());
        }
        let total = least.iter().sum::<f64>() * 1e3;
        println!(
            "{model}: {total:.2} ms, with a peak of {:.0} GFLOP/s\n",
            1e-9 / flop_time
        );
    }
}
