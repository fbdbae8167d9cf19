//! A listening port, and the connections that have not identified themselves yet.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener};

use serde::de::DeserializeOwned;

use super::Wire;
use crate::{Error, Result, Seat};

/// How many silent connections are kept beyond the number of ranks. Each holds a file descriptor.
const MAX_UNIDENTIFIED: usize = 64;

/// It never blocks, so a connection that stays silent holds nobody up.
pub(crate) struct Acceptor {
    listener: TcpListener,
    pub(crate) address: SocketAddr,
    /// The oldest first.
    pub(super) pending: VecDeque<Wire>,
}

impl Acceptor {
    pub(crate) fn open(address: SocketAddr) -> io::Result<Self> {
        let listener = TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        Ok(Self {
            address: listener.local_addr()?,
            listener,
            pending: VecDeque::new(),
        })
    }

    /// Accepts new connections, and keeps those for which `greet` succeeds.
    pub(crate) fn accept(
        &mut self,
        seat: &Seat<'_>,
        greet: impl Fn(&mut Wire) -> io::Result<()>,
    ) -> Result<()> {
        for _ in 0..MAX_UNIDENTIFIED {
            let stream = match self.listener.accept() {
                Ok((stream, _)) => stream,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => continue,
                Err(cause) => {
                    return Err(Error::failure(format!(
                        "rank {} cannot take another connection: {cause}",
                        seat.rank
                    )));
                }
            };
            if let Ok(mut wire) = Wire::new(stream, seat.timeout)
                && greet(&mut wire).is_ok()
            {
                self.pending.push_back(wire);
            }
            if self.pending.len() > seat.world_size + MAX_UNIDENTIFIED {
                self.pending.pop_front();
            }
        }
        Ok(())
    }

    /// A connection that has sent a `T`. Those that have sent anything else are closed.
    pub(crate) fn next_message<T: DeserializeOwned>(&mut self) -> Option<(T, Wire)> {
        let mut at = 0;
        while let Some(wire) = self.pending.get_mut(at) {
            match wire.poll_json() {
                Ok(Some(note)) => return Some((note, self.pending.remove(at)?)),
                Ok(None) => at += 1,
                Err(_) => drop(self.pending.remove(at)),
            }
        }
        None
    }
}
