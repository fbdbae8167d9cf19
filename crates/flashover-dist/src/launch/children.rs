//! The processes that rank 0 starts when no launcher has.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use super::Place;
use crate::{Error, Result, lock};

/// The variable that marks a child, and names its job.
pub(super) const JOB: &str = "FLASHOVER_LOCAL_JOB";

/// How long children have to print their own errors and exit, once rank 0 has failed.
const LAST_WORDS: Duration = Duration::from_secs(10);

static RELAUNCH: OnceLock<(PathBuf, Vec<OsString>)> = OnceLock::new();

/// Names the command that starts another rank, where this process's executable is an interpreter.
pub fn relaunch_as(program: PathBuf, arguments: Vec<OsString>) {
    RELAUNCH.get_or_init(|| (program, arguments));
}

/// Ranks 1 and up. None outlives this.
#[derive(Default)]
pub(crate) struct Children(Mutex<Vec<Child>>);

impl Children {
    /// Runs this program again for each other rank. Rank 0 listens at `port` on loopback.
    pub(crate) fn start(&self, parent: &Place, port: u16) -> Result<()> {
        let start = |rank: usize| {
            let world_size = parent.world_size.to_string();
            let (program, arguments) = match RELAUNCH.get() {
                Some(command) => command.clone(),
                None => (env::current_exe()?, env::args_os().skip(1).collect()),
            };
            Command::new(program)
                .args(arguments)
                .env(JOB, &parent.job)
                .envs(["RANK", "LOCAL_RANK"].map(|name| (name, rank.to_string())))
                .envs(["WORLD_SIZE", "LOCAL_WORLD_SIZE"].map(|name| (name, &world_size)))
                .env("MASTER_ADDR", "127.0.0.1")
                .env("MASTER_PORT", port.to_string())
                .stdin(Stdio::null())
                .spawn()
        };
        for rank in 1..parent.world_size {
            let failed = |cause| Error::failure(format!("cannot start rank {rank}: {cause}"));
            lock(&self.0).push(start(rank).map_err(failed)?);
        }
        Ok(())
    }

    pub(crate) fn check_running(&self) -> Result<()> {
        let mut statuses = (1..).zip(self.statuses()?);
        match statuses.find_map(|(rank, status)| Some((rank, status?))) {
            Some((rank, status)) => Err(Error::peer_failure(format!(
                "rank {rank} ended before it joined the job ({status})"
            ))),
            None => Ok(()),
        }
    }

    /// Waits for all to end, and fails if one has failed.
    pub(crate) fn wait(&self, timeout: Duration) -> Result<()> {
        // 128+N is how a rank ends that has stopped with the others after signal N.
        let is_fine = |status: ExitStatus| matches!(status.code(), Some(0 | 129..=192));
        for (rank, status) in (1..).zip(self.statuses_after(timeout)?) {
            return Err(Error::peer_failure(match status {
                Some(status) if is_fine(status) => continue,
                Some(status) => format!("rank {rank} has failed ({status})"),
                None => format!("rank {rank} was still running {timeout:?} after rank 0 finished"),
            }));
        }
        Ok(())
    }

    /// `None` for each that still runs.
    fn statuses(&self) -> Result<Vec<Option<ExitStatus>>> {
        let statuses: io::Result<_> = lock(&self.0).iter_mut().map(Child::try_wait).collect();
        statuses.map_err(|cause| Error::failure(format!("cannot wait for the ranks: {cause}")))
    }

    /// The same, once all have ended or `timeout` has passed.
    fn statuses_after(&self, timeout: Duration) -> Result<Vec<Option<ExitStatus>>> {
        let since = Instant::now();
        loop {
            let statuses = self.statuses()?;
            if !statuses.contains(&None) || since.elapsed() >= timeout {
                return Ok(statuses);
            }
            thread::sleep(Duration::from_millis(5));
        }
    }
}

impl Drop for Children {
    fn drop(&mut self) {
        let _ = self.statuses_after(LAST_WORDS);
        for child in lock(&self.0).iter_mut() {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}
