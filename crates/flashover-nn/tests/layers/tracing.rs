//! What a traced model does beyond its arithmetic: its errors, and its ties to Burn's autodiff.

use burn::module::Module;
use burn::tensor::{Int, Tensor};
use flashover_nn::graph::{self, Forward, Value, evaluate};
use flashover_nn::layers::*;
use flashover_nn::random;
use flashover_nn::state::StateDict;

use crate::{assert_same, device};

#[derive(Module, Debug)]
struct Mismatched {
    conv: Conv2d,
}

impl Forward for Mismatched {
    fn forward(&self, x: Value) -> Value {
        let sum = x.apply(&self.conv) + x;
        sum.relu().global_average_pool()
    }
}

fn ones() -> Tensor<4> {
    Tensor::ones([2, 3, 3, 4], &device())
}

#[test]
fn a_misfit_names_its_shapes_its_line_and_its_module() {
    let conv = Conv2d::new(4, 5).init(&device());
    let error = graph::run::<4, 2, _>(&Mismatched { conv }, ones()).unwrap_err();
    let line = include_str!("tracing.rs")
        .lines()
        .position(|it| it.contains("let sum ="));
    let place = format!("at {}:{}:", file!(), line.unwrap() + 1);
    for part in [
        "[2, 3, 3, 4] cannot be added to [2, 3, 3, 5]",
        &place,
        "in Mismatched, applied at",
    ] {
        assert!(error.to_string().contains(part), "{error}");
    }
    assert!(error.is_bad_input());
}

#[test]
fn what_cannot_be_traced_is_an_error_at_the_callers_line() {
    let table = Embedding::new(3, 2).init(&device());
    let faults: [(&dyn Fn(Value) -> Value, &str); 8] = [
        (&|x| x + Value::input(ones()), "another graph"),
        (&|x| x.reshape(x.dims::<3>()), "does not have 3 axes"),
        (&|x| x.slice(4, 0..1), "no axis 4"),
        (&|x| x.permute([0, 1, 1, 2]), "no order"),
        (&|x| x.apply(&table), "takes integers"),
        (
            &|x| x.lift(Tensor::<1, Int>::zeros([1], &device())).relu(),
            "only an embedding",
        ),
        (&|x| x.apply(&Attention::new(0)), "0 heads"),
        (&|x| x.global_average_pool(), "with 4 axes"),
    ];
    for (forward, cause) in faults {
        let error = forward(Value::input(ones()))
            .evaluate::<4>()
            .unwrap_err()
            .to_string();
        assert!(error.contains(cause) && error.contains(file!()), "{error}");
    }
}

#[test]
fn a_graph_runs_once() {
    let x = Value::input(ones());
    x.relu().evaluate::<4>().unwrap();
    let error = x.tanh().evaluate::<4>().unwrap_err().to_string();
    assert!(error.contains("has run already"), "{error}");
}

#[test]
fn an_output_that_the_loss_ignores_gives_no_gradient() {
    let [used, ignored] = [(); 2].map(|()| ones().require_grad());
    let scaled = ones().require_grad();
    let x = Value::input(used.clone());
    // Burn goes on from the product, so it needs a gradient although nothing reaches it.
    let (first, second) = (
        &x * 3.0,
        x.lift(ignored.clone()) + x.lift(scaled.clone() * 2.0),
    );
    let outputs = evaluate([&first, &second]).unwrap();
    let grads = outputs.get::<4>(&first).unwrap().sum().backward();
    assert_same(used.grad(&grads).unwrap(), ones() * 3.0);
    assert_same(scaled.grad(&grads).unwrap(), ones() * 0.0);
    assert!(ignored.grad(&grads).is_none());
}

#[test]
fn each_of_many_leaves_gets_its_gradient_and_a_shared_one_their_sum() {
    let leaves: Vec<_> = (0..30).map(|_| ones().require_grad()).collect();
    let x = Value::input(leaves[0].clone());
    let terms =
        (leaves.iter().zip(1u8..)).map(|(leaf, factor)| x.lift(leaf.clone()) * f32::from(factor));
    let sum = terms.fold(x.clone(), |sum, term| sum + term);
    let grads = sum.evaluate::<4>().unwrap().sum().backward();
    for (index, leaf) in leaves.iter().enumerate() {
        assert_same(
            leaf.grad(&grads).unwrap(),
            ones() * (index + 1).max(2) as f32,
        );
    }
}

#[test]
fn a_sequential_loads_freezes_and_evaluates_like_its_members() {
    let net = |seed| {
        random::seed(seed);
        let inner = Sequential::new()
            .skip()
            .with(BatchNorm2d::new(4).init(&device()));
        (Sequential::new().with_named("conv", Conv2d::new(4, 4).init(&device())))
            .with(inner)
            .with(Dropout::new(0.5))
    };
    let state = StateDict::of(&net(1));
    assert!(state.get("conv.weight").is_some() && state.get("1.1.running_var").is_some());
    let loaded = state.load_into(net(2)).unwrap();
    let run = |net: &Sequential| graph::run::<4, 4, _>(net, ones()).unwrap();
    assert_same(run(&loaded.valid()), run(&net(1).freeze()));
    assert!(!run(&loaded.valid()).is_tracked() && run(&loaded).is_tracked());
    assert!(
        StateDict::of(&loaded) != state,
        "training moves the statistics"
    );
}
