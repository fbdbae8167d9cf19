//! The order of copies, graphs and sums, and the end of a group, on a stand-in for the driver.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

mod machine;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;
use std::{fs, thread};

use flashover_cuda::backend::{Address, Backend, Group, Launch};
use flashover_cuda::{Error, Result, native};
use machine::{Machine, on_machine};

fn usual(machine: &mut Machine) {
    machine.driver(13_000);
    machine.libraries("system", 13);
}

fn with_peer(state: &str) -> impl FnOnce(&mut Machine) {
    move |machine| {
        usual(machine);
        machine.set("FAKE_PEER", state);
    }
}

/// A card, and a float on it that is 0.
fn open() -> (Arc<dyn Backend>, Address) {
    let card = native::open(0, None).unwrap();
    let at = card.allocate(4).unwrap();
    (card, at)
}

fn read(card: &dyn Backend, at: Address) -> Result<f32> {
    let mut bytes = [0; 4];
    card.download(at, &mut bytes)?;
    Ok(f32::from_ne_bytes(bytes))
}

fn kernel(name: &str, at: Address, items: u32, lanes: u32) -> Launch {
    let (name, words) = (name.into(), vec![at]);
    Launch::Kernel {
        name,
        words,
        items,
        lanes,
    }
}

fn add_one(at: Address) -> [Launch; 1] {
    [kernel("add_blocks", at, 1, 1)]
}

fn join(card: &dyn Backend, timeout: Duration) -> Result<Box<dyn Group>> {
    card.join(&card.new_group()?, 0, 2, timeout)
}

/// Work on them overtakes the card's own stream here, unless it was told to follow that.
fn finish_side_streams_first(card: &dyn Backend) {
    card.free(card.allocate(1).unwrap());
}

/// One of the stand-in's counters.
fn count(name: &str) -> i64 {
    // SAFETY: the stand-in is loaded already, and its counters have this type.
    unsafe {
        let driver = libloading::Library::new("libcuda.so.1").unwrap();
        (**driver.get::<*const AtomicI64>(name).unwrap()).load(Ordering::SeqCst)
    }
}

#[track_caller]
fn assert_failed<T>(result: Result<T>, part: &str) {
    let error = result.err();
    assert!(
        matches!(&error, Some(Error::Failed(text)) if text.contains(part)),
        "{error:?}"
    );
}

#[test]
fn tiny_uploads_never_wait_and_reuse_their_blocks() {
    on_machine("", usual, || {
        let (card, _) = open();
        let to = card.allocate(1000).unwrap();
        let pinned = [0, 1].map(|round| {
            let bytes: Vec<_> = (0..1000).map(|it| (it % 251 + round) as u8).collect();
            let waits = count("waits");
            for (byte, to) in bytes.iter().zip(to..) {
                card.upload(&[*byte], to).unwrap();
            }
            assert_eq!(count("waits"), waits);
            let mut arrived = vec![0; 1000];
            card.download(to, &mut arrived).unwrap();
            assert_eq!(arrived, bytes);
            count("pinned_bytes")
        });
        assert_eq!(pinned[0], pinned[1]);
    });
}

#[test]
fn large_uploads_pin_a_bounded_amount_and_arrive_whole() {
    on_machine("", usual, || {
        let (card, _) = open();
        let pattern: Vec<_> = (0..251).collect();
        let bytes = pattern.repeat(20_000);
        let to = card.allocate(bytes.len()).unwrap();
        card.upload(&bytes, to).unwrap();
        let (zeros, elsewhere) = (vec![0; 40_000], card.allocate(40_000).unwrap());
        for _ in 0..100 {
            card.upload(&zeros, elsewhere).unwrap();
        }
        assert_eq!(count("pinned_bytes"), 256 << 20);
        let mut arrived = vec![0; bytes.len()];
        card.download(to, &mut arrived).unwrap();
        assert!(arrived == bytes);
    });
}

#[test]
fn an_async_upload_follows_queued_work_and_precedes_its_join() {
    on_machine("", usual, || {
        let (card, at) = open();
        card.run(&add_one(at)).unwrap();
        let upload = || card.upload_async(&5_f32.to_ne_bytes(), at).unwrap();
        let pending = thread::scope(|scope| scope.spawn(upload).join().unwrap());
        assert_eq!(read(&*card, at), Ok(1.0));
        pending.join().unwrap();
        assert_eq!(read(&*card, at), Ok(5.0));

        card.run(&add_one(at)).unwrap();
        card.upload_async(&7_f32.to_ne_bytes(), at).unwrap();
        finish_side_streams_first(&*card);
        assert_eq!(read(&*card, at), Ok(7.0));
    });
}

#[test]
fn a_launch_has_the_blocks_for_all_its_lanes() {
    on_machine("", usual, || {
        let (card, _) = open();
        for (items, lanes, blocks) in [(256, 1, 1), (257, 1, 2), (9, 32, 2), (1 << 30, 32, 1 << 27)]
        {
            let at = card.allocate(4).unwrap();
            card.run(&[kernel("add_blocks", at, items, lanes)]).unwrap();
            assert_eq!(read(&*card, at), Ok(blocks as f32));
        }
    });
}

#[test]
fn a_recording_runs_only_when_replayed_and_follows_a_failed_one() {
    on_machine("", usual, || {
        let (card, at) = open();
        let failed = card.record(&[kernel("unknown", at, 1, 1)]);
        assert_failed(
            failed,
            "`unknown`: cuModuleGetFunction failed: the driver's text",
        );
        let recording = card.record(&add_one(at)).unwrap();
        assert_eq!(read(&*card, at), Ok(0.0));
        recording.replay().unwrap();
        recording.replay().unwrap();
        assert_eq!(read(&*card, at), Ok(2.0));
    });
}

#[test]
fn a_card_goes_on_after_it_is_out_of_memory() {
    on_machine("", usual, || {
        let (card, at) = open();
        assert_eq!(card.allocate(1 << 40), Err(Error::OutOfMemory));
        assert_eq!(read(&*card, at), Ok(0.0));
    });
}

#[test]
fn kernels_are_compiled_again_only_if_the_cache_is_of_no_use() {
    on_machine("", usual, || {
        // The stand-in numbers its compilations, and asking takes one.
        let mut asked = 0;
        let mut compilations = |cache: &str| {
            native::open(0, Some(Path::new(cache))).unwrap();
            let image = String::from_utf8(native::compile(90).unwrap()).unwrap();
            asked += 1;
            image.rsplit_once(' ').unwrap().1.parse::<u32>().unwrap() - asked
        };
        assert_eq!([compilations("cache"), compilations("cache")], [1, 1]);
        for file in fs::read_dir("cache").unwrap() {
            fs::write(file.unwrap().path(), [0; 100]).unwrap();
        }
        assert_eq!([compilations("cache"), compilations("cache")], [2, 2]);
        fs::write("file", "").unwrap();
        assert_eq!(compilations("file/cache"), 3);
    });
}

#[test]
fn a_card_newer_than_nvrtc_gets_ptx() {
    on_machine("", usual, || {
        assert_eq!(
            native::compile(90).unwrap(),
            b"cubin --gpu-architecture=sm_90 1"
        );
        assert_eq!(
            native::compile(120).unwrap(),
            b"ptx --gpu-architecture=compute_90 2"
        );
    });
}

#[test]
fn a_sum_follows_queued_work_and_precedes_its_join() {
    on_machine("", usual, || {
        let (card, at) = open();
        let group = join(&*card, Duration::MAX).unwrap();
        let other = card.allocate(4).unwrap();
        card.run(&add_one(at)).unwrap();
        card.run(&add_one(other)).unwrap();
        let sums = [at, other].map(|it| group.sum(it, 1).unwrap());
        assert_eq!(read(&*card, at), Ok(1.0));
        sums[0].join().unwrap();
        assert_eq!([read(&*card, at), read(&*card, other)], [Ok(2.0), Ok(1.0)]);
        card.run(&add_one(at)).unwrap();
        group.sum(at, 1).unwrap();
        finish_side_streams_first(&*card);
        assert_eq!(read(&*card, at), Ok(6.0));

        drop(group);
        assert_eq!([count("destroys"), count("aborts")], [1, 0]);
        assert_eq!(read(&*card, other), Ok(2.0));
    });
}

#[test]
fn a_rank_that_never_joins_fails_the_card() {
    on_machine("", with_peer("absent"), || {
        let (card, at) = open();
        assert_failed(
            join(&*card, Duration::from_millis(50)),
            "for the other ranks",
        );
        assert_eq!(count("aborts"), 1);
        assert_failed(card.run(&add_one(at)), "ncclCommInitRankConfig waited 50ms");
    });
}

#[test]
fn a_read_that_waits_for_a_dead_rank_fails() {
    for (peer, timeout, cause) in [
        (
            "silent",
            Duration::from_secs(1),
            "waited 1s for the other ranks",
        ),
        ("lost", Duration::MAX, "NCCL's text"),
    ] {
        on_machine(peer, with_peer(peer), || {
            let (card, at) = open();
            let sum_and_read = |group: Box<dyn Group>| {
                group.sum(at, 1)?.join()?;
                read(&*card, at)
            };
            assert_failed(join(&*card, timeout).and_then(sum_and_read), cause);
            assert_failed(card.synchronize(), cause);
            assert_eq!([count("destroys"), count("aborts")], [0, 1]);
        });
    }
}

#[test]
fn another_thread_can_abort_a_sum_that_is_waited_for() {
    on_machine("", with_peer("silent"), || {
        let (card, at) = open();
        let group = join(&*card, Duration::MAX).unwrap();
        group.sum(at, 1).unwrap().join().unwrap();
        let waits = count("waits");
        thread::scope(|scope| {
            scope.spawn(|| {
                while count("waits") == waits {
                    thread::yield_now();
                }
                group.abort();
            });
            assert_failed(card.synchronize(), "aborted");
        });
        assert_failed(group.sum(at, 1), "aborted");
    });
}
