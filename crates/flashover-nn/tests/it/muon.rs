//! Muon beside what `scripts/golden/optimizers.py` recorded.

use burn::tensor::{Device, Shape, Tensor, TensorData};
use flashover_nn::graph::Value;
use flashover_nn::layers::{BatchNorm2d, Conv2d, Linear};
use flashover_nn::optim::{Group, Muon, Optimizer, Sgd};
use flashover_nn::state::StateDict;

use crate::optim::golden;

type Net = (Conv2d, Linear, Linear, Linear);

fn waves(shape: impl Into<Shape>) -> TensorData {
    let shape = shape.into();
    let count = shape.num_elements();
    let wave = |at: usize| (((at * at + count) as f64).sin() / 2.0) as f32;
    TensorData::new((0..count).map(wave).collect(), shape)
}

fn net() -> Net {
    let device = Device::flex().autodiff();
    let linear = |ins, outs| Linear::new(ins, outs).init(&device);
    let conv = Conv2d::new(2, 5).kernel(3).init(&device);
    let (net, mut state) = (
        (conv, linear(5, 7), linear(7, 7), linear(7, 3)),
        StateDict::default(),
    );
    for (name, like) in StateDict::of(&net).iter() {
        state.insert(name, waves(like.shape().clone()));
    }
    state.load_into(net).unwrap()
}

fn train(net: &mut Net, optimizer: &mut Optimizer, steps: usize) {
    let device = Device::flex().autodiff();
    for _ in 0..steps {
        let images = Value::input(Tensor::<4>::from_data(waves([12, 5, 5, 2]), &device));
        let pooled = images.apply(&net.0).gelu().global_average_pool();
        let output = ([&net.1, &net.2, &net.3].iter()).fold(pooled, |x, &it| x.apply(it).tanh());
        let loss = output.evaluate::<2>().unwrap() * Tensor::from_data(waves([12, 3]), &device);
        optimizer.backward(net, loss.sum()).unwrap();
        optimizer.step(net).unwrap();
    }
}

fn both_forms() -> [(&'static str, Optimizer); 2] {
    let with_head = |muon| Optimizer::from(muon).group(Group::new("3").orthogonalize(false));
    [
        ("plain", with_head(Muon::new(0.02))),
        ("renormalized", with_head(Muon::renormalized(0.02))),
    ]
}

#[test]
fn both_forms_follow_pytorch_on_wide_tall_and_square_matrices() {
    for (form, mut optimizer) in both_forms() {
        let mut net = net();
        train(&mut net, &mut optimizer, 5);
        for (name, found) in StateDict::of(&net).iter() {
            let expected: Vec<f32> = golden(&format!("/muon/{form}/{name}"));
            assert_eq!(found.num_elements(), expected.len());
            for (found, expected) in found.iter::<f32>().zip(expected) {
                assert!(
                    (found - expected).abs() < 1e-4,
                    "{form} {name}: {found}, {expected}"
                );
            }
        }
    }
}

#[test]
fn saved_or_allocated_state_changes_no_step() {
    for (form, fresh) in both_forms() {
        let (mut whole, mut parts) = (net(), net());
        train(&mut whole, &mut fresh.clone(), 4);
        let (mut first, mut second) = (fresh.clone(), fresh);
        first.allocate(&parts).unwrap();
        train(&mut parts, &mut first, 2);
        (second.load_state_dict(&parts, first.state_dict(&parts))).unwrap();
        train(&mut parts, &mut second, 2);
        assert!(StateDict::of(&parts) == StateDict::of(&whole), "{form}");
    }
}

#[test]
fn a_gradient_of_zeros_only_decays_a_matrix() {
    let mut layer = Linear::new(3, 4)
        .bias(false)
        .init(&Device::flex().autodiff());
    let values =
        |layer: &Linear| Vec::from_iter(StateDict::of(layer).get("weight").unwrap().iter::<f32>());
    let (before, mut optimizer) = (
        values(&layer),
        Optimizer::from(Muon::new(1.0).weight_decay(0.5)),
    );
    let output = layer.forward(Tensor::<2>::zeros([2, 3], &Device::flex().autodiff()));
    optimizer.backward(&layer, output.sum()).unwrap();
    optimizer.step(&mut layer).unwrap();
    assert!(
        values(&layer)
            .into_iter()
            .eq(before.iter().map(|it| it / 2.0))
    );
}

#[test]
fn the_group_of_norms_has_their_parameters_alone() {
    let device = Device::flex().autodiff();
    let mut layers = (
        Conv2d::new(2, 2).init(&device),
        BatchNorm2d::new(2).init(&device),
    );
    assert!(Group::norms(&layers.0).is_none());
    let norms = Group::norms(&layers).unwrap().weight_decay(0.0);
    let mut optimizer = Optimizer::from(Sgd::new(0.5).weight_decay(1.0)).group(norms);
    let before = StateDict::of(&layers);
    optimizer.allocate(&layers).unwrap();
    optimizer.step(&mut layers).unwrap();
    for (name, after) in StateDict::of(&layers).iter() {
        assert_eq!(
            before.get(name) != Some(after),
            name.starts_with('0'),
            "{name}"
        );
    }
}
