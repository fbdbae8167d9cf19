//! Weights in the layout of a forward pass, for one call or for many.

use std::fmt;

use super::classes::Class;
use super::filter::{Filter, Weights};
use super::{Algorithm, Conv, Input, Source, depthwise, direct, groups, volume, winograd};
use crate::memory::{Scratch, filled_by};
use crate::sink::Sink;
use crate::tally::Tally;
use crate::{Element, Epilogue, Half, Isa};

/// A convolution with a copy of its weights, packed or transformed once for many forward passes.
pub struct Prepared {
    isa: Isa,
    conv: Conv,
    rounding: Option<Half>,
    layout: Layout,
}

enum Layout {
    Direct(Box<(Class, Filter)>),
    Depthwise(Vec<f32>),
    Winograd(Scratch),
}

impl Prepared {
    pub(super) fn new(
        isa: Isa,
        algorithm: Algorithm,
        weights: Weights,
        allocate: fn(usize) -> Scratch,
    ) -> Self {
        let Weights {
            conv,
            values,
            rounding,
            ..
        } = weights;
        if let Some(merged) = conv.merged(algorithm, isa) {
            let values = &groups::merge_weights(conv, &merged, values);
            let weights = Weights {
                conv: &merged,
                values,
                ..weights
            };
            return Self {
                conv: *conv,
                ..Self::new(isa, algorithm, weights, allocate)
            };
        }
        let layout = match algorithm {
            Algorithm::Direct => {
                let class = Class::of_output(conv);
                let filter = Filter::pack(isa, &class, weights, allocate);
                Layout::Direct(Box::new((class, filter)))
            }
            Algorithm::Depthwise => Layout::Depthwise(weights.rounded(isa).into_owned()),
            Algorithm::Winograd => Layout::Winograd(winograd::transformed(isa, weights, allocate)),
        };
        Self {
            isa,
            conv: *conv,
            rounding,
            layout,
        }
    }

    /// Whether [`Conv::prepare`] made it from these.
    pub fn fits(&self, isa: Isa, conv: &Conv, rounding: Option<Half>) -> bool {
        self.isa.name() == isa.name() && self.conv == *conv && self.rounding == rounding
    }

    /// The output, with `epilogue` applied. The input is rounded as the weights were.
    pub fn forward<'a, E: Element>(
        &self,
        input: impl Into<Input<'a>>,
        epilogue: Epilogue<E>,
    ) -> Vec<E> {
        self.run(input.into(), epilogue, None)
    }

    pub(super) fn run<E: Element>(
        &self,
        input: Input,
        epilogue: Epilogue<E>,
        tally: Option<&Tally>,
    ) -> Vec<E> {
        let conv = &self.conv;
        for terms in [epilogue.scale, epilogue.bias].into_iter().flatten() {
            assert_eq!(terms.len(), conv.out_channels);
        }
        if let Some(residual) = epilogue.residual {
            conv.expect(residual, conv.output());
        }
        // SAFETY: the sink and its epilogue have the output's shape, and all of it is written.
        unsafe {
            filled_by(volume(conv.output()), |out| {
                self.write(input, Sink::new(out, epilogue, tally))
            })
        }
    }

    /// # Safety
    /// `sink` has the output's shape.
    unsafe fn write(&self, input: Input, sink: Sink) {
        let Self { isa, ref conv, .. } = *self;
        let source = |algorithm| Source::new(input.rounded(self.rounding), conv.input, algorithm);
        match &self.layout {
            // SAFETY: the class is that of the whole output, and the filter was packed for it.
            Layout::Direct(both) => unsafe {
                direct::multiply(isa, &both.0, &source(Algorithm::Direct), &both.1, sink);
            },
            // SAFETY: the sink has the output's shape, and only a depthwise one has this layout.
            Layout::Depthwise(weight) => unsafe {
                depthwise::forward(isa, conv, &source(Algorithm::Depthwise), weight, sink);
            },
            // SAFETY: the sink has the output's shape.
            Layout::Winograd(weights) => unsafe {
                winograd::forward(isa, conv, &source(Algorithm::Winograd), weights, sink);
            },
        }
    }
}

impl fmt::Debug for Prepared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prepared")
            .field("conv", &self.conv)
            .finish_non_exhaustive()
    }
}
