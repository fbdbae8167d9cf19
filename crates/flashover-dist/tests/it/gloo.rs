//! Gloo's engine. Threads stand for the processes, each with its own sockets.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use flashover_dist::{Backend, Collective, Job, Member, Rendezvous, Result, Seat, replicas};

use crate::{contract, in_parallel};

/// A user's own rendezvous.
struct InMemory(Arc<dyn Collective>);

impl Rendezvous for InMemory {
    fn arrive(&mut self, _: &Seat<'_>) -> Result<Option<IpAddr>> {
        Ok(Some(Ipv4Addr::LOCALHOST.into()))
    }

    fn exchange(&mut self, seat: &Seat<'_>, card: &[u8]) -> Result<Vec<Vec<u8>>> {
        assert_eq!(seat.rank(), self.0.rank());
        self.0.all_gather(card)
    }
}

fn members(count: usize, adjust: impl Fn(usize, Job) -> Job + Sync) -> Result<Vec<Member>> {
    let joined = in_parallel(replicas(count, None), |store| {
        let rank = store.rank();
        let job = Job::default().world_size(count).rank(rank);
        let member = adjust(rank, job.rendezvous(InMemory(store))).join()?;
        Ok(member.unwrap())
    });
    joined.into_iter().collect()
}

fn plain_members(count: usize) -> Vec<Member> {
    members(count, |_, job| job).unwrap()
}

#[test]
fn two_to_four_ranks_keep_the_contract() {
    for count in 2..=4 {
        in_parallel(plain_members(count), |member| {
            let collective = member.collective();
            let place = (member.local_rank(), member.local_size());
            assert_eq!(place, (collective.rank(), count));
            assert_eq!(member.sharing_cores(), count);
            assert_eq!(member.backend(), Backend::Gloo);
            contract::check(&*collective);
            member.finish().unwrap();
        });
    }
}

#[test]
fn threads_reduce_within_a_process_and_then_across() {
    let members = members(2, |_, job| job.backend(Backend::Nccl)).unwrap();
    let all = members.iter().map(|it| replicas(2, Some(it.collective())));
    let ranks = in_parallel(all.flatten(), |collective| {
        assert_eq!(collective.name(), "threads+gloo");
        contract::check(&*collective);
        collective.rank()
    });
    assert_eq!(ranks, [0, 1, 2, 3]);
}

#[test]
fn an_abort_fails_every_channel_but_no_completed_call() {
    let members = plain_members(2);
    in_parallel(&members, |it| contract::check_abort(&*it.collective()));
}

#[test]
fn a_rank_that_leaves_in_mid_transfer_fails_all_the_others() {
    for _ in 0..8 {
        let mut members = plain_members(4);
        let collectives: Vec<_> = members.iter().map(Member::collective).collect();
        let (leaver, under_way) = (members.remove(1), Barrier::new(5));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                under_way.wait();
                drop(leaver);
            });
            in_parallel(collectives, |collective| {
                let mut values = vec![0.0_f32; 1 << 20];
                let mut sum = || collective.all_reduce(values.as_mut_slice().into());
                sum().unwrap();
                under_way.wait();
                let error = std::iter::repeat_with(sum).find_map(Result::err).unwrap();
                assert!(error.to_string().contains("failed or left"), "{error}");
            });
        });
    }
}

#[test]
fn a_silent_rank_is_named_after_the_timeout() {
    // Joining has the same timeout, so a slow machine gets a longer one.
    let with_timeout = |doublings: u32| {
        let timeout = Duration::from_millis(500) * 2_u32.pow(doublings);
        members(2, |_, job| job.timeout(timeout)).ok()
    };
    let members = (0..9).find_map(with_timeout).unwrap();
    let error = members[0].collective().all_gather(b"").unwrap_err();
    assert!(error.is_peer_failure());
    assert!(error.to_string().contains("rank 1 did not answer"));
}
