//! A rank's traffic with its neighbours, and how a failure spreads through the tree.
//!
//! A thread reads from each neighbour. So no write waits for the other side to make its call, and
//! the news of a failure passes through ranks that are busy with something else.
//!
//! A call that one rank has completed must complete on all, even if that rank then leaves: it may
//! be the call in which they agree to stop. So the news goes up at once, but down only behind the
//! results of the calls under way.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::io::{BufReader, ErrorKind};
use std::net::TcpStream;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::frame::{self, Frame, Header};
use super::sender::Sender;
use super::tree::Tree;
use crate::{Error, Result, Seat, lock};

const MAX_HEARTBEAT: Duration = Duration::from_secs(1);

/// What a process's channels share.
pub(super) struct Node {
    pub(super) rank: usize,
    pub(super) world_size: usize,
    pub(super) tree: Tree,
    timeout: Duration,
    senders: BTreeMap<usize, Sender>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// By sender and tag. Every call needs every rank, so a queue holds one call's data at most.
    inbox: HashMap<(usize, u32), VecDeque<Frame>>,
    /// The first that this rank has had or heard of.
    failure: Option<Error>,
    /// The neighbours from which nothing more will come.
    ended: BTreeSet<usize>,
    calls_under_way: usize,
}

impl Node {
    /// `outgoing` and `incoming` have a connection for each neighbour in `tree`.
    pub(super) fn start(
        seat: &Seat<'_>,
        tree: Tree,
        outgoing: BTreeMap<usize, TcpStream>,
        incoming: BTreeMap<usize, TcpStream>,
    ) -> Result<Arc<Self>> {
        let senders = outgoing
            .into_iter()
            .map(|(peer, it)| (peer, Sender::new(it)));
        let node = Arc::new(Self {
            rank: seat.rank,
            world_size: seat.world_size,
            tree,
            timeout: seat.timeout,
            senders: senders.collect(),
            state: Mutex::default(),
            changed: Condvar::new(),
        });
        for (peer, stream) in incoming {
            let (reader, name) = (node.clone(), format!("from rank {peer}"));
            let started =
                (thread::Builder::new().name(name)).spawn(move || reader.read(peer, stream));
            started.map_err(|cause| {
                let rank = node.rank;
                node.fail(Error::failure(format!(
                    "rank {rank} cannot start a thread: {cause}"
                )))
            })?;
        }
        Ok(node)
    }

    /// Runs one call of a collective, whose error fails the job.
    pub(super) fn attempt<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        let earlier = {
            let mut state = lock(&self.state);
            state.calls_under_way += 1;
            state.failure.clone()
        };
        let outcome = earlier.map_or_else(call, Err).map_err(|it| self.fail(it));
        lock(&self.state).calls_under_way -= 1;
        self.pass_on_failure();
        outcome
    }

    /// Fails this rank's calls, tells every neighbour, and returns the first error.
    pub(super) fn fail(&self, error: Error) -> Error {
        let first = self.record_failure(error, self.tree.neighbours());
        self.senders.values().for_each(|it| it.close(&first));
        first
    }

    pub(super) fn send(&self, peer: usize, frame: &[u8]) -> Result<()> {
        (self.senders[&peer].send(frame)).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => Error::silent(peer, self.timeout),
            _ => Error::left(peer),
        })
    }

    /// The next data from `peer` on the channel `tag`.
    ///
    /// Meanwhile it tells the other neighbours that it waits, which renews their timeouts. So only
    /// the neighbours of a silent rank time out, and everyone learns its name from them.
    pub(super) fn receive(&self, peer: usize, tag: u32) -> Result<Frame> {
        let heartbeat = MAX_HEARTBEAT.min(self.timeout / 4);
        let (mut heard, mut told) = (Instant::now(), Instant::now());
        let mut state = lock(&self.state);
        loop {
            match state.inbox.entry((peer, tag)).or_default().pop_front() {
                Some((Header::Waiting { .. }, _)) => {
                    heard = Instant::now();
                    continue;
                }
                Some(data) => return Ok(data),
                None => {}
            }
            // Only the parent can still have a result that another rank has received.
            if let Some(failure) = &state.failure
                && (state.ended.contains(&peer) || self.tree.parent != Some(peer))
            {
                return Err(failure.clone());
            }
            let Some(left) = self.timeout.checked_sub(heard.elapsed()) else {
                return Err(Error::silent(peer, self.timeout));
            };
            if let Some(pause) = heartbeat.checked_sub(told.elapsed()) {
                let woken = self.changed.wait_timeout(state, pause.min(left));
                state = woken.unwrap_or_else(PoisonError::into_inner).0;
                continue;
            }
            drop(state);
            for other in self.tree.neighbours().filter(|&other| other != peer) {
                // The thread that reads from a lost neighbour reports it.
                let _ = self.send(other, &Header::Waiting { tag }.encode(&[]));
            }
            told = Instant::now();
            state = lock(&self.state);
        }
    }

    /// Files the frames from `peer` until it closes, which it does once either side has failed.
    fn read(&self, peer: usize, stream: TcpStream) {
        let mut stream = BufReader::new(stream);
        let error = loop {
            match frame::read(&mut stream) {
                Ok(frame @ (Header::Data { tag, .. } | Header::Waiting { tag }, _)) => {
                    (lock(&self.state).inbox.entry((peer, tag)).or_default()).push_back(frame);
                    self.changed.notify_all();
                }
                Ok((Header::Failure, text)) => {
                    break Error::peer_failure(String::from_utf8_lossy(&text));
                }
                Err(_) => break Error::left(peer),
            }
        };
        self.record_failure(error, [peer]);
        self.pass_on_failure();
    }

    /// Returns the first error.
    fn record_failure(&self, error: Error, ended: impl IntoIterator<Item = usize>) -> Error {
        let mut state = lock(&self.state);
        state.ended.extend(ended);
        self.changed.notify_all();
        state.failure.get_or_insert(error).clone()
    }

    fn pass_on_failure(&self) {
        let state = lock(&self.state);
        let Some(failure) = state.failure.clone() else {
            return;
        };
        let is_idle = state.calls_under_way == 0;
        drop(state);
        for (&peer, sender) in &self.senders {
            if is_idle || self.tree.parent == Some(peer) {
                sender.close(&failure);
            }
        }
    }
}
