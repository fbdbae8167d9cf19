//! A profile as text.

use std::fmt;

use crate::{OpRow, Phase, Profile, Stage, printable};

/// Spans that the trainer opens around a task's computation. What they spend outside named ops is
/// where Burn's own ops are.
fn is_computation(name: &str) -> bool {
    name.ends_with("_step") || name == "backward"
}

impl OpRow {
    /// The name as tables show it.
    pub(crate) fn label(&self) -> String {
        match (self.is_op, is_computation(&self.name)) {
            (true, _) => self.name.clone(),
            (false, true) => format!("[other ops in {}]", self.name),
            (false, false) => format!("[{}]", self.name),
        }
    }
}

fn time(seconds: f64) -> String {
    match seconds {
        1.0.. => format!("{seconds:.2} s"),
        1e-3.. => format!("{:.2} ms", seconds * 1e3),
        _ => format!("{:.1} us", seconds * 1e6),
    }
}

fn bytes(count: f64) -> String {
    match count / 1024.0 {
        0.0 => "-".into(),
        kib @ 1048576.0.. => format!("{:.2} GiB", kib / 1048576.0),
        kib @ 1024.0.. => format!("{:.1} MiB", kib / 1024.0),
        kib => format!("{kib:.1} KiB"),
    }
}

fn flops(count: f64) -> String {
    match count {
        0.0 => "-".into(),
        1e9.. => format!("{:.1} G", count / 1e9),
        1e6.. => format!("{:.1} M", count / 1e6),
        _ => format!("{:.1} k", count / 1e3),
    }
}

fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

/// The first `texts` columns are aligned left, and the others right.
fn write_table(f: &mut fmt::Formatter<'_>, rows: &[Vec<String>], texts: usize) -> fmt::Result {
    // One long name must not push every other row off the screen.
    const WIDEST: usize = 80;
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<_> = (0..rows[0].len()).map(width).collect();
    for row in rows {
        let cells = row.iter().zip(&widths).enumerate();
        let cells = cells.map(|(column, (cell, width))| {
            let width = width.unwrap_or(0).min(WIDEST);
            match column < texts {
                true => format!("{cell:width$}"),
                false => format!("{cell:>width$}"),
            }
        });
        writeln!(f, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
    }
    Ok(())
}

impl Profile {
    fn add_phases(&self, rows: &mut Vec<Vec<String>>, phases: &[Phase], depth: usize) {
        let is_shown = |phase: &&Phase| !phase.is_detail || phase.seconds >= 0.001 * self.seconds;
        for phase in phases.iter().filter(is_shown) {
            rows.push(vec![
                "  ".repeat(depth) + &printable(&phase.name),
                phase.calls.to_string(),
                time(phase.seconds / phase.calls as f64),
                time(phase.seconds),
                percent(phase.seconds / self.seconds),
            ]);
            self.add_phases(rows, &phase.inner, depth + 1);
        }
    }

    fn write_phases(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let header = ["Phase", "Calls", "Mean", "Total", "Of the run"];
        let mut rows = vec![header.map(String::from).to_vec()];
        self.add_phases(&mut rows, &self.phases, 0);
        if !self.loader_phases.is_empty() {
            let title = ["on the loader's threads:", "", "", "", ""];
            rows.push(title.map(String::from).to_vec());
            self.add_phases(&mut rows, &self.loader_phases, 1);
        }
        writeln!(f, "Phases of {}", time(self.seconds))?;
        write_table(f, &rows, 1)
    }

    /// The cells before the figures: `name`, and those of `others` that rows are grouped by.
    fn keys(&self, name: String, others: [String; 2]) -> Vec<String> {
        let grouped = [self.profiler.by_module, self.profiler.by_shape];
        let others = others.into_iter().zip(grouped);
        let others = others.filter_map(|(cell, is_shown)| is_shown.then_some(cell));
        [name].into_iter().chain(others).collect()
    }

    fn op_cells(&self, row: &OpRow, stage: &Stage) -> Vec<String> {
        let steps = stage.steps as f64;
        let shapes = row
            .shapes
            .iter()
            .flatten()
            .map(|shape| format!("{shape:?}"));
        let shapes = shapes.collect::<Vec<_>>().join(" ").replace(", ", ",");
        let module = printable(row.module.as_deref().unwrap_or_default());
        let limit = row.bound.zip(row.share_of_limit);
        let limit = limit.map(|(bound, share)| format!("{:.0}% {:7}", 100.0 * share, bound.name()));
        let mut cells = self.keys(printable(&row.label()), [module, shapes]);
        cells.extend([
            ((row.calls as f64 / steps * 10.0).round() / 10.0).to_string(),
            time(row.self_seconds / steps),
            percent(row.self_seconds / stage.seconds),
            time(row.total_seconds / steps),
            bytes(row.allocated_bytes as f64 / steps),
            bytes(row.freed_bytes as f64 / steps),
            flops(row.flops as f64 / steps),
            limit.unwrap_or_default(),
        ]);
        cells
    }

    fn write_ops(&self, f: &mut fmt::Formatter<'_>, stage: &Stage) -> fmt::Result {
        let (name, steps) = (&stage.name, stage.steps);
        let plural = if steps == 1 { "" } else { "s" };
        let step = time(stage.seconds / steps as f64);
        writeln!(
            f,
            "\nOps of {name}: {step} a step, mean of {steps} step{plural}"
        )?;
        let mut header = self.keys("Op".into(), ["Module".into(), "Input shapes".into()]);
        let texts = header.len();
        let figures = [
            "Calls",
            "Self",
            "Self %",
            "Total",
            "Allocated",
            "Freed",
            "FLOPs",
        ];
        header.extend(
            figures
                .into_iter()
                .chain(["Of its limit"])
                .map(String::from),
        );
        let most = Some(self.profiler.rows).filter(|&rows| rows > 0);
        let (shown, rest) = (stage.ops).split_at(most.unwrap_or(usize::MAX).min(stage.ops.len()));
        let mut rows = vec![header];
        rows.extend(shown.iter().map(|row| self.op_cells(row, stage)));
        write_table(f, &rows, texts)?;
        if !rest.is_empty() {
            let seconds: f64 = rest.iter().map(|row| row.self_seconds).sum();
            let share = percent(seconds / stage.seconds);
            writeln!(f, "and {} more, with {share} of the step", rest.len())?;
        }
        write!(
            f,
            "Named ops take {} of the step.",
            percent(stage.named_share)
        )?;
        let peaks = [
            ("memory", stage.peak_bytes),
            ("device memory", stage.peak_device_bytes),
        ];
        for (memory, peak) in peaks {
            if let Some(peak) = peak {
                write!(f, " Peak {memory} in use: {}.", bytes(peak as f64))?;
            }
        }
        if stage.truncated {
            write!(f, " The recording was full, and ended early.")?;
        }
        writeln!(f)
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = &self.breakdown.verdict.lines;
        writeln!(f, "{}\n", verdict.join("\n"))?;
        self.write_phases(f)?;
        for stage in &self.stages {
            self.write_ops(f, stage)?;
        }
        if !self.stages.is_empty() {
            writeln!(
                f,
                "\nRows in brackets are spans: their self time is Burn's own ops and other code."
            )?;
        } else if self.profiler.ops {
            writeln!(
                f,
                "\nNo ops were recorded: the run ended while the profiler waited."
            )?;
        }
        if let Some(limits) = self.limits {
            writeln!(
                f,
                "This machine's limits, as just measured: compute {:.0} GFLOP/s, memory {:.1} GB/s.",
                limits.flops_per_second / 1e9,
                limits.bytes_per_second / 1e9
            )?;
        }
        let mut rows = self.stages.iter().flat_map(|stage| &stage.ops);
        if rows.any(|row| row.share_of_limit > Some(1.0)) {
            writeln!(
                f,
                "An op passes 100% by multiplying less than FLOPs count (Winograd), or by staying in the caches."
            )?;
        }
        for trace in &self.traces {
            writeln!(f, "Trace: {}", trace.display())?;
        }
        // Tables of ops push the top off the screen.
        match verdict.first().filter(|_| !self.stages.is_empty()) {
            Some(finding) => write!(f, "\n{finding} The advice is at the top."),
            None => Ok(()),
        }
    }
}
