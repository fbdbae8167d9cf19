//! The engines and launchers, with real threads and processes.

mod contract;
#[cfg(feature = "gloo")]
mod gloo;
#[cfg(feature = "gloo")]
mod meeting;
#[cfg(any(feature = "gloo", feature = "mpi"))]
mod processes;
mod threads;

/// What `work` gives for each of `inputs`, each on a thread of its own.
fn in_parallel<I: Send, T: Send>(
    inputs: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> T + Sync,
) -> Vec<T> {
    std::thread::scope(|scope| {
        let threads = inputs.into_iter().map(|input| scope.spawn(|| work(input)));
        let threads: Vec<_> = threads.collect();
        threads.into_iter().map(|it| it.join().unwrap()).collect()
    })
}

#[cfg(not(feature = "gloo"))]
#[test]
fn a_build_without_gloo_says_how_to_get_it() {
    let error = flashover_dist::Job::default().world_size(2).join();
    let error = error.unwrap_err();
    assert!(error.is_bad_input() && error.to_string().contains("--features gloo"));
}
