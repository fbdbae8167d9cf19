//! The built-in rendezvous.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use flashover_dist::{Backend, Job, Result};

use crate::processes::on_loopback;
use crate::{assert_says, in_parallel};

test_each_engine!(
    strangers_at_the_port_do_not_disturb_a_job,
    a_port_that_another_program_has_is_an_error_on_both_sides,
    ranks_that_do_not_fit_together_are_all_told_why,
    a_timeout_names_who_is_missing,
    a_stale_file_is_replaced_and_none_is_left,
    a_file_of_the_users_is_never_replaced,
);

/// A port at which rank 0 can listen. An open connection keeps Linux from handing it to others.
pub fn free_port() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let client = TcpStream::connect(address).unwrap();
    std::mem::forget((client, listener.accept().unwrap()));
    address.port()
}

fn job(backend: Backend, url: &str, rank: usize, world_size: usize) -> Job {
    let job = Job::default().backend(backend).url(url.parse().unwrap());
    job.rank(rank).world_size(world_size)
}

fn file_url(path: &Path) -> String {
    format!("file://{}", path.display())
}

/// Joins, and checks that everyone is there.
fn attend(job: Job) -> Result<()> {
    let member = job.join()?.unwrap();
    let collective = member.collective();
    let ranks = collective.all_gather(&[collective.rank() as u8])?.concat();
    assert!(ranks.into_iter().eq(0..collective.world_size() as u8));
    member.finish()
}

fn once_there<T>(find: impl Fn() -> Option<T>) -> T {
    loop {
        match find() {
            Some(found) => return found,
            None => thread::sleep(Duration::from_millis(5)),
        }
    }
}

fn strangers_at_the_port_do_not_disturb_a_job(backend: Backend) {
    let address = format!("127.0.0.1:{}", free_port());
    let url = format!("tcp://{address}");
    thread::scope(|scope| {
        scope.spawn(|| attend(job(backend, &url, 0, 3)).unwrap());
        let messages: [&[u8]; 5] = [
            b"",
            b"GET / HTTP/1.1\r\n\r\n",
            b"FLO1\xff\xff\xff\xff",
            b"FLO1\x02\0\0\0[]",
            b"FLO1\x09\0\0\0{",
        ];
        let _strangers = messages.map(|message| {
            let mut stranger = once_there(|| TcpStream::connect(&address).ok());
            stranger.write_all(message).unwrap();
            stranger.read_exact(&mut [0; 4]).unwrap();
            stranger
        });
        in_parallel([1, 2], |rank| attend(job(backend, &url, rank, 3)).unwrap());
    });
}

fn a_port_that_another_program_has_is_an_error_on_both_sides(backend: Backend) {
    let other = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("tcp://{}", other.local_addr().unwrap());
    assert_says(
        &attend(job(backend, &url, 0, 2)).unwrap_err(),
        "cannot listen",
    );
    thread::scope(|scope| {
        let guest = scope.spawn(|| attend(job(backend, &url, 1, 2)).unwrap_err());
        let (mut stream, _) = other.accept().unwrap();
        stream.write_all(b"220 mail server ready\r\n").unwrap();
        assert_says(&guest.join().unwrap(), "another program listens");
    });
}

fn ranks_that_do_not_fit_together_are_all_told_why(backend: Backend) {
    on_loopback(|| {
        for (ranks, words) in [
            (&[(0, 3), (1, 3), (1, 3)][..], "claim to be rank 1"),
            (&[(0, 2), (2, 3)], "2 on rank 0, but 3 on rank 2"),
        ] {
            let folder = tempfile::tempdir().unwrap();
            let url = file_url(&folder.path().join("meeting"));
            for outcome in in_parallel(ranks, |&(rank, size)| {
                attend(job(backend, &url, rank, size))
            }) {
                let error = outcome.unwrap_err();
                assert!(error.is_bad_input());
                assert_says(&error, words);
            }
        }
    });
}

fn a_timeout_names_who_is_missing(backend: Backend) {
    on_loopback(|| {
        let folder = tempfile::tempdir().unwrap();
        let url = file_url(&folder.path().join("meeting"));
        let alone = |rank| {
            attend(job(backend, &url, rank, 4).timeout(Duration::from_millis(50))).unwrap_err()
        };
        assert_says(&alone(0), "for ranks 1, 2 and 3");
        assert_says(&alone(2), "for rank 0");
        assert!(alone(0).is_peer_failure() && alone(2).is_peer_failure());
    });
}

fn a_stale_file_is_replaced_and_none_is_left(backend: Backend) {
    on_loopback(|| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("meeting");
        let url = file_url(&path);
        let stale = thread::scope(|scope| {
            scope.spawn(|| attend(job(backend, &url, 0, 2)).unwrap());
            let notice = once_there(|| fs::read(&path).ok());
            attend(job(backend, &url, 1, 2)).unwrap();
            notice
        });
        for left_behind in [stale, Vec::new()] {
            assert!(!path.exists());
            fs::write(&path, left_behind).unwrap();
            in_parallel([2, 1, 0], |rank| {
                attend(job(backend, &url, rank, 3)).unwrap()
            });
        }
    });
}

fn a_file_of_the_users_is_never_replaced(backend: Backend) {
    on_loopback(|| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("notes.txt");
        fs::write(&path, "mine").unwrap();
        for path in [&path, folder.path(), &folder.path().join("no/folder")] {
            let error = attend(job(backend, &file_url(path), 0, 2)).unwrap_err();
            assert!(error.is_bad_input());
            assert_says(&error, "cannot write the rendezvous file");
        }
        assert_eq!(fs::read_to_string(&path).unwrap(), "mine");
    });
}
