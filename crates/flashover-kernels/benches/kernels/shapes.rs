//! The convolutions of four models at 224 px.

use super::Conv;

/// Each model's name, and its convolutions in order.
pub fn models(batch: usize) -> [(&'static str, Vec<Conv>); 4] {
    let listed = |build: fn(&mut Layers)| {
        let mut layers = Layers(batch, Vec::new());
        build(&mut layers);
        layers.1
    };
    [
        ("resnet18", listed(|layers| resnet(layers, [2; 4], false))),
        (
            "resnet50",
            listed(|layers| resnet(layers, [3, 4, 6, 3], true)),
        ),
        ("mobilenet_v2", listed(mobilenet)),
        ("densenet121", listed(densenet)),
    ]
}

struct Layers(usize, Vec<Conv>);

impl Layers {
    fn add(
        &mut self,
        side: usize,
        [ins, outs]: [usize; 2],
        kernel: usize,
        stride: usize,
    ) -> &mut Conv {
        self.1.push(Conv {
            stride: [stride; 2],
            padding: [kernel / 2; 2],
            ..Conv::new([self.0, side, side, ins], outs, kernel)
        });
        self.1.last_mut().expect("just pushed")
    }
}

fn resnet(layers: &mut Layers, depths: [usize; 4], has_bottlenecks: bool) {
    layers.add(224, [3, 64], 7, 2);
    let (mut side, mut ins) = (56, 64);
    for (stage, depth) in depths.into_iter().enumerate() {
        let width = 64 << stage;
        let outs = if has_bottlenecks { 4 * width } else { width };
        for block in 0..depth {
            let stride = if stage > 0 && block == 0 { 2 } else { 1 };
            if has_bottlenecks {
                layers.add(side, [ins, width], 1, 1);
                layers.add(side, [width, width], 3, stride);
                layers.add(side / stride, [width, outs], 1, 1);
            } else {
                layers.add(side, [ins, width], 3, stride);
                layers.add(side / stride, [width, width], 3, 1);
            }
            if ins != outs {
                layers.add(side, [ins, outs], 1, stride);
            }
            (side, ins) = (side / stride, outs);
        }
    }
}

fn mobilenet(layers: &mut Layers) {
    layers.add(224, [3, 32], 3, 2);
    let (mut side, mut ins) = (112, 32);
    let stages = [
        [1, 16, 1, 1],
        [6, 24, 2, 2],
        [6, 32, 3, 2],
        [6, 64, 4, 2],
        [6, 96, 3, 1],
        [6, 160, 3, 2],
        [6, 320, 1, 1],
    ];
    for [expansion, outs, depth, stride] in stages {
        for block in 0..depth {
            let (width, stride) = (expansion * ins, if block == 0 { stride } else { 1 });
            if expansion > 1 {
                layers.add(side, [ins, width], 1, 1);
            }
            layers.add(side, [width, width], 3, stride).groups = width;
            layers.add(side / stride, [width, outs], 1, 1);
            (side, ins) = (side / stride, outs);
        }
    }
    layers.add(side, [ins, 1280], 1, 1);
}

fn densenet(layers: &mut Layers) {
    layers.add(224, [3, 64], 7, 2);
    let mut ins = 64;
    for (side, depth) in [(56, 6), (28, 12), (14, 24), (7, 16)] {
        for _ in 0..depth {
            layers.add(side, [ins, 128], 1, 1);
            layers.add(side, [128, 32], 3, 1);
            ins += 32;
        }
        if side > 7 {
            layers.add(side, [ins, ins / 2], 1, 1);
            ins /= 2;
        }
    }
}
