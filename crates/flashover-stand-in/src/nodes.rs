//! The libraries' nodes, as `node.rs` describes them.

use std::array;
use std::collections::HashMap;

use flashover_cuda::backend::{ALIGNMENT, Address};
use flashover_cuda::node::{Attention, Conv, Epilogue, LayerNorm, Node, Product, Type, Work};
use flashover_kernels::{self as kernels, AttentionInput, Isa};
use half::{bf16, f16};

use crate::memory::Memory;

type Operands = HashMap<&'static str, Vec<f32>>;

pub fn run(memory: &Memory, node: &Node, addresses: &[Address], is_wrong: bool) {
    let operands = node.operands();
    assert_eq!(operands.len(), addresses.len());
    assert!(
        addresses
            .iter()
            .all(|it| it.is_multiple_of(ALIGNMENT as u64))
    );
    let all = || operands.iter().zip(addresses);
    // A library may write its outputs before it has read its inputs.
    for (operand, &address) in all().filter(|it| it.0.is_written) {
        memory.write(address, &vec![0xff; operand.len * operand.dtype.size()]);
    }
    let read = all()
        .filter(|it| !it.0.is_written)
        .map(|(operand, &address)| {
            let mut bytes = vec![0; operand.len * operand.dtype.size()];
            memory.read(address, &mut bytes);
            (operand.name, decode(operand.dtype, &bytes))
        });
    let mut written = compute(node.work, &read.collect());
    if is_wrong {
        written[0].reverse();
    }
    for ((operand, &address), values) in all().filter(|it| it.0.is_written).zip(written) {
        assert_eq!(values.len(), operand.len, "{}", operand.name);
        memory.write(address, &encode(operand.dtype, &values));
    }
}

fn decode(dtype: Type, bytes: &[u8]) -> Vec<f32> {
    let halves = bytes.as_chunks().0.iter();
    match dtype {
        Type::F16 => halves.map(|&it| f16::from_ne_bytes(it).to_f32()).collect(),
        Type::BF16 => halves.map(|&it| bf16::from_ne_bytes(it).to_f32()).collect(),
        _ => Vec::from_iter(bytes.as_chunks().0.iter().map(|&it| f32::from_ne_bytes(it))),
    }
}

fn encode(dtype: Type, values: &[f32]) -> Vec<u8> {
    let each = values.iter().copied();
    match dtype {
        Type::F16 => each
            .flat_map(|it| f16::from_f32(it).to_ne_bytes())
            .collect(),
        Type::BF16 => each
            .flat_map(|it| bf16::from_f32(it).to_ne_bytes())
            .collect(),
        _ => bytemuck::cast_slice(values).to_vec(),
    }
}

fn compute(work: Work, read: &Operands) -> Vec<Vec<f32>> {
    let isa = Isa::active();
    let weight = |conv: &Conv| transpose(&read["filters"], conv.output[3]);
    match work {
        Work::Conv { conv, epilogue, .. } => {
            let nothing = kernels::Epilogue::default();
            let output = on_cpu(&conv).forward(isa, &input(read)[..], &weight(&conv), nothing);
            finish(output, conv.output[3], epilogue, read)
        }
        Work::ConvInputGrad(conv) => {
            vec![on_cpu(&conv).input_grad(isa, &read["grad"][..], &weight(&conv))]
        }
        Work::ConvFilterGrad { conv, .. } => {
            let grad = on_cpu(&conv).weight_grad(isa, &input(read)[..], &read["grad"][..]);
            vec![transpose(&grad, grad.len() / conv.output[3])]
        }
        Work::Product(product) => vec![multiply(product, read)],
        Work::LayerNorm(norm) => layer_norm(norm, read).into(),
        Work::LayerNormGrad(norm) => layer_norm_grad(norm, read).into(),
        Work::Attention(shape) | Work::AttentionGrad(shape) => attend(shape, read),
    }
}

fn on_cpu(conv: &Conv) -> kernels::Conv {
    let on_cpu = kernels::Conv {
        input: conv.input,
        out_channels: conv.output[3],
        kernel: conv.kernel,
        stride: conv.stride,
        padding: conv.padding,
        dilation: conv.dilation,
        groups: conv.groups,
    };
    assert_eq!(on_cpu.output(), conv.output);
    on_cpu
}

fn transpose(matrix: &[f32], rows: usize) -> Vec<f32> {
    let columns = matrix.len() / rows;
    let column = |first: usize| matrix[first..].iter().step_by(columns).copied();
    (0..columns).flat_map(column).collect()
}

fn relu(value: f32) -> f32 {
    if value < 0.0 { 0.0 } else { value }
}

/// A convolution's, after any norm.
fn input(read: &Operands) -> Vec<f32> {
    let Some(scale) = read.get("scale") else {
        return read["input"].clone();
    };
    let pairs = read["input"]
        .iter()
        .zip(scale.iter().zip(&read["shift"]).cycle());
    pairs.map(|(x, (a, b))| relu(x.mul_add(*a, *b))).collect()
}

fn finish(
    mut output: Vec<f32>,
    channels: usize,
    epilogue: Epilogue,
    read: &Operands,
) -> Vec<Vec<f32>> {
    match epilogue {
        Epilogue::None => vec![output],
        Epilogue::Statistics => {
            let sums = |power| {
                let terms = |first: usize| output[first..].iter().step_by(channels);
                let sum = |first| {
                    terms(first)
                        .map(|&it| f64::from(it).powi(power))
                        .sum::<f64>()
                };
                (0..channels).map(|first| sum(first) as f32).collect()
            };
            let [sums, squares] = [1, 2].map(sums);
            vec![output, sums, squares]
        }
        Epilogue::Bias { relu: clips, .. } => {
            let (bias, residual) = (&read["bias"], read.get("residual"));
            for (at, value) in output.iter_mut().enumerate() {
                let sum = *value + bias[at % channels] + residual.map_or(0.0, |it| it[at]);
                *value = if clips { relu(sum) } else { sum };
            }
            vec![output]
        }
    }
}

fn multiply(product: Product, read: &Operands) -> Vec<f32> {
    let Product {
        rows,
        depth,
        columns,
        ..
    } = product;
    let upright = |matrix: &[f32], side: usize, stored_rows| match product.transposed[side] {
        true => transpose(matrix, stored_rows),
        false => matrix.to_vec(),
    };
    let pairs = (read["left"].chunks(rows * depth)).zip(read["right"].chunks(depth * columns));
    let mut output = Vec::new();
    for (left, right) in pairs {
        let (left, right) = (upright(left, 0, depth), upright(right, 1, columns));
        for factors in left.chunks(depth) {
            let mut row = (read.get("bias").cloned()).unwrap_or_else(|| vec![0.0; columns]);
            for (factor, terms) in factors.iter().zip(right.chunks(columns)) {
                (row.iter_mut().zip(terms)).for_each(|(sum, term)| *sum += factor * term);
            }
            output.extend(row);
        }
    }
    output
}

fn mean(values: impl ExactSizeIterator<Item = f32>) -> f32 {
    let len = values.len();
    values.sum::<f32>() / len as f32
}

fn layer_norm(norm: LayerNorm, read: &Operands) -> [Vec<f32>; 3] {
    let [mut output, mut means, mut inverses] = array::from_fn(|_| Vec::new());
    for row in read["input"].chunks(norm.channels) {
        let centre = mean(row.iter().copied());
        let variance = mean(row.iter().map(|it| (it - centre).powi(2)));
        let inverse = (variance + f32::from_bits(norm.epsilon)).sqrt().recip();
        let values = row.iter().zip(read["weight"].iter().zip(&read["bias"]));
        output.extend(values.map(|(x, (weight, bias))| (x - centre) * inverse * weight + bias));
        means.push(centre);
        inverses.push(inverse);
    }
    [output, means, inverses]
}

fn layer_norm_grad(norm: LayerNorm, read: &Operands) -> [Vec<f32>; 3] {
    let (weight, channels) = (&read["weight"], 0..norm.channels);
    let [mut of_input, mut of_weight, mut of_bias] =
        [0, 1, 1].map(|it| vec![0.0; it * norm.channels]);
    let rows = (read["input"].chunks(norm.channels)).zip(read["grad"].chunks(norm.channels));
    for ((row, grad), (centre, inverse)) in rows.zip(read["mean"].iter().zip(&read["inverse_std"]))
    {
        let (standard, scaled) = (
            |at: usize| (row[at] - centre) * inverse,
            |at: usize| grad[at] * weight[at],
        );
        let level = mean(channels.clone().map(scaled));
        let slope = mean(channels.clone().map(|at| scaled(at) * standard(at)));
        for at in channels.clone() {
            of_input.push((scaled(at) - level - standard(at) * slope) * inverse);
            of_weight[at] += grad[at] * standard(at);
            of_bias[at] += grad[at];
        }
    }
    [of_input, of_weight, of_bias]
}

fn attend(shape: Attention, read: &Operands) -> Vec<Vec<f32>> {
    let attention = kernels::Attention {
        heads: shape.heads,
        head_len: shape.head_len,
        tokens: (0..shape.tokens).collect(),
        window_len: shape.tokens,
        regions: None,
        cosine: false,
        causal: shape.causal,
    };
    let input = AttentionInput {
        qkv: &read["qkv"],
        scales: &vec![f32::from_bits(shape.scale); shape.heads],
        bias: None,
    };
    let output = attention.forward(Isa::active(), input);
    // Only the library reads its `log_sums`. Marks show as well that they come back unharmed.
    let marks = Vec::from_iter((0..output.len() / shape.head_len).map(|at| at as f32));
    let Some(grad) = read.get("grad") else {
        return vec![output, marks];
    };
    assert_eq!(read["log_sums"], marks);
    let is_far = |(a, b): (&f32, &f32)| (a - b).abs() > 0.01 * (1.0 + a.abs());
    if output.iter().zip(&read["output"]).any(is_far) {
        return vec![vec![f32::NAN; input.qkv.len()]];
    }
    vec![attention.backward(Isa::active(), input, grad).qkv]
}
