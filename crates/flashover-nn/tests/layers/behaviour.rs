//! What the layers do beyond one pass's arithmetic.

use burn::module::Module;
use burn::tensor::{Tensor, TensorData};
use flashover_nn::layers::*;
use flashover_nn::ops::Activation::*;
use flashover_nn::ops::{cross_entropy, linear};
use flashover_nn::random;
use flashover_nn::state::StateDict;

use crate::{assert_close, assert_same, device};

fn column(values: &[f32]) -> Tensor<4> {
    Tensor::from_data(
        TensorData::new(values.to_vec(), [values.len(), 1, 1, 1]),
        &device(),
    )
}

#[test]
fn batch_norm_tracks_the_unbiased_variance() {
    let norm = BatchNorm2d::new(1).init(&device());
    norm.forward(column(&[1.0, 2.0, 3.0, 4.0]));
    let state = StateDict::of(&norm);
    for (name, value) in [("running_mean", 0.25), ("running_var", 1.066_666_7)] {
        assert_close(name, state.get(name).unwrap(), &TensorData::from([value]));
    }
    assert!(
        state
            .get("num_batches_tracked")
            .unwrap()
            .iter::<i64>()
            .eq([1])
    );
}

#[test]
fn statistics_stay_in_a_clone_a_frozen_layer_and_a_batch_of_one_value() {
    let norm = BatchNorm2d::new(1).init(&device());
    let (before, frozen) = (StateDict::of(&norm), norm.clone().freeze());
    norm.clone().forward(column(&[1.0, 2.0]));
    frozen.forward(column(&[1.0, 2.0]));
    assert_same(norm.forward(column(&[3.0])), column(&[3.0]));
    assert_eq!(StateDict::of(&norm), before);
    assert_eq!(StateDict::of(&frozen), before);
}

#[test]
fn a_shortcut_has_the_gradients_of_a_clone() {
    random::seed(1);
    let conv = Conv2d::new(4, 4).kernel(3).padding(1).init(&device());
    let norm = BatchNorm2d::new(4).init(&device());
    let [input, upstream] = [(); 2].map(|()| random::normal([2, 5, 3, 4], &device()));
    // The shortcut is unused, used once, and used twice.
    for uses in 0..3 {
        let gradient = |fused: bool| {
            let leaf = input.clone().require_grad();
            let x = leaf.clone() * 2.0;
            let (mut y, shortcut) = match fused {
                true => conv_norm(x, &conv, &norm).activate_with_shortcut(Relu),
                false => (conv_norm(x.clone(), &conv, &norm).activate(Relu), x),
            };
            for _ in 0..uses {
                y = y + shortcut.clone().sin();
            }
            leaf.grad(&(y * upstream.clone()).sum().backward()).unwrap()
        };
        assert_same(gradient(true), gradient(false));
    }
}

#[test]
fn a_backward_pass_leaves_the_tensors_that_a_caller_holds() {
    let leaf = column(&[1.0, 2.0, 4.0]).require_grad();
    let held = leaf * 1.0;
    let output = BatchNorm2d::new(1).init(&device()).forward(held.clone());
    let _ = output.exp().sum().backward();
    assert_same(held, column(&[1.0, 2.0, 4.0]));
}

#[test]
fn frozen_layers_pass_gradients_to_their_input() {
    let conv = Conv2d::new(1, 1).init(&device()).freeze();
    let norm = BatchNorm2d::new(1).init(&device()).freeze();
    let leaf = column(&[1.0, 2.0]).require_grad();
    let grads = conv_norm(leaf.clone(), &conv, &norm)
        .activate(Identity)
        .sum()
        .backward();
    let weight = StateDict::of(&conv)
        .get("weight")
        .unwrap()
        .iter()
        .next()
        .unwrap();
    assert_same(leaf.grad(&grads).unwrap(), column(&[weight; 2]));
}

#[test]
#[should_panic = "3 channels cannot take [1, 3, 8, 8] as [N, H, W, C]"]
fn channels_first_images_are_refused_by_shape() {
    Conv2d::new(3, 4)
        .init(&device())
        .forward(Tensor::ones([1, 3, 8, 8], &device()));
}

#[test]
#[should_panic = "3 outputs cannot have 2 biases"]
fn a_bias_of_another_length_is_named() {
    let [input, weight] = [[1, 2], [2, 3]].map(|shape| Tensor::<2>::ones(shape, &device()));
    linear(input, weight, Some(Tensor::ones([2], &device())));
}

#[test]
#[should_panic = "the label 2 for 2 classes"]
fn a_label_beyond_the_classes_is_named() {
    cross_entropy(
        Tensor::ones([1, 2], &device()),
        Tensor::from_data([2], &device()),
    );
}
