//! Each operation's shape rule, with the reason where operands do not fit.

use burn::tensor::Shape;

use super::op::{BIAS, INPUT, Op, WEIGHT};

macro_rules! require {
    ($fits:expr, $($cause:tt)*) => {
        let fits: bool = $fits;
        if !fits {
            return Err(format!($($cause)*));
        }
    };
}

/// Whether `small` is `large` once it is repeated along its missing first axes and those of
/// length 1.
pub(crate) fn broadcasts(small: &[usize], large: &[usize]) -> bool {
    let mut pairs = small.iter().rev().zip(large.iter().rev());
    small.len() <= large.len() && pairs.all(|(small, large)| *small == 1 || small == large)
}

/// `shape` with axes of length 1 before it, up to `rank`.
pub(crate) fn with_rank(shape: &[usize], rank: usize) -> Shape {
    let ones = std::iter::repeat_n(1, rank - shape.len());
    ones.chain(shape.iter().copied()).collect()
}

/// The values before `axis`, along it, and after it.
pub(crate) fn around(shape: &[usize], axis: usize) -> [usize; 3] {
    let [outer, inner] = [&shape[..axis], &shape[axis + 1..]].map(|it| it.iter().product());
    [outer, shape[axis], inner]
}

fn images(shape: &[usize], layer: &str) -> Result<[usize; 4], String> {
    (shape.try_into()).map_err(|_| format!("{layer} cannot take {shape:?} as [N, H, W, C]"))
}

fn with_len(shape: &[usize], axis: usize, len: usize) -> Shape {
    let mut shape: Shape = shape.iter().copied().collect();
    shape[axis] = len;
    shape
}

/// The shape of the output of `op`, which a trace has recorded.
pub(crate) fn output(op: &Op, operands: &[Option<&[usize]>]) -> Result<Shape, String> {
    let operand = |place: usize| operands.get(place).copied().flatten();
    let [input, second] = [INPUT, WEIGHT].map(|place| operand(place).unwrap_or_default());
    let (same, last) = (|| input.iter().copied().collect(), input.len() - 1);
    let has_axis = |axis: usize| {
        require!(axis <= last, "{input:?} has no axis {axis}");
        Ok(())
    };
    Ok(match op {
        Op::Conv(conv) => {
            let weight @ [height, width, ins, _] = images(second, "a convolution")?;
            let shape = images(input, "a convolution")?;
            let output = conv.window.geometry(shape, weight).output();
            let channels = ins * conv.window.groups;
            require!(
                shape[3] == channels && !output[1..3].contains(&0),
                "a {height}×{width} convolution of {channels} channels cannot take {shape:?} as [N, H, W, C]"
            );
            output.into()
        }
        Op::ConvTranspose { window, size } => {
            let [_, _, outs, ins] = images(second, "a transposed convolution")?;
            let shape = images(input, "a transposed convolution")?;
            require!(
                shape[3] == ins && !size.contains(&0),
                "a transposed convolution of {ins} channels cannot take {shape:?} as [N, H, W, C]"
            );
            [shape[0], size[0], size[1], outs * window.groups].into()
        }
        Op::Linear(_) => {
            let &[ins, outs] = second else {
                return Err(format!("a linear layer's weight cannot be {second:?}"));
            };
            require!(
                input[last] == ins,
                "a linear layer of {ins} inputs cannot take {input:?}"
            );
            if let Some(bias) = operand(BIAS) {
                require!(
                    bias == [outs],
                    "a linear layer of {outs} outputs cannot have {} biases",
                    bias.iter().product::<usize>()
                );
            }
            with_len(input, last, outs)
        }
        Op::BatchNorm(_) | Op::GroupNorm { .. } => {
            let kind = match op {
                Op::BatchNorm(_) => "batch",
                _ => "group",
            };
            require!(
                input.len() == 4 && input[3] == second[0],
                "a {kind} norm of {} channels cannot take {input:?} as [N, H, W, C]",
                second[0]
            );
            same()
        }
        Op::LayerNorm { .. } => {
            require!(
                input[last] == second[0],
                "a layer norm of {} channels cannot take {input:?}",
                second[0]
            );
            same()
        }
        Op::Activate(_) | Op::Tanh | Op::Cast(_) => same(),
        Op::Add => {
            require!(
                broadcasts(second, input),
                "{second:?} cannot be added to {input:?}"
            );
            same()
        }
        Op::Multiply => {
            require!(
                broadcasts(second, input),
                "{input:?} cannot be multiplied by {second:?}"
            );
            same()
        }
        Op::Pool(pool) => {
            let output = pool.windows.on(images(input, "a pool")?).output();
            require!(
                !output[1..3].contains(&0) && !input[1..3].contains(&0),
                "a pool's window does not fit into {input:?}"
            );
            output.into()
        }
        Op::Resize { size, .. } => {
            let [count, height, width, channels] = images(input, "a resize")?;
            require!(
                height * width > 0 && !size.contains(&0),
                "{input:?} cannot be resized to {size:?}"
            );
            [count, size[0], size[1], channels].into()
        }
        Op::Attention(attention) => {
            let [heads, len] = attention.check(input)?;
            require!(
                operand(WEIGHT).is_none_or(|scales| scales == [heads]),
                "{heads} heads cannot have {second:?} scales"
            );
            if let Some(bias) = operand(BIAS) {
                let expected = [heads, len, len];
                require!(
                    bias == expected,
                    "an attention's bias is {expected:?}, not {bias:?}"
                );
            }
            with_len(input, last, input[last] / 3)
        }
        Op::Embed => input.iter().copied().chain([second[1]]).collect(),
        Op::Concat { axis } => {
            has_axis(*axis)?;
            let parts: Vec<_> = operands.iter().flatten().collect();
            let rest =
                |part: &[usize]| (part.len() == input.len()).then(|| with_len(part, *axis, 0));
            require!(
                parts.iter().all(|part| rest(part) == rest(input)),
                "{parts:?} cannot be joined along axis {axis}"
            );
            with_len(input, *axis, parts.iter().map(|part| part[*axis]).sum())
        }
        Op::Slice { axis, range } => {
            has_axis(*axis)?;
            require!(
                !range.is_empty() && range.end <= input[*axis],
                "{input:?} has no {range:?} along axis {axis}"
            );
            with_len(input, *axis, range.len())
        }
        Op::Pad { axis, zeros } => {
            has_axis(*axis)?;
            with_len(input, *axis, zeros[0] + input[*axis] + zeros[1])
        }
        Op::Reshape(shape) => {
            require!(
                !shape.is_empty() && shape.num_elements() == input.iter().product::<usize>(),
                "{input:?} cannot be reshaped to {:?}",
                shape.as_slice()
            );
            shape.clone()
        }
        Op::Permute(axes) => {
            require!(
                axes.len() == input.len() && (0..=last).all(|axis| axes.contains(&axis)),
                "{axes:?} is no order of the axes of {input:?}"
            );
            axes.iter().map(|&axis| input[axis]).collect()
        }
        Op::RepeatBatch(count) => with_len(input, 0, *count),
        Op::ShuffleChannels { groups } => {
            require!(
                *groups > 0 && input[last].is_multiple_of(*groups),
                "the channels of {input:?} are not {groups} groups"
            );
            same()
        }
        Op::CrossEntropy => {
            match second {
                [count] => {
                    let rows = input[0];
                    require!(
                        rows == *count,
                        "cross_entropy got {rows} rows of logits and {count} labels"
                    );
                }
                _ => {
                    require!(
                        input == second,
                        "soft_cross_entropy got {input:?} logits and {second:?} targets"
                    );
                }
            }
            [1].into()
        }
        Op::Leaf(_) | Op::Append { .. } => unreachable!("{op:?} comes with its shape"),
    })
}

/// The order of axes that undoes `axes`.
pub(crate) fn inverse(axes: &[usize]) -> Vec<usize> {
    let mut back = vec![0; axes.len()];
    (0..)
        .zip(axes)
        .for_each(|(place, &axis)| back[axis] = place);
    back
}
