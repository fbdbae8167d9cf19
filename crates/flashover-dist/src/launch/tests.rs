use proptest::prelude::*;

use super::*;

const SRUN: &str = "SLURM_JOB_ID=987654 SLURM_STEP_ID=0 ENVIRONMENT=BATCH SLURM_PROCID=3 \
                    SLURM_NTASKS=8 SLURM_LOCALID=1 SLURM_NNODES=2 SLURM_NODELIST=gpu[3,7]";
const TORCHRUN: &str = "TORCHELASTIC_RUN_ID=none RANK=5 WORLD_SIZE=6 LOCAL_RANK=2 \
                        LOCAL_WORLD_SIZE=3 MASTER_ADDR=red MASTER_PORT=29500";
const MPIRUN: &str = "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_RANK=1 \
                      OMPI_COMM_WORLD_LOCAL_SIZE=2";
const MPIEXEC: &str = "PMI_RANK=1 PMI_SIZE=2 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2";
/// What SLURM 22.05 gives a command in the shell of `srun -n 2 --pty bash`.
const SHELL: &str = "SLURM_JOB_ID=1 SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_NTASKS=2 SLURM_GTIDS=0,1 \
                     SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NUM_NODES=1 SLURM_PTY_PORT=40000 \
                     SLURM_TASK_PID=100";

/// Such as `Srun 3/8 gpu3:22654`, or the error's first line.
fn launched(world_size: Option<usize>, rank: Option<usize>, words: &[&str]) -> String {
    let variables = Variables::from_words(&words.join(" "));
    let described = Launch::resolve(world_size, rank, &variables).and_then(|launch| {
        let (rank, world_size) = (launch.place.rank, launch.place.world_size);
        let by = launch
            .launcher
            .map_or("Hand".into(), |it| format!("{it:?}"));
        Ok(match world_size {
            1 => "alone".into(),
            _ => format!("{by} {rank}/{world_size} {}", launch.master(&variables)?),
        })
    });
    described.unwrap_or_else(|error| {
        assert!(error.is_bad_input());
        error.to_string().lines().next().unwrap().into()
    })
}

fn under(words: &[&str]) -> String {
    launched(None, None, words)
}

#[test]
fn slurm_gives_the_first_host_and_a_port_from_the_job() {
    assert_eq!(under(&[SRUN]), "Srun 3/8 gpu3:22654");
    assert_eq!(under(&[SRUN, "MASTER_PORT=4000"]), "Srun 3/8 gpu3:4000");
    assert_eq!(under(&[SRUN, "SLURM_JOB_ID="]), "Srun 3/8 gpu3:12910");
    assert_eq!(under(&[SRUN, "MASTER_ADDR=ib0"]), "Srun 3/8 ib0:22654");
    let step = "SLURM_STEP_NODELIST=gpu7 SLURM_STEP_NUM_TASKS=4";
    assert_eq!(under(&[SRUN, step]), "Srun 3/4 gpu7:22654");
}

#[test]
fn the_innermost_launcher_wins_and_torchruns_port_is_left_to_its_agent() {
    assert_eq!(under(&[SRUN, TORCHRUN]), "Torchrun 5/6 red:26500");
    assert_eq!(under(&[SRUN, MPIRUN]), "Mpirun 1/2 127.0.0.1:22654");
    let script = "TORCHELASTIC_RUN_ID=";
    assert_eq!(under(&[TORCHRUN, script]), "Script 5/6 red:29500");
    assert_eq!(under(&[SRUN, "WORLD_SIZE=8"]), "Srun 3/8 gpu3:22654");
}

#[test]
fn a_job_on_one_host_meets_on_loopback() {
    let at = "127.0.0.1";
    assert!(under(&[TORCHRUN, "LOCAL_WORLD_SIZE=6"]).contains(at));
    assert!(under(&[SRUN, "SLURM_STEP_NUM_NODES=1"]).contains(at));
}

#[test]
fn a_batch_script_or_a_shell_in_an_allocation_runs_alone() {
    for outside_a_step in [
        "SLURM_STEP_ID=",
        "SLURM_STEP_ID=4294967290",
        "SLURM_PTY_PORT=40000 SLURM_STEP_NUM_TASKS=1",
        "SLURM_PROCID=",
    ] {
        let words = [SRUN, "SLURM_PROCID=0 WORLD_SIZE=8", outside_a_step];
        assert_eq!(under(&words), "alone");
        assert!(launched(Some(2), None, &words).starts_with("Parent 0/2"));
    }
    let one_task = [SRUN, "SLURM_NTASKS=1 SLURM_PROCID=0 SLURM_LOCALID=0"];
    assert!(launched(Some(2), None, &one_task).starts_with("Parent 0/2"));
}

#[test]
fn tasks_that_an_interactive_shell_starts_are_ranks() {
    assert_eq!(
        under(&[SRUN, "SLURM_PTY_PORT=40000"]),
        "Srun 3/8 gpu3:22654"
    );
    assert_eq!(
        under(&[SHELL, "SLURM_STEP_ID=1"]),
        "Srun 0/2 127.0.0.1:15001"
    );
    let one_a_node = "SLURM_GTIDS=0 SLURM_STEP_NUM_NODES=2 SLURM_STEP_NODELIST=a,b";
    assert_eq!(under(&[SHELL, one_a_node]), "Srun 0/2 a:15001");
}

#[test]
fn a_shell_of_several_tasks_runs_its_commands_and_batch_scripts_alone() {
    let world_on_terminal = |pid, more: &str| {
        let mut variables = Variables::from_words(&format!("{SHELL} {more}"));
        variables.pid_on_terminal = Some(pid);
        Launch::resolve(None, None, &variables)
            .unwrap()
            .place
            .world_size
    };
    assert_eq!(world_on_terminal(101, ""), 1);
    assert_eq!(world_on_terminal(101, "PMI_RANK=0 PMI_SIZE=2"), 1);
    // As under `srun -n 2 --pty flashover`.
    assert_eq!(world_on_terminal(100, ""), 2);
    assert_eq!(under(&[SHELL, "ENVIRONMENT=BATCH SLURM_GTIDS=0"]), "alone");
}

#[test]
fn mpich_and_intel_mpi_give_ranks_and_sruns_pmi_stays_sruns() {
    assert_eq!(under(&[MPIEXEC]), "Mpiexec 1/2 127.0.0.1:12910");
    assert_eq!(
        under(&["PMI_RANK=2 PMI_SIZE=4 MASTER_ADDR=a"]),
        "Mpiexec 2/4 a:12910"
    );
    let two_hosts = "MPI_LOCALRANKID=0 MPI_LOCALNRANKS=1";
    assert_eq!(under(&[SRUN, MPIEXEC, two_hosts]), "Mpiexec 1/2 gpu3:22654");
    assert_eq!(under(&[MPIEXEC, TORCHRUN]), "Torchrun 5/6 red:26500");
    assert_eq!(
        under(&[SRUN, "PMI_RANK=3 PMI_SIZE=8"]),
        "Srun 3/8 gpu3:22654"
    );
}

#[test]
fn options_win_together_and_must_agree_alone() {
    for (world_size, rank, words, expected) in [
        (Some(2), Some(1), SRUN, "Hand 1/2 gpu3:22654"),
        (Some(8), None, SRUN, "Srun 3/8 gpu3:22654"),
        (Some(1), None, SRUN, "alone"),
        (
            Some(2),
            None,
            "RANK=1 MASTER_ADDR=::1",
            "Hand 1/2 [::1]:12910",
        ),
        (
            None,
            Some(1),
            "WORLD_SIZE=2 MASTER_ADDR=a",
            "Hand 1/2 a:12910",
        ),
        (None, Some(0), "", "alone"),
        (Some(4), None, SRUN, "--world-size is 4, but srun gives 8"),
        (None, Some(0), MPIRUN, "--rank is 0, but mpirun gives 1"),
        (None, Some(1), "", "--rank needs --world-size"),
        (Some(2), Some(2), "", "there is no rank 2 in a world of 2"),
        (Some(2), Some(1), "", "nothing says where rank 0 runs"),
    ] {
        assert_eq!(launched(world_size, rank, &[words]), expected);
    }
    assert!(launched(Some(0), None, &[]).contains("from 1 to"));
    assert!(launched(Some(100_000), None, &[]).contains("more than 256"));
}

#[test]
fn a_wrong_variable_is_named() {
    for wrong in ["RANK=-1", "WORLD_SIZE=two", "MASTER_PORT=70000"] {
        let name = wrong.split('=').next().unwrap();
        assert!(under(&[TORCHRUN, wrong]).contains(&format!("variable {name} ")));
    }
    assert!(under(&[SRUN, "SLURM_NODELIST=gpu[3"]).contains("SLURM_NODELIST"));
    assert!(under(&[TORCHRUN, "LOCAL_RANK=3"]).contains("no local rank 3"));
}

proptest! {
    #![proptest_config(crate::same_cases())]

    #[test]
    fn whatever_is_accepted_is_a_rank_of_its_world(
        world_size in prop::option::of(0..4_usize),
        rank in prop::option::of(0..4_usize),
        words in "((RANK|WORLD_SIZE|SLURM_PROCID|SLURM_NTASKS|(OMPI_COMM_WORLD|PMI)_(RANK|SIZE))=[0-3x]? ){0,6}",
    ) {
        match Launch::resolve(world_size, rank, &Variables::from_words(&words)) {
            Ok(Launch { place, .. }) => {
                prop_assert!(place.rank < place.world_size);
                prop_assert!(world_size.is_none_or(|size| size == place.world_size));
                prop_assert!(rank.is_none_or(|rank| rank == place.rank));
            }
            Err(error) => prop_assert!(error.is_bad_input()),
        }
    }

    #[test]
    fn torchruns_own_port_is_never_taken(port in 1..=u16::MAX) {
        let found = under(&[TORCHRUN, &format!("MASTER_PORT={port}")]);
        prop_assert_ne!(found.rsplit(':').next().unwrap().parse::<u16>().unwrap(), port);
    }
}
