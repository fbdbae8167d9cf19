//! How much memory this process may still take.

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// The machine's available bytes, within the limit of a container or a SLURM job.
pub fn available_memory() -> u64 {
    let mut system = System::new();
    system.refresh_memory();
    let limit = sysinfo::get_current_pid().ok().and_then(|own| {
        let (which, what) = (
            ProcessesToUpdate::Some(&[own]),
            ProcessRefreshKind::nothing(),
        );
        system.refresh_processes_specifics(which, false, what.without_tasks());
        // Its free memory would count cached files as taken.
        Some(system.process(own)?.cgroup_limits()?.total_memory)
    });
    system.available_memory().min(limit.unwrap_or(u64::MAX))
}
