//! A listening port, and the callers that have yet to say who they are.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener};

use serde::de::DeserializeOwned;

use super::Wire;
use crate::{Error, Result, Seat};

/// Silent callers that are kept beyond the number of ranks. Each holds a file descriptor.
const MOST_STRANGERS: usize = 64;

/// It waits for no caller, so a stranger holds nobody up.
pub(crate) struct Lobby {
    listener: TcpListener,
    pub(crate) address: SocketAddr,
    /// The oldest first.
    pub(super) callers: VecDeque<Wire>,
}

impl Lobby {
    pub(crate) fn open(address: SocketAddr) -> io::Result<Self> {
        let listener = TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        Ok(Self {
            address: listener.local_addr()?,
            listener,
            callers: VecDeque::new(),
        })
    }

    /// Takes the new calls, and keeps those for which `greet` succeeds.
    pub(crate) fn accept(
        &mut self,
        seat: &Seat<'_>,
        greet: impl Fn(&mut Wire) -> io::Result<()>,
    ) -> Result<()> {
        for _ in 0..MOST_STRANGERS {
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
                self.callers.push_back(wire);
            }
            if self.callers.len() > seat.world_size + MOST_STRANGERS {
                self.callers.pop_front();
            }
        }
        Ok(())
    }

    /// A caller that has sent a `T`. It hangs up on those that have sent anything else.
    pub(crate) fn next_note<T: DeserializeOwned>(&mut self) -> Option<(T, Wire)> {
        let mut at = 0;
        while let Some(wire) = self.callers.get_mut(at) {
            match wire.poll_note() {
                Ok(Some(note)) => return Some((note, self.callers.remove(at)?)),
                Ok(None) => at += 1,
                Err(_) => drop(self.callers.remove(at)),
            }
        }
        None
    }
}
