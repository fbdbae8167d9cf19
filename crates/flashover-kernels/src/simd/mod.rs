//! The few vector operations that the kernel bodies are written in.

#[cfg(target_arch = "x86_64")]
mod avx512;

#[cfg(target_arch = "x86_64")]
pub(crate) use avx512::WithBf16;

use crate::math::Math;
use crate::{Element, Half};

/// Floats in a cache line.
pub(crate) const LINE: usize = 16;

/// A proof that the CPU has an instruction set, and that set's vector of floats.
pub(crate) trait Simd: Copy {
    type Vector: Copy;
    const LANES: usize;
    /// Vectors across one register tile: 4 with 32 registers, 2 with 16.
    const PANEL_VECTORS: usize;
    /// Whether [`Simd::mul_add`] is one instruction.
    const IS_FUSED: bool = true;

    /// Runs `body`, and whatever is inlined into it, with the instruction set enabled.
    fn compile<R>(self, body: impl FnOnce() -> R) -> R;
    fn splat(self, value: f32) -> Self::Vector;
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn sub(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn div(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// `a * b + c`
    fn mul_add(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector;
    /// Keeps NaN, as PyTorch does.
    fn clamp(self, a: Self::Vector, least: Self::Vector, most: Self::Vector) -> Self::Vector;

    /// `then` where `a` is larger than `b` or NaN, and elsewhere `otherwise`.
    fn if_larger(
        self,
        ab: [Self::Vector; 2],
        then: Self::Vector,
        otherwise: Self::Vector,
    ) -> Self::Vector;
    /// `value` where `a` and `b` have the same bits, and elsewhere zero.
    fn if_same(self, ab: [Self::Vector; 2], value: Self::Vector) -> Self::Vector;

    /// # Safety
    /// `LANES` floats at `from` are readable.
    #[inline(always)]
    unsafe fn load(self, from: *const f32) -> Self::Vector {
        // SAFETY: a vector is `LANES` floats, which the caller says are readable.
        unsafe { from.cast::<Self::Vector>().read_unaligned() }
    }

    /// # Safety
    /// `LANES` floats at `to` are writable.
    #[inline(always)]
    unsafe fn store(self, to: *mut f32, value: Self::Vector) {
        // SAFETY: a vector is `LANES` floats, which the caller says are writable.
        unsafe { to.cast::<Self::Vector>().write_unaligned(value) }
    }

    /// The floats of `from`, which are fewer than `LANES`, and then zeros.
    fn load_part(self, from: &[f32]) -> Self::Vector;

    /// Stores the first of `value`'s floats in `to`, which has fewer than `LANES`.
    fn store_part(self, to: &mut [f32], value: Self::Vector);

    /// A whole vector, or only so many `lanes` of it.
    ///
    /// # Safety
    /// Those floats are readable, and `lanes` is less than `LANES`.
    #[inline(always)]
    unsafe fn load_lanes(self, from: *const f32, lanes: Option<usize>) -> Self::Vector {
        match lanes {
            // SAFETY: the caller vouches for a whole vector.
            None => unsafe { self.load(from) },
            // SAFETY: the caller vouches for `lanes` floats.
            Some(lanes) => self.load_part(unsafe { std::slice::from_raw_parts(from, lanes) }),
        }
    }

    /// Stores a whole vector, or only so many `lanes` of it.
    ///
    /// # Safety
    /// Those floats are writable, and `lanes` is less than `LANES`.
    #[inline(always)]
    unsafe fn store_lanes(self, to: *mut f32, lanes: Option<usize>, value: Self::Vector) {
        match lanes {
            // SAFETY: the caller vouches for a whole vector.
            None => unsafe { self.store(to, value) },
            Some(lanes) => {
                // SAFETY: the caller vouches for `lanes` floats, and `store_part` only writes them.
                self.store_part(unsafe { std::slice::from_raw_parts_mut(to, lanes) }, value)
            }
        }
    }

    /// [`Simd::load_lanes`] from 16-bit floats.
    ///
    /// # Safety
    /// Those values are readable, and `lanes` is less than `LANES`.
    #[inline(always)]
    unsafe fn load_half(self, half: Half, from: *const u16, lanes: Option<usize>) -> Self::Vector {
        let (mut bits, mut values) = ([0; LINE], [0.0; LINE]);
        // SAFETY: the caller vouches for `from`, and no vector is longer than `bits`.
        unsafe { from.copy_to_nonoverlapping(bits.as_mut_ptr(), lanes.unwrap_or(Self::LANES)) };
        for lane in 0..Self::LANES {
            values[lane] = half.widen(bits[lane].into());
        }
        // SAFETY: no vector is longer than `values`.
        unsafe { self.load(values.as_ptr()) }
    }

    /// [`Simd::store_lanes`] to the nearest bf16.
    ///
    /// # Safety
    /// Those values are writable, and `lanes` is less than `LANES`.
    #[inline(always)]
    unsafe fn store_bf16(self, to: *mut u16, lanes: Option<usize>, value: Self::Vector) {
        let (mut bits, mut values) = ([0; LINE], [0.0; LINE]);
        // SAFETY: no vector is longer than `values`.
        unsafe { self.store(values.as_mut_ptr(), value) };
        for lane in 0..Self::LANES {
            bits[lane] = Half::Bf16.narrow(values[lane]) as u16;
        }
        // SAFETY: the caller vouches for `to`, and no vector is longer than `bits`.
        unsafe { to.copy_from_nonoverlapping(bits.as_ptr(), lanes.unwrap_or(Self::LANES)) };
    }

    /// [`Simd::load_lanes`] from any type.
    ///
    /// # Safety
    /// Those values are readable, and `lanes` is less than `LANES`.
    #[inline(always)]
    unsafe fn load_as<E: Element>(self, from: *const E, lanes: Option<usize>) -> Self::Vector {
        match E::HALF {
            // SAFETY: the caller vouches for the values, and `Element` is sealed: these are `f32`.
            None => unsafe { self.load_lanes(from.cast(), lanes) },
            // SAFETY: likewise, and these are `bf16`.
            Some(half) => unsafe { self.load_half(half, from.cast(), lanes) },
        }
    }

    /// [`Simd::store_lanes`] to any type.
    ///
    /// # Safety
    /// Those values are writable, and `lanes` is less than `LANES`.
    #[inline(always)]
    unsafe fn store_as<E: Element>(self, to: *mut E, lanes: Option<usize>, value: Self::Vector) {
        match E::HALF {
            // SAFETY: the caller vouches for the values, and `Element` is sealed: these are `f32`.
            None => unsafe { self.store_lanes(to.cast(), lanes, value) },
            // SAFETY: likewise, and these are `bf16`.
            Some(_) => unsafe { self.store_bf16(to.cast(), lanes, value) },
        }
    }

    #[inline(always)]
    fn math(self) -> Math {
        Math {
            is_fused: Self::IS_FUSED,
        }
    }

    fn lanes(self) -> usize {
        Self::LANES
    }

    fn panel_width(self) -> usize {
        Self::LANES * Self::PANEL_VECTORS
    }
}

/// Implements [`Simd`] for a token that converts into one of pulp's. `$own` are further methods.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! native {
    ($token:ty, panel_vectors: $vectors:expr $(, $own:item)*) => {
        native!($token as $token, panel_vectors: $vectors,
            #[inline(always)]
            fn compile<R>(self, body: impl FnOnce() -> R) -> R {
                self.vectorize(body)
            }
            $(, $own)*
        );
    };
    ($token:ty as $pulp:ty, panel_vectors: $vectors:expr $(, $own:item)*) => {
        impl Simd for $token {
            type Vector = <$pulp as pulp::Simd>::f32s;
            const LANES: usize = <$pulp as pulp::Simd>::F32_LANES;
            const PANEL_VECTORS: usize = $vectors;

            $($own)*
            #[inline(always)]
            fn splat(self, value: f32) -> Self::Vector {
                <$pulp as pulp::Simd>::splat_f32s(self.into(), value)
            }
            #[inline(always)]
            fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
                <$pulp as pulp::Simd>::add_f32s(self.into(), a, b)
            }
            #[inline(always)]
            fn sub(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
                <$pulp as pulp::Simd>::sub_f32s(self.into(), a, b)
            }
            #[inline(always)]
            fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
                <$pulp as pulp::Simd>::mul_f32s(self.into(), a, b)
            }
            #[inline(always)]
            fn div(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
                <$pulp as pulp::Simd>::div_f32s(self.into(), a, b)
            }
            #[inline(always)]
            fn mul_add(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector {
                <$pulp as pulp::Simd>::mul_add_f32s(self.into(), a, b, c)
            }
            #[inline(always)]
            fn clamp(
                self,
                a: Self::Vector,
                least: Self::Vector,
                most: Self::Vector,
            ) -> Self::Vector {
                // x86 returns the second operand if either is NaN, and Arm returns NaN.
                <$pulp as pulp::Simd>::min_f32s(self.into(), most, <$pulp as pulp::Simd>::max_f32s(self.into(), least, a))
            }
            #[inline(always)]
            fn if_larger(
                self,
                [a, b]: [Self::Vector; 2],
                then: Self::Vector,
                otherwise: Self::Vector,
            ) -> Self::Vector {
                let is_nan = <$pulp as pulp::Simd>::not_m32s(self.into(), <$pulp as pulp::Simd>::equal_f32s(self.into(), a, a));
                let wins =
                    <$pulp as pulp::Simd>::or_m32s(self.into(), <$pulp as pulp::Simd>::less_than_f32s(self.into(), b, a), is_nan);
                <$pulp as pulp::Simd>::select_f32s(self.into(), wins, then, otherwise)
            }
            #[inline(always)]
            fn if_same(self, [a, b]: [Self::Vector; 2], value: Self::Vector) -> Self::Vector {
                let is_same = <$pulp as pulp::Simd>::equal_u32s(self.into(), pulp::cast(a), pulp::cast(b));
                <$pulp as pulp::Simd>::select_f32s(self.into(), is_same, value, self.splat(0.0))
            }
            #[inline(always)]
            fn load_part(self, from: &[f32]) -> Self::Vector {
                <$pulp as pulp::Simd>::partial_load_f32s(self.into(), from)
            }
            #[inline(always)]
            fn store_part(self, to: &mut [f32], value: Self::Vector) {
                <$pulp as pulp::Simd>::partial_store_f32s(self.into(), to, value)
            }
        }
    };
}

#[cfg(target_arch = "x86_64")]
use native;

#[cfg(target_arch = "x86_64")]
native!(pulp::x86::V3, panel_vectors: 2);
#[cfg(target_arch = "aarch64")]
native!(pulp::aarch64::Neon, panel_vectors: 4);

/// Plain arrays, for CPUs without a path of their own and for testing every tiling anywhere.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Portable<const LANES: usize, const PANEL_VECTORS: usize>;

#[inline(always)]
fn zip<const N: usize>(mut a: [f32; N], b: [f32; N], op: impl Fn(f32, f32) -> f32) -> [f32; N] {
    for lane in 0..N {
        a[lane] = op(a[lane], b[lane]);
    }
    a
}

impl<const N: usize, const PANEL_VECTORS: usize> Simd for Portable<N, PANEL_VECTORS> {
    type Vector = [f32; N];
    const LANES: usize = N;
    const PANEL_VECTORS: usize = PANEL_VECTORS;
    const IS_FUSED: bool = false;

    #[inline(always)]
    fn compile<R>(self, body: impl FnOnce() -> R) -> R {
        body()
    }
    #[inline(always)]
    fn splat(self, value: f32) -> [f32; N] {
        [value; N]
    }
    #[inline(always)]
    fn add(self, a: [f32; N], b: [f32; N]) -> [f32; N] {
        zip(a, b, |a, b| a + b)
    }
    #[inline(always)]
    fn sub(self, a: [f32; N], b: [f32; N]) -> [f32; N] {
        zip(a, b, |a, b| a - b)
    }
    #[inline(always)]
    fn mul(self, a: [f32; N], b: [f32; N]) -> [f32; N] {
        zip(a, b, |a, b| a * b)
    }
    #[inline(always)]
    fn div(self, a: [f32; N], b: [f32; N]) -> [f32; N] {
        zip(a, b, |a, b| a / b)
    }
    #[inline(always)]
    fn mul_add(self, a: [f32; N], b: [f32; N], c: [f32; N]) -> [f32; N] {
        // Not fused: without the instruction, `f32::mul_add` is a slow library call.
        self.add(self.mul(a, b), c)
    }
    #[inline(always)]
    fn clamp(self, a: [f32; N], least: [f32; N], most: [f32; N]) -> [f32; N] {
        let a = zip(a, least, |a, least| if a < least { least } else { a });
        zip(a, most, |a, most| if a > most { most } else { a })
    }
    #[inline(always)]
    fn if_larger(self, [a, b]: [[f32; N]; 2], then: [f32; N], otherwise: [f32; N]) -> [f32; N] {
        std::array::from_fn(|lane| {
            if (a[lane] > b[lane]) | a[lane].is_nan() {
                then[lane]
            } else {
                otherwise[lane]
            }
        })
    }
    #[inline(always)]
    fn if_same(self, [a, b]: [[f32; N]; 2], value: [f32; N]) -> [f32; N] {
        std::array::from_fn(|lane| {
            if a[lane].to_bits() == b[lane].to_bits() {
                value[lane]
            } else {
                0.0
            }
        })
    }
    #[inline(always)]
    fn load_part(self, from: &[f32]) -> [f32; N] {
        let mut vector = [0.0; N];
        vector[..from.len()].copy_from_slice(from);
        vector
    }
    #[inline(always)]
    fn store_part(self, to: &mut [f32], value: [f32; N]) {
        to.copy_from_slice(&value[..to.len()]);
    }
}

/// Evaluates `$body` for each vector of `$len` floats, with where it starts, and its lanes if it is
/// not whole.
macro_rules! for_vectors {
    ($simd:ty, $len:expr, |$first:ident, $lanes:ident| $body:block) => {
        let (whole, rest) = ($len / <$simd>::LANES, $len % <$simd>::LANES);
        for vector in 0..whole {
            let ($first, $lanes) = (vector * <$simd>::LANES, None);
            $body
        }
        if rest > 0 {
            let ($first, $lanes) = (whole * <$simd>::LANES, Some(rest));
            $body
        }
    };
}
pub(crate) use for_vectors;

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(std::ptr::without_provenance(address));
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
