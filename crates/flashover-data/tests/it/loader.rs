use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Barrier};

use flashover_data::rand::RngExt;
use flashover_data::{BoxError, Dataset, Error, Loader, Pass, SampleRng};
use proptest::prelude::{ProptestConfig, any, proptest};
use proptest::test_runner::RngSeed;

/// A data set made of a length and a function.
struct Generated<F>(usize, F);

impl<T, F> Dataset for Generated<F>
where
    T: Send + 'static,
    F: Fn(usize, &mut SampleRng) -> Result<T, BoxError> + Send + Sync + 'static,
{
    type Item = T;

    fn len(&self) -> usize {
        self.0
    }

    fn item(&self, index: usize, rng: &mut SampleRng) -> Result<T, BoxError> {
        self.1(index, rng)
    }
}

fn draws(len: usize, batch_size: usize, workers: usize) -> Loader<Vec<(usize, u64)>> {
    let dataset = Generated(len, |index, rng: &mut SampleRng| Ok((index, rng.random())));
    Loader::builder(dataset)
        .batch_size(batch_size)
        .workers(workers)
        .shuffle(true)
        .build()
}

fn read<T>(loader: &Loader<Vec<T>>, pass: Pass) -> Vec<T> {
    let batches: Vec<_> = loader.iter(pass).map(Result::unwrap).collect();
    assert_eq!(batches.len(), loader.batches(pass));
    assert!(
        batches
            .iter()
            .all(|loaded| loaded.samples == loaded.batch.len())
    );
    let items: Vec<T> = batches
        .into_iter()
        .flat_map(|loaded| loaded.batch)
        .collect();
    assert_eq!(items.len(), loader.samples(pass));
    items
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn samples_do_not_depend_on_workers_or_batch_size(len in 0..70usize, batch in 1..20usize, workers in 1..6usize, seed in any::<u64>()) {
        let pass = Pass::training(seed, 3);
        assert_eq!(read(&draws(len, batch, workers), pass), read(&draws(len, 7, 0), pass));
    }

    #[test]
    fn resuming_with_another_batch_size_continues_the_epoch(len in 1..70usize, before in 1..20usize, after in 1..20usize) {
        let pass = Pass::training(5, 1);
        let first = draws(len, before, 2).iter(pass).next().unwrap().unwrap();
        let rest = read(&draws(len, after, 2), pass.start_at(first.position));
        assert_eq!([first.batch, rest].concat(), read(&draws(len, before, 0), pass));
    }

    #[test]
    fn evaluation_shards_hold_each_sample_once(len in 0..30usize, world in 1..8usize) {
        let loader = Loader::builder((0..len).collect::<Vec<_>>()).batch_size(4).workers(1).build();
        let mut seen: Vec<_> = (0..world).flat_map(|rank| read(&loader, Pass::evaluation().shard(rank, world))).collect();
        seen.sort_unstable();
        assert_eq!(seen, (0..len).collect::<Vec<_>>());
    }

    #[test]
    fn ranks_step_together_through_the_batches_of_one_rank(
        len in 1..40usize, start in 0..10usize, world in 1..8usize, batch in 1..4usize,
    ) {
        let batches = |batch, rank, world| {
            let loader = Loader::builder((0..len).collect::<Vec<_>>()).shuffle(true).workers(0);
            let pass = Pass::training(2, 0).start_at(start).shard(rank, world);
            loader.batch_size(batch).build().iter(pass).map(Result::unwrap).collect::<Vec<_>>()
        };
        let shards: Vec<_> = (0..world).map(|rank| batches(batch, rank, world)).collect();
        let alone = batches(batch * world, 0, 1);
        assert!(shards.iter().all(|shard| shard.len() == alone.len()));
        for (step, mut whole) in alone.into_iter().enumerate() {
            let mut counted = Vec::new();
            for part in shards.iter().map(|shard| &shard[step]) {
                assert_eq!(part.position, whole.position);
                assert!(part.batch.iter().all(|sample| whole.batch.contains(sample)));
                if part.weight > 0.0 {
                    assert_eq!(part.weight, part.samples as f64 / whole.samples as f64);
                    counted.extend(part.batch.iter().copied());
                }
            }
            counted.sort_unstable();
            whole.batch.sort_unstable();
            assert_eq!((counted, whole.weight), (whole.batch, 1.0));
        }
    }
}

#[test]
fn order_and_draws_change_with_epoch_and_seed() {
    let loader = draws(40, 8, 0);
    let base = read(&loader, Pass::training(1, 0));
    for pass in [
        Pass::training(1, 1),
        Pass::training(2, 0),
        Pass::training(0, 1),
    ] {
        let other = read(&loader, pass);
        assert!(base.iter().zip(&other).any(|(a, b)| a.0 != b.0));
        assert!(base.iter().all(|a| other.iter().all(|b| a.1 != b.1)));
    }
}

#[test]
fn drop_last_leaves_only_full_batches_on_every_rank() {
    let loader = Loader::builder((0..23).collect::<Vec<_>>())
        .batch_size(4)
        .drop_last(true)
        .build();
    assert_eq!(read(&loader, Pass::training(0, 0)).len(), 20);
    assert_eq!(
        read(&loader, Pass::training(0, 0).shard(0, 2)),
        [0, 2, 4, 6, 8, 10, 12, 14]
    );
    assert_eq!(
        read(&loader, Pass::training(0, 0).shard(1, 2)),
        [1, 3, 5, 7, 9, 11, 13, 15]
    );
}

#[test]
fn an_error_arrives_after_the_batches_before_it_and_ends_the_pass() {
    let dataset = Generated(20, |index, _: &mut SampleRng| match index {
        9.. => Err(Error::bad_input(format!("sample {index} is broken")).into()),
        _ => Ok(index),
    });
    let loader = Loader::builder(dataset).batch_size(4).workers(3).build();
    let results: Vec<_> = loader.iter(Pass::evaluation()).collect();
    let [Ok(_), Ok(_), Err(error)] = &results[..] else {
        panic!("{results:?}")
    };
    assert!(error.is_bad_input());
    assert_eq!(error.to_string(), "sample 9 is broken");
}

#[test]
fn a_panic_in_a_worker_reaches_the_consumer() {
    let dataset = Generated(4, |index, _: &mut SampleRng| {
        if index == 2 {
            panic!("oh no")
        } else {
            Ok(index)
        }
    });
    let error = Loader::builder(dataset)
        .workers(2)
        .build()
        .iter(Pass::evaluation())
        .next()
        .unwrap()
        .unwrap_err();
    assert_eq!(error.to_string(), "reading sample 2 panicked: oh no");
    assert!(!error.is_bad_input());

    let loader: Loader<()> = Loader::builder(vec![1])
        .workers(1)
        .collate(|_| panic!("oh no"));
    let error = loader.iter(Pass::evaluation()).next().unwrap().unwrap_err();
    assert_eq!(error.to_string(), "collating batch 0 panicked: oh no");
}

#[test]
fn one_batch_spreads_over_all_workers() {
    let barrier = Barrier::new(4);
    let dataset = Generated(4, move |_, _: &mut SampleRng| {
        Ok(barrier.wait().is_leader())
    });
    let leaders = read(
        &Loader::builder(dataset).batch_size(4).workers(4).build(),
        Pass::evaluation(),
    );
    assert_eq!(leaders.iter().filter(|&&leader| leader).count(), 1);
}

#[test]
fn prefetch_is_bounded_and_dropping_ends_the_workers() {
    let reads = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&reads);
    let dataset = Generated(100_000, move |_, _: &mut SampleRng| {
        Ok(counter.fetch_add(1, Ordering::SeqCst))
    });
    let loader = Loader::builder(dataset)
        .batch_size(10)
        .workers(3)
        .prefetch(2)
        .build();
    let mut batches = loader.iter(Pass::evaluation());
    batches.next().unwrap().unwrap();
    while reads.load(Ordering::SeqCst) < 30 {
        std::thread::yield_now();
    }
    drop((batches, loader));
    assert_eq!(reads.load(Ordering::SeqCst), 30);
    assert_eq!(
        Arc::strong_count(&reads),
        1,
        "a worker still holds the data set"
    );
}

proptest! {
    #![proptest_config(crate::common::cases(256))]

    #[test]
    fn evened_batches_have_no_tiny_last_one_and_resume_from_any_step(
        len in 1..200usize, size in 1..24usize, world in 1..5usize, workers in 0..3usize,
    ) {
        let builder = Loader::builder(Vec::from_iter(0..len)).batch_size(size).workers(workers);
        let loader = builder.shuffle(true).even_last(true).build();
        let read = |pass| Vec::from_iter(loader.iter(pass).map(Result::unwrap));
        let (mut seen, mut weights) = (Vec::new(), vec![0.0; len.div_ceil(size * world)]);
        for rank in 0..world {
            let pass = Pass::training(1, 0).shard(rank, world);
            let batches = read(pass);
            assert_eq!([batches.len(), loader.batches(pass)], [weights.len(); 2]);
            for (step, loaded) in batches.iter().enumerate() {
                let least = if len >= size * world && size > 2 { size / 3 } else { 0 };
                assert!((least.max(1)..=size).contains(&loaded.samples));
                weights[step] += loaded.weight;
                seen.extend(loaded.batch.iter().copied().filter(|_| loaded.weight > 0.0));
                let rest = read(pass.start_at(loaded.position));
                let expected = batches[step + 1..].iter().map(|it| &it.batch);
                assert!(rest.iter().map(|it| &it.batch).eq(expected));
            }
        }
        let alone = Loader::builder(Vec::from_iter(0..len)).batch_size(size * world).even_last(true);
        let ends = |loader: &Loader<_>, pass| Vec::from_iter(loader.iter(pass).map(|it| it.unwrap().position));
        let pass = Pass::training(1, 0);
        assert_eq!(ends(&loader, pass.shard(0, world)), ends(&alone.build(), pass));
        seen.sort_unstable();
        assert_eq!(seen, Vec::from_iter(0..len));
        assert!(weights.iter().all(|sum: &f64| (sum - 1.0).abs() < 1e-9));
    }
}
