//! Replicas that each take part of a batch, beside one that takes it all.

use std::ops::Range;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use burn::module::Module;
use burn::tensor::{Device, Tensor};
use flashover_stand_in::Traits;

use super::{Bucket, Peers, Replica};
use crate::device::testing::{Results, assert_close, on_card, on_gpu};
use crate::graph::Value;
use crate::layers::{BatchNorm2d, Conv2d, Linear, MaxPool2d};
use crate::ops::Activation::Silu;
use crate::optim::{Optimizer, Sgd};
use crate::random;
use crate::state::Weights;

/// Channels to and from every replica.
#[derive(Default)]
struct Line(Vec<Sender<Vec<f64>>>, Vec<Receiver<Vec<f64>>>);

impl Line {
    fn between(count: usize) -> Vec<Self> {
        let mut lines: Vec<Self> = (0..count).map(|_| Self::default()).collect();
        for (from, to) in (0..count * count).map(|pair| (pair / count, pair % count)) {
            let (sender, receiver) = mpsc::channel();
            lines[from].0.push(sender);
            lines[to].1.push(receiver);
        }
        lines
    }

    fn sum(&self, own: Vec<f64>) -> Vec<f64> {
        self.0.iter().for_each(|to| to.send(own.clone()).unwrap());
        let all = self.1.iter().map(|from| from.recv().unwrap());
        let add = |sum: Vec<f64>, more: Vec<f64>| {
            assert_eq!(sum.len(), more.len());
            sum.iter().zip(more).map(|(a, b)| a + b).collect()
        };
        all.reduce(add).unwrap()
    }
}

struct Lines([Mutex<Line>; 2]);

impl Peers for Lines {
    fn reduce(&self, bucket: &mut Bucket) -> Result<(), String> {
        let values = bucket.values_mut();
        let own = values.iter().map(|&value| value.into()).collect();
        let sums = self.0[0].lock().unwrap().sum(own);
        (values.iter_mut().zip(sums)).for_each(|(value, sum)| *value = sum as f32);
        Ok(())
    }

    fn sum(&self, values: &mut [f64]) -> Result<(), String> {
        let sums = self.0[1].lock().unwrap().sum(values.to_vec());
        values.copy_from_slice(&sums);
        Ok(())
    }
}

/// It takes every path that a norm's gradient can take, and one weight serves three times.
#[derive(Module, Debug)]
struct Net {
    stem: (Conv2d, BatchNorm2d),
    narrow: (Conv2d, BatchNorm2d),
    wide: (Conv2d, BatchNorm2d),
    dense: (BatchNorm2d, Conv2d),
    last: BatchNorm2d,
    spread: Linear,
    tied: Linear,
    on_rows: BatchNorm2d,
    unused: Linear,
}

impl Net {
    fn new(device: &Device) -> Self {
        let norm = |channels| BatchNorm2d::new(channels).init(device);
        let conv = |ins, outs| Conv2d::new(ins, outs).bias(false).init(device);
        Self {
            stem: (conv(3, 12), norm(12)),
            narrow: (conv(12, 3), norm(3)),
            wide: (conv(3, 12), norm(12)),
            dense: (norm(12), conv(12, 5)),
            last: norm(17),
            spread: Linear::new(17, 130).init(device),
            tied: Linear::new(130, 130).init(device),
            on_rows: norm(130),
            unused: Linear::new(130, 130).init(device),
        }
    }

    fn loss(&self, images: Tensor<4>) -> Tensor<1> {
        let unit = |x: &Value, (conv, norm): &(Conv2d, BatchNorm2d)| x.apply(conv).apply(norm);
        let x = unit(&Value::input(images), &self.stem)
            .relu()
            .apply(&MaxPool2d::new(2));
        let x = (unit(&unit(&x, &self.narrow).relu(), &self.wide) + x).relu();
        let more = x.apply(&self.dense.0).relu().apply(&self.dense.1);
        let x = Value::concat([x, more], 3).apply(&self.last).activate(Silu);
        let x: Tensor<4> = x.evaluate().unwrap();
        let x = self.spread.forward(x.max_dim(1).max_dim(2));
        let x = self.tied.forward(self.tied.forward(x).tanh());
        let decay = self.tied.clone().into_parameters().0.val().square().mean();
        (self.on_rows.forward(x) - 0.3).sin().mean() + decay
    }
}

const IMAGES: usize = 5;

/// The parameters and statistics after one step on these `images`.
fn step(device: &Device, images: Range<usize>) -> Results {
    let (mut net, mut optimizer) = (Net::new(device), Sgd::new(1.0).weight_decay(0.1).into());
    let all = random::normal([IMAGES, 6, 8, 3], device);
    let loss = net.loss(all.narrow(0, images.start, images.len()));
    Optimizer::backward(&mut optimizer, &net, loss).unwrap();
    optimizer.step(&mut net).unwrap();
    let mut results = Vec::new();
    let net: &dyn Weights = &net;
    net.read_values(&mut |name, _, values| results.push((name.into(), values.read().into())));
    results
}

/// Each replica's results. One whose share is empty gets a filler.
fn together(shares: &[Range<usize>], place: &str) -> Vec<Results> {
    let [buckets, sums] = [(); 2].map(|()| Line::between(shares.len()));
    let replica = |share: &Range<usize>, lines: [Line; 2]| {
        let replica = Replica::new(Arc::new(Lines(lines.map(Mutex::new))), 1000, true).unwrap();
        let _entered = replica.enter(share.len() as f64 / IMAGES as f64);
        let work = |device: &_| {
            step(
                device,
                if share.is_empty() {
                    0..1
                } else {
                    share.clone()
                },
            )
        };
        random::seed(0);
        match place {
            "gpu" => on_gpu(work),
            "card" => on_card(Traits::default(), |device, _| work(device)),
            _ => work(&Device::flex().autodiff()),
        }
    };
    thread::scope(|scope| {
        let each = shares.iter().zip(buckets).zip(sums);
        let each = each.map(|((share, a), b)| scope.spawn(move || replica(share, [a, b])));
        let threads: Vec<_> = each.collect();
        threads.into_iter().map(|it| it.join().unwrap()).collect()
    })
}

#[test]
fn replicas_with_shared_statistics_step_as_one_does_on_the_whole_batch() {
    for shares in [&[0..3, 3..5][..], &[0..1, 1..4, 4..5], &[0..5, 5..5]] {
        random::seed(0);
        let alone = step(&Device::flex().autodiff(), 0..IMAGES);
        for place in ["cpu", "gpu", "card"] {
            let all = together(shares, place);
            assert!(all.iter().all(|results| *results == all[0]), "{shares:?}");
            assert_close(&format!("{shares:?}, {place}"), 2e-4, &alone, &all[0]);
        }
    }
}

/// It has no peers, and holds up a norm's backward pass until a bucket has arrived.
struct Impatient {
    sums: Mutex<usize>,
    buckets: (Sender<()>, Mutex<Receiver<()>>),
}

impl Peers for Impatient {
    fn reduce(&self, _: &mut Bucket) -> Result<(), String> {
        self.buckets.0.send(()).map_err(|error| error.to_string())
    }

    fn sum(&self, _: &mut [f64]) -> Result<(), String> {
        let mut sums = self.sums.lock().unwrap();
        *sums += 1;
        if *sums == 2 {
            let bucket = (self.buckets.1.lock().unwrap()).recv_timeout(Duration::from_secs(120));
            bucket.expect("no bucket has left during the backward pass");
        }
        Ok(())
    }
}

#[test]
fn a_bucket_leaves_while_the_backward_pass_still_runs() {
    let work = |device: &Device| {
        let (sender, receiver) = mpsc::channel();
        let peers = Arc::new(Impatient {
            sums: Mutex::new(0),
            buckets: (sender, Mutex::new(receiver)),
        });
        let net = (
            BatchNorm2d::new(130).init(device),
            Linear::new(130, 130).init(device),
        );
        let replica = Replica::new(peers.clone(), 1000, true).unwrap();
        let _entered = replica.enter(1.0);
        let output = (net.1).forward(net.0.forward(random::normal([4, 1, 1, 130], device)));
        let mut optimizer = Optimizer::from(Sgd::new(1.0));
        optimizer.backward(&net, output.square().mean()).unwrap();
        assert_eq!(*peers.sums.lock().unwrap(), 3);
    };
    work(&Device::flex().autodiff());
    on_gpu(work);
}
