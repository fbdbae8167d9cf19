use burn::backend::Flex;
use burn::module::{Module, Param};
use burn::tensor::{Device, Tensor};
use flashover_nn::Error;
use flashover_nn::optim::{
    Adam, AdamW, Average, Clip, Group, Lbfgs, Monitor, Optimizer, Optimizers, Progress, RmsProp,
    Schedule, Sgd,
};
use flashover_nn::state::StateDict;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// A part of what `scripts/golden/optimizers.py` recorded.
pub fn golden<T: DeserializeOwned>(pointer: &str) -> T {
    let all: Value = serde_json::from_str(include_str!("../golden/optim.json")).unwrap();
    serde_json::from_value(all.pointer(pointer).unwrap().clone()).unwrap()
}

#[derive(Module, Debug)]
struct Valley {
    weight: Param<Tensor<1>>,
    bias: Param<Tensor<1>>,
}

impl Valley {
    fn new() -> Self {
        let device = Device::flex().autodiff();
        Self {
            weight: Param::from_data([0.5, -1.0, 1.5], &device),
            bias: Param::from_data([-0.25], &device),
        }
    }

    fn loss(&self, step: u64) -> Tensor<1> {
        let weight = self.weight.val();
        let valley = weight.clone().narrow(0, 1, 2) - weight.clone().narrow(0, 0, 2).square();
        let floor = weight + self.bias.val() - (step % 3) as f32;
        valley.square().sum() + floor.square().sum() / 2.0
    }

    fn values(&self) -> Vec<f32> {
        [values(&self.weight), values(&self.bias)].concat()
    }

    fn step(&mut self, optimizer: &mut Optimizer, step: u64) {
        optimizer.seek(Progress::new(step, 2, 20));
        let step = if optimizer.needs_closure() { 0 } else { step };
        optimizer
            .step_with(self, |model| Ok::<_, Error>(model.loss(step)))
            .unwrap();
    }
}

fn values<const D: usize>(tensor: &Tensor<D>) -> Vec<f32> {
    tensor.to_data().try_into_vec().unwrap()
}

fn assert_follows_pytorch(name: &str, mut step: impl FnMut(&mut Valley, u64)) {
    let expected: [[f32; 4]; 20] = golden(&format!("/weights/{name}"));
    let mut model = Valley::new();
    for (index, expected) in (0..).zip(expected) {
        step(&mut model, index);
        let found = model.values();
        let close = found
            .iter()
            .zip(expected)
            .all(|(a, b)| (a - b).abs() < 2e-5);
        assert!(
            close,
            "{name}, step {index}: {found:?} instead of {expected:?}"
        );
    }
}

fn optimizers() -> Vec<(&'static str, Optimizer)> {
    let sgd = Sgd::new(0.02);
    let nesterov = sgd.momentum(0.9).weight_decay(0.1).nesterov(true);
    let group = Group::new("bias").lr(0.05).weight_decay(0.0).momentum(0.5);
    let rmsprop = RmsProp::new(0.01);
    let lbfgs = |lr, iterations| {
        Lbfgs::new(lr)
            .max_iterations(iterations)
            .tolerance_grad(0.01)
    };
    let searching = |lr, iterations| lbfgs(lr, iterations).strong_wolfe(true).into();
    vec![
        ("sgd", sgd.weight_decay(0.1).into()),
        ("sgd_momentum", sgd.momentum(0.9).dampening(0.3).into()),
        ("sgd_nesterov", nesterov.into()),
        (
            "sgd_groups",
            Optimizer::from(nesterov.nesterov(false)).group(group),
        ),
        (
            "sgd_one_cycle",
            Optimizer::from(nesterov).schedule(Schedule::one_cycle()),
        ),
        ("adam", Adam::new(0.05).into()),
        (
            "adam_decay",
            Adam::new(0.05)
                .betas(0.8, 0.9)
                .eps(0.01)
                .weight_decay(0.1)
                .into(),
        ),
        ("adamw", AdamW::new(0.05).into()),
        (
            "adamw_one_cycle",
            Optimizer::from(AdamW::new(0.02)).schedule(Schedule::one_cycle()),
        ),
        ("rmsprop", rmsprop.into()),
        (
            "rmsprop_momentum",
            rmsprop
                .alpha(0.9)
                .eps(0.01)
                .weight_decay(0.1)
                .momentum(0.5)
                .into(),
        ),
        (
            "lbfgs",
            Lbfgs::new(0.1).max_iterations(1).history_size(3).into(),
        ),
        ("lbfgs_iterating", lbfgs(0.1, 4).into()),
        ("lbfgs_wolfe", searching(1.0, 2)),
        ("lbfgs_wolfe_short", searching(0.02, 8)),
        ("lbfgs_wolfe_long", searching(30.0, 8)),
    ]
}

#[test]
fn every_optimizer_follows_pytorch_for_20_steps() {
    for (name, mut optimizer) in optimizers() {
        assert_follows_pytorch(name, |model, step| model.step(&mut optimizer, step));
    }
}

#[test]
fn clipping_follows_pytorch() {
    for (name, clip) in [
        ("clip_norm", Clip::Norm(4.0)),
        ("clip_value", Clip::Value(1.0)),
    ] {
        let mut optimizer = Optimizer::from(Sgd::new(0.02).weight_decay(0.1));
        assert_follows_pytorch(name, |model, step| {
            optimizer.backward(model, model.loss(step)).unwrap();
            optimizer.clip(clip).unwrap();
            optimizer.step(model).unwrap();
        });
    }
}

#[test]
fn every_schedule_follows_pytorch_for_20_steps() {
    let metric: Vec<f64> = golden("/plateau_metric");
    let schedules = [
        ("constant", Schedule::constant()),
        ("constant_warmup", Schedule::constant().warmup(3)),
        ("linear", Schedule::linear()),
        ("cosine", Schedule::cosine()),
        ("cosine_warmup", Schedule::cosine().warmup(3)),
        ("one_cycle", Schedule::one_cycle()),
        ("step", Schedule::step(3, 0.5)),
        ("multistep", Schedule::multistep([2, 7], 0.1)),
        (
            "multistep_warmup",
            Schedule::multistep([5, 8], 0.1).warmup(3),
        ),
        (
            "plateau",
            Schedule::plateau_with(Monitor::min("loss"), 0.5, 1),
        ),
    ];
    for (name, schedule) in schedules {
        let mut optimizer = Optimizer::from(Sgd::new(0.1)).schedule(schedule);
        let expected: [f64; 20] = golden(&format!("/rates/{name}"));
        for (step, expected) in expected.into_iter().enumerate() {
            optimizer.seek(Progress::new(step as u64, 2, 20));
            let lr = optimizer.lr();
            assert!(
                (lr - expected).abs() < 1e-12,
                "{name}, step {step}: {lr} instead of {expected}"
            );
            if step % 2 == 1 {
                optimizer.observe(metric[step / 2]);
            }
        }
    }
}

#[test]
fn saved_state_continues_every_optimizer_exactly() {
    let file = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    for (name, fresh) in optimizers() {
        let (mut model, mut optimizer) = (Valley::new(), fresh.clone());
        (0..7).for_each(|step| model.step(&mut optimizer, step));
        optimizer.state_dict(&model).write(&file).unwrap();

        let mut copy = StateDict::of(&model).load_into(Valley::new()).unwrap();
        let mut resumed = fresh;
        resumed
            .load_state_dict(&copy, StateDict::read(&file).unwrap())
            .unwrap();
        for step in 7..12 {
            model.step(&mut optimizer, step);
            copy.step(&mut resumed, step);
        }
        assert_eq!(copy.values(), model.values(), "{name}");
    }
}

#[test]
fn the_state_of_another_rule_is_refused() {
    let model = Valley::new();
    let state = Optimizer::from(Adam::new(0.1)).state_dict(&model);
    let error = Optimizer::from(Sgd::new(0.1))
        .load_state_dict(&model, state)
        .unwrap_err();
    assert!(error.is_bad_input());
    assert_eq!(
        error.to_string(),
        "the saved optimizer is adam, but this run's is sgd"
    );
}

#[test]
fn a_step_copies_no_weights() {
    let address = |model: &Valley| {
        let tensor = model.weight.val().without_autodiff();
        tensor
            .try_into_primitive::<Flex>()
            .unwrap()
            .bytes()
            .as_ptr()
    };
    let (mut model, mut optimizer) = (Valley::new(), Optimizer::from(Sgd::new(0.01).momentum(0.9)));
    let (before, mut average) = (address(&model), Average::default());
    for step in 0..3 {
        model.step(&mut optimizer, step);
        assert_eq!(address(&model), before);
        average.update(&model, 0.5);
        optimizer.state_dict(&model);
    }
    assert_ne!(model.values(), Valley::new().values());
}

#[test]
fn a_step_leaves_a_clone_as_it_was() {
    let mut model = Valley::new();
    let clone = model.clone();
    model.step(&mut Sgd::new(0.1).into(), 0);
    assert_eq!(clone.values(), Valley::new().values());
}

#[test]
fn a_parameter_without_a_gradient_gets_no_decay_or_momentum() {
    let mut model = Valley::new();
    let mut optimizer = Optimizer::from(Sgd::new(0.1).momentum(0.9).weight_decay(0.5));
    model.step(&mut optimizer, 0);
    let before = model.values();
    optimizer
        .backward(&model, model.weight.val().sum())
        .unwrap();
    optimizer.step(&mut model).unwrap();
    assert_eq!(model.values()[3], before[3]);
    assert_ne!(model.values()[0], before[0]);
}

#[test]
fn gradients_add_up_until_a_step_or_zero_grad() {
    let (model, mut optimizer) = (Valley::new(), Optimizer::from(Sgd::new(1.0)));
    for _ in 0..2 {
        let loss = model.weight.val().sum() + model.bias.val();
        optimizer.backward(&model, loss).unwrap();
    }
    assert!((optimizer.gradient_norm() - 4.0).abs() < 1e-12);
    assert_eq!(optimizer.gradient_norms().next(), Some(("bias", 2.0)));
    optimizer.zero_grad();
    assert_eq!(optimizer.gradient_norm(), 0.0);
}

#[test]
fn one_backward_pass_serves_several_optimizers() {
    let mut model = Valley::new();
    let part = |lr, pattern| Optimizer::from(Sgd::new(lr)).parameters(pattern);
    let mut optimizers = Optimizers::from([part(1.0, "weight"), part(0.25, "b*")]);
    optimizers
        .backward(&model, model.weight.val().sum() + model.bias.val())
        .unwrap();
    optimizers.step(&mut model).unwrap();
    assert_eq!(model.values(), [-0.5, -2.0, 0.5, -0.5]);
}

#[test]
fn tied_parameters_share_their_gradients_and_stay_equal() {
    let weight = Valley::new().bias;
    let model = Valley {
        weight: weight.clone(),
        bias: weight,
    };
    for mut model in [model.valid().train(), model] {
        let mut optimizer = Optimizer::from(Sgd::new(1.0));
        for _ in 0..2 {
            let loss = model.weight.val() + model.bias.val() * 2.0;
            optimizer.backward(&model, loss).unwrap();
            optimizer.step(&mut model).unwrap();
        }
        assert_eq!(model.values(), [-6.25, -6.25]);
    }
}

#[test]
fn bad_settings_are_refused_with_their_name() {
    let sgd = || Optimizer::from(Sgd::new(0.1));
    let cases: [(Optimizer, &str); 10] = [
        (Sgd::new(-0.1).into(), "learning rate"),
        (Sgd::new(f64::NAN).into(), "learning rate"),
        (Sgd::new(0.1).nesterov(true).into(), "Nesterov"),
        (Adam::new(0.1).betas(1.0, 0.9).into(), "first beta"),
        (sgd().schedule(Schedule::step(0, 0.1)), "step size"),
        (
            sgd().schedule(Schedule::cosine_by_epoch(0, 0.0)),
            "one epoch",
        ),
        (sgd().schedule(Schedule::cosine_by_epoch(5, -0.1)), "floor"),
        (sgd().parameters("wieght"), "matches no parameter"),
        (sgd().parameters("[a"), "glob"),
        (
            sgd().group(Group::new("bias").weight_decay(-1.0)),
            "weight decay",
        ),
    ];
    let model = Valley::new();
    for (mut optimizer, expected) in cases {
        optimizer.seek(Progress::new(0, 1, 1));
        let error = optimizer.backward(&model, model.loss(0)).unwrap_err();
        assert!(
            error.is_bad_input() && error.to_string().contains(expected),
            "{error}"
        );
    }
}

#[test]
fn a_loss_that_cannot_be_differentiated_is_an_error() {
    let mut optimizer = Optimizer::from(Sgd::new(0.1));
    let (model, frozen) = (Valley::new(), Valley::new().freeze());
    let error = optimizer.backward(&frozen, frozen.loss(0)).unwrap_err();
    assert!(error.to_string().contains("no trainable parameter"));
    let error = optimizer.backward(&model, model.weight.val()).unwrap_err();
    assert!(error.to_string().contains("3 values"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn rates_stay_within_the_base_rate_on_runs_of_any_length(epochs in 0..6u64, per_epoch in 0..5u64, warmup in 0..8usize) {
        for schedule in [Schedule::cosine(), Schedule::one_cycle(), Schedule::step(2, 0.5)] {
            let mut optimizer = Optimizer::from(Sgd::new(1.0)).schedule(schedule.warmup(warmup));
            for step in 0..epochs * per_epoch + 3 {
                optimizer.seek(Progress::new(step, per_epoch, epochs * per_epoch));
                prop_assert!((0.0..=1.0).contains(&optimizer.lr()), "{optimizer:?}");
            }
        }
    }
}

#[test]
fn layer_decay_lowers_the_rate_in_twelve_steps_towards_the_first_layer() {
    use flashover_nn::layers::Linear;

    for (count, first) in [
        (1, 1.0),
        (4, 0.125),
        (13, 0.5f64.powi(12)),
        (38, 0.5f64.powi(12)),
    ] {
        let device = Device::flex().autodiff();
        let mut layers = Vec::from_iter((0..count).map(|_| Linear::new(1, 1).init(&device)));
        let groups = Group::layer_decay(&layers, 1.0, 0.5);
        let mut optimizer = Optimizer::from(Sgd::new(7.0)).groups(groups);
        let one = || Tensor::<1>::ones([1], &device);
        let outputs =
            |layers: &[Linear]| Tensor::cat(layers.iter().map(|it| it.forward(one())).collect(), 0);
        let before = outputs(&layers);
        optimizer.backward(&layers, before.clone().sum()).unwrap();
        optimizer.step(&mut layers).unwrap();
        // Both the weight and the bias have moved by the layer's rate.
        let rates = Vec::from_iter(
            ((before - outputs(&layers)) / 2.0)
                .into_data()
                .iter::<f64>(),
        );
        assert!(rates.is_sorted_by(|a, b| *a < b + 1e-6), "{rates:?}");
        assert!(
            (rates[0] - first).abs() < 1e-6 && (rates[count - 1] - 1.0).abs() < 1e-6,
            "{rates:?}"
        );
    }
}
