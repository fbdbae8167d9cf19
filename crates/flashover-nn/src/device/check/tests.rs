//! The cases on both executors for GPUs, and the check itself on a card that is wrong.

use burn::tensor::{Device, Tensor};
use flashover_cuda::node::{Epilogue, Node, Work};
use flashover_stand_in::Traits;

use super::cases::{Block, block, pass, values};
use super::*;
use crate::device::testing::{assert_agrees, on_card, on_each_gpu, on_gpu};
use crate::layers::*;
use crate::ops;
use crate::ops::Activation::*;

#[test]
fn every_case_agrees_with_the_cpu() {
    for (case, work) in cases::all() {
        assert_agrees(&case, 2e-5, work);
    }
}

#[test]
fn a_sound_card_passes_in_every_precision_with_fused_engines_and_without() {
    for &precision in Precision::ALL {
        for is_plain in [false, true] {
            let traits = Traits {
                is_plain,
                ..Traits::default()
            };
            for finding in on_card(traits, |device, _| operations(device, precision)) {
                assert!(finding.passes(), "{precision:?}, {finding}");
            }
        }
    }
}

#[test]
fn the_check_finds_each_kind_of_node_that_is_wrong() {
    let kinds: [fn(&Node) -> bool; 12] = [
        |it| {
            matches!(
                it.work,
                Work::Conv {
                    normalizes: false,
                    epilogue: Epilogue::None,
                    ..
                }
            )
        },
        |it| {
            matches!(
                it.work,
                Work::Conv {
                    normalizes: true,
                    ..
                }
            )
        },
        |it| {
            matches!(
                it.work,
                Work::Conv {
                    epilogue: Epilogue::Statistics,
                    ..
                }
            )
        },
        |it| {
            matches!(
                it.work,
                Work::Conv {
                    epilogue: Epilogue::Bias { residual: true, .. },
                    ..
                }
            )
        },
        |it| matches!(it.work, Work::ConvInputGrad(_)),
        |it| {
            matches!(
                it.work,
                Work::ConvFilterGrad {
                    normalizes: false,
                    ..
                }
            )
        },
        |it| {
            matches!(
                it.work,
                Work::ConvFilterGrad {
                    normalizes: true,
                    ..
                }
            )
        },
        |it| matches!(it.work, Work::Product(_)),
        |it| matches!(it.work, Work::LayerNorm(_)),
        |it| matches!(it.work, Work::LayerNormGrad(_)),
        |it| matches!(it.work, Work::Attention(_)),
        |it| matches!(it.work, Work::AttentionGrad(_)),
    ];
    for (index, kind) in kinds.into_iter().enumerate() {
        let traits = Traits {
            is_wrong_for: Some(kind),
            ..Traits::default()
        };
        let outcome = on_card(traits, |_, _| require_operations(Precision::Bf16Mixed));
        let error = outcome.expect_err(&format!("kind {index}")).to_string();
        assert!(error.contains("disagrees with the CPU"), "{error}");
    }
}

#[test]
fn a_nan_survives_a_relu() {
    on_each_gpu(|device| {
        let output = ops::activate(Tensor::<1>::from_data([f32::NAN], device), Relu);
        assert!(values(output)[0].is_nan());
    });
}

#[test]
fn a_label_out_of_range_gives_a_loss_of_nan() {
    on_each_gpu(|device| {
        let loss = ops::cross_entropy(
            Tensor::zeros([2, 3], device),
            Tensor::from_data([0, 3], device),
        );
        assert!(values(loss)[0].is_nan());
    });
}

#[test]
fn dropout_keeps_the_mean() {
    let output =
        on_gpu(|device| values(Dropout::new(0.75).forward(Tensor::<1>::ones([4000], device))));
    assert!(output.iter().all(|&value| value == 0.0 || value == 4.0));
    assert!((output.iter().sum::<f32>() / 4000.0 - 1.0).abs() < 0.2);
}

#[test]
fn half_precision_stays_close_and_overflows() {
    let smooth = |(conv1, bn1, conv2, _): &Block, input| {
        let _mixed = Precision::F16Mixed.enter();
        conv2.forward(conv_norm(input, conv1, bn1).activate(Silu))
    };
    let run = |device: &Device, factor: f32| {
        let input = random::normal([2, 7, 6, 6], device);
        pass(block(device), input, |block, input| {
            smooth(block, input) * factor
        })
    };
    assert_agrees("16-mixed", 1e-2, |device| run(device, 1.0));
    on_each_gpu(|device| {
        let results = run(device, 1e6);
        let (_, grad) = results
            .iter()
            .find(|it| it.0 == "2.weight's gradient")
            .unwrap();
        assert!(!grad.iter().all(|value| value.is_finite()));
    });
}
