//! How much memory this process may still take.

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// The machine's available bytes, within the limit of a container or a SLURM job.
pub fn available_memory() -> u64 {
    let mut system = System::new();
    system.refresh_memory();
    let of_process = sysinfo::get_current_pid().ok().and_then(|own| {
        let (which, what) = (
            ProcessesToUpdate::Some(&[own]),
            ProcessRefreshKind::nothing(),
        );
        system.refresh_processes_specifics(which, false, what.without_tasks());
        system.process(own)?.cgroup_limits()
    });
    // On cgroup v1, Docker mounts the container's group as the root, where the path that the
    // process gives for its group leads nowhere.
    let of_root = system.cgroup_limits();
    // A group's free memory would count cached files as taken.
    let limits = [of_process, of_root].into_iter().flatten();
    limits.fold(system.available_memory(), |least, group| {
        least.min(group.total_memory)
    })
}
