//! Threads in the place of NCCL's ranks.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use flashover_cuda::backend::{Address, Group, Pending};
use flashover_cuda::{Error, Result};

use crate::{Done, StandIn};

#[derive(Default)]
struct Table {
    /// What each rank has brought to each sum.
    terms: BTreeMap<usize, BTreeMap<usize, Vec<f32>>>,
    is_aborted: bool,
}

type Meeting = Arc<(Mutex<Table>, Condvar)>;

static MEETINGS: Mutex<Vec<Meeting>> = Mutex::new(Vec::new());

pub fn new_name() -> Vec<u8> {
    let mut meetings = MEETINGS.lock().unwrap();
    meetings.push(Meeting::default());
    (meetings.len() - 1).to_le_bytes().into()
}

pub struct Member {
    card: StandIn,
    meeting: Meeting,
    rank: usize,
    size: usize,
    timeout: Duration,
    sums: AtomicUsize,
}

impl Member {
    pub fn join(card: StandIn, name: &[u8], [rank, size]: [usize; 2], timeout: Duration) -> Self {
        let number = usize::from_le_bytes(name.try_into().unwrap());
        Self {
            card,
            meeting: MEETINGS.lock().unwrap()[number].clone(),
            rank,
            size,
            timeout,
            sums: AtomicUsize::new(0),
        }
    }
}

impl Group for Member {
    fn sum(&self, values: Address, len: usize) -> Result<Box<dyn Pending>> {
        self.card.counts.sums.fetch_add(1, Relaxed);
        let (number, mut own) = (self.sums.fetch_add(1, Relaxed), vec![0.0; len]);
        (self.card.memory).read(values, bytemuck::cast_slice_mut(&mut own));
        let (table, changed) = &*self.meeting;
        let mut table = table.lock().unwrap();
        table
            .terms
            .entry(number)
            .or_default()
            .insert(self.rank, own);
        changed.notify_all();
        let lacks = |table: &Table| table.terms[&number].len() < self.size;
        let waited =
            changed.wait_timeout_while(table, self.timeout, |it| lacks(it) && !it.is_aborted);
        let table = waited.unwrap().0;
        if lacks(&table) {
            return Err(Error::Failed("a rank has not come to a sum".into()));
        }
        let terms = &table.terms[&number];
        assert!(
            terms.values().all(|it| it.len() == len),
            "the ranks differ in sum {number}"
        );
        let sums: Vec<f32> = (0..len)
            .map(|at| terms.values().map(|it| it[at]).sum())
            .collect();
        self.card.memory.write(values, bytemuck::cast_slice(&sums));
        Ok(Box::new(Done))
    }

    fn abort(&self) {
        self.meeting.0.lock().unwrap().is_aborted = true;
        self.meeting.1.notify_all();
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.abort();
    }
}
