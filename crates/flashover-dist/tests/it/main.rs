//! The engines and launchers, with real threads and processes.

/// Runs each of these functions of a `Backend` as a test of each engine that uses a rendezvous.
macro_rules! test_each_engine {
    ($($test:ident),+ $(,)?) => {
        mod tcp {
            $(#[test] fn $test() { super::$test(super::Backend::Nccl) })+
        }

        #[cfg(feature = "gloo")]
        mod gloo {
            $(#[test] fn $test() { super::$test(super::Backend::Gloo) })+
        }
    };
}

mod contract;
mod engines;
mod meeting;
mod processes;
mod tcp;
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

#[track_caller]
fn assert_says(error: &flashover_dist::Error, words: &str) {
    assert!(error.to_string().contains(words), "{error}");
}

#[cfg(not(all(feature = "gloo", feature = "mpi")))]
#[test]
fn a_build_without_a_backend_says_how_to_get_it() {
    use flashover_dist::{Backend, Job};

    let missing = [
        #[cfg(not(feature = "gloo"))]
        Backend::Gloo,
        #[cfg(not(feature = "mpi"))]
        Backend::Mpi,
    ];
    for backend in missing {
        let error = Job::default().backend(backend).world_size(2).join();
        let error = error.unwrap_err();
        assert!(error.is_bad_input());
        assert_says(&error, &format!("--features {backend}"));
    }
}
