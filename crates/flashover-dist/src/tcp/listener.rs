//! Connecting a rank to its neighbours in the tree.
//!
//! Each calls the other, and writes only on the connection that it made. So a rank that waits for
//! a call sees if its neighbour dies. And a socket that is written to holds no unread data, with
//! which closing it would drop what has yet to be delivered.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::Channel;
use super::node::Node;
use super::tree::Tree;
use crate::connect::Listener;
use crate::launch::unique_name;
use crate::meeting::{Acceptor, POLL_INTERVAL, Wire};
use crate::{Backend, Collective, Error, Result, Seat};

/// What a rank publishes at the rendezvous.
#[derive(Serialize, Deserialize)]
struct PeerAddress {
    socket: SocketAddr,
    /// Callers repeat it, which tells them from strangers and from the ranks of other jobs.
    token: String,
}

/// A caller's first message.
#[derive(Serialize, Deserialize)]
struct Hello {
    rank: usize,
    token: String,
}

pub(crate) struct TreeListener {
    acceptor: Acceptor,
    token: String,
}

impl Listener for TreeListener {
    const BACKEND: Backend = Backend::Nccl;

    fn open(address: IpAddr, seat: &Seat<'_>) -> Result<Self> {
        let acceptor = Acceptor::open((address, 0).into()).map_err(|cause| {
            Error::failure(format!(
                "rank {} cannot listen at {address}: {cause}\n  help: set GLOO_SOCKET_IFNAME to an interface that reaches the other hosts",
                seat.rank
            ))
        })?;
        let token = unique_name();
        Ok(Self { acceptor, token })
    }

    fn address(&self) -> Result<Vec<u8>> {
        let (socket, token) = (self.acceptor.address, self.token.clone());
        Ok(serde_json::to_vec(&PeerAddress { socket, token }).expect("it is plain data"))
    }

    fn connect(self, seat: &Seat<'_>, addresses: &[Vec<u8>]) -> Result<Arc<dyn Collective>> {
        // The rendezvous may have used up most of the timeout.
        let since = Instant::now();
        let seat = &Seat { since, ..*seat };
        let tree = Tree::around(seat.rank, seat.world_size);
        let calls = (tree.neighbours()).map(|peer| Ok((peer, call(seat, peer, &addresses[peer])?)));
        let mut outgoing = calls.collect::<Result<_>>()?;
        let incoming = self.answer(seat, &mut outgoing)?;
        let node = Node::start(seat, tree, streams(outgoing)?, streams(incoming)?)?;
        Ok(Arc::new(Channel::first(node)))
    }
}

impl TreeListener {
    /// Waits for a call from each rank that this one has called, and then stops listening.
    fn answer(
        mut self,
        seat: &Seat<'_>,
        outgoing: &mut BTreeMap<usize, Wire>,
    ) -> Result<BTreeMap<usize, Wire>> {
        let mut incoming = BTreeMap::new();
        loop {
            self.acceptor.accept(seat, |_| Ok(()))?;
            while let Some((Hello { rank, token }, wire)) = self.acceptor.next_message() {
                if token == self.token && outgoing.contains_key(&rank) {
                    incoming.entry(rank).or_insert(wire);
                }
            }
            let Some(&missing) = outgoing.keys().find(|it| !incoming.contains_key(*it)) else {
                return Ok(incoming);
            };
            // Nothing is ever sent back, so this only finds a rank that has gone.
            for (&peer, wire) in &mut *outgoing {
                wire.poll(0).map_err(|_| Error::left(peer))?;
            }
            seat.keep_waiting(&format!("rank {missing} to connect"))?;
            thread::sleep(POLL_INTERVAL);
        }
    }
}

/// The kernel completes the connection before `peer` accepts it, so all ranks can connect first.
fn call(seat: &Seat<'_>, peer: usize, address: &[u8]) -> Result<Wire> {
    let PeerAddress { socket, token } =
        serde_json::from_slice(address).map_err(|_| Error::lost_address(peer))?;
    let rank = seat.rank;
    let wire = TcpStream::connect_timeout(&socket, seat.timeout).and_then(|stream| {
        let mut wire = Wire::new(stream, seat.timeout)?;
        wire.send_json(&Hello { rank, token }).map(|()| wire)
    });
    wire.map_err(|cause| Error::unreachable(peer, format_args!("{cause} at {socket}")))
}

fn streams(wires: BTreeMap<usize, Wire>) -> Result<BTreeMap<usize, TcpStream>> {
    let stream = |(peer, wire): (usize, Wire)| {
        Ok((peer, wire.into_stream().map_err(|_| Error::left(peer))?))
    };
    wires.into_iter().map(stream).collect()
}
