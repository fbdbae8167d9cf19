//! The forward pass, which fuses neighbouring layers wherever a kernel can.

use burn::tensor::Tensor;
use flashover_nn::layers::{Features, Linear, conv_norm};
use flashover_nn::ops::{self, Activation, Pending, widened};

use super::paths::Paths;
use super::{Group, Layer, Wiring, global_pool};

/// What a forward pass gathers beside its output.
#[derive(Default)]
pub(crate) struct Pass {
    /// The logits of auxiliary heads, each with its weight in the loss. Without it they do not run.
    pub auxiliary: Option<Vec<(Tensor<4>, f32)>>,
    paths: Paths,
}

/// The layers that run one after the other in `layers`, whatever names they go by.
fn steps<'a>(layers: impl IntoIterator<Item = &'a Layer>) -> Vec<&'a Layer> {
    fn add<'a>(steps: &mut Vec<&'a Layer>, layer: &'a Layer) {
        match layer {
            Layer::Group(group) if matches!(group.wiring, Wiring::Chain) => {
                group.layers().for_each(|member| add(steps, member));
            }
            _ => steps.push(layer),
        }
    }
    let mut steps = Vec::with_capacity(16);
    layers.into_iter().for_each(|layer| add(&mut steps, layer));
    steps
}

/// The last layer of `model`, if that is a linear one.
pub(crate) fn linear_head(model: &Layer) -> Option<&Linear> {
    match steps([model]).pop()? {
        Layer::Linear(head) => Some(head),
        _ => None,
    }
}

/// The activation that `steps` begin with, if any, and the rest.
fn split_activation<'a, 'b>(steps: &'a [&'b Layer]) -> (Activation, &'a [&'b Layer]) {
    match steps {
        [Layer::Activate(first), rest @ ..] => (first.activation, rest),
        _ => (Activation::Identity, steps),
    }
}

impl Pass {
    pub(crate) fn run(&mut self, layer: &Layer, x: Tensor<4>) -> Tensor<4> {
        self.paths = Paths::within(layer);
        self.finish(&steps([layer]), x)
    }

    /// Runs what comes before the head, and pools it if the head is a convolution.
    pub(crate) fn run_backbone(&mut self, model: &Layer, x: Tensor<4>) -> Tensor<4> {
        self.paths = Paths::within(model);
        let (mut steps, pool) = (steps([model]), global_pool());
        let is_head = |layer: &&Layer| matches!(layer, Layer::Linear(_) | Layer::Conv(_));
        let head = steps.iter().rposition(is_head).expect("a model has a head");
        let is_convolution = matches!(steps[head], Layer::Conv(_));
        steps.truncate(head);
        steps.extend(is_convolution.then_some(&pool));
        self.finish(&steps, x)
    }

    /// `x` may be [as it is stored](Pending::into_stored), and the output is in f32.
    fn finish(&mut self, steps: &[&Layer], x: Tensor<4>) -> Tensor<4> {
        self.chain(steps, x.into()).into_tensor()
    }

    fn chain(&mut self, mut steps: &[&Layer], mut x: Pending) -> Pending {
        while let [first, rest @ ..] = steps {
            (x, steps) = self.step(first, rest, x);
        }
        x
    }

    /// Runs `layer`, with as many of the next steps as fuse with it, and returns the others.
    fn step<'a, 'b>(
        &mut self,
        layer: &Layer,
        rest: &'a [&'b Layer],
        x: Pending,
    ) -> (Pending, &'a [&'b Layer]) {
        let _module = self.paths.enter(layer);
        let output = match (layer, rest) {
            (Layer::Conv(conv), [Layer::BatchNorm(norm), rest @ ..]) => {
                let (activation, rest) = split_activation(rest);
                return (conv_norm(x, conv, norm).defer(activation), rest);
            }
            (Layer::Conv(conv), [Layer::AvgPool(pool), rest @ ..]) => {
                return (conv.forward_pooled(x, pool).into(), rest);
            }
            (Layer::BatchNorm(norm), _) => {
                let (activation, rest) = split_activation(rest);
                return (norm.defer(x.into_stored(), activation), rest);
            }
            (Layer::Group(group), _) => return self.group(group, rest, x),
            (Layer::Conv(layer), _) => layer.forward_pending(x),
            (Layer::MaxPool(layer), _) => layer.forward_pending(x),
            (Layer::Linear(layer), _) => layer.forward(x.into_tensor()),
            (Layer::LayerNorm(layer), _) => layer.forward(x.into_tensor()),
            (Layer::AvgPool(layer), _) => layer.forward(x.into_stored()),
            (Layer::AdaptiveAvgPool(layer), _) => layer.forward(x.into_tensor()),
            (Layer::Activate(layer), _) => ops::activate(x.into_tensor(), layer.activation),
            (Layer::Function(layer), _) => (layer.function)(x.into_tensor()),
            (Layer::Dropout(layer), _) => layer.forward(x.into_tensor()),
            (Layer::DropPath(_) | Layer::LayerScale(_), _) => {
                let x = x.into_tensor();
                match factors(&[layer], &x) {
                    Some(factors) => ops::gate(x, factors, None),
                    None => x,
                }
            }
            (Layer::ClassToken(layer), _) => layer.forward(x.into_tensor()),
            (Layer::Positions(layer), _) => layer.forward(x.into_tensor()),
            (Layer::GlobalAttention(layer), _) => layer.forward(x.into_tensor()),
            (Layer::RelativeAttention(layer), _) => layer.forward(x.into_tensor()),
            (Layer::SwinV2Attention(layer), _) => layer.forward(x.into_tensor()),
        };
        (output.into(), rest)
    }

    /// The output of `steps`, and the input again for another path.
    fn chain_and_fork(&mut self, steps: &[&Layer], x: Tensor<4>) -> (Pending, Tensor<4>) {
        let (x, input, rest) = match steps {
            [Layer::Conv(conv), Layer::BatchNorm(norm), rest @ ..] => {
                let (activation, rest) = split_activation(rest);
                let (x, input) = conv_norm(x, conv, norm).defer_with_shortcut(activation);
                (x, input, rest)
            }
            _ => {
                let (x, input) = ops::fork(widened(x));
                (x.into(), input, steps)
            }
        };
        (self.chain(rest, x), input)
    }

    /// [`step`](Self::step) for a group.
    fn group<'a, 'b>(
        &mut self,
        group: &Group,
        rest: &'a [&'b Layer],
        x: Pending,
    ) -> (Pending, &'a [&'b Layer]) {
        let (members, x) = (|| steps(group.layers()), x.into_stored());
        let [images, height, width, channels] = x.dims();
        let output = match group.wiring {
            Wiring::Chain => self.chain(&members(), x.into()).into_stored(),
            Wiring::Residual(activation) => self.residual(group, activation, x),
            Wiring::Concat => self.concat(group, x),
            Wiring::Dense(channels) => {
                let mut features = Features::new(x, channels);
                for member in group.layers() {
                    let steps = steps([member]);
                    let (x, rest) = read(&mut features, &steps).expect("it starts with a norm");
                    features.push(self.chain(rest, x).into_stored());
                }
                match read(&mut features, rest) {
                    Some(normalized) => return normalized,
                    None => features.into_tensor(),
                }
            }
            Wiring::Gate => {
                let (x, input) = ops::fork(widened(x));
                let factors = self.finish(&members(), input);
                ops::gate(x, factors.reshape([images, channels]), None)
            }
            Wiring::Auxiliary(_) if self.auxiliary.is_none() => x,
            Wiring::Auxiliary(weight) => {
                let (x, input) = ops::fork(widened(x));
                let logits = self.finish(&members(), input);
                self.auxiliary
                    .get_or_insert_default()
                    .push((logits, weight));
                x
            }
            Wiring::Padded(side) => {
                let y = self.finish(&members(), super::pad_to(widened(x), side));
                match y.dims()[1..3] == [height, width] {
                    true => y,
                    false => y.slice([0..images, 0..height, 0..width]),
                }
            }
        };
        (output.into(), rest)
    }

    fn residual(&mut self, group: &Group, activation: Activation, x: Tensor<4>) -> Tensor<4> {
        let (body, projection) = (steps(group.layers().take(1)), steps(group.layers().skip(1)));
        let is_scale = |layer: &&&Layer| matches!(layer, Layer::DropPath(_) | Layer::LayerScale(_));
        let (body, scales) =
            body.split_at(body.len() - body.iter().rev().take_while(is_scale).count());
        let is_scaled = scales
            .iter()
            .any(|layer| !matches!(layer, Layer::DropPath(it) if it.is_idle()));
        if let ([first @ .., Layer::Conv(conv), Layer::BatchNorm(norm)], false) = (body, is_scaled)
        {
            let (x, input) = self.chain_and_fork(first, x);
            let shortcut = self.chain(&projection, input.into()).into_stored();
            let sum = conv_norm(x, conv, norm).plus(shortcut);
            return sum.defer(activation).into_stored();
        }
        let (x, input) = self.chain_and_fork(body, x);
        let (x, shortcut) = (x.into_tensor(), self.finish(&projection, input));
        let sum = match factors(scales, &x) {
            Some(factors) => ops::gate(x, factors, Some(shortcut)),
            None => ops::add(x, shortcut),
        };
        ops::activate(sum, activation)
    }

    fn concat(&mut self, group: &Group, mut x: Tensor<4>) -> Tensor<4> {
        let mut branches: Vec<_> = group.layers().map(|branch| steps([branch])).collect();
        let (last, mut parts) = (branches.pop().unwrap_or_default(), Vec::new());
        for branch in branches {
            let (part, input) = self.chain_and_fork(&branch, x);
            parts.push(part.into_tensor());
            x = input;
        }
        parts.push(self.finish(&last, x));
        ops::concat_channels(parts)
    }
}

/// If `steps` start with a norm, `features` after it and its activation, and the other steps.
fn read<'a, 'b>(
    features: &mut Features,
    steps: &'a [&'b Layer],
) -> Option<(Pending, &'a [&'b Layer])> {
    let [Layer::BatchNorm(norm), rest @ ..] = steps else {
        return None;
    };
    let (activation, rest) = split_activation(rest);
    Some((features.normalized(norm, activation), rest))
}

/// What these layers multiply each channel of each image by, unless that is 1.
fn factors(scales: &[&Layer], like: &Tensor<4>) -> Option<Tensor<2>> {
    let [images, _, _, channels] = like.dims();
    let each = scales.iter().filter_map(|layer| match layer {
        Layer::DropPath(layer) => layer.factors(images, &like.device()),
        Layer::LayerScale(layer) => Some(layer.factors()),
        _ => None,
    });
    Some(each.reduce(Tensor::mul)?.expand([images, channels]))
}
