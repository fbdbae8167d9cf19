//! The small linear maps of F(4×4, 3×3), on vectors of channels.
//!
//! They evaluate polynomials at 0, ±A, ±B and infinity. Against the usual ±1 and ±2, these points
//! keep the coefficients close to 1, which costs two multiplies and saves rounding error.

use crate::simd::Simd;

const A: f32 = 0.625;
const B: f32 = 1.5;
const AA: f32 = A * A;
const BB: f32 = B * B;

/// For the points 0, ±A and ±B: one over the product of the distances to the other points.
const AT_ZERO: f32 = 1.0 / (AA * BB);
const AT_A: f32 = 1.0 / (2.0 * AA * (AA - BB));
const AT_B: f32 = 1.0 / (2.0 * BB * (BB - AA));

/// A map from `I` values to `O` along one axis.
pub(super) trait Transform<const I: usize, const O: usize> {
    fn line<S: Simd>(simd: S, values: [S::Vector; I]) -> [S::Vector; O];

    /// The map along both axes. `load` takes a row and a column; `store` gets one row at a time.
    #[inline(always)]
    fn square<S: Simd>(
        simd: S,
        load: impl Fn(usize, usize) -> S::Vector,
        mut store: impl FnMut(usize, [S::Vector; O]),
    ) {
        let mut half = [[simd.splat(0.0); I]; O];
        for x in 0..I {
            let mut column = [simd.splat(0.0); I];
            for y in 0..I {
                column[y] = load(y, x);
            }
            let column = Self::line(simd, column);
            for y in 0..O {
                half[y][x] = column[y];
            }
        }
        for y in 0..O {
            store(y, Self::line(simd, half[y]));
        }
    }
}

/// `factor * value + term`
#[inline(always)]
fn fma<S: Simd>(simd: S, factor: f32, value: S::Vector, term: S::Vector) -> S::Vector {
    simd.mul_add(simd.splat(factor), value, term)
}

#[inline(always)]
fn times<S: Simd>(simd: S, factor: f32, value: S::Vector) -> S::Vector {
    simd.mul(simd.splat(factor), value)
}

/// From a tile of the input.
pub(super) struct Input;

impl Transform<6, 6> for Input {
    #[inline(always)]
    fn line<S: Simd>(simd: S, d: [S::Vector; 6]) -> [S::Vector; 6] {
        let (even_a, odd_a) = (fma(simd, -BB, d[2], d[4]), fma(simd, -BB, d[1], d[3]));
        let (even_b, odd_b) = (fma(simd, -AA, d[2], d[4]), fma(simd, -AA, d[1], d[3]));
        [
            fma(simd, AA * BB, d[0], fma(simd, -AA - BB, d[2], d[4])),
            fma(simd, A, odd_a, even_a),
            fma(simd, -A, odd_a, even_a),
            fma(simd, B, odd_b, even_b),
            fma(simd, -B, odd_b, even_b),
            fma(simd, AA * BB, d[1], fma(simd, -AA - BB, d[3], d[5])),
        ]
    }
}

/// From the weights.
pub(super) struct Weight;

impl Transform<3, 6> for Weight {
    #[inline(always)]
    fn line<S: Simd>(simd: S, g: [S::Vector; 3]) -> [S::Vector; 6] {
        let even_a = times(simd, AT_A, fma(simd, AA, g[2], g[0]));
        let even_b = times(simd, AT_B, fma(simd, BB, g[2], g[0]));
        [
            times(simd, AT_ZERO, g[0]),
            fma(simd, A * AT_A, g[1], even_a),
            fma(simd, -A * AT_A, g[1], even_a),
            fma(simd, B * AT_B, g[1], even_b),
            fma(simd, -B * AT_B, g[1], even_b),
            g[2],
        ]
    }
}

/// To the weights' gradient: the transpose of [`Weight`].
pub(super) struct WeightGrad;

impl Transform<6, 3> for WeightGrad {
    #[inline(always)]
    fn line<S: Simd>(simd: S, u: [S::Vector; 6]) -> [S::Vector; 3] {
        let sum_a = times(simd, AT_A, simd.add(u[1], u[2]));
        let sum_b = times(simd, AT_B, simd.add(u[3], u[4]));
        let (gap_a, gap_b) = (simd.sub(u[1], u[2]), simd.sub(u[3], u[4]));
        [
            fma(simd, AT_ZERO, u[0], simd.add(sum_a, sum_b)),
            fma(simd, A * AT_A, gap_a, times(simd, B * AT_B, gap_b)),
            fma(simd, AA, sum_a, fma(simd, BB, sum_b, u[5])),
        ]
    }
}

/// To a tile of the output.
pub(super) struct Output;

impl Transform<6, 4> for Output {
    #[inline(always)]
    fn line<S: Simd>(simd: S, m: [S::Vector; 6]) -> [S::Vector; 4] {
        let (sum_a, gap_a) = (simd.add(m[1], m[2]), simd.sub(m[1], m[2]));
        let (sum_b, gap_b) = (simd.add(m[3], m[4]), simd.sub(m[3], m[4]));
        [
            simd.add(m[0], simd.add(sum_a, sum_b)),
            fma(simd, A, gap_a, times(simd, B, gap_b)),
            fma(simd, AA, sum_a, times(simd, BB, sum_b)),
            fma(simd, A * AA, gap_a, fma(simd, B * BB, gap_b, m[5])),
        ]
    }
}

/// From a tile of the output's gradient: the transpose of [`Output`].
pub(super) struct OutputGrad;

impl Transform<4, 6> for OutputGrad {
    #[inline(always)]
    fn line<S: Simd>(simd: S, y: [S::Vector; 4]) -> [S::Vector; 6] {
        let (even_a, odd_a) = (fma(simd, AA, y[2], y[0]), fma(simd, AA, y[3], y[1]));
        let (even_b, odd_b) = (fma(simd, BB, y[2], y[0]), fma(simd, BB, y[3], y[1]));
        [
            y[0],
            fma(simd, A, odd_a, even_a),
            fma(simd, -A, odd_a, even_a),
            fma(simd, B, odd_b, even_b),
            fma(simd, -B, odd_b, even_b),
            y[3],
        ]
    }
}
