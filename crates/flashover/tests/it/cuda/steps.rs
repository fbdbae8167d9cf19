//! What a trainer's steps ask of a card.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use flashover::callbacks;
use flashover::classifier::{ImageClassifier, ModelCard};
use flashover::data::PixelBatch;
use flashover::models::Architecture;
use flashover::nn::device::cuda;
use flashover::nn::optim::Clip;
use flashover::nn::precision::Precision;
use flashover::nn::random;
use flashover::nn::state::StateDict;
use flashover::prelude::*;
use flashover::train::TrainerBuilder;
use flashover_stand_in::Traits;

pub fn classifier(name: &str) -> ImageClassifier {
    random::seed(0);
    let mut card = ModelCard::new(&Architecture::find(name).unwrap(), 3);
    card.preprocessing.image_size = 32;
    let classifier = ImageClassifier::new(card, &Device::flex()).unwrap();
    classifier.optimizers(|| Sgd::new(0.01).momentum(0.9).into())
}

pub fn images(count: usize, batch_size: usize) -> Loader<PixelBatch> {
    let collate = |images: Vec<usize>, _: &mut _| {
        let pixels =
            |&image: &usize| (0..32 * 32 * 3).map(move |at: usize| (at * (image + 3) / 7) as u8);
        let labels = images.iter().map(|it| it % 3).collect();
        Ok(PixelBatch::new(
            images.iter().flat_map(pixels).collect(),
            [images.len(), 32, 32, 3],
            labels,
        )?)
    };
    Loader::builder(Vec::from_iter(0..count))
        .batch_size(batch_size)
        .try_collate(collate)
}

pub fn trainer() -> TrainerBuilder {
    Trainer::builder().max_epochs(1).save(false).progress(false)
}

/// The downloads, the uploaded bytes, the launches and the replays of each step after the third.
fn traffic(task: ImageClassifier, trainer: TrainerBuilder) -> Vec<[usize; 4]> {
    let counts = super::open(1, Traits::default())[0].counts.clone();
    let totals = Arc::new(Mutex::new(Vec::new()));
    let seen = totals.clone();
    let watch = callbacks::from_fn(move |event, _| {
        let all = [
            &counts.downloads,
            &counts.uploaded_bytes,
            &counts.launches,
            &counts.replays,
        ];
        seen.lock()
            .unwrap()
            .extend((event == Event::StepEnd).then(|| all.map(|it| it.load(Relaxed))));
        Ok(())
    });
    let trainer = trainer.max_steps(6).log_every_n_steps(100).callback(watch);
    trainer.build().unwrap().fit(task, images(64, 2)).unwrap();
    let totals = totals.lock().unwrap();
    let step = |pair: &[[usize; 4]]| std::array::from_fn(|at| pair[1][at] - pair[0][at]);
    totals[2..].windows(2).map(step).collect()
}

#[test]
fn a_step_that_logs_nothing_reads_nothing_and_replays_its_two_passes() {
    let busy = trainer().accumulate_grad_batches(1).clip(Clip::Norm(1.0));
    // GoogLeNet adds the losses of three heads.
    for [downloads, uploaded, launches, replays] in traffic(classifier("googlenet"), busy) {
        assert_eq!((downloads, replays >= 2), (0, true));
        assert!(uploaded < 200_000 && launches < 40, "{uploaded} {launches}");
    }
    for [downloads, ..] in traffic(classifier("smallnet"), trainer().accumulate_grad_batches(2)) {
        assert_eq!(downloads, 0);
    }
}

#[test]
fn a_scaled_step_reads_one_number() {
    for [downloads, ..] in traffic(
        classifier("smallnet"),
        trainer().precision(Precision::F16Mixed),
    ) {
        assert_eq!(downloads, 1);
    }
}

#[test]
fn muon_stays_on_the_card_and_ends_where_the_cpu_does() {
    for muon in [Muon::new(0.002), Muon::renormalized(0.05)] {
        let fit = |steps| {
            let task = classifier("smallnet").optimizers(move || muon.into());
            let trainer = trainer().max_steps(steps).log_every_n_steps(100);
            trainer.build().unwrap().fit(task, images(64, 4)).unwrap()
        };
        cuda::close_all();
        let (start, expected) = (
            StateDict::of(&classifier("smallnet")),
            StateDict::of(&fit(1).task),
        );
        super::open(1, Traits::default());
        let found = StateDict::of(&fit(1).task);
        for (name, found) in found.iter() {
            let distance = |from: &StateDict| -> f32 {
                let pairs = found
                    .iter::<f32>()
                    .zip(from.get(name).unwrap().iter::<f32>());
                pairs.map(|(a, b)| (a - b).powi(2)).sum()
            };
            assert!(distance(&expected) <= 1e-3 * distance(&start), "{name}");
        }
        let task = classifier("smallnet").optimizers(move || muon.into());
        assert!(
            traffic(task, trainer())
                .iter()
                .all(|&[downloads, ..]| downloads == 0)
        );
    }
}
