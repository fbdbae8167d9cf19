//! Opening and closing spans on a thread.
//!
//! A recording belongs to the thread that starts it and to the [`Helper`]s that join it, so runs
//! in one process never see each other.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fmt::Display;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;
use std::{mem, thread};

use crate::store::{Call, Event, Kind, Lane, Parent, Store, Usage};
use crate::{Capture, Op, Profiler, allocator};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Level {
    Off,
    Phases,
    Ops,
}

thread_local! {
    static LEVEL: Cell<Level> = const { Cell::new(Level::Off) };
    static WATCHED: RefCell<Option<Watched>> = const { RefCell::new(None) };
}

/// Keeps a guard on the thread that made it.
type NotSend = PhantomData<*const ()>;

#[derive(Clone, Debug)]
struct Shared(Arc<Mutex<Store>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Store> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A thread's part in a recording.
#[derive(Debug)]
struct Watched {
    store: Shared,
    lane: Arc<Lane>,
    open: Vec<Open>,
    paths: HashMap<u64, Arc<str>>,
    module: Option<Arc<str>>,
    device_memory: Option<u64>,
}

#[derive(Debug)]
struct Open {
    id: u64,
    kind: Kind,
    phase: Option<usize>,
    /// The stage that was recording as it opened.
    stage: Option<usize>,
    start: Instant,
    traffic: [u64; 2],
    inner: Usage,
}

fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

fn watched<T>(work: impl FnOnce(&mut Watched) -> Option<T>) -> Option<T> {
    WATCHED.with_borrow_mut(|watched| watched.as_mut().and_then(work))
}

impl Watched {
    fn open(&mut self, kind: Kind) -> Option<u64> {
        let mut store = self.store.lock();
        let is_detail = matches!(kind, Kind::Detail(_));
        let stage = store.open_stage().filter(|_| is_recording() && !is_detail);
        let parent = match self.open.iter().rev().find_map(|open| open.phase) {
            Some(phase) => Parent::Phase(phase),
            None if self.lane.is_helper() => Parent::Helpers,
            None => Parent::Run,
        };
        let phase = match &kind {
            Kind::Step(_) => Some(store.phase(parent, &"step".into(), false)),
            Kind::Span(name) | Kind::Detail(name) => Some(store.phase(parent, name, is_detail)),
            Kind::Forward(_) | Kind::Backward(_) => stage.map(|_| None)?,
        };
        let id = next_id();
        self.open.push(Open {
            id,
            kind,
            phase,
            stage,
            start: Instant::now(),
            traffic: allocator::traffic(),
            inner: Usage::default(),
        });
        Some(id)
    }

    /// Also closes the spans inside it whose guards are still alive.
    fn close(&mut self, id: u64) -> Option<()> {
        let depth = self.open.iter().rposition(|open| open.id == id)?;
        while self.open.len() > depth {
            let open = self.open.pop()?;
            self.keep(open);
        }
        Some(())
    }

    fn keep(&mut self, open: Open) {
        let usage_so_far = |time| {
            let [allocated, freed] = allocator::traffic();
            Usage {
                time,
                allocated: allocated - open.traffic[0],
                freed: freed - open.traffic[1],
            }
        };
        let total = usage_so_far(open.start.elapsed());
        let mut store = self.store.lock();
        if let Some(phase) = open.phase {
            store.phases[phase].calls += 1;
            store.phases[phase].time += total.time;
        }
        // A helper's work straddles steps, so it goes to whichever is under way as it ends.
        let stage = match open.kind {
            Kind::Span(_) if self.lane.is_helper() => store.open_stage(),
            _ => open.stage,
        };
        if matches!(open.kind, Kind::Step(_)) {
            store.end_step();
            LEVEL.set(Level::Phases);
        }
        let mut shown = open.inner;
        if let Some(stage) = stage {
            store.stages[stage].events.push(Event {
                kind: open.kind,
                lane: self.lane.clone(),
                start: open.start,
                total,
                own: total - open.inner,
                memory: allocator::in_use(),
                device_memory: self.device_memory,
            });
            // Counted anew, so that a growing list of events is not blamed on the outer span.
            shown = usage_so_far(total.time);
        }
        if let Some(outer) = self.open.last_mut() {
            outer.inner += shown;
        }
    }
}

/// A stretch of time that ends when this is dropped.
#[derive(Debug)]
#[must_use = "a span ends when it is dropped: write `let _span = ...`"]
pub struct Span(Option<u64>, NotSend);

impl Span {
    #[inline]
    fn new(wanted: bool, kind: impl FnOnce() -> Option<Kind>) -> Self {
        let open = |kind| watched(|watched| watched.open(kind));
        Self(wanted.then(kind).flatten().and_then(open), PhantomData)
    }

    /// For the span of an [`op`], what its backward pass needs to open its own.
    #[doc(hidden)]
    pub fn backward(&self) -> Backward {
        let call = |id| {
            watched(
                |watched| match &watched.open.iter().rfind(|it| it.id == id)?.kind {
                    Kind::Forward(call) => Some(call.clone()),
                    _ => None,
                },
            )
        };
        Backward(self.0.and_then(call))
    }
}

impl Drop for Span {
    #[inline]
    fn drop(&mut self) {
        if let Some(id) = self.0 {
            watched(|watched| watched.close(id));
        }
    }
}

/// The backward pass of an op whose forward pass was recorded, or else nothing.
#[derive(Clone, Debug, Default)]
pub struct Backward(Option<Arc<Call>>);

impl Backward {
    /// Opens its span, which has the shapes and the module of the forward pass.
    pub fn enter(&self) -> Span {
        Span::new(is_recording(), || self.0.clone().map(Kind::Backward))
    }
}

/// Whether this thread's ops are being recorded right now.
#[inline]
pub fn is_recording() -> bool {
    LEVEL.get() == Level::Ops
}

/// Marks a stretch of code for the tables and traces. `name` is only formatted if it is needed.
#[inline]
pub fn span(name: impl Display) -> Span {
    let kind = || Some(Kind::Span(name.to_string().into()));
    Span::new(LEVEL.get() != Level::Off, kind)
}

/// Like [`span`], for code that mostly takes no time. It is left out of op tables and traces, and
/// is only printed among the phases if it takes a thousandth of the run.
#[inline]
pub fn detail(name: impl Display) -> Span {
    let kind = || Some(Kind::Detail(name.to_string().into()));
    Span::new(LEVEL.get() != Level::Off, kind)
}

/// Marks one step of `stage`, which is the name of its table and its trace. Trainers call this.
pub fn step(stage: &'static str) -> Span {
    Span::new(LEVEL.get() != Level::Off, || {
        watched(|watched| {
            let is_step = |open: &Open| matches!(open.kind, Kind::Step(_));
            if watched.lane.is_helper() || watched.open.iter().any(is_step) {
                return None;
            }
            let mut store = watched.store.lock();
            let number = store.begin_step(stage);
            LEVEL.set(store.window.map_or(Level::Phases, |_| Level::Ops));
            Some(Kind::Step(number))
        })
    })
}

/// Marks the forward pass of an operation. `describe` only runs while [`is_recording`].
#[inline]
pub fn op(describe: impl FnOnce() -> Op) -> Span {
    Span::new(is_recording(), || {
        Some(Kind::Forward(Arc::new(Call {
            op: describe(),
            module: watched(|watched| watched.module.clone()),
            sequence: next_id(),
        })))
    })
}

/// Says how many bytes are in use on the device, for the spans that end from now on.
pub fn device_memory(bytes: u64) {
    watched(|watched| watched.device_memory.replace(bytes));
}

/// Until it is dropped, ops count as called by one module.
#[derive(Debug)]
#[must_use = "it ends when it is dropped: write `let _module = ...`"]
pub struct Module(Option<Option<Arc<str>>>, NotSend);

impl Module {
    #[inline]
    fn new(path: impl FnOnce() -> Option<Arc<str>>) -> Self {
        let enter = |path| watched(|watched| Some(watched.module.replace(path)));
        let path = is_recording().then(path).flatten();
        Self(path.and_then(enter), PhantomData)
    }
}

impl Drop for Module {
    #[inline]
    fn drop(&mut self) {
        if let Some(outer) = self.0.take() {
            watched(|watched| mem::replace(&mut watched.module, outer));
        }
    }
}

/// Enters the module that owns the parameter with this id, if the recording
/// [knows](Recording::name_modules) it.
#[inline]
pub fn module(parameter: u64) -> Module {
    Module::new(|| module_path(parameter))
}

/// Enters the module at the path that `path` gives, if it gives one.
#[inline]
pub fn module_at(path: impl FnOnce() -> Option<Arc<str>>) -> Module {
    Module::new(path)
}

/// The path of the module that owns the parameter with this id.
pub fn module_path(parameter: u64) -> Option<Arc<str>> {
    watched(|watched| watched.paths.get(&parameter).cloned())
}

/// A thread's recording, which lasts until this is stopped or dropped.
#[derive(Debug)]
#[must_use]
pub struct Recording {
    store: Shared,
    outer: (Level, Option<Watched>),
    thread: NotSend,
}

impl Recording {
    pub(crate) fn start(profiler: Profiler) -> Self {
        Self::join(Shared(Arc::new(Mutex::new(Store::new(profiler)))))
    }

    fn join(store: Shared) -> Self {
        let number = {
            let lanes = &mut store.lock().lanes;
            mem::replace(lanes, *lanes + 1)
        };
        let name = thread::current().name().unwrap_or("thread").into();
        let watched = Watched {
            store: store.clone(),
            lane: Arc::new(Lane { number, name }),
            open: Vec::new(),
            paths: HashMap::new(),
            module: None,
            device_memory: None,
        };
        Self {
            store,
            outer: (LEVEL.replace(Level::Phases), WATCHED.replace(Some(watched))),
            thread: PhantomData,
        }
    }

    /// Gives, for the id of each parameter, the path of the module that owns it.
    pub fn name_modules(&self, paths: impl IntoIterator<Item = (u64, String)>) {
        let paths = paths.into_iter().map(|(id, path)| (id, path.into()));
        let paths = paths.collect();
        watched(|watched| Some(mem::replace(&mut watched.paths, paths)));
    }

    /// Ends it, and returns what it has recorded.
    pub fn stop(self) -> Capture {
        Capture::take(&mut self.store.lock())
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        LEVEL.set(self.outer.0);
        WATCHED.set(self.outer.1.take());
    }
}

/// Lets another thread's spans into a recording.
#[derive(Clone, Debug)]
pub struct Helper(Option<Shared>);

impl Helper {
    /// For the recording of this thread, if it has one.
    pub fn of_this_thread() -> Self {
        Self(watched(|watched| Some(watched.store.clone())))
    }

    /// Runs `work` as part of that recording. Call it on the other thread.
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        let _recording = self.0.clone().map(Recording::join);
        work()
    }
}
