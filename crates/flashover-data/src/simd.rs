//! Running plain loops with the CPU's widest vectors.

/// Runs `body` compiled for this CPU. It is all integer work, so the result is the same on any.
///
/// Only inlined code is affected: mark the closure and what it calls `#[inline(always)]`.
#[inline(always)]
pub(crate) fn vectorized<R>(body: impl FnOnce() -> R) -> R {
    pulp::Arch::new().dispatch(body)
}
