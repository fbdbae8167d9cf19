//! What is particular to a card: programs, their arenas, and tensors that stay on it.

use std::sync::atomic::Ordering::Relaxed;

use burn::module::Module;
use burn::tensor::{Device, Tensor};
use flashover_stand_in::Traits;

use crate::device::catch_out_of_memory;
use crate::device::testing::{assert_agrees, on_card};
use crate::graph::{Value, eager, evaluate};
use crate::layers::{BatchNorm2d, Conv2d, Linear};
use crate::ops::{self, Activation::Relu};
use crate::optim::{Optimizer, Sgd};
use crate::state::{StateDict, Weights};
use crate::{Error, random};

type Unit = (Conv2d, BatchNorm2d);

fn unit(device: &Device) -> Unit {
    let conv = Conv2d::new(8, 8).kernel(3).padding(1).bias(false);
    (conv.init(device), BatchNorm2d::new(8).init(device))
}

fn apply(x: &Value, (conv, norm): &Unit) -> Value {
    x.apply(conv).apply(norm).tanh()
}

fn values<const D: usize>(tensor: Tensor<D>) -> Vec<f32> {
    tensor.into_data().try_into_vec().unwrap()
}

/// The state of a unit after four steps on `loss`.
fn train(device: &Device, loss: impl Fn(&Unit, Tensor<4>) -> Tensor<1>) -> Vec<(String, Vec<f32>)> {
    let (mut unit, mut optimizer) = (unit(device), Optimizer::from(Sgd::new(0.1).momentum(0.5)));
    for images in [3, 3, 2, 3] {
        let loss = loss(&unit, random::normal([images, 5, 4, 8], device));
        optimizer.backward(&unit, loss).unwrap();
        optimizer.step(&mut unit).unwrap();
    }
    let state = StateDict::of(&unit as &dyn Weights);
    Vec::from_iter(
        state
            .iter()
            .map(|(name, data)| (name.into(), data.iter().collect())),
    )
}

#[test]
fn a_layer_that_a_graph_applies_twice_measures_twice() {
    assert_agrees("twice", 2e-5, |device| {
        train(device, |unit, images| {
            let output = apply(&apply(&Value::input(images), unit), unit);
            eager::<4>(output).square().mean()
        })
    });
}

#[test]
fn two_passes_before_one_backward_pass_each_keep_their_own_values() {
    assert_agrees("two passes", 2e-5, |device| {
        train(device, |unit, images| {
            let [a, b] = [images.clone(), images.square()].map(|it| apply(&Value::input(it), unit));
            (eager::<4>(a) * eager::<4>(b)).mean()
        })
    });
}

#[test]
fn a_norm_is_exact_far_from_zero() {
    assert_agrees("a large mean", 1e-3, |device| {
        let input = random::normal([4, 9, 9, 8], device) + 1000.0;
        vec![("output".into(), values(unit(device).1.forward(input)))]
    });
}

#[test]
fn a_head_that_the_loss_ignores_gets_no_gradient() {
    on_card(Traits::default(), |device, _| {
        let heads = [(); 2].map(|()| Linear::new(3, 2).init(device));
        let x = Value::input(random::normal([4, 3], device));
        let outputs = [x.apply(&heads[0]), x.apply(&heads[1])];
        let loss = evaluate(&outputs)
            .unwrap()
            .get::<2>(&outputs[1])
            .unwrap()
            .sum();
        let mut optimizer = Optimizer::from(Sgd::new(1.0));
        optimizer.backward(&heads, loss).unwrap();
        let names: Vec<_> = optimizer.gradient_norms().map(|it| it.0).collect();
        assert_eq!(names, ["1.bias", "1.weight"]);
    });
}

#[test]
fn a_tensor_is_fetched_only_when_it_is_read_and_uploaded_again_only_when_it_has_changed() {
    on_card(Traits::default(), |device, counts| {
        let (device, big) = (device.clone().without_autodiff(), 4000);
        let twice = ops::activate(
            ops::activate(Tensor::<1>::ones([1000], &device), Relu),
            Relu,
        );
        assert!(counts.uploaded_bytes.load(Relaxed) < 2 * big);
        assert_eq!(counts.downloads.load(Relaxed), 0);
        // Burn changes the one handle in place, and a slice shares its bytes.
        let changed = twice * -2.0 + 5.0;
        let part = changed.clone().narrow(0, 998, 2);
        assert_eq!(values(ops::activate(changed, Relu)), [3.0; 1000]);
        assert_eq!(values(ops::activate(part, Relu)), [3.0; 2]);
    });
}

#[test]
fn frozen_weights_are_uploaded_once_and_memory_stays_level() {
    on_card(Traits::default(), |device, counts| {
        let layer = Linear::new(100, 100).init(device).valid();
        let step = || {
            let before = counts.uploaded_bytes.load(Relaxed);
            layer.forward(Tensor::<2>::ones([1, 100], &Device::flex()));
            let in_use = crate::device::cuda::current()
                .unwrap()
                .memory()
                .memory_in_use();
            (counts.uploaded_bytes.load(Relaxed) - before, in_use)
        };
        let [first, second, third] = [(); 3].map(|()| step());
        assert!(first.0 > 40_000 && second.0 < 1000, "{first:?} {second:?}");
        assert_eq!(second, third);
    });
}

#[test]
fn free_blocks_make_room_and_then_a_lack_of_memory_is_advice() {
    let traits = Traits {
        memory: Some(1 << 20),
        ..Traits::default()
    };
    on_card(traits, |device, _| {
        let relu = |len: usize| {
            catch_out_of_memory(|| {
                Ok::<_, Error>(values(ops::activate(
                    Tensor::<1>::ones([len], device),
                    Relu,
                )))
            })
        };
        for len in [30_000, 70_000, 120_000] {
            assert_eq!(relu(len).unwrap(), vec![1.0; len]);
        }
        let error = relu(200_000).unwrap_err().to_string();
        assert!(
            error.contains("out of memory") && error.contains("--batch-size"),
            "{error}"
        );
        assert_eq!(relu(5).unwrap(), [1.0; 5]);
    });
}
