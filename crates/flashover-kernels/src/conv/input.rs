//! A convolution's operand, and the work that is to be done on it first.

use crate::{Activation, Element, Half, Values};

/// The activations, or their gradient, as a convolution is to see them. Padding stays zero.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    pub(super) values: Values<'a>,
    pub(super) pitch: Option<usize>,
    /// Scale and shift.
    pub(super) terms: Option<[&'a [f32]; 2]>,
    /// The least and the most value after those.
    pub(super) bounds: [f32; 2],
    pub(super) rounding: Option<Half>,
}

impl<'a> Input<'a> {
    /// `[N, H, W, C]`, as it is.
    pub fn new<E: Element>(values: &'a [E]) -> Self {
        Self::of(E::tagged(values))
    }

    /// What [`Half::pack`] returned.
    pub fn packed(half: Half, bits: &'a [u16]) -> Self {
        Self::of(Values::Packed(half, bits))
    }

    fn of(values: Values<'a>) -> Self {
        Self {
            values,
            pitch: None,
            terms: None,
            bounds: [f32::NEG_INFINITY, f32::INFINITY],
            rounding: None,
        }
    }

    /// The first channels of a wider tensor, with `pitch` values from pixel to pixel.
    pub fn pitch(self, pitch: usize) -> Self {
        Self {
            pitch: Some(pitch),
            ..self
        }
    }

    /// `activation(value * scale + shift)`, with a scale and a shift for each channel. The
    /// activation must be [known by its output](Activation::is_known_by_output).
    pub fn normalized(self, scale: &'a [f32], shift: &'a [f32], activation: Activation) -> Self {
        Self {
            terms: Some([scale, shift]),
            bounds: activation.bounds().expect("the activation only clamps"),
            ..self
        }
    }

    /// Rounds the values, last of all, and the weights that they are multiplied with.
    ///
    /// Winograd and depthwise convolutions multiply in f32, so they do not round a norm of bf16.
    pub fn rounded(self, rounding: Option<Half>) -> Self {
        Self { rounding, ..self }
    }
}

impl<'a, E: Element> From<&'a [E]> for Input<'a> {
    fn from(values: &'a [E]) -> Self {
        Self::new(values)
    }
}

impl<'a, E: Element> From<&'a Vec<E>> for Input<'a> {
    fn from(values: &'a Vec<E>) -> Self {
        Self::new(values)
    }
}
