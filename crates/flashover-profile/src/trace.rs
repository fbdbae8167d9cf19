//! Chrome's trace format, with the names and categories that PyTorch's Kineto gives its events.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::{Duration, Instant, SystemTime};

use serde_json::{Value, json};

use crate::store::{Event, Kind, StageLog};

/// Writes event by event, since a tree of the whole trace would be many times its size.
pub(crate) fn write(
    file: &mut impl Write,
    stage: &StageLog,
    origin: Instant,
    rank: usize,
) -> io::Result<()> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let base = now.saturating_sub(origin.elapsed()).as_nanos();
    let name = Value::from(stage.name);
    writeln!(
        file,
        r#"{{"schemaVersion":1,"deviceProperties":[],"distributedInfo":{{"rank":{rank}}},"#
    )?;
    writeln!(
        file,
        r#""record_shapes":1,"profile_memory":1,"with_flops":1,"with_modules":1,"#
    )?;
    write!(
        file,
        r#""traceName":{name},"displayTimeUnit":"ms","baseTimeNanoseconds":{base},"traceEvents":["#
    )?;
    let mut separator = "\n";
    let mut emit = |mut event: Value| {
        event["pid"] = std::process::id().into();
        file.write_all(std::mem::replace(&mut separator, ",\n").as_bytes())?;
        io::Result::Ok(serde_json::to_writer(&mut *file, &event)?)
    };

    emit(metadata("process_name", 0, "name", format!("rank {rank}")))?;
    let lanes = stage
        .events
        .iter()
        .map(|it| (it.lane.number, &it.lane.name));
    for (lane, name) in lanes.collect::<BTreeMap<_, _>>() {
        emit(metadata("thread_name", lane, "name", name.as_str()))?;
        emit(metadata("thread_sort_index", lane, "sort_index", lane))?;
    }
    let mut shown = [None; 2];
    for event in &stage.events {
        let start = event.start - origin;
        emit(slice(event, start))?;
        let memory = [Some(event.memory).filter(|&it| it > 0), event.device_memory];
        for (index, name) in ["memory", "device memory"].into_iter().enumerate() {
            if memory[index].is_some() && memory[index] != shown[index] {
                shown[index] = memory[index];
                let (ts, args) = (
                    micros(start + event.total.time),
                    json!({ "bytes": memory[index] }),
                );
                emit(json!({ "ph": "C", "name": name, "tid": tid(0), "ts": ts, "args": args }))?;
            }
        }
    }
    flows(&stage.events, origin).try_for_each(&mut emit)?;
    writeln!(file, "\n]}}")
}

fn micros(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}

/// Viewers take thread 0 for the system's idle task.
fn tid(lane: usize) -> usize {
    lane + 1
}

fn metadata(name: &str, lane: usize, key: &str, value: impl Into<Value>) -> Value {
    json!({ "ph": "M", "name": name, "tid": tid(lane), "ts": 0, "args": { key: value.into() } })
}

fn slice(event: &Event, start: Duration) -> Value {
    let mut args = json!({ "Allocated": event.own.allocated, "Freed": event.own.freed });
    let mut category = "user_annotation";
    if let Some((call, cost)) = event.kind.call() {
        category = "cpu_op";
        args["Input Dims"] = json!(call.op.shapes);
        args["Sequence number"] = call.sequence.into();
        args["flops"] = cost.flops.into();
        if let Some(module) = call.module.as_deref() {
            args["Module Hierarchy"] = module.into();
        }
    }
    json!({
        "ph": "X",
        "cat": category,
        "name": event.kind.name(),
        "tid": tid(event.lane.number),
        "ts": micros(start),
        "dur": micros(event.total.time),
        "args": args,
    })
}

/// The two ends of an arrow from each forward pass to its backward pass.
fn flows(events: &[Event], origin: Instant) -> impl Iterator<Item = Value> {
    let mut forwards = BTreeMap::new();
    let pairs = events.iter().filter_map(move |event| match &event.kind {
        Kind::Forward(call) => forwards.insert(call.sequence, event).and(None),
        Kind::Backward(call) => Some((call.sequence, forwards.remove(&call.sequence)?, event)),
        _ => None,
    });
    pairs.flat_map(move |(id, forward, backward)| {
        [("s", forward), ("f", backward)].map(|(end, event)| {
            json!({
                "ph": end,
                "id": id,
                "cat": "fwdbwd",
                "name": "fwdbwd",
                "bp": "e",
                "tid": tid(event.lane.number),
                "ts": micros(event.start - origin),
            })
        })
    })
}
