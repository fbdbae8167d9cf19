//! Running the replicas of one process side by side.

use std::sync::{Arc, OnceLock};
use std::{panic, thread};

use flashover_dist::Collective;
use flashover_nn::cpu;

use super::Ranks;
use super::neighbours::Neighbours;
use crate::Result;
use crate::tracker::Diverged;

/// All that one replica does.
pub(crate) type Work<'a, T> = Box<dyn FnOnce(Ranks) -> Result<T> + Send + 'a>;

/// Runs each of `replicas` on its share of the cores, together with those of other `processes`.
///
/// It returns what the first gives, or else the error that has made the others fail.
pub(crate) fn run_replicas<T: Send>(
    processes: Option<Arc<dyn Collective>>,
    mut replicas: Vec<Work<T>>,
) -> Result<T> {
    let (count, firsts) = (replicas.len(), Ranks::of(processes.clone()));
    if count == 1 {
        return guarded(replicas.remove(0), firsts);
    }
    let (first_to_fail, threads) = (Arc::new(OnceLock::new()), (cpu::threads() / count).max(1));
    let members = flashover_dist::replicas(count, processes).into_iter();
    let teams = (members.zip(Neighbours::new(count, &first_to_fail)))
        .map(|(all, neighbours)| Ranks::team(all, firsts.clone(), neighbours));
    let mut outcomes: Vec<_> = thread::scope(|scope| {
        let start = |(work, ranks)| {
            scope.spawn(move || cpu::on_own_threads(threads, || guarded(work, ranks))?)
        };
        let started: Vec<_> = replicas.into_iter().zip(teams).map(start).collect();
        let ended = started.into_iter().map(|thread| thread.join());
        (ended.map(|outcome| outcome.unwrap_or_else(|it| panic::resume_unwind(it)))).collect()
    });
    let failed = (first_to_fail.get().copied()).filter(|&index: &usize| outcomes[index].is_err());
    let failed = failed.or_else(|| outcomes.iter().position(Result::is_err));
    outcomes.swap_remove(failed.unwrap_or(0))
}

/// Leaves no replica waiting for one that has failed or panicked.
fn guarded<T>(work: Work<T>, ranks: Ranks) -> Result<T> {
    struct Guard(Ranks);

    impl Drop for Guard {
        fn drop(&mut self) {
            self.0.abort();
        }
    }

    let mut guard = Guard(ranks.clone());
    let outcome = work(ranks);
    // All ranks learn of a diverged loss at once, and may go on to another fit together.
    if (outcome.as_ref().err()).is_none_or(|error| error.is::<Diverged>()) {
        guard.0 = Ranks::default();
    }
    outcome
}
