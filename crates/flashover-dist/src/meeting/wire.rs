//! Messages over a TCP connection whose other end may be anything.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, TcpStream};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Before each message and its length. The last byte is the protocol's version.
const MAGIC: [u8; 4] = *b"FLO1";
const HEADER: usize = MAGIC.len() + size_of::<u32>();
/// The limit on every message but the addresses.
const MAX_JSON_BYTES: usize = 1 << 16;

pub(crate) struct Wire {
    stream: TcpStream,
    /// As much of the next message as has come.
    received: Vec<u8>,
}

impl Wire {
    /// Sending may take `timeout`.
    pub(crate) fn new(stream: TcpStream, timeout: Duration) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_write_timeout(Some(timeout))?;
        let received = Vec::new();
        Ok(Self { stream, received })
    }

    pub(crate) fn local_address(&self) -> io::Result<IpAddr> {
        Ok(self.stream.local_addr()?.ip())
    }

    /// The connection, which blocks again. Nothing beyond the last message has been read from it.
    pub(crate) fn into_stream(self) -> io::Result<TcpStream> {
        self.stream.set_nonblocking(false).map(|()| self.stream)
    }

    pub(crate) fn send(&mut self, message: &[u8]) -> io::Result<()> {
        let length = u32::try_from(message.len()).map_err(io::Error::other)?;
        self.stream.set_nonblocking(false)?;
        (self.stream).write_all(&[&MAGIC, &length.to_le_bytes(), message].concat())
    }

    pub(crate) fn send_json(&mut self, note: &impl Serialize) -> io::Result<()> {
        self.send(&serde_json::to_vec(note)?)
    }

    /// The next message if all of it has come. It never waits, and holds only what was sent.
    pub(crate) fn poll(&mut self, limit: usize) -> io::Result<Option<Vec<u8>>> {
        self.stream.set_nonblocking(true)?;
        loop {
            let wanted = match self.received.first_chunk::<HEADER>() {
                None => HEADER,
                Some(&[ref magic @ .., a, b, c, d]) => {
                    let length = u32::from_le_bytes([a, b, c, d]) as usize;
                    if *magic != MAGIC || length > limit {
                        let cause = "another program is at the other end";
                        return Err(io::Error::new(ErrorKind::InvalidData, cause));
                    }
                    if self.received.len() == HEADER + length {
                        return Ok(Some(std::mem::take(&mut self.received).split_off(HEADER)));
                    }
                    HEADER + length
                }
            };
            let mut rest = (&self.stream).take((wanted - self.received.len()) as u64);
            match rest.read_to_end(&mut self.received) {
                Ok(_) if self.received.len() < wanted => {
                    return Err(ErrorKind::UnexpectedEof.into());
                }
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                Err(error) => return Err(error),
            }
        }
    }

    pub(crate) fn poll_json<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let note = self.poll(MAX_JSON_BYTES)?;
        Ok(note.map(|note| serde_json::from_slice(&note)).transpose()?)
    }
}
