//! Choosing an instruction set at run time.

use std::sync::LazyLock;

use crate::math::Math;
use crate::simd::{Portable, Simd};

const VARIABLE: &str = "FLASHOVER_ISA";

/// Every name that `FLASHOVER_ISA` takes, the most capable first.
const CAPS: [&str; 5] = ["avx512bf16", "avx512", "avx2", "neon", "scalar"];

/// The cap when the variable is not set. AMD's cores multiply bf16 twice as fast as `f32`, and
/// Intel's half as fast. Timing them instead would let two runs round differently.
fn default_cap() -> &'static str {
    #[cfg(target_arch = "x86_64")]
    if (raw_cpuid::CpuId::new().get_vendor_info()).is_some_and(|it| it.as_str() == "AuthenticAMD") {
        return "avx512bf16";
    }
    "avx512"
}

/// An instruction set that this CPU is known to have.
#[derive(Clone, Copy, Debug)]
pub struct Isa(pub(crate) Token);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Token {
    #[cfg(target_arch = "x86_64")]
    Avx512Bf16(crate::simd::WithBf16),
    #[cfg(target_arch = "x86_64")]
    Avx512(pulp::x86::V4),
    #[cfg(target_arch = "x86_64")]
    Avx2(pulp::x86::V3),
    #[cfg(target_arch = "aarch64")]
    Neon(pulp::aarch64::Neon),
    Scalar(Portable<4, 2>),
    #[cfg(test)]
    LikeAvx512Bf16(Portable<16, 4>),
    #[cfg(test)]
    LikeAvx2(Portable<8, 2>),
    #[cfg(test)]
    LikeNeon(Portable<4, 4>),
}

/// Evaluates `$body` with `$simd` bound to the [`Simd`] implementation behind an [`Isa`].
macro_rules! with_simd {
    ($isa:expr, |$simd:ident| $body:expr) => {
        match $isa.0 {
            #[cfg(target_arch = "x86_64")]
            $crate::isa::Token::Avx512Bf16($simd) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::isa::Token::Avx512($simd) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::isa::Token::Avx2($simd) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::isa::Token::Neon($simd) => $body,
            $crate::isa::Token::Scalar($simd) => $body,
            #[cfg(test)]
            $crate::isa::Token::LikeAvx512Bf16($simd) => $body,
            #[cfg(test)]
            $crate::isa::Token::LikeAvx2($simd) => $body,
            #[cfg(test)]
            $crate::isa::Token::LikeNeon($simd) => $body,
        }
    };
}
pub(crate) use with_simd;

/// `FLASHOVER_ISA` names no instruction set.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{VARIABLE} is {0:?}, but it takes avx512bf16, avx512, avx2, neon or scalar")]
pub struct UnknownIsa(String);

impl Isa {
    /// The instruction sets of this CPU, widest first. The last is the portable one.
    pub fn available() -> Vec<Isa> {
        let tokens = [
            #[cfg(target_arch = "x86_64")]
            crate::simd::WithBf16::try_new().map(Token::Avx512Bf16),
            #[cfg(target_arch = "x86_64")]
            pulp::x86::V4::try_new().map(Token::Avx512),
            #[cfg(target_arch = "x86_64")]
            pulp::x86::V3::try_new().map(Token::Avx2),
            #[cfg(target_arch = "aarch64")]
            pulp::aarch64::Neon::try_new().map(Token::Neon),
            Some(Token::Scalar(Portable)),
        ];
        tokens.into_iter().flatten().map(Isa).collect()
    }

    /// The widest instruction set that this CPU has and `FLASHOVER_ISA` allows, or without that
    /// variable the fastest.
    pub fn from_env() -> Result<Isa, UnknownIsa> {
        let cap = std::env::var_os(VARIABLE).unwrap_or_default();
        Self::capped(&cap.to_string_lossy())
    }

    /// [`Isa::from_env`], read once. A value that it refuses caps nothing.
    pub fn active() -> Isa {
        static ACTIVE: LazyLock<Isa> =
            LazyLock::new(|| Isa::from_env().unwrap_or_else(|_| Isa::within(default_cap())));
        *ACTIVE
    }

    fn capped(cap: &str) -> Result<Isa, UnknownIsa> {
        let name = Some(cap.trim())
            .filter(|name| !name.is_empty())
            .unwrap_or(default_cap());
        let known = CAPS
            .into_iter()
            .find(|known| known.eq_ignore_ascii_case(name));
        known
            .map(Self::within)
            .ok_or_else(|| UnknownIsa(cap.into()))
    }

    fn within(cap: &str) -> Isa {
        let rank = |name: &str| CAPS.iter().position(|known| *known == name);
        let allowed = Self::available()
            .into_iter()
            .find(|isa| rank(isa.name()) >= rank(cap));
        allowed.unwrap_or(Isa(Token::Scalar(Portable)))
    }

    /// The name that `FLASHOVER_ISA` takes for it.
    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Token::Avx512Bf16(_) => "avx512bf16",
            #[cfg(target_arch = "x86_64")]
            Token::Avx512(_) => "avx512",
            #[cfg(target_arch = "x86_64")]
            Token::Avx2(_) => "avx2",
            #[cfg(target_arch = "aarch64")]
            Token::Neon(_) => "neon",
            _ => "scalar",
        }
    }

    /// Runs `body` compiled for this instruction set, so that its plain loops are vectorised.
    ///
    /// Only inlined code is affected: mark the closure and what it calls `#[inline(always)]`.
    #[inline(always)]
    pub fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        with_simd!(self, |simd| Simd::compile(simd, body))
    }

    /// [`Isa::vectorize`] for a `body` that calls the functions of [`Math`].
    #[inline(always)]
    pub(crate) fn vectorize_math<R>(self, body: impl FnOnce(Math) -> R) -> R {
        with_simd!(self, |simd| Simd::compile(
            simd,
            #[inline(always)]
            || body(simd.math())
        ))
    }

    /// Whether it has a product of pairs of bf16.
    pub(crate) fn multiplies_bf16(self) -> bool {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Token::Avx512Bf16(_) => true,
            #[cfg(test)]
            Token::LikeAvx512Bf16(_) => true,
            _ => false,
        }
    }

    /// Floats in one vector.
    pub(crate) fn lanes(self) -> usize {
        with_simd!(self, |simd| simd.lanes())
    }

    /// Columns in a full register tile.
    pub(crate) fn panel_width(self) -> usize {
        with_simd!(self, |simd| simd.panel_width())
    }

    /// The real instruction sets, and a portable stand-in with the tiling of each of the others.
    #[cfg(test)]
    pub(crate) fn under_test() -> Vec<Isa> {
        let stand_ins = [
            Token::LikeAvx512Bf16(Portable),
            Token::LikeAvx2(Portable),
            Token::LikeNeon(Portable),
        ];
        [Self::available(), stand_ins.map(Isa).to_vec()].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cap_picks_the_widest_set_within_it() {
        let widest = Isa::available()[0].name();
        assert_eq!(Isa::capped("AVX512bf16").unwrap().name(), widest);
        assert_eq!(
            Isa::capped(" ").unwrap().name(),
            Isa::capped(default_cap()).unwrap().name()
        );
        assert!(!Isa::capped("avx512").unwrap().multiplies_bf16());
        for isa in Isa::available() {
            assert_eq!(Isa::capped(isa.name()).unwrap().name(), isa.name());
        }
    }

    #[test]
    fn an_unknown_cap_lists_the_known_ones() {
        let message = Isa::capped("sse").unwrap_err().to_string();
        assert!(message.contains("\"sse\"") && message.contains("avx2"));
    }

    #[test]
    #[cfg(target_arch = "aarch64")]
    fn arm_runs_neon() {
        assert_eq!(Isa::available()[0].name(), "neon");
    }
}
