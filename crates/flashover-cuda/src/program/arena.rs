//! Gives each value a place, so that those which live at the same time never overlap.

use std::cmp::Reverse;
use std::ops::Range;

use crate::backend::ALIGNMENT;

/// A value's bytes, and the instructions that it lives through.
pub(super) type Need = (usize, Range<usize>);

/// The offset of each of `needs`, and the bytes of all. The largest go first, each into the lowest
/// gap that holds it.
pub(super) fn plan(needs: &[Need]) -> (Vec<usize>, usize) {
    let mut order: Vec<_> = (0..needs.len()).collect();
    order.sort_by_key(|&index| Reverse(needs[index].0));
    let (mut offsets, mut total) = (vec![0; needs.len()], 0);
    // By offset.
    let mut placed: Vec<(Range<usize>, &Range<usize>)> = Vec::new();
    for index in order {
        let (bytes, life) = &needs[index];
        let (bytes, mut start) = (bytes.next_multiple_of(ALIGNMENT), 0);
        let meets = |other: &Range<usize>| other.start < life.end && life.start < other.end;
        for (taken, _) in placed.iter().filter(|(_, other)| meets(other)) {
            if start + bytes <= taken.start {
                break;
            }
            start = start.max(taken.end);
        }
        let at = placed.partition_point(|(taken, _)| taken.start < start);
        placed.insert(at, (start..start + bytes, life));
        (offsets[index], total) = (start, total.max(start + bytes));
    }
    (offsets, total)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn a_chain_takes_the_room_of_two_values() {
        let needs: Vec<_> = (0..9).map(|at| (1024, at..at + 2)).collect();
        assert_eq!(plan(&needs).1, 2048);
    }

    proptest! {
        #![proptest_config(Config {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        })]

        #[test]
        fn values_that_live_together_never_overlap(
            drawn in prop::collection::vec((1..5000_usize, 0..20_usize, 1..9_usize), 0..40)
        ) {
            let needs = drawn.iter().map(|&(bytes, start, len)| (bytes, start..start + len));
            let needs: Vec<_> = needs.collect();
            let (offsets, total) = plan(&needs);
            let all: Vec<_> = offsets.into_iter().zip(needs).collect();
            for (index, (offset, (bytes, life))) in all.iter().enumerate() {
                prop_assert!(offset.is_multiple_of(ALIGNMENT) && offset + bytes <= total);
                for (other, (more, theirs)) in &all[..index] {
                    let together = life.start < theirs.end && theirs.start < life.end;
                    prop_assert!(!together || offset + bytes <= *other || other + more <= *offset);
                }
            }
        }
    }
}
