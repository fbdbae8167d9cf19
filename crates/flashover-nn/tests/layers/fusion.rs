//! Fused and cached passes beside the same layers one by one.

use std::cell::Cell;

use burn::module::{Module, ModuleMapper, Param};
use burn::tensor::Tensor;
use flashover_nn::graph::Value;
use flashover_nn::layers::*;
use flashover_nn::ops::Activation::{self, *};
use flashover_nn::ops::{activate, concat_channels};
use flashover_nn::random;
use flashover_nn::state::StateDict;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestCaseResult};

use crate::mappers::Training;
use crate::{assert_same, assert_same_outcome, device, outcome, traced};

/// Draws the vectors of a module anew. They lie between `least` and 1.
struct Redraw {
    least: f32,
}

impl ModuleMapper for Redraw {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        if D > 1 {
            return param;
        }
        // Buffers hold variances.
        let is_trained = param.is_require_grad();
        let least = if is_trained { self.least } else { 0.5 };
        param.map(|old| {
            let share = random::normal(old.dims(), &old.device()).sin().abs();
            (share * (1.0 - least) + least)
                .detach()
                .set_require_grad(is_trained)
        })
    }
}

#[derive(Module, Debug)]
struct Layers {
    norms: Vec<BatchNorm2d>,
    convs: Vec<Conv2d>,
}

#[derive(Clone, Debug)]
struct Case {
    seed: u64,
    shape: [usize; 4],
    activation: Activation,
    training: bool,
    positive_weights: bool,
    /// Whether rounding could have put a value on either side of an activation's kink.
    is_in_doubt: Cell<bool>,
}

type Forward<'a> = &'a dyn Fn(&Layers, Tensor<4>) -> Tensor<4>;

impl Case {
    fn activate(&self, x: Tensor<4>) -> Tensor<4> {
        let is_near_kink = |x: f32| x.abs().min((x - 6.0).abs()) < 1e-5;
        if matches!(self.activation, Relu | Relu6) && x.to_data().iter().any(is_near_kink) {
            self.is_in_doubt.set(true);
        }
        activate(x, self.activation)
    }

    /// With gradients, and twice without, since the second pass finds the weights prepared.
    fn check(
        &self,
        norms: &[usize],
        convs: &[Conv2dBuilder],
        fused: Forward,
        plain: Forward,
    ) -> TestCaseResult {
        random::seed(self.seed);
        let norm = |&channels| BatchNorm2d::new(channels).init(&device());
        let layers = Layers {
            norms: norms.iter().map(norm).collect(),
            convs: convs.iter().map(|conv| conv.init(&device())).collect(),
        };
        let least = if self.positive_weights { 0.25 } else { -1.0 };
        let layers = layers
            .map(&mut Redraw { least })
            .map(&mut Training(self.training));
        let input = random::normal(self.shape, &device());
        let [actual, expected] = [fused, plain].map(|forward| {
            random::seed(self.seed + 1);
            let upstream = |shape| random::normal(shape, &device());
            outcome(layers.clone(), input.clone().detach(), forward, upstream)
        });
        prop_assume!(!self.is_in_doubt.get());
        assert_same_outcome(&actual, &expected);

        let (fixed, input) = (layers.valid(), input.without_autodiff());
        let tracked = layers.map(&mut Training(false));
        for _ in 0..2 {
            assert_same(fused(&fixed, input.clone()), plain(&tracked, input.clone()));
        }
        Ok(())
    }
}

fn cases() -> impl Strategy<Value = Case> {
    // With one channel, the gradient of a weight before a norm would be nothing but rounding.
    let shape = [2..4usize, 4..8, 4..8, 3..20];
    let activation = prop::sample::select(vec![Identity, Relu, Relu6, Silu]);
    (0..1000u64, shape, activation, any::<[bool; 2]>()).prop_map(
        |(seed, shape, activation, [training, positive_weights])| Case {
            seed,
            shape,
            activation,
            training,
            positive_weights,
            is_in_doubt: Cell::default(),
        },
    )
}

proptest! {
    #![proptest_config(Config {
        cases: 24,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn a_convolution_applies_the_norm_before_it(
        case in cases(),
        (kernel, stride) in (1..4usize, 1..3usize),
        [depthwise, bias] in any::<[bool; 2]>(),
    ) {
        let (channels, activation) = (case.shape[3], case.activation);
        let second = Conv2d::new(channels, channels).kernel(kernel).stride(stride).padding(1);
        let second = second.groups(if depthwise { channels } else { 1 }).bias(bias);
        case.check(
            &[channels],
            &[Conv2d::new(channels, channels).bias(false), second],
            &|Layers { norms, convs }, x| {
               traced(x, |x| x.apply(&convs[0]).apply(&norms[0]).activate(activation).apply(&convs[1]))
            },
            &|Layers { norms, convs }, x| {
                convs[1].forward(case.activate(norms[0].forward(convs[0].forward(x))))
            },
        )?;
    }

    #[test]
    fn an_expanding_convolution_takes_in_its_norm(mut case in cases(), forks in any::<bool>()) {
        // Enough pixels for it to pay.
        case.shape[1] += 16;
        let (ins, activation) = (case.shape[3], case.activation);
        let outs = 4 * ins + 1;
        let second = Conv2d::new(ins, outs).bias(false);
        case.check(
            &[outs; 2],
            &[second.clone(), second],
            &|Layers { norms, convs }, x| {
                let first = conv_norm(x.clone() + 0.5, &convs[0], &norms[0]);
                let (first, x) = match forks {
                    true => first.activate_with_shortcut(activation),
                    false => (first.activate(activation), x + 0.5),
                };
                conv_norm(x, &convs[1], &norms[1]).plus(first).activate(activation)
            },
            &|Layers { norms, convs }, x| {
                let x = x + 0.5;
                let [first, second] = [0, 1].map(|i| norms[i].forward(convs[i].forward(x.clone())));
                case.activate(case.activate(first) + second)
            },
        )?;
    }

    #[test]
    fn a_max_pool_applies_the_norm_before_it(case in cases()) {
        let (pool, activation) = (MaxPool2d::new(3).stride(2).padding(1), case.activation);
        case.check(
            &[case.shape[3]],
            &[],
            &|layers, x| traced(x, |x| x.apply(&layers.norms[0]).activate(activation).apply(&pool)),
            &|layers, x| pool.forward(case.activate(layers.norms[0].forward(x))),
        )?;
    }

    #[test]
    fn a_pooled_convolution_is_the_pool_of_its_output(
        case in cases(),
        (kernel, padding, ceil_mode) in (1..3usize, 0..2usize, any::<bool>()),
    ) {
        let pool = AvgPool2d::new(2).padding(padding).ceil_mode(ceil_mode);
        case.check(
            &[],
            &[Conv2d::new(case.shape[3], 5).kernel(kernel)],
            &|layers, x| traced(x, |x| x.apply(&layers.convs[0]).apply(&pool)),
            &|layers, x| pool.forward(layers.convs[0].forward(x)),
        )?;
    }

    #[test]
    fn a_concatenation_grows_in_place(
        case in cases(),
        (growth, bias) in (1..18usize, any::<bool>()),
    ) {
        let ins = [0, 1, 2].map(|index| case.shape[3] + index * growth);
        let convs = [0, 1, 2].map(|index| {
            let conv = Conv2d::new(ins[index], growth).kernel(index + index % 2 + 1);
            conv.padding(index.div_ceil(2)).bias(bias && index == 1)
        });
        case.check(
            &ins,
            &convs,
            &|Layers { norms, convs }, x| {
                traced(x, |x| norms.iter().zip(convs).fold(x, |x, (norm, conv)| {
                    let new = x.apply(norm).activate(case.activation).apply(conv);
                    Value::concat([x, new], 3)
                }))
            },
            &|Layers { norms, convs }, x| {
                norms.iter().zip(convs).fold(x, |x, (norm, conv)| {
                    let new = conv.forward(case.activate(norm.forward(x.clone())));
                    concat_channels(vec![x, new])
                })
            },
        )?;
    }

    /// Each step reads two earlier values, so the passes meet shared values in every arrangement.
    #[test]
    fn any_wiring_gives_what_its_steps_give_one_by_one(
        mut case in cases(),
        steps in prop::collection::vec((0..7usize, 0..3usize, 0..4usize), 4..12),
    ) {
        case.shape[3] = 4;
        let step = |layers: &Layers, index: usize, [x, other]: [Value; 2]| match steps[index].0 {
            0 | 1 => x.apply(&layers.convs[index]),
            2 | 3 => x.apply(&layers.norms[index]),
            4 => x.activate(case.activation),
            5 => x + other,
            _ => x * other.global_average_pool().tanh().reshape([case.shape[0], 1, 1, 4]),
        };
        fn wire<T: Clone>(steps: &[(usize, usize, usize)], x: T, step: impl Fn(usize, [T; 2]) -> T) -> Vec<T> {
            let mut values = vec![x];
            for (index, &(_, first, second)) in steps.iter().enumerate() {
                let operands = [first / 2, second].map(|back| values[index.saturating_sub(back)].clone());
                values.push(step(index, operands));
            }
            values
        }
        let last = steps.len();
        // A norm whose output is not used never runs in a graph, so all values reach the output.
        let is_unread = |at: usize| (at..last).all(|index| {
            let (kind, first, second) = steps[index];
            index.saturating_sub(first / 2) != at && (kind < 5 || index.saturating_sub(second) != at)
        });
        let ends = || (0..=last).filter(|&at| is_unread(at));
        case.check(
            &vec![4; last],
            &vec![Conv2d::new(4, 4).kernel(3).padding(1).bias(false); last],
            &|layers, x| traced(x, |x| {
                let values = wire(&steps, x, |index, operands| step(layers, index, operands));
                ends().map(|at| values[at].clone()).reduce(|a, b| a + b).unwrap()
            }),
            &|layers, x| {
                let values = wire(&steps, x, |index, [x, other]| match steps[index].0 {
                    4 => case.activate(x),
                    _ => traced(x, |x| step(layers, index, [x.clone(), x.lift(other)])),
                });
                ends().map(|at| values[at].clone()).reduce(|a, b| a + b).unwrap()
            },
        )?;
    }
}

#[derive(Module, Debug)]
struct Net {
    conv: Conv2d,
    norm: BatchNorm2d,
    last: Conv2d,
    linear: Linear,
}

impl Net {
    fn new(seed: u64) -> Self {
        random::seed(seed);
        let net = Self {
            conv: Conv2d::new(16, 16).kernel(3).padding(1).init(&device()),
            norm: BatchNorm2d::new(16).init(&device()),
            last: Conv2d::new(16, 5).init(&device()),
            linear: Linear::new(5, 3).init(&device()),
        };
        net.map(&mut Redraw { least: -1.0 }).valid()
    }

    fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        let x = conv_norm(x, &self.conv, &self.norm).activate(Relu);
        self.linear.forward(self.last.forward(x))
    }
}

/// Doubles the tensor of this number, in its own memory.
struct Double(usize);

impl ModuleMapper for Double {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        let is_chosen = self.0 == 0;
        self.0 = self.0.wrapping_sub(1);
        if !is_chosen {
            return param;
        }
        let (id, tensor, mapper) = param.consume();
        Param::from_mapped_value(id, tensor * 2.0, mapper)
    }
}

#[test]
fn prepared_weights_follow_every_update_load_and_input_size() {
    let mut net = Net::new(1);
    let images = |shape| random::normal(shape, &device()).without_autodiff();
    let x = images([1, 5, 4, 16]);
    for tensor in 0..10 {
        let before = net.forward(x.clone()).into_data();
        net = net.map(&mut Double(tensor));
        let after = net.forward(x.clone()).into_data();
        assert_ne!(after, before, "{tensor}");
        assert_eq!(
            after,
            net.clone().forward(x.clone()).into_data(),
            "{tensor}"
        );
    }
    let other = Net::new(2);
    let net = StateDict::of(&other).load_into(net).unwrap();
    for x in [x.clone(), images([3, 16, 16, 16]), x] {
        assert_same(net.forward(x.clone()), other.clone().forward(x));
    }
}
