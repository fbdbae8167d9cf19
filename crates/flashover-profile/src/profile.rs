//! A recording, summed up.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Serialize, Serializer};

use crate::store::{Event, Kind, Parent, PhaseLog, StageLog};
use crate::{Bottleneck, Breakdown, Capture, Limits, Machine, Profiler, SortBy, Times};

/// What a profiler has found. It displays as tables and a verdict.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Profile {
    /// How long the recording lasted.
    pub seconds: f64,
    /// The phases, hooks and spans of the thread that ran the steps.
    pub phases: Vec<Phase>,
    /// The spans of the loader's threads, summed over all of them.
    pub loader_phases: Vec<Phase>,
    /// The ops of each stage, if ops were recorded.
    pub stages: Vec<Stage>,
    /// What the shares of ops are measured against.
    pub limits: Option<Limits>,
    /// The run's time in a few parts, and the verdict.
    pub breakdown: Breakdown,
    /// The traces that were written.
    #[serde(serialize_with = "as_text")]
    pub traces: Vec<PathBuf>,
    #[serde(skip)]
    pub(crate) profiler: Profiler,
}

/// Serde refuses a path that is not UTF-8.
fn as_text<S: Serializer>(paths: &[PathBuf], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(paths.iter().map(|path| path.to_string_lossy()))
}

/// All the spans of one name inside one other phase.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Phase {
    /// The name.
    pub name: String,
    /// How many there were.
    pub calls: u64,
    /// Their time together, with that of the phases inside.
    pub seconds: f64,
    /// The phases inside, in the order in which they first ran.
    pub inner: Vec<Phase>,
    #[serde(skip)]
    pub(crate) is_detail: bool,
}

/// The recorded steps of one stage.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Stage {
    /// `training_step`, `validation_step`, `test_step` or `predict_step`.
    pub name: String,
    /// How many steps were recorded.
    pub steps: u64,
    /// Their time together, which is also the sum of the rows' self times.
    pub seconds: f64,
    /// The part of that spent in named ops, from 0 to 1.
    pub named_share: f64,
    /// The most that the process held as any span ended, if its allocator counts. Replicas in one
    /// process count together.
    pub peak_bytes: Option<u64>,
    /// The same for a device with memory of its own.
    pub peak_device_bytes: Option<u64>,
    /// Whether the recording ended early because it was full.
    pub truncated: bool,
    /// Every row, sorted and grouped as the profiler asks.
    pub ops: Vec<OpRow>,
}

/// The calls of an op, or what a span spent outside the ops and spans in it. Figures are sums.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct OpRow {
    /// The name of the op or the span.
    pub name: String,
    /// Whether it is an op. A span's self time is Burn's own ops and any other code.
    pub is_op: bool,
    /// The module that called it, if rows are grouped by module.
    pub module: Option<String>,
    /// The shapes of its inputs, if rows are grouped by shape.
    pub shapes: Option<Vec<Vec<usize>>>,
    /// The number of calls.
    pub calls: u64,
    /// The time without that of the spans inside.
    pub self_seconds: f64,
    /// The time with that of the spans inside.
    pub total_seconds: f64,
    /// The bytes that it allocated, without the spans inside.
    pub allocated_bytes: u64,
    /// The bytes that it freed, likewise.
    pub freed_bytes: u64,
    /// Floating-point operations. A convolution's are counted as if it were direct.
    pub flops: u64,
    /// The bytes that it must read and write.
    pub moved_bytes: u64,
    /// Whether arithmetic or memory bandwidth bounds its speed on this machine.
    pub bound: Option<Bottleneck>,
    /// How close it comes to that bound, where 1 reaches it.
    pub share_of_limit: Option<f64>,
}

impl Profile {
    pub(crate) fn new(capture: &Capture, times: &Times, machine: &Machine) -> Self {
        let stages = |profiler: &Profiler| -> Vec<Stage> {
            let stage = |log| Stage::new(log, profiler, machine.limits);
            capture.stages.iter().map(stage).collect()
        };
        // However the table is laid out, the verdict is the same.
        let by_op = stages(&Profiler::ops());
        Self {
            seconds: capture.time.as_secs_f64(),
            phases: phases_in(Parent::Run, &capture.phases),
            loader_phases: phases_in(Parent::Helpers, &capture.phases),
            stages: stages(&capture.profiler),
            limits: machine.limits,
            breakdown: Breakdown::with_ops(times, machine, by_op.first()),
            traces: Vec::new(),
            profiler: capture.profiler.clone(),
        }
    }
}

fn phases_in(parent: Parent, all: &[PhaseLog]) -> Vec<Phase> {
    let inside = |(_, log): &(usize, &PhaseLog)| log.parent == parent && log.calls > 0;
    let phase = |(index, log): (usize, &PhaseLog)| Phase {
        name: log.name.to_string(),
        calls: log.calls,
        is_detail: log.is_detail,
        seconds: log.time.as_secs_f64(),
        inner: phases_in(Parent::Phase(index), all),
    };
    all.iter().enumerate().filter(inside).map(phase).collect()
}

impl Stage {
    fn new(log: &StageLog, profiler: &Profiler, limits: Option<Limits>) -> Self {
        let events = || log.events.iter().filter(|event| !event.lane.is_helper());
        let steps = || events().filter(|event| matches!(event.kind, Kind::Step(_)));
        let seconds: f64 = steps().map(|step| step.total.time.as_secs_f64()).sum();
        let mut ops = rows(events(), profiler, limits);
        sort(&mut ops, profiler.sort);
        let named = ops.iter().filter(|row| row.is_op);
        Self {
            name: log.name.into(),
            steps: steps().count() as u64,
            seconds,
            named_share: named.fold(0.0, |sum, row| sum + row.self_seconds) / seconds,
            peak_bytes: events().map(|it| it.memory).max().filter(|&most| most > 0),
            peak_device_bytes: events().filter_map(|event| event.device_memory).max(),
            truncated: log.is_full(),
            ops,
        }
    }
}

/// In the order of their names.
fn rows<'a>(
    events: impl Iterator<Item = &'a Event>,
    profiler: &Profiler,
    limits: Option<Limits>,
) -> Vec<OpRow> {
    // With each row, the least time that its calls need: those bound by arithmetic, and the others.
    let mut groups = BTreeMap::<_, (OpRow, [f64; 2])>::new();
    for event in events {
        let name = match event.kind {
            Kind::Step(_) => "step".into(),
            _ => event.kind.name(),
        };
        let (call, cost) = event.kind.call().unzip();
        let module = call.filter(|_| profiler.by_module);
        let module = module.and_then(|call| call.module.as_deref());
        let shapes = call.filter(|_| profiler.by_shape).map(|it| &it.op.shapes);
        let key = (name, call.is_some(), module, shapes);
        let (row, least) = groups.entry(key).or_default();
        let cost = cost.unwrap_or_default();
        row.calls += 1;
        row.self_seconds += event.own.time.as_secs_f64();
        row.total_seconds += event.total.time.as_secs_f64();
        row.allocated_bytes += event.own.allocated;
        row.freed_bytes += event.own.freed;
        row.flops += cost.flops;
        row.moved_bytes += cost.bytes;
        let [compute, memory] = limits.map_or([0.0; 2], |limits| limits.seconds(cost));
        least[usize::from(memory > compute)] += compute.max(memory);
    }
    let rows = groups.into_iter().map(|(key, (row, [compute, memory]))| {
        let (name, is_op, module, shapes): (_, _, Option<&str>, Option<&Vec<_>>) = key;
        let bound = (compute + memory > 0.0).then_some(match memory > compute {
            true => Bottleneck::Memory,
            false => Bottleneck::Compute,
        });
        OpRow {
            name,
            is_op,
            module: module.map(String::from),
            shapes: shapes.cloned(),
            bound,
            share_of_limit: bound.map(|_| (compute + memory) / row.self_seconds),
            ..row
        }
    });
    rows.collect()
}

fn sort(rows: &mut [OpRow], order: SortBy) {
    let key = |row: &OpRow| match order {
        SortBy::SelfTime => row.self_seconds,
        SortBy::TotalTime => row.total_seconds,
        SortBy::Calls => row.calls as f64,
        SortBy::Memory => row.allocated_bytes as f64,
        SortBy::Flops => row.flops as f64,
        SortBy::Name => 0.0,
    };
    rows.sort_by(|a, b| key(b).total_cmp(&key(a)));
}
