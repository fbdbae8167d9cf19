//! What every engine must do. Each rank runs these.

use std::thread;

use flashover_dist::{Collective, bf16};

pub fn check(collective: &dyn Collective) {
    // Fewer values than ranks, a block's edge, and several of Gloo's segments.
    for length in [0, 1, 3, 2049, 600_011] {
        check_sums(collective, length);
    }
    check_same_bits(collective);
    check_bytes(collective);
    let other = collective.duplicate().unwrap();
    assert_eq!(other.rank(), collective.rank());
    thread::scope(|scope| {
        scope.spawn(|| (0..10).for_each(|_| check_sums(&*other, 20_001)));
        (0..30).for_each(|length| check_sums(collective, length));
    });
}

/// With small whole numbers, which every type adds exactly.
fn check_sums(collective: &dyn Collective, length: usize) {
    let term = |rank: usize, at: usize| ((at + 3 * rank) % 11) as f32 - 4.0;
    let terms = (0..length).map(|at| term(collective.rank(), at));
    let sum = |at| {
        (0..collective.world_size())
            .map(|rank| term(rank, at))
            .sum()
    };
    let expected: Vec<f32> = (0..length).map(sum).collect();

    let mut singles: Vec<_> = terms.clone().collect();
    collective.all_reduce((&mut *singles).into()).unwrap();
    assert!(singles == expected, "f32, {length}");
    let mut doubles: Vec<_> = terms.clone().map(f64::from).collect();
    collective.all_reduce((&mut *doubles).into()).unwrap();
    let doubles = doubles.iter().map(|&it| it as f32);
    assert!(doubles.eq(expected.clone()), "f64, {length}");
    let mut halves: Vec<_> = terms.map(bf16::from_f32).collect();
    collective.all_reduce((&mut *halves).into()).unwrap();
    let halves = halves.iter().map(|it| it.to_f32());
    assert!(halves.eq(expected), "bf16, {length}");
}

/// With numbers whose sum depends on the order of adding.
fn check_same_bits(collective: &dyn Collective) {
    for length in [7, 40_000] {
        let summed = || -> Vec<u8> {
            let term = |at: usize| ((at * 7 + collective.rank() * 13) as f32).tan();
            let mut values: Vec<_> = (0..length).map(term).collect();
            collective.all_reduce((&mut *values).into()).unwrap();
            values.iter().flat_map(|it| it.to_le_bytes()).collect()
        };
        let (first, again) = (summed(), summed());
        let everyones = collective.all_gather(&again).unwrap();
        assert!(everyones.iter().all(|theirs| *theirs == first));
    }
}

fn check_bytes(collective: &dyn Collective) {
    let (rank, world_size) = (collective.rank(), collective.world_size());
    let message =
        |rank: usize, length| -> Vec<u8> { (0..length).map(|at| (at / 3 + rank) as u8).collect() };
    for lengths in [[0; 4], [5, 0, 300, 1], [1016, 1017, 0, 70_000]] {
        let of = |rank: usize| message(rank, lengths[rank % 4]);
        let all = collective.all_gather(&of(rank)).unwrap();
        assert!(all.into_iter().eq((0..world_size).map(of)), "{lengths:?}");
    }
    for (root, length) in (0..world_size).flat_map(|root| [(root, 0), (root, 70_001)]) {
        let mut bytes = message(rank, length);
        collective.broadcast(&mut bytes, root).unwrap();
        assert!(bytes == message(root, length), "from {root}");
    }
    let beyond = collective.broadcast(&mut [0], world_size).unwrap_err();
    assert!(beyond.to_string().contains("cannot broadcast from rank"));
}

/// The last rank completes a call and aborts. Nobody's timeout is short enough to end a wait.
pub fn check_abort(collective: &dyn Collective) {
    let other = collective.duplicate().unwrap();
    collective.all_gather(b"last words").unwrap();
    if collective.rank() + 1 == collective.world_size() {
        collective.abort();
    }
    for channel in [&*other, collective] {
        let error = channel.all_reduce([0.0_f32; 99].as_mut_slice().into());
        assert!(error.unwrap_err().is_peer_failure());
    }
}
