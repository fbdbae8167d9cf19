//! SLURM's variables.

use super::Variables;
use crate::{Error, Result};

/// The variables that count a step's tasks, of which the first that is set applies.
pub(super) const TASKS: &[&str] = &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"];

/// Whether `srun` started this process as one of a step's tasks.
///
/// A batch script and an interactive shell have the job's variables too, but run alone.
pub(super) fn is_task(variables: &Variables) -> Result<bool> {
    /// SLURM numbers its own steps, such as `salloc`'s shell, from here.
    const SPECIAL_STEPS: u32 = 0xffff_fff0;
    let is_step = match variables.number::<u32>("SLURM_STEP_ID")? {
        Some(step) => step < SPECIAL_STEPS,
        None => variables.text("ENVIRONMENT") != Some("BATCH"),
    };
    Ok(is_step && !is_interactive(variables)? && !has_inherited_step(variables)?)
}

/// Whether this is a command in the shell of `srun --pty`.
fn is_interactive(variables: &Variables) -> Result<bool> {
    if variables.text("SLURM_PTY_PORT").is_none() {
        return Ok(false);
    }
    // Steps and jobs that the shell starts inherit that variable, but not its terminal. Under
    // `srun -n 4 --pty bash`, the task is the shell, and its commands are other processes.
    let task = variables.number::<u32>("SLURM_TASK_PID")?;
    let is_typed = (variables.pid_on_terminal.zip(task)).is_some_and(|(own, task)| own != task);
    Ok(is_typed || variables.first_number::<usize>(TASKS)? == Some(1))
}

/// Whether this is a batch script with the variables of the step from which it was submitted.
///
/// They claim several tasks on one node, while `SLURM_GTIDS`, the node's tasks, is set anew.
fn has_inherited_step(variables: &Variables) -> Result<bool> {
    Ok(variables.text("SLURM_STEP_NUM_NODES") == Some("1")
        && variables.text("SLURM_GTIDS") == Some("0")
        && variables.first_number::<usize>(TASKS)? > Some(1))
}

/// The host of rank 0.
pub(super) fn first_host(variables: &Variables) -> Result<Option<String>> {
    // A step may run on some of the job's nodes.
    let names = [
        "SLURM_STEP_NODELIST",
        "SLURM_JOB_NODELIST",
        "SLURM_NODELIST",
    ];
    let set = |name| Some((name, variables.text(name)?));
    let parse = |(name, list)| {
        first_of(list).ok_or_else(|| {
            Error::bad_input(format!(
                "the variable {name} is {list:?}, which is no list of hosts"
            ))
        })
    };
    names.into_iter().find_map(set).map(parse).transpose()
}

/// Lightning's rule, which keeps the jobs on one node apart.
pub(super) fn port(variables: &Variables) -> Result<Option<u16>> {
    let job = variables.first_number::<u64>(&["SLURM_JOB_ID", "SLURM_JOBID"])?;
    Ok(job.map(|job| 15000 + (job % 10000) as u16))
}

/// The first name in a list such as `rack[1-2]-gpu[03,07],login`.
fn first_of(mut list: &str) -> Option<String> {
    let mut host = String::new();
    loop {
        let (name, rest) = list.split_at(list.find(['[', ']', ',', ' ']).unwrap_or(list.len()));
        host += name;
        let Some(ranges) = rest.strip_prefix('[') else {
            return (!host.is_empty() && !rest.starts_with(']')).then_some(host);
        };
        let (ranges, rest) = ranges.split_once(']')?;
        let first = ranges.split([',', '-']).next()?;
        if first.is_empty() || !first.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        host += first;
        list = rest;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_first_host_of_a_node_list_is_found() {
        for (list, host) in [
            ("gpu[3,7]", "gpu3"),
            ("red,green", "red"),
            ("my-node-[008-011]", "my-node-008"),
            ("login,gpu[1-4]", "login"),
            ("rack[1-2]-gpu[03,07].ib,login", "rack1-gpu03.ib"),
        ] {
            assert_eq!(first_of(list).as_deref(), Some(host));
        }
        for list in [",a", "gpu[", "gpu[]", "gpu]", "gpu[a-b]", "gpu[[1]]"] {
            assert_eq!(first_of(list), None, "{list}");
        }
    }

    proptest! {
        #![proptest_config(crate::same_cases())]

        #[test]
        fn what_follows_the_first_number_and_host_does_not_matter(
            name in "[a-z][a-z0-9.-]{0,9}",
            first in "[0-9]{1,4}",
            numbers in "([,-][0-9]{1,4}){0,4}",
            others in "(,.*)?",
        ) {
            let list = format!("{name}[{first}{numbers}]{others}");
            prop_assert_eq!(first_of(&list), Some(name + &first));
        }

        #[test]
        fn a_host_holds_none_of_the_lists_marks(list in r"(.|[\[\],0-9-])*") {
            prop_assert!(!first_of(&list).unwrap_or_default().contains(['[', ']', ',']));
        }
    }
}
