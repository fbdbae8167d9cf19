//! Sums between cards, with threads in the place of NCCL.

use std::sync::atomic::Ordering::Relaxed;

use flashover::callbacks;
use flashover::nn::device::cuda;
use flashover::nn::state::StateDict;
use flashover::prelude::*;
use flashover::train::{DataParallel, TrainerBuilder};
use flashover_stand_in::Traits;

use super::steps::{classifier, images, trainer};

/// 13 images end in a batch that leaves one of two ranks without.
fn weights(trainer: TrainerBuilder, batch_size: usize) -> StateDict {
    let mut trainer = trainer.sync_batchnorm(true).build().unwrap();
    let fitted = trainer.fit(
        classifier("smallnet").without_dropout(),
        images(13, batch_size),
    );
    StateDict::of(&fitted.unwrap().task)
}

#[test]
fn two_replicas_train_as_one_does_on_the_cpu_with_a_card_each_and_with_one_for_both() {
    let expected = weights(trainer(), 4);
    for count in [2, 1] {
        let cards = super::open(count, Traits::default());
        let found = weights(trainer().devices(2), 2);
        for (name, expected) in expected.iter() {
            let mut pairs = found
                .get(name)
                .unwrap()
                .iter::<f32>()
                .zip(expected.iter::<f32>());
            assert!(
                pairs.all(|(a, b)| (a - b).abs() <= 2e-4 * b.abs().max(1.0)),
                "{count}: {name}"
            );
        }
        assert_eq!(cards[0].counts.sums.load(Relaxed) > 0, count == 2);
        cuda::close_all();
    }
}

#[test]
fn gradients_and_statistics_are_summed_without_the_host() {
    let counts = super::open(2, Traits::default())[0].counts.clone();
    let mut before = None;
    let watch = callbacks::from_fn(move |event, _| {
        if event == Event::StepEnd {
            let now = [&counts.downloads, &counts.sums].map(|it| it.load(Relaxed));
            if let Some([downloads, sums]) = before.replace(now) {
                // Each of 20 norms sums in both passes, and 43 MiB of gradients make several buckets.
                assert!(
                    now[0] == downloads && now[1] - sums > 40 + 3,
                    "{now:?} {downloads} {sums}"
                );
            }
        }
        Ok(())
    });
    let trainer = trainer().devices(2).sync_batchnorm(true).callback(watch);
    let trainer = trainer
        .strategy(DataParallel::new().bucket_mib(5))
        .log_every_n_steps(100);
    let fitted = trainer
        .build()
        .unwrap()
        .fit(classifier("resnet18"), images(12, 2));
    assert_eq!(fitted.unwrap().steps, 3);
}

#[test]
fn a_rank_that_fails_ends_the_other_in_the_middle_of_its_sums() {
    super::open(2, Traits::default());
    let fail = callbacks::from_fn(|event, context| {
        match event == Event::BatchStart && context.global_step() == 1 {
            true => Err(anyhow::anyhow!("the first rank has had enough")),
            false => Ok(()),
        }
    });
    let trainer = trainer().devices(2).sync_batchnorm(true).callback(fail);
    let outcome = trainer
        .build()
        .unwrap()
        .fit(classifier("smallnet"), images(16, 2));
    assert!(outcome.err().unwrap().to_string().contains("had enough"));
}
