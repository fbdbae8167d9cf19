//! How the work divides on a large machine.

#[path = "../../../benches/kernels/shapes.rs"]
mod shapes;

use super::*;
use crate::conv::depthwise::streaming;
use crate::conv::winograd::{Cut, FEWEST_PREPARED_TILES, POINTS};

const THREADS: usize = 64;

/// The tasks among which a prepared layer's products are shared.
fn forward_tasks(isa: Isa, conv: &Conv) -> usize {
    match conv.algorithm_for(isa, FEWEST_PREPARED_TILES) {
        Algorithm::Direct => {
            let filter = Filter::blank(
                isa,
                &Patches::of_input(conv),
                conv.out_channels,
                crate::gemm::Kind::Floats,
            );
            filter.rows.count() * filter.shares.count()
        }
        Algorithm::Depthwise => streaming::grid(isa, conv.output(), streaming::lines(conv)).tasks(),
        Algorithm::Winograd => match Cut::new(isa, conv) {
            Cut::Blocks(blocks) => blocks.count(),
            Cut::Stages(grid) => POINTS * grid.tasks(),
        },
    }
}

#[test]
fn every_layer_of_four_models_has_enough_tasks_for_64_cores_even_at_batch_1() {
    let models = [1, 32].into_iter().flat_map(shapes::models);
    let convs: Vec<_> = models.flat_map(|(_, convs)| convs).collect();
    let check_isa = |isa| {
        for conv in &convs {
            // A task of fewer multiplies would be over before another thread could take one.
            let enough = (3 * THREADS / 4).min(conv.macs() / 150_000);
            let tasks = forward_tasks(isa, conv);
            assert!(tasks >= enough, "{tasks} tasks for {conv:?}");
        }
    };
    on_threads(THREADS, || on_every_isa(check_isa));
}

#[test]
fn the_finest_cuts_match_the_reference() {
    check(
        padded([1, 14, 14, 24], 80, 3, 2),
        Algorithm::Direct,
        THREADS,
    );
    check(Conv::new([1, 7, 7, 40], 130, 1), Algorithm::Direct, THREADS);
    check(
        padded([1, 14, 14, 32], 80, 3, 1),
        Algorithm::Winograd,
        THREADS,
    );
    let depthwise = Conv {
        groups: 200,
        ..padded([1, 7, 7, 200], 200, 3, 2)
    };
    check(depthwise, Algorithm::Depthwise, THREADS);
}

#[test]
fn results_do_not_depend_on_scheduling() {
    for conv in [
        padded([4, 30, 30, 16], 32, 3, 1),
        padded([4, 30, 30, 16], 130, 1, 1),
    ] {
        let [input, weight, grad] =
            [conv.input, conv.weight(), conv.output()].map(|shape| random(volume(shape), 1));
        let isa = Isa::active();
        let run = || {
            (
                conv.forward_with_moments::<f32>(isa, &input, &weight, Epilogue::default()),
                conv.weight_grad(isa, &input, &grad),
            )
        };
        on_threads(7, || {
            let first = run();
            assert!((0..10).all(|_| run() == first));
        });
    }
}
