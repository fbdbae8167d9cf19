//! Ranks that are threads.

use flashover_dist::{bf16, replicas};

use crate::{contract, in_parallel};

#[test]
fn one_to_four_threads_keep_the_contract() {
    for count in 1..=4 {
        let ranks = in_parallel(replicas(count, None), |collective| {
            contract::check(&*collective);
            (collective.rank(), collective.world_size())
        });
        assert!(ranks.into_iter().eq((0..count).map(|rank| (rank, count))));
    }
}

#[test]
fn groups_of_threads_join_as_one_world() {
    let groups = replicas(2, None).into_iter();
    let all = groups.flat_map(|across| replicas(3, Some(across)));
    let ranks = in_parallel(all, |collective| {
        assert_eq!(collective.name(), "threads+threads");
        contract::check(&*collective);
        collective.rank()
    });
    assert_eq!(ranks, [0, 1, 2, 3, 4, 5]);
}

#[test]
fn groups_of_different_sizes_are_refused() {
    let groups = replicas(2, None).into_iter().zip([2, 3]);
    let all = groups.flat_map(|(across, count)| replicas(count, Some(across)));
    for error in in_parallel(all, |collective| collective.all_gather(b"").unwrap_err()) {
        assert!(error.is_bad_input() && error.to_string().contains("--devices"));
    }
}

#[test]
fn bf16_is_rounded_once() {
    // Added in bf16, 256 + 1 + 1 would stay 256.
    let terms = replicas(3, None).into_iter().zip([256.0, 1.0, 1.0]);
    let sums = in_parallel(terms, |(collective, term)| {
        let mut values = [bf16::from_f32(term)];
        collective.all_reduce(values.as_mut_slice().into()).unwrap();
        values[0].to_f32()
    });
    assert_eq!(sums, [258.0; 3]);
}

#[test]
fn an_abort_fails_every_channel_but_no_completed_call() {
    in_parallel(replicas(3, None), |it| contract::check_abort(&*it));
}

#[test]
fn a_dropped_rank_fails_its_own_group_and_the_others() {
    let groups = replicas(2, None).into_iter();
    let mut all: Vec<_> = groups.flat_map(|it| replicas(2, Some(it))).collect();
    all.pop();
    let errors = in_parallel(&all, |collective| collective.all_gather(b"").unwrap_err());
    assert!(errors.iter().all(|error| error.is_peer_failure()));
    assert!(errors[2].to_string().contains("rank 3"));
}

#[test]
fn a_panic_fails_a_duplicate_that_outlives_it() {
    let pair = replicas(2, None);
    let duplicates = in_parallel(&pair, |collective| collective.duplicate().unwrap());
    let [_first, second] = <[_; 2]>::try_from(pair).ok().unwrap();
    let panicked = std::thread::spawn(move || panic!("rank {} is broken", second.rank()));
    assert!(duplicates[0].all_gather(b"").unwrap_err().is_peer_failure());
    assert!(panicked.join().is_err());
}

#[test]
fn calls_that_differ_are_an_error() {
    for differs_in_kind in [false, true] {
        let errors = in_parallel(replicas(2, None), |it| match it.rank() {
            1 if differs_in_kind => it.broadcast(&mut [0], 0),
            rank => it.all_reduce(vec![0.0_f32; rank].as_mut_slice().into()),
        });
        for error in errors {
            assert!(error.unwrap_err().to_string().contains("out of step"));
        }
    }
}
