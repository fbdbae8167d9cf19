//! What the TCP engine and Gloo both do. Threads with their own sockets stand for the processes.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use flashover_dist::{Backend, Collective, Job, Member, Rendezvous, Result, Seat, replicas};

use crate::{assert_says, contract, in_parallel};

test_each_engine!(
    two_to_four_ranks_keep_the_contract,
    threads_reduce_within_a_process_and_then_across,
    an_abort_fails_every_channel_but_no_completed_call,
    a_rank_that_leaves_in_mid_transfer_fails_all_the_others,
    a_silent_rank_is_named_after_the_timeout,
    a_rendezvous_that_loses_an_address_is_an_error,
);

/// A user's own rendezvous. It passes the addresses that it has gathered through a function.
struct InMemory<F>(Arc<dyn Collective>, F);

pub type Addresses = Vec<Vec<u8>>;

impl<F: Fn(Addresses) -> Result<Addresses> + Send + Sync> Rendezvous for InMemory<F> {
    fn arrive(&mut self, _: &Seat<'_>) -> Result<Option<IpAddr>> {
        Ok(Some(Ipv4Addr::LOCALHOST.into()))
    }

    fn exchange(&mut self, seat: &Seat<'_>, address: &[u8]) -> Result<Addresses> {
        assert_eq!(seat.rank(), self.0.rank());
        self.1(self.0.all_gather(address)?)
    }
}

/// The job of the thread that has `store`, which `on_exchange` may disturb.
pub fn job(
    store: Arc<dyn Collective>,
    on_exchange: impl Fn(Addresses) -> Result<Addresses> + Send + Sync + 'static,
) -> Job {
    let job = Job::default().world_size(store.world_size());
    (job.rank(store.rank())).rendezvous(InMemory(store, on_exchange))
}

pub fn members(count: usize, adjust: impl Fn(Job) -> Job + Sync) -> Result<Vec<Member>> {
    let join = |store| Ok(adjust(job(store, Ok)).join()?.unwrap());
    in_parallel(replicas(count, None), join)
        .into_iter()
        .collect()
}

pub fn plain_members(count: usize, backend: Backend) -> Vec<Member> {
    members(count, |job| job.backend(backend)).unwrap()
}

fn two_to_four_ranks_keep_the_contract(backend: Backend) {
    for count in 2..=4 {
        in_parallel(plain_members(count, backend), |member| {
            let collective = member.collective();
            let place = (member.local_rank(), member.local_size());
            assert_eq!(place, (collective.rank(), count));
            assert_eq!(member.sharing_cores(), count);
            assert_eq!(member.backend(), backend);
            contract::check(&*collective);
            member.finish().unwrap();
        });
    }
}

fn threads_reduce_within_a_process_and_then_across(backend: Backend) {
    let members = plain_members(2, backend);
    let name = match backend {
        Backend::Gloo => "threads+gloo",
        _ => "threads+tcp",
    };
    let all = members.iter().map(|it| replicas(2, Some(it.collective())));
    let ranks = in_parallel(all.flatten(), |collective| {
        assert_eq!(collective.name(), name);
        contract::check(&*collective);
        collective.rank()
    });
    assert_eq!(ranks, [0, 1, 2, 3]);
}

fn an_abort_fails_every_channel_but_no_completed_call(backend: Backend) {
    let members = plain_members(2, backend);
    in_parallel(&members, |it| contract::check_abort(&*it.collective()));
}

fn a_rank_that_leaves_in_mid_transfer_fails_all_the_others(backend: Backend) {
    for _ in 0..8 {
        let mut members = plain_members(4, backend);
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

fn a_silent_rank_is_named_after_the_timeout(backend: Backend) {
    // Joining has the same timeout, so a slow machine gets a longer one.
    let with_timeout = |doublings: u32| {
        let timeout = Duration::from_millis(500) * 2_u32.pow(doublings);
        members(2, |job| job.backend(backend).timeout(timeout)).ok()
    };
    let members = (0..9).find_map(with_timeout).unwrap();
    let error = members[0].collective().all_gather(b"").unwrap_err();
    assert!(error.is_peer_failure());
    assert!(error.to_string().contains("rank 1 did not answer"));
}

fn a_rendezvous_that_loses_an_address_is_an_error(backend: Backend) {
    let losses: [fn(Addresses) -> _; 2] = [|_| Ok(Vec::new()), |_| Ok(vec![b"?".to_vec(); 2])];
    for lose in losses {
        in_parallel(replicas(2, None), |store| {
            let error = job(store, lose).backend(backend).join().unwrap_err();
            assert_says(&error, "lost rank 0's address");
        });
    }
}

#[cfg(feature = "gloo")]
#[test]
fn ranks_with_different_engines_are_all_told_so() {
    let backends = [Backend::Nccl, Backend::Auto, Backend::Nccl];
    let errors = in_parallel(
        replicas(3, None).into_iter().zip(backends),
        |(store, backend)| job(store, Ok).backend(backend).join().unwrap_err(),
    );
    assert!(errors.iter().all(|error| error.is_bad_input()));
    assert_says(&errors[1], "gloo on rank 1, but nccl on rank 0");
    assert_says(&errors[2], "nccl on rank 2, but gloo on rank 1");
}
