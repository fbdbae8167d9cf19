//! AVX-512, with and without the instructions for bf16.

use std::arch::x86_64::*;
use std::mem::transmute;

use pulp::x86::V4;
use pulp::{cast, f32x16};

use super::{Simd, native};
use crate::Half;
use crate::gemm::Pairs;

/// A proof that the CPU has AVX-512 BF16. Its conversions take subnormal values as zero.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WithBf16(V4);

impl WithBf16 {
    pub(crate) fn try_new() -> Option<Self> {
        let token = V4::try_new().filter(|_| is_x86_feature_detected!("avx512bf16"));
        token.map(Self)
    }
}

impl From<WithBf16> for V4 {
    #[inline(always)]
    fn from(token: WithBf16) -> Self {
        token.0
    }
}

#[inline(always)]
fn mask(lanes: usize) -> __mmask16 {
    ((1u32 << lanes) - 1) as __mmask16
}

/// # Safety
/// The CPU has AVX-512, and 16 values at `to` are writable, or `lanes` of them.
#[inline(always)]
unsafe fn store_bits(to: *mut u16, lanes: Option<usize>, bits: __m256i) {
    match lanes {
        // SAFETY: the caller vouches for the CPU and for all 16 values.
        None => unsafe { _mm256_storeu_si256(to.cast(), bits) },
        // SAFETY: likewise for `lanes` values, and the mask keeps the store off the rest.
        Some(lanes) => unsafe { _mm256_mask_storeu_epi16(to.cast(), mask(lanes), bits) },
    }
}

native!(V4, panel_vectors: 4,
    /// # Safety
    /// As for [`Simd::load_half`].
    #[inline(always)]
    unsafe fn load_half(self, half: Half, from: *const u16, lanes: Option<usize>) -> f32x16 {
        // SAFETY: the token proves the instructions, and the mask keeps the load to the lanes that
        // the caller vouches for.
        unsafe {
            let bits = match lanes {
                None => _mm256_loadu_si256(from.cast()),
                Some(lanes) => _mm256_maskz_loadu_epi16(mask(lanes), from.cast()),
            };
            match half {
                Half::Bf16 => cast(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(bits))),
                Half::F16 => cast(_mm512_cvtph_ps(bits)),
            }
        }
    },
    /// # Safety
    /// As for [`Simd::store_bf16`].
    #[inline(always)]
    unsafe fn store_bf16(self, to: *mut u16, lanes: Option<usize>, value: f32x16) {
        let mut bits = [0; 16];
        for (bits, value) in bits.iter_mut().zip(cast::<_, [f32; 16]>(value)) {
            *bits = Half::Bf16.narrow(value);
        }
        // SAFETY: the token proves the instructions, and the caller vouches for `to`.
        unsafe { store_bits(to, lanes, _mm512_cvtepi32_epi16(cast(bits))) };
    }
);

native!(WithBf16 as V4, panel_vectors: 4,
    #[inline(always)]
    fn compile<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512cd,avx512dq,avx512vl,avx512bf16")]
        #[target_feature(enable = "bmi1,bmi2,lzcnt,popcnt")]
        fn enabled<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: the token proves them all.
        unsafe { enabled(body) }
    },
    /// # Safety
    /// As for [`Simd::load_half`].
    #[inline(always)]
    unsafe fn load_half(self, half: Half, from: *const u16, lanes: Option<usize>) -> f32x16 {
        // SAFETY: the contract is the same.
        unsafe { self.0.load_half(half, from, lanes) }
    },
    /// # Safety
    /// As for [`Simd::store_bf16`].
    #[inline(always)]
    unsafe fn store_bf16(self, to: *mut u16, lanes: Option<usize>, value: f32x16) {
        // SAFETY: the token proves the instructions, both types are 256 plain bits, and the caller
        // vouches for `to`.
        unsafe {
            let bits = transmute::<__m256bh, __m256i>(_mm512_cvtneps_pbh(cast(value)));
            store_bits(to, lanes, bits);
        }
    }
);

impl Pairs for WithBf16 {
    #[inline(always)]
    fn pair(self, first: f32x16, second: f32x16) -> f32x16 {
        /// Each of the first sixteen words, and then its match among the last sixteen.
        const ORDER: [u16; 32] = {
            let (mut order, mut word) = ([0; 32], 0);
            while word < 32 {
                order[word] = (word / 2 + word % 2 * 16) as u16;
                word += 1;
            }
            order
        };
        // SAFETY: the token proves the instructions.
        unsafe {
            let both = _mm512_cvtne2ps_pbh(cast(second), cast(first));
            cast(_mm512_permutexvar_epi16(
                cast(ORDER),
                transmute::<__m512bh, __m512i>(both),
            ))
        }
    }

    #[inline(always)]
    fn dot_add(self, a: f32x16, b: f32x16, sum: f32x16) -> f32x16 {
        // SAFETY: the token proves the instruction.
        unsafe {
            let [a, b] = transmute::<[f32x16; 2], [__m512bh; 2]>([a, b]);
            cast(_mm512_dpbf16_ps(cast(sum), a, b))
        }
    }
}
