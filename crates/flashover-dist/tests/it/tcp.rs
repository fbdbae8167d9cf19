//! What only the TCP engine does, mostly in trees with ranks that are not neighbours.

use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use flashover_dist::{Backend, Error, Member, replicas};

use crate::engines::{Addresses, job, members, plain_members};
use crate::{assert_says, contract, in_parallel};

const TCP: Backend = Backend::Nccl;

#[test]
fn a_deep_and_uneven_tree_keeps_the_contract() {
    in_parallel(plain_members(9, TCP), |member| {
        contract::check(&*member.collective());
        member.finish().unwrap();
    });
}

#[test]
fn messages_around_the_size_of_a_frame_arrive_whole() {
    const FRAME: usize = 1 << 18;
    in_parallel(plain_members(4, TCP), |member| {
        let collective = member.collective();
        // A gathered message travels behind its length, which takes 8 bytes.
        for length in [FRAME - 8, FRAME - 1, FRAME, 3 * FRAME + 1] {
            let of = |rank| -> Vec<_> { (0..length).map(|at| (at % 251 + rank) as u8).collect() };
            let mut bytes = of(collective.rank());
            assert!(collective.all_gather(&bytes).unwrap() == [0, 1, 2, 3].map(of));
            collective.broadcast(&mut bytes, 2).unwrap();
            assert!(bytes == of(2));
        }
        let mut values = vec![1.0_f32; FRAME];
        collective.all_reduce((&mut *values).into()).unwrap();
        assert!(values == vec![4.0; FRAME]);
        member.finish().unwrap();
    });
}

#[test]
fn a_call_that_one_rank_completes_before_it_leaves_completes_on_all() {
    for leaver in (0..7).cycle().take(28) {
        in_parallel(plain_members(7, TCP), |member| {
            let collective = member.collective();
            let mut bytes = vec![collective.rank() as u8; 600_000];
            collective.broadcast(&mut bytes, 1).unwrap();
            if collective.rank() != leaver {
                assert!(bytes == vec![1; 600_000]);
                assert!(collective.all_gather(b"").unwrap_err().is_peer_failure());
            }
        });
    }
}

#[test]
fn a_failure_passes_through_ranks_that_make_no_call() {
    for (leaver, caller) in [(2, 6), (6, 0), (0, 3)] {
        let mut members: Vec<_> = plain_members(7, TCP).into_iter().map(Some).collect();
        let collective = members[caller].as_ref().unwrap().collective();
        members[leaver] = None;
        let error = collective.all_gather(b"").unwrap_err();
        assert_says(&error, &format!("rank {leaver} has failed or left"));
    }
}

#[test]
fn an_abort_ends_a_call_that_another_thread_of_its_rank_waits_in() {
    let members = plain_members(2, TCP);
    let collective = members[1].collective();
    std::thread::scope(|scope| {
        scope.spawn(|| collective.abort());
        assert_says(
            &collective.all_gather(b"").unwrap_err(),
            "rank 1 has failed",
        );
    });
}

#[test]
fn every_rank_names_the_silent_one() {
    for silent in [0, 1, 3] {
        // A machine too busy to keep to a timeout gets a longer one.
        let is_named = |doublings: u32| {
            let timeout = Duration::from_millis(500) * 2_u32.pow(doublings);
            members(7, |job| job.backend(TCP).timeout(timeout)).is_ok_and(|members| {
                let others = members.iter().map(Member::collective);
                let others = others.filter(|it| it.rank() != silent);
                let errors = in_parallel(others, |it| it.all_gather(b"").unwrap_err());
                let words = format!("rank {silent} did not answer");
                errors.iter().all(|it| it.to_string().contains(&words))
            })
        };
        assert!((0..6).any(is_named), "rank {silent}");
    }
}

#[test]
fn calls_that_differ_are_an_error() {
    for difference in ["operation", "length", "type"] {
        in_parallel(plain_members(2, TCP), |member| {
            let collective = member.collective();
            let outcome = match (collective.rank(), difference) {
                (0, _) => collective.all_reduce([0.0_f32; 2].as_mut_slice().into()),
                (_, "operation") => collective.broadcast(&mut [0; 8], 1),
                (_, "length") => collective.all_reduce([0.0_f32; 3].as_mut_slice().into()),
                _ => collective.all_reduce([0.0_f64].as_mut_slice().into()),
            };
            assert_says(&outcome.unwrap_err(), "ranks 0 and 1 are out of step");
        });
    }
}

#[test]
fn a_rank_that_leaves_before_it_connects_fails_the_others() {
    let errors = in_parallel(replicas(4, None), |store| {
        let leaves = store.rank() == 2;
        let on_exchange = move |addresses| match leaves {
            true => Err(Error::failure("it gives up")),
            false => Ok(addresses),
        };
        job(store, on_exchange).backend(TCP).join().unwrap_err()
    });
    assert_says(&errors[1], "rank 2");
    assert!(errors[0].is_peer_failure() && errors[3].is_peer_failure());
}

#[test]
fn strangers_at_a_ranks_port_do_not_disturb_a_job() {
    in_parallel(replicas(2, None), |store| {
        let rank = store.rank();
        // Their connections stay open until the job has ended.
        let (keep, _kept) = std::sync::mpsc::channel();
        let intrude = move |addresses: Addresses| {
            let text = String::from_utf8_lossy(&addresses[1 - rank]).into_owned();
            let socket = text.split('"').find(|it| it.starts_with("127.0.0.1:"));
            let hello = format!(r#"{{"rank":{rank},"token":"another job's"}}"#);
            let hello = [
                b"FLO1",
                &(hello.len() as u32).to_le_bytes(),
                hello.as_bytes(),
            ]
            .concat();
            for message in [
                b"",
                &b"GET / HTTP/1.1\r\n\r\n"[..],
                b"FLO1\xff\xff\xff\xff",
                &hello,
            ] {
                let mut stranger = TcpStream::connect(socket.unwrap()).unwrap();
                stranger.write_all(message).unwrap();
                keep.send(stranger).unwrap();
            }
            Ok(addresses)
        };
        let member = job(store, intrude).backend(TCP).join().unwrap().unwrap();
        assert_eq!(
            member.collective().all_gather(&[rank as u8]).unwrap(),
            [[0], [1]]
        );
        member.finish().unwrap();
    });
}
