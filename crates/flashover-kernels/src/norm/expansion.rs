//! A 1×1 convolution that expands the channels, and its batch norm, without the tensor between them.
//!
//! The output is linear in the narrow input. So its moments follow from the input's mean and
//! covariance, and the norm can be folded into the convolution while training too. Likewise the
//! norm's [`MomentGrad`] becomes a small matrix to multiply the input by. The expanded tensor is not
//! kept, and its gradient is never written.

use super::{MomentGrad, Moments, Norm, NormGrads};
use crate::math::clamp;
use crate::{Activation, Conv, Element, Epilogue, Half, Input, Isa, channel_sums};

/// A channel-expanding 1×1 convolution with its norm, for one batch. Matrices are `[in, out]`.
#[derive(Clone, Debug)]
pub struct Expansion {
    conv: Conv,
    rounding: Option<Half>,
    /// As the products see it.
    weight: Vec<f32>,
    input_mean: Vec<f32>,
    /// The sums of the products of the centred input and the centred output.
    cross_covariance: Vec<f32>,
}

/// All the gradients but the residual's.
#[derive(Debug)]
pub struct ExpansionGrads<E> {
    /// Present if it was asked for.
    pub input: Option<Vec<E>>,
    /// Of the convolution's weights.
    pub weight: Vec<f32>,
    /// Of the norm's parameters.
    pub norm: NormGrads,
}

/// The product of a matrix of so many rows and an `[ins, outs]` one.
fn product(rows: usize, [ins, outs]: [usize; 2]) -> Conv {
    Conv::new([rows, 1, 1, ins], outs, 1)
}

impl Expansion {
    /// Whether `conv` is 1×1, and the passes that this saves cost more than its extra products,
    /// which grow with the square of the input's channels.
    pub fn pays(conv: &Conv) -> bool {
        let ([images, height, width, ins], outs) = (conv.input, conv.out_channels);
        *conv == Conv::new(conv.input, outs, 1)
            && ins <= 128
            && outs >= 4 * ins
            && images * height * width >= 2 * outs
    }

    /// With the moments that the output of `conv`, which is 1×1, would have.
    pub fn measure<E: Element>(
        isa: Isa,
        conv: Conv,
        (input, weight): (&[E], &[f32]),
        rounding: Option<Half>,
    ) -> (Self, Moments) {
        let size @ [ins, outs] = [conv.input[3], conv.out_channels];
        assert_eq!(conv, Conv::new(conv.input, outs, 1));
        let pixels = (input.len() / ins) as f64;
        let weight = rounding.map_or_else(|| weight.to_vec(), |half| half.rounded(isa, weight));
        let mean_of = |sum: f32| (f64::from(sum) / pixels) as f32;
        let input_mean: Vec<_> = (channel_sums(isa, input, ins).into_iter().map(mean_of)).collect();
        let (ones, shift) = (vec![1.0; ins], negated(&input_mean));
        let centred = Input::new(input).normalized(&ones, &shift, Activation::Identity);
        let covariance = Conv::new(conv.input, ins, 1).weight_grad(isa, centred, centred);
        let cross_covariance: Vec<f32> =
            product(ins, size).forward(isa, &covariance, &weight, Epilogue::default());
        let mean = column_sums(&weight, outs, |row, _| input_mean[row]);
        let squares = column_sums(&weight, outs, |row, column| {
            cross_covariance[row * outs + column]
        });
        let variance = squares
            .iter()
            .map(|&sum| clamp(mean_of(sum), 0.0, f32::INFINITY));
        let moments = Moments {
            mean,
            variance: variance.collect(),
        };
        let expansion = Self {
            conv,
            rounding,
            weight,
            input_mean,
            cross_covariance,
        };
        (expansion, moments)
    }

    /// The output of `norm`, which was made from the moments that came with this.
    pub fn forward<E: Element>(
        &self,
        isa: Isa,
        input: Input,
        norm: &Norm,
        residual: Option<&[E]>,
    ) -> Vec<E> {
        let input = input.rounded(self.rounding);
        (self.conv).forward(isa, input, &self.weight, norm.epilogue(residual))
    }

    /// `grad` is that of the norm's output before the activation, and `sums` its channels' sums.
    ///
    /// With `input_grad` the input's gradient is worked out too, plus the tensor in it, if any.
    pub fn backward<E: Element>(
        &self,
        isa: Isa,
        input: Input,
        norm: &Norm,
        (grad, sums): (&[E], Vec<f32>),
        input_grad: Option<Option<&[E]>>,
    ) -> ExpansionGrads<E> {
        let outs = self.conv.out_channels;
        let (pixels, grad) = (grad.len() / outs, Input::new(grad).rounded(self.rounding));
        let mut weight = (self.conv).weight_grad(isa, input.rounded(self.rounding), grad);
        for (row, mean) in weight.chunks_mut(outs).zip(&self.input_mean) {
            row.iter_mut()
                .zip(&sums)
                .for_each(|(it, sum)| *it -= mean * sum);
        }
        let dots = column_sums(&self.weight, outs, |row, column| {
            weight[row * outs + column]
        });
        let grads = NormGrads {
            weight: by_column(&dots, &norm.inverse_std),
            bias: sums,
        };
        let mut moment_grad = MomentGrad::new(outs);
        moment_grad.add(norm, &grads, pixels);
        for (row, cross_covariance) in weight
            .chunks_mut(outs)
            .zip(self.cross_covariance.chunks(outs))
        {
            for c in 0..outs {
                row[c] = row[c] * norm.scale[c] - cross_covariance[c] * moment_grad.slope[c];
            }
        }
        let input = input_grad.map(|other| {
            let mut sum = self.through_moments(isa, input, &moment_grad, other);
            let scaled = by_column(&self.weight, &norm.scale);
            self.conv.add_input_grad(isa, grad, &scaled, &mut sum);
            sum
        });
        ExpansionGrads {
            input,
            weight,
            norm: grads,
        }
    }

    /// `other`, plus the output's `moment_grad` taken back through the convolution.
    fn through_moments<E: Element>(
        &self,
        isa: Isa,
        input: Input,
        moment_grad: &MomentGrad,
        other: Option<&[E]>,
    ) -> Vec<E> {
        let size @ [ins, outs] = [self.conv.input[3], self.conv.out_channels];
        let sloped = by_column(&self.weight, &negated(&moment_grad.slope));
        let matrix: Vec<f32> = product(ins, size).input_grad(isa, &sloped, &self.weight);
        let at_mean = column_sums(&matrix, ins, |row, _| self.input_mean[row]);
        let level = |(row, at_mean): (&[f32], f32)| {
            let terms = row.iter().zip(&moment_grad.level);
            let level: f64 = terms.map(|(&a, &b)| f64::from(a) * f64::from(b)).sum();
            -level as f32 - at_mean
        };
        let bias: Vec<_> = self.weight.chunks(outs).zip(at_mean).map(level).collect();
        let epilogue = Epilogue {
            bias: Some(&bias),
            residual: other,
            ..Epilogue::default()
        };
        Conv::new(self.conv.input, ins, 1).forward(isa, input, &matrix, epilogue)
    }
}

fn negated(values: &[f32]) -> Vec<f32> {
    values.iter().map(|value| -value).collect()
}

/// `matrix` with each column times its factor.
fn by_column(matrix: &[f32], factors: &[f32]) -> Vec<f32> {
    let mut scaled = matrix.to_vec();
    for row in scaled.chunks_mut(factors.len()) {
        row.iter_mut()
            .zip(factors)
            .for_each(|(it, factor)| *it *= factor);
    }
    scaled
}

/// The sum down each column of `matrix`, with each value times the factor for its row and column.
fn column_sums(matrix: &[f32], columns: usize, factor: impl Fn(usize, usize) -> f32) -> Vec<f32> {
    let mut sums = vec![0.0; columns];
    for (row, values) in matrix.chunks(columns).enumerate() {
        for (column, (sum, &value)) in sums.iter_mut().zip(values).enumerate() {
            *sum += f64::from(value) * f64::from(factor(row, column));
        }
    }
    sums.into_iter().map(|sum| sum as f32).collect()
}
