//! The types that activations and their gradients are stored in. Arithmetic is always in f32.

use ::half::bf16;
use ::half::slice::HalfFloatSliceExt;

use crate::channels::Period;
use crate::{Half, Isa};

mod sealed {
    pub trait Sealed {}

    impl Sealed for f32 {}
    impl Sealed for super::bf16 {}
}

/// `f32` or `bf16`.
///
/// The kernels read and write memory as [`Element::HALF`] says, so no other type may implement it:
///
/// ```compile_fail,E0277
/// use flashover_kernels::{Element, Half, Values};
///
/// #[derive(Clone, Copy, Default)]
/// struct Byte(u8);
///
/// impl Element for Byte {
///     const HALF: Option<Half> = None;
///     fn of(value: f32) -> Self { Self(value as u8) }
///     fn get(self) -> f32 { self.0.into() }
///     fn tagged(_: &[Self]) -> Values<'_> { Values::Floats(&[]) }
/// }
/// ```
///
/// Any crate can use it as a bound:
///
/// ```
/// use flashover_kernels::{Element, bf16};
///
/// fn rounded<E: Element>(value: f32) -> f32 {
///     E::of(value).get()
/// }
/// assert_eq!(rounded::<bf16>(257.0), 256.0);
/// ```
pub trait Element: sealed::Sealed + Copy + Default + Send + Sync + 'static {
    /// Its format, unless it is `f32`.
    const HALF: Option<Half>;

    /// The nearest to `value`.
    fn of(value: f32) -> Self;

    /// Its value.
    fn get(self) -> f32;

    /// `values`, with their type as a tag.
    fn tagged(values: &[Self]) -> Values<'_>;
}

/// Evaluates `$body` with `$type` as `bf16` if `$is_narrow`, and else as `f32`.
#[macro_export]
macro_rules! with_type {
    ($is_narrow:expr, |$type:ident| $body:expr) => {
        if $is_narrow {
            type $type = $crate::bf16;
            $body
        } else {
            type $type = f32;
            $body
        }
    };
}

/// Each of `values` in another type.
pub fn cast<A: Element, B: Element>(isa: Isa, values: &[A]) -> Vec<B> {
    // SAFETY: the loop covers `out`.
    unsafe {
        Period::new(1, values.len()).map(
            isa,
            values.len(),
            #[inline(always)]
            |_, start, out| {
                for (out, value) in out.iter_mut().zip(&values[start..]) {
                    out.write(B::of(value.get()));
                }
            },
        )
    }
}

/// A slice whose type is known only at run time.
#[derive(Clone, Copy, Debug)]
pub enum Values<'a> {
    /// Whole floats.
    Floats(&'a [f32]),
    /// The bits of 16-bit floats.
    Packed(Half, &'a [u16]),
}

impl Values<'_> {
    pub(crate) fn len(self) -> usize {
        match self {
            Self::Floats(values) => values.len(),
            Self::Packed(_, bits) => bits.len(),
        }
    }

    #[inline(always)]
    pub(crate) fn as_ptr(self) -> *const () {
        match self {
            Self::Floats(values) => values.as_ptr().cast(),
            Self::Packed(_, bits) => bits.as_ptr().cast(),
        }
    }

    #[inline(always)]
    pub(crate) fn half(self) -> Option<Half> {
        match self {
            Self::Floats(_) => None,
            Self::Packed(half, _) => Some(half),
        }
    }
}

impl Element for f32 {
    const HALF: Option<Half> = None;

    #[inline(always)]
    fn of(value: f32) -> Self {
        value
    }

    #[inline(always)]
    fn get(self) -> f32 {
        self
    }

    fn tagged(values: &[Self]) -> Values<'_> {
        Values::Floats(values)
    }
}

impl Element for bf16 {
    const HALF: Option<Half> = Some(Half::Bf16);

    #[inline(always)]
    fn of(value: f32) -> Self {
        Self::from_bits(Half::Bf16.narrow(value) as u16)
    }

    #[inline(always)]
    fn get(self) -> f32 {
        Half::Bf16.widen(self.to_bits().into())
    }

    fn tagged(values: &[Self]) -> Values<'_> {
        Values::Packed(Half::Bf16, values.reinterpret_cast())
    }
}

#[cfg(test)]
mod tests;
