//! Ranks that are processes. Each test runs itself again, as the job.

use std::process::{Command, Stdio, exit};
use std::{env, thread};

use flashover_dist::{Backend, Job, Member};

use crate::meeting::free_port;
use crate::{contract, in_parallel};

const IS_RANK: &str = "FLASHOVER_TEST_IS_RANK";

test_each_engine!(
    a_world_size_alone_starts_processes_on_loopback,
    a_child_that_dies_before_the_rendezvous_fails_the_parent,
    a_rank_that_dies_fails_the_other,
    finishing_fails_for_a_failed_child_but_not_for_one_that_stopped,
    a_parent_that_fails_leaves_no_child_behind,
    a_second_job_at_the_port_is_refused_and_the_first_goes_on,
    an_interface_is_taken_by_name,
);

/// In a rank, runs `work` and gives `None`. Otherwise gives the command that starts a rank.
fn as_rank(launcher: &str, work: impl FnOnce()) -> Option<Command> {
    if env::var_os(IS_RANK).is_some() {
        work();
        return None;
    }
    let mut command = Command::new("env");
    command.args(launcher.split_whitespace());
    command.arg(env::current_exe().unwrap());
    command.args(["--exact", thread::current().name().unwrap(), "--nocapture"]);
    command.env(IS_RANK, "1");
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    Some(command)
}

/// What the job printed. It has ended, with every process that shares its pipes.
#[track_caller]
fn output(command: &mut Command, succeeds: bool) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.success(), succeeds, "{text}");
    text
}

/// Runs `test` in a process that keeps to loopback. Under `file://`, rank 0 listens everywhere.
pub fn on_loopback(test: impl FnOnce()) {
    if let Some(mut process) = as_rank("GLOO_SOCKET_IFNAME=lo", test) {
        assert!(output(&mut process, true).contains(" 1 passed"));
    }
}

fn keep_the_contract(member: Member) {
    let collective = member.collective();
    contract::check(&*collective);
    let place = (member.local_rank(), member.local_size());
    let line = format!("{member:?}, local {place:?}");
    member.finish().unwrap();
    println!("{line}");
}

#[track_caller]
fn assert_all_finished(text: &str, count: usize, backend: Backend) {
    for rank in 0..count {
        let line = format!("rank {rank} of {count} on {backend}, local ({rank}, {count})");
        assert!(text.contains(&line), "{text}");
    }
}

fn join(backend: Backend) -> Member {
    Job::default().backend(backend).join().unwrap().unwrap()
}

fn join_locally(count: usize, backend: Backend) -> Member {
    let job = Job::default().backend(backend).world_size(count);
    job.join().unwrap().unwrap()
}

fn is_child() -> bool {
    env::var_os("RANK").is_some()
}

/// The local addresses of this process's TCP sockets, in the kernel's hexadecimal.
fn own_sockets() -> Vec<String> {
    let files = std::fs::read_dir("/proc/self/fd").unwrap().flatten();
    let links: Vec<_> = files.flat_map(|it| it.path().read_link()).collect();
    let tables = ["tcp", "tcp6"].map(|it| std::fs::read_to_string(format!("/proc/net/{it}")));
    let tables: String = tables.into_iter().flatten().collect();
    let own = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let socket = format!("socket:[{}]", fields[9]);
        (links.iter().any(|link| *link == *socket)).then(|| fields[1].into())
    };
    tables.lines().filter_map(own).collect()
}

fn a_world_size_alone_starts_processes_on_loopback(backend: Backend) {
    let work = || {
        let member = join_locally(3, backend);
        let sockets = own_sockets();
        assert!(sockets.iter().all(|it| it.starts_with("0100007F:")));
        println!("sockets: {}", sockets.len().min(1));
        keep_the_contract(member);
    };
    if let Some(mut job) = as_rank("GLOO_SOCKET_IFNAME=none", work) {
        let text = output(&mut job, true);
        assert_all_finished(&text, 3, backend);
        assert!(text.contains("sockets: 1"));
    }
}

fn a_child_that_dies_before_the_rendezvous_fails_the_parent(backend: Backend) {
    let work = || match env::var("RANK").as_deref() {
        Ok("2") => exit(7),
        _ => drop(join_locally(3, backend)),
    };
    if let Some(mut job) = as_rank("", work) {
        let text = output(&mut job, false);
        assert!(text.contains("rank 2 ended before it joined the job (exit status: 7)"));
    }
}

fn a_rank_that_dies_fails_the_other(backend: Backend) {
    let work = || {
        let member = join_locally(2, backend);
        if env::var("DIES").unwrap() == member.collective().rank().to_string() {
            exit(9);
        }
        println!("{}", member.collective().all_gather(b"").unwrap_err());
    };
    for dies in [0, 1] {
        if let Some(mut job) = as_rank(&format!("DIES={dies}"), work) {
            let text = output(&mut job, dies == 1);
            assert!(text.contains(&format!("rank {dies} has failed or left")));
        } else {
            return;
        }
    }
}

fn finishing_fails_for_a_failed_child_but_not_for_one_that_stopped(backend: Backend) {
    let work = || {
        join_locally(2, backend).finish().unwrap();
        if is_child() {
            exit(env::var("STATUS").unwrap().parse().unwrap());
        }
    };
    if let Some(mut job) = as_rank("", work) {
        output(job.env("STATUS", "143"), true);
        let text = output(job.env("STATUS", "1"), false);
        assert!(text.contains("rank 1 has failed (exit status: 1)"));
    }
}

fn a_parent_that_fails_leaves_no_child_behind(backend: Backend) {
    let work = || {
        let _member = join_locally(2, backend);
        if is_child() {
            thread::sleep(std::time::Duration::MAX);
        }
        println!("the parent gives up");
    };
    if let Some(mut job) = as_rank("", work) {
        assert!(output(&mut job, true).contains("the parent gives up"));
    }
}

fn a_second_job_at_the_port_is_refused_and_the_first_goes_on(backend: Backend) {
    let work = || keep_the_contract(join(backend));
    let port = free_port();
    let task = |job, rank| {
        let variables = format!(
            "SLURM_JOB_ID={job} SLURM_STEP_ID=0 SLURM_PROCID={rank} SLURM_NTASKS=2 \
                 SLURM_NODELIST=127.0.0.[1-2] MASTER_PORT={port}"
        );
        as_rank(&variables, work)
    };
    let Some(mut first) = task(1, 0) else { return };
    let texts = thread::scope(|scope| {
        let first = scope.spawn(|| output(&mut first, true));
        let refused = output(&mut task(2, 1).unwrap(), false);
        let second = output(&mut task(1, 1).unwrap(), true);
        [first.join().unwrap(), refused, second]
    });
    assert!(texts[1].contains("another job listens at"));
    assert_all_finished(&texts.concat(), 2, backend);
}

/// With Open MPI built in, this also shows that `auto` leaves it aside under MPICH's launcher.
#[test]
fn the_variables_of_mpich_make_one_job() {
    let work = || keep_the_contract(join(Backend::Auto));
    let port = free_port();
    let rank = |rank| {
        let variables = format!(
            "PMI_RANK={rank} PMI_SIZE=2 MPI_LOCALRANKID={rank} MPI_LOCALNRANKS=2 \
                 MASTER_PORT={port}"
        );
        as_rank(&variables, work)
    };
    let Some(first) = rank(0) else { return };
    let texts = in_parallel([first, rank(1).unwrap()], |mut rank| {
        output(&mut rank, true)
    });
    let backend = match cfg!(feature = "gloo") {
        true => Backend::Gloo,
        false => Backend::Nccl,
    };
    assert_all_finished(&texts.concat(), 2, backend);
}

fn an_interface_is_taken_by_name(backend: Backend) {
    let work = || keep_the_contract(join(backend));
    let port = free_port();
    let rank = |rank| {
        let variables =
            format!("RANK={rank} WORLD_SIZE=2 MASTER_ADDR=localhost MASTER_PORT={port}");
        as_rank(&variables, work)
    };
    let Some(mut wrong) = rank(0) else { return };
    let text = output(wrong.env("GLOO_SOCKET_IFNAME", "eth99"), false);
    assert!(text.contains("no such interface"));
    let texts = in_parallel([0, 1].map(rank), |rank| {
        output(rank.unwrap().env("GLOO_SOCKET_IFNAME", "lo,eth99"), true)
    });
    assert_all_finished(&texts.concat(), 2, backend);
}

#[cfg(feature = "mpi")]
mod mpi {
    use super::*;

    const MPIRUN: &str = "mpirun --allow-run-as-root --oversubscribe";

    /// A folder of its own for each job: Open MPI's launchers race to make a shared one.
    fn under_mpirun(count: usize, succeeds: bool, work: impl FnOnce()) -> Option<String> {
        let mpirun = format!("{MPIRUN} -n {count}");
        let mut job = as_rank(&mpirun, work)?;
        let folder = tempfile::tempdir().unwrap();
        Some(output(job.env("TMPDIR", folder.path()), succeeds))
    }

    #[test]
    fn two_to_four_ranks_keep_the_contract() {
        for count in 2..=4 {
            match under_mpirun(count, true, || keep_the_contract(join(Backend::Auto))) {
                Some(text) => assert_all_finished(&text, count, Backend::Mpi),
                None => return,
            }
        }
    }

    #[test]
    fn the_tcp_engine_runs_under_mpirun_too() {
        let port = free_port();
        let mpirun = format!("MASTER_PORT={port} {MPIRUN} -n 3");
        if let Some(mut job) = as_rank(&mpirun, || keep_the_contract(join(Backend::Nccl))) {
            let folder = tempfile::tempdir().unwrap();
            let text = output(job.env("TMPDIR", folder.path()), true);
            assert_all_finished(&text, 3, Backend::Nccl);
        }
    }

    #[test]
    fn more_than_one_call_can_carry_arrives_whole() {
        let work = || {
            let member = join(Backend::Auto);
            let collective = member.collective();
            let length = (4 << 20) + 3;
            let mut values = vec![collective.rank() as f64 + 1.0; length];
            collective.all_reduce((&mut *values).into()).unwrap();
            assert!(values == vec![3.0; length]);
            let message = |rank: usize| [rank as u8, 7, 9].repeat(3 * length);
            let mut bytes = message(collective.rank());
            assert!(collective.all_gather(&bytes).unwrap() == [message(0), message(1)]);
            collective.broadcast(&mut bytes, 1).unwrap();
            assert!(bytes == message(1));
            member.finish().unwrap();
            println!("whole");
        };
        if let Some(text) = under_mpirun(2, true, work) {
            assert_eq!(text.matches("whole\n").count(), 2, "{text}");
        }
    }

    #[test]
    fn an_abort_reaches_the_others_while_its_process_lives() {
        let work = || {
            let member = join(Backend::Auto);
            contract::check_abort(&*member.collective());
            if member.local_rank() == 0 {
                println!("told");
                std::process::exit(3);
            }
            thread::sleep(std::time::Duration::MAX);
        };
        if let Some(text) = under_mpirun(2, false, work) {
            assert!(text.contains("told\n") && text.contains("Exit code:    3"));
        }
    }

    #[test]
    fn mpi_needs_its_launcher() {
        let job = Job::default().backend(Backend::Mpi).world_size(2);
        let error = job.join().unwrap_err();
        assert!(error.is_bad_input() && error.to_string().contains("mpirun"));
    }
}
