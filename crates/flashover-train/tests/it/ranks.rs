//! Several replicas. Threads with a trainer each stand in for processes.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::ensure;
use burn::module::{Module, Param};
use burn::tensor::{Device, Tensor};
use flashover_data::Loader;
use flashover_dist::{Collective, replicas};
use flashover_nn::optim::{Clip, Lbfgs, Monitor, Optimizer, Optimizers, Schedule, Sgd};
use flashover_nn::state::{StateDict, Weights};
use flashover_train::callbacks::{self, EarlyStopping};
use flashover_train::{
    Bucket, Context, Data, DataModule, DataParallel, Event, LrSweep, Output, Precision, Result,
    Resume, Step, StopReason, Strategy, Task, TrainerBuilder,
};

use crate::tasks::*;

/// What `work` gives in each of so many processes, for a trainer that has joined the others.
fn in_processes<T: Send>(count: usize, work: impl Fn(usize, TrainerBuilder) -> T + Sync) -> Vec<T> {
    let (work, members) = (&work, replicas(count, None));
    thread::scope(|scope| {
        let each = members.iter().enumerate().map(|(rank, member)| {
            scope.spawn(move || work(rank, quiet().processes(member.clone(), rank)))
        });
        let threads: Vec<_> = each.collect();
        threads.into_iter().map(|it| it.join().unwrap()).collect()
    })
}

fn counting(count: usize, batch_size: usize) -> Loader<Vec<f32>> {
    numbers(&Vec::from_iter((0..count).map(|it| it as f32)), batch_size)
}

type Hook = Arc<dyn Fn(&[f32], &mut Step) -> Result<()> + Send + Sync>;

/// A line through the samples. Only those from 8 on reach `rare`, and none reaches `unused`.
#[derive(Module, Debug)]
struct Line {
    slope: Param<Tensor<1>>,
    rare: Param<Tensor<1>>,
    unused: Param<Tensor<1>>,
    frozen: Param<Tensor<1>>,
    #[module(skip)]
    options: Options,
}

#[derive(Clone)]
struct Options {
    optimizers: Optimizers,
    automatic: bool,
    on_batch: Hook,
}

impl std::fmt::Debug for Options {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.optimizers.fmt(f)
    }
}

impl Line {
    fn new(start: f32) -> Self {
        let parameter = || Param::from_data([start], &Device::flex());
        Self {
            slope: parameter(),
            rare: parameter(),
            unused: parameter(),
            frozen: parameter().set_require_grad(false),
            options: Options {
                optimizers: Sgd::new(0.004).momentum(0.5).weight_decay(0.1).into(),
                automatic: true,
                on_batch: Arc::new(|_, _| Ok(())),
            },
        }
    }

    fn on_batch(hook: impl Fn(&[f32], &mut Step) -> Result<()> + Send + Sync + 'static) -> Self {
        let mut line = Self::new(1.0);
        line.options.on_batch = Arc::new(hook);
        line
    }

    fn values(&self) -> [f32; 4] {
        [&self.slope, &self.rare, &self.unused, &self.frozen].map(|it| it.val().into_scalar())
    }
}

impl Task for Line {
    type Batch = Vec<f32>;

    fn training_step(&self, batch: &Vec<f32>, step: &mut Step) -> Result<Tensor<1>> {
        (self.options.on_batch)(batch, step)?;
        let error = |&x: &f32| {
            let y = self.slope.val() * x + self.frozen.val() - x.sqrt();
            (if x >= 8.0 { y + self.rare.val() } else { y }).square()
        };
        let loss = Tensor::cat(batch.iter().map(error).collect(), 0).mean();
        step.log("train_loss", &loss).on_epoch(true);
        step.log("sample", mean(batch))
            .batch_size(batch.len())
            .on_epoch(true);
        Ok(loss)
    }

    fn validation_step(&self, batch: &Vec<f32>, step: &mut Step) -> Result<()> {
        let zeros = batch.iter().filter(|&&x| x == 0.0).count();
        step.log("val_zeros", 100.0 * zeros as f64 / batch.len() as f64);
        step.output("samples", batch.clone());
        Ok(())
    }

    fn validation_epoch_end(&mut self, outputs: &[Vec<Output>], step: &mut Step) -> Result<()> {
        let own = outputs[0]
            .iter()
            .map(|it| it.get::<Vec<f32>>("samples").cloned());
        let all = step.all_gather(own.collect::<Result<Vec<_>>>()?.concat())?;
        step.log("val_sum", all.concat().iter().sum::<f32>());
        step.log("val_rank", step.rank() as f64);
        Ok(())
    }

    fn predict_step(&self, batch: &Vec<f32>, step: &mut Step) -> Result<()> {
        self.validation_step(batch, step)
    }

    fn configure_optimizers(&self) -> Optimizers {
        self.options.optimizers.clone()
    }

    fn automatic_optimization(&self) -> bool {
        self.options.automatic
    }
}

#[track_caller]
fn assert_near(found: [f32; 4], expected: [f32; 4]) {
    let near = |index: usize| (found[index] - expected[index]).abs() < 2e-5;
    assert!((0..4).all(near), "{found:?} instead of {expected:?}");
}

#[test]
fn any_number_of_ranks_gives_the_weights_and_the_metrics_of_one() {
    // The last batch holds 1 sample, or 5.
    for (samples, accumulate, automatic) in [(13, 1, true), (29, 2, true), (17, 1, false)] {
        let fit = |trainer: TrainerBuilder, start, ranks: usize| {
            let mut line = Line::new(start);
            line.options.automatic = automatic;
            let mut trainer = trainer.max_epochs(2).accumulate_grad_batches(accumulate);
            if automatic {
                trainer = trainer.clip(Clip::Norm(50.0));
            }
            let fitted = trainer
                .build()
                .unwrap()
                .fit(line, counting(samples, 12 / ranks));
            fitted.unwrap()
        };
        let alone = fit(quiet(), 1.0, 1);
        assert_eq!(alone.task.values()[2..], [1.0, 1.0]);
        for (processes, devices) in [(1, 2), (1, 3), (2, 1), (3, 1), (2, 2), (2, 3)] {
            let all = in_processes(processes, |rank, trainer| {
                fit(
                    trainer.devices(devices),
                    1.0 + rank as f32,
                    processes * devices,
                )
            });
            for fitted in &all {
                assert_near(fitted.task.values(), alone.task.values());
                assert_eq!(fitted.steps, alone.steps);
                assert_close(
                    fitted.metrics.get("sample").unwrap(),
                    (samples - 1) as f64 / 2.0,
                );
                let [loss, expected] = [fitted, &alone].map(|it| it.metrics.get("train_loss"));
                assert!((loss.unwrap() / expected.unwrap() - 1.0).abs() < 1e-4);
            }
        }
    }
}

#[test]
fn ranks_stay_bit_equal_and_one_that_drifts_is_brought_back() {
    let steps = |rates: [f64; 3]| {
        in_processes(3, |rank, trainer| {
            let values = |context: &Context| context.task::<Line>().unwrap().values();
            let (callback, steps) = record(Event::BatchStart, values);
            let (mut line, rate) = (Line::new(1.0 + rank as f32), rates[rank]);
            let own = Schedule::custom(move |_| rate);
            line.options.optimizers = Optimizer::from(Sgd::new(0.004)).schedule(own).into();
            let mut trainer = trainer.max_epochs(2).callback(callback).build().unwrap();
            trainer.fit(line, counting(13, 2)).unwrap();
            Vec::from_iter(steps.try_iter())
        })
    };
    let equal = steps([1.0; 3]);
    assert!(equal[0].len() == 6 && equal.iter().all(|rank| *rank == equal[0]));
    let drifting = steps([1.0, 1.0, 0.5]);
    let is_equal = |step| drifting[0][step] == drifting[2][step];
    assert_eq!([0, 1, 2, 3].map(is_equal), [true, false, false, true]);
}

#[test]
fn a_line_search_takes_the_same_path_on_every_rank() {
    let fit = |devices| {
        let mut line = Line::new(1.0);
        line.options.optimizers = Lbfgs::new(1.0).strong_wolfe(true).into();
        let trainer = quiet().max_epochs(1).devices(devices);
        let fitted = trainer
            .build()
            .unwrap()
            .fit(line, counting(11, 12 / devices));
        fitted.unwrap().task.values()
    };
    let (alone, together) = (fit(1), fit(3));
    assert!((0..4).all(|it| (alone[it] - together[it]).abs() < 1e-3));
    assert!(alone[0] < 0.5, "{alone:?}");
}

#[test]
fn every_validation_sample_counts_once_even_with_more_ranks_than_samples() {
    for (processes, devices) in [(1, 2), (2, 1), (1, 7), (4, 2)] {
        let ranks = processes * devices;
        for evaluation in in_processes(processes, |_, trainer| {
            let mut trainer = trainer.devices(devices).build().unwrap();
            trainer.validate(&Line::new(1.0), counting(5, 2)).unwrap()
        }) {
            let metrics = ["val_zeros", "val_sum", "val_rank"];
            let expected = [20.0, 10.0, (ranks - 1) as f64 / 2.0].map(Some);
            assert_eq!(metrics.map(|it| evaluation.metrics.get(it)), expected);
            assert_eq!(evaluation.samples, 5);
        }
    }
}

#[test]
fn predictions_keep_their_order() {
    let mut trainer = quiet().devices(2).build().unwrap();
    let outputs = trainer.predict(&Line::new(1.0), counting(3, 2)).unwrap();
    let samples = outputs
        .iter()
        .map(|it| it.get::<Vec<f32>>("samples").unwrap());
    assert_eq!(Vec::from_iter(samples), [&vec![0.0, 1.0], &vec![2.0]]);
}

#[test]
fn a_checkpoint_of_two_ranks_resumes_on_any_number_with_no_sample_repeated() {
    for devices in [1, 4] {
        let (folder, seen) = (
            tempfile::tempdir().unwrap(),
            Arc::new(Mutex::new(Vec::new())),
        );
        let fit = |trainer: TrainerBuilder| {
            let seen = seen.clone();
            let line = Line::on_batch(move |batch, _| {
                seen.lock().unwrap().extend(batch);
                Ok(())
            });
            let data = Loader::builder(Vec::from_iter((0..24).map(|it| it as f32 / 4.0)));
            let data = data.batch_size(3).shuffle(true).build();
            let mut trainer = trainer.max_epochs(1).resume(Resume::Auto).build().unwrap();
            trainer.fit(line, data).unwrap()
        };
        fit(saving(folder.path()).devices(2).max_steps(1));
        let fitted = fit(saving(folder.path()).devices(devices));
        let mut seen: Vec<f32> = seen.lock().unwrap().clone();
        seen.sort_by(f32::total_cmp);
        assert_eq!(seen, Vec::from_iter((0..24).map(|it| it as f32 / 4.0)));
        assert_close(fitted.metrics.get("sample").unwrap(), 23.0 / 8.0);
    }
}

#[test]
fn three_ranks_resume_bit_for_bit() {
    let fit = |trainer: TrainerBuilder| {
        let mut trainer = trainer.devices(3).resume(Resume::Auto).build().unwrap();
        trainer.fit(Regressor::new(), jittered()).unwrap().steps
    };
    let [whole, paused] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let steps = fit(twenty_steps(whole.path()));
    for step in 1..=steps {
        assert_eq!(fit(twenty_steps(paused.path()).max_steps(step)), step);
    }
    assert_same_run(paused.path(), whole.path());
}

#[test]
fn what_one_rank_decides_stops_all_at_the_same_step() {
    let stopping = in_processes(2, |_, trainer| {
        let line = Line::on_batch(|_, step| {
            if (step.rank(), step.global_step()) == (3, 2) {
                step.stop();
            }
            Ok(())
        });
        let mut trainer = trainer.devices(2).build().unwrap();
        let fitted = trainer.fit(line, counting(8, 1)).unwrap();
        (fitted.stop_reason, fitted.steps)
    });
    assert_eq!(stopping, [(StopReason::Requested, 3); 2]);

    let patient = in_processes(2, |rank, trainer| {
        let stopping = EarlyStopping::new(Monitor::min("val_zeros"), 2 + 5 * (1 - rank));
        let mut trainer = trainer.devices(2).callback(stopping).build().unwrap();
        let data = Data::new().train(counting(8, 1)).val(counting(3, 1));
        let fitted = trainer.fit(Line::new(1.0), data).unwrap();
        (fitted.stop_reason, fitted.epochs)
    });
    assert_eq!(patient, [(StopReason::EarlyStopping, 3); 2]);
}

#[test]
fn an_overflow_on_one_rank_skips_the_step_on_all() {
    let fitted = in_processes(2, |_, trainer| {
        let trainer = trainer.precision(Precision::F16Mixed).max_epochs(1);
        let data = numbers(&[1.0, 1e38, 2.0, 4.0], 1);
        let fitted = trainer.build().unwrap().fit(Slope::new(), data).unwrap();
        (fitted.skipped_steps, fitted.task.value())
    });
    assert_eq!(fitted, [(1, 0.7); 2]);
}

#[test]
fn the_error_of_one_replica_ends_the_fit_which_is_saved() {
    let folder = tempfile::tempdir().unwrap();
    let line = Line::on_batch(|_, step| {
        ensure!((step.rank(), step.global_step()) != (2, 3), "out of luck");
        Ok(())
    });
    let mut trainer = saving(folder.path()).devices(3).build().unwrap();
    let error = trainer.fit(line, counting(15, 1)).unwrap_err();
    assert_eq!(error.to_string(), "out of luck");
    assert_eq!(checkpoint(folder.path(), "last").step(), Some(3));
}

#[test]
#[should_panic(expected = "out of luck")]
fn the_panic_of_one_replica_reaches_the_caller() {
    let line = Line::on_batch(|_, step| {
        assert!(step.rank() == 0, "out of luck");
        Ok(())
    });
    let _ = quiet()
        .devices(2)
        .build()
        .unwrap()
        .fit(line, counting(4, 1));
}

#[test]
fn ranks_that_differ_are_told_in_what() {
    let differing = |key: &str, vary: fn(usize, TrainerBuilder) -> (TrainerBuilder, [usize; 3])| {
        for outcome in in_processes(3, |rank, trainer| {
            let (trainer, [samples, batch, width]) = vary(rank / 2, trainer.max_epochs(1));
            let task = Regressor::with(width, true);
            trainer.build().unwrap().fit(task, counting(samples, batch))
        }) {
            assert_refused(outcome, key);
        }
    };
    let key = "accumulate_grad_batches is 1 on rank 0, and 2 on rank 2";
    differing(key, |odd, it| {
        (it.accumulate_grad_batches(1 + odd), [12, 2, 4])
    });
    differing("training samples is 12", |odd, it| (it, [12 + odd, 2, 4]));
    differing("batch_size is 2", |odd, it| (it, [12, 2 + odd, 4]));
    differing("the shape of hidden is [1,4]", |odd, it| {
        (it, [12, 2, 4 + odd])
    });
}

#[test]
fn only_rank_0_writes_and_one_process_a_host_prepares() {
    struct Prepared<'a>(&'a AtomicUsize);

    impl DataModule for Prepared<'_> {
        type Batch = Vec<f32>;

        fn prepare(&mut self) -> Result<()> {
            self.0.fetch_add(1, SeqCst);
            Ok(())
        }

        fn train_loader(&self) -> Result<Option<Loader<Vec<f32>>>> {
            Ok(Some(counting(8 * self.0.load(SeqCst), 1)))
        }
    }

    let (folder, prepared) = (tempfile::tempdir().unwrap(), AtomicUsize::new(0));
    let writers = in_processes(2, |rank, trainer| {
        let (callback, writers) = record(Event::FitEnd, |context| {
            context.all_gather(context.run_dir().is_some()).unwrap()
        });
        let trainer = trainer.save(true).out(folder.path().join(rank.to_string()));
        let mut trainer = trainer
            .max_epochs(1)
            .devices(2)
            .callback(callback)
            .build()
            .unwrap();
        let fitted = trainer.fit(Line::new(1.0), Prepared(&prepared)).unwrap();
        assert_eq!(
            (fitted.run_dir, fitted.steps),
            (Some(folder.path().join("0")), 2)
        );
        writers.recv().unwrap()
    });
    assert_eq!(writers, [[true, false]; 2]);
    assert!(!folder.path().join("1").exists());
}

/// Each rank steps on its own gradients, and every second step they take the mean of their weights.
#[derive(Debug, Default)]
struct LocalSgd(Arc<AtomicUsize>);

impl Strategy for LocalSgd {
    fn reduce(&self, bucket: &mut Bucket, ranks: &dyn Collective) -> Result<()> {
        self.0.fetch_add(1, SeqCst);
        bucket.values_mut()[0] *= ranks.world_size() as f32;
        Ok(())
    }

    fn after_step(
        &self,
        weights: &mut dyn Weights,
        steps: u64,
        ranks: &dyn Collective,
    ) -> Result<()> {
        if steps.is_multiple_of(2) {
            let mut state = StateDict::of(weights);
            let mut sum: Vec<f32> = state.get("weight").unwrap().iter().collect();
            ranks.all_reduce(sum.as_mut_slice().into())?;
            state.insert("weight", [sum[0] / ranks.world_size() as f32].into());
            state.load(weights)?;
        }
        Ok(())
    }
}

#[test]
fn a_strategy_decides_what_is_exchanged_and_is_asked_once_a_step() {
    let (strategy, weights) = (LocalSgd::default(), Arc::new(Mutex::new(Vec::new())));
    let (calls, seen) = (strategy.0.clone(), weights.clone());
    let watcher = callbacks::from_fn(move |event, context| {
        let weight = context.task::<Slope>().unwrap().value();
        (seen.lock().unwrap()).extend((event == Event::StepEnd).then_some(weight));
        Ok(())
    });
    let trainer = quiet().devices(2).strategy(strategy).callback(watcher);
    let mut trainer = trainer
        .max_epochs(1)
        .accumulate_grad_batches(3)
        .build()
        .unwrap();
    trainer
        .fit(Slope::new(), numbers(&[1.0, 3.0].repeat(6), 1))
        .unwrap();
    let weights = weights.lock().unwrap();
    assert_close(weights[0], 0.9);
    assert_close(weights[1], 0.6);
    assert_eq!(calls.load(SeqCst), 2 * 2);
}

#[test]
fn gradients_can_travel_in_bf16() {
    let trainer = quiet().devices(2).strategy(DataParallel::new().bf16(true));
    let mut trainer = trainer.max_epochs(1).build().unwrap();
    let fitted = trainer.fit(Slope::new(), numbers(&[1.001, 3.001], 1));
    assert_close(fitted.unwrap().task.value(), 0.8);
}

#[test]
fn processes_go_on_together_after_a_sweep_has_diverged() {
    let weights = in_processes(2, |_, trainer| {
        let mut trainer = trainer.max_epochs(1).build().unwrap();
        let sweep = LrSweep::new(1e30, 1e35, 10);
        let curve = trainer.find_lr(&Line::new(1.0), counting(8, 2), sweep);
        assert_eq!(curve.unwrap().points.len(), 1);
        let fitted = trainer.fit(Slope::new(), numbers(&[1.0, 3.0], 1));
        fitted.unwrap().task.value()
    });
    assert_eq!(weights, [0.8; 2]);
}
