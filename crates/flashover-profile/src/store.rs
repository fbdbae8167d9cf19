//! What the threads of a recording share. All of it is bounded, however long the run.

use std::collections::HashMap;
use std::ops::{AddAssign, Sub};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::op::Cost;
use crate::{Op, Profiler};

/// A stage with this many events records no more.
pub(crate) const MAX_EVENTS: usize = 100_000;
/// Names beyond this many share one row of the phase table.
const MAX_PHASES: usize = 1000;
const FURTHER_PHASES: &str = "(further spans)";

/// What a span has used.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    pub time: Duration,
    pub allocated: u64,
    pub freed: u64,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.time += other.time;
        self.allocated += other.allocated;
        self.freed += other.freed;
    }
}

impl Sub for Usage {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            time: self.time.saturating_sub(other.time),
            allocated: self.allocated.saturating_sub(other.allocated),
            freed: self.freed.saturating_sub(other.freed),
        }
    }
}

/// A call of an op, which its two passes share.
#[derive(Debug)]
pub(crate) struct Call {
    pub op: Op,
    pub module: Option<Arc<str>>,
    pub sequence: u64,
}

#[derive(Debug)]
pub(crate) enum Kind {
    /// With its number among the steps of its stage.
    Step(u64),
    Span(Arc<str>),
    /// Timed as a phase, and never an event.
    Detail(Arc<str>),
    Forward(Arc<Call>),
    Backward(Arc<Call>),
}

impl Kind {
    pub fn name(&self) -> String {
        match self {
            Self::Step(number) => format!("ProfilerStep#{number}"),
            Self::Span(name) | Self::Detail(name) => name.to_string(),
            Self::Forward(call) => call.op.name.into(),
            Self::Backward(call) => format!("{}_backward", call.op.name),
        }
    }

    pub fn call(&self) -> Option<(&Call, Cost)> {
        match self {
            Self::Step(_) | Self::Span(_) | Self::Detail(_) => None,
            Self::Forward(call) => Some((call, call.op.forward)),
            Self::Backward(call) => Some((call, call.op.backward)),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Lane {
    /// The thread that runs the steps is 0.
    pub number: usize,
    pub name: String,
}

impl Lane {
    pub fn is_helper(&self) -> bool {
        self.number > 0
    }
}

/// A span that has ended.
#[derive(Debug)]
pub(crate) struct Event {
    pub kind: Kind,
    pub lane: Arc<Lane>,
    pub start: Instant,
    pub total: Usage,
    /// Without the spans inside it.
    pub own: Usage,
    /// The bytes in use as it ended, in the process and on its device.
    pub memory: u64,
    pub device_memory: Option<u64>,
}

#[derive(Debug)]
pub(crate) struct StageLog {
    pub name: &'static str,
    /// The steps that have begun, recorded or not.
    pub steps: u64,
    pub events: Vec<Event>,
}

impl StageLog {
    pub fn is_full(&self) -> bool {
        self.events.len() >= MAX_EVENTS
    }
}

/// Where a phase hangs in the tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Parent {
    Run,
    Helpers,
    Phase(usize),
}

/// All the spans of one name inside one parent.
#[derive(Clone, Debug)]
pub(crate) struct PhaseLog {
    pub name: Arc<str>,
    pub parent: Parent,
    pub is_detail: bool,
    pub calls: u64,
    pub time: Duration,
}

#[derive(Debug)]
pub(crate) struct Store {
    pub profiler: Profiler,
    pub start: Instant,
    pub phases: Vec<PhaseLog>,
    pub stages: Vec<StageLog>,
    /// The stage that helper threads' events now go to.
    pub window: Option<usize>,
    pub lanes: usize,
    phase_numbers: HashMap<(Parent, Arc<str>), usize>,
}

impl Store {
    pub fn new(profiler: Profiler) -> Self {
        Self {
            profiler,
            start: Instant::now(),
            phases: Vec::new(),
            stages: Vec::new(),
            window: None,
            lanes: 0,
            phase_numbers: HashMap::new(),
        }
    }

    pub fn phase(&mut self, parent: Parent, name: &Arc<str>, is_detail: bool) -> usize {
        let mut key = (parent, name.clone());
        if self.phases.len() >= MAX_PHASES && !self.phase_numbers.contains_key(&key) {
            key.1 = FURTHER_PHASES.into();
        }
        *self.phase_numbers.entry(key).or_insert_with_key(|key| {
            self.phases.push(PhaseLog {
                name: key.1.clone(),
                parent,
                is_detail,
                calls: 0,
                time: Duration::ZERO,
            });
            self.phases.len() - 1
        })
    }

    /// Opens the window if the next step of the stage `name` is recorded. Returns its number.
    pub fn begin_step(&mut self, name: &'static str) -> u64 {
        let known = self.stages.iter().position(|stage| stage.name == name);
        let index = known.unwrap_or_else(|| {
            let (steps, events) = (0, Vec::new());
            self.stages.push(StageLog {
                name,
                steps,
                events,
            });
            self.stages.len() - 1
        });
        let stage = &mut self.stages[index];
        let number = stage.steps;
        if number <= self.profiler.wait.saturating_add(self.profiler.warmup) {
            stage.events.clear();
        }
        self.window = self.records_next_step(index).then_some(index);
        self.stages[index].steps += 1;
        number
    }

    /// Between two recorded steps the window stays open, as loaders go on working.
    pub fn end_step(&mut self) {
        self.window = self.window.filter(|&stage| self.records_next_step(stage));
    }

    fn records_next_step(&self, stage: usize) -> bool {
        let (profiler, stage) = (&self.profiler, &self.stages[stage]);
        let recorded = profiler.warmup.saturating_add(profiler.active);
        let place = stage.steps.checked_sub(profiler.wait);
        profiler.ops && place.is_some_and(|place| place < recorded) && !stage.is_full()
    }

    /// The stage that takes events, if it has room for more.
    pub fn open_stage(&self) -> Option<usize> {
        self.window.filter(|&stage| !self.stages[stage].is_full())
    }
}
