//! The connection on which a rank's threads write to one neighbour.

use std::io::{self, ErrorKind, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, Once};
use std::thread;
use std::time::Duration;

use super::frame::Header;
use crate::{Error, lock};

/// How long closing waits for a write under way, and then for its own. The neighbour may be frozen.
const CLOSE_TIMEOUT_MS: u64 = 100;

pub(super) struct Sender {
    stream: TcpStream,
    /// Held while a frame is written.
    turn: Mutex<()>,
    is_closing: AtomicBool,
    closed: Once,
}

impl Sender {
    pub(super) fn new(stream: TcpStream) -> Self {
        Self {
            stream,
            turn: Mutex::new(()),
            is_closing: AtomicBool::new(false),
            closed: Once::new(),
        }
    }

    pub(super) fn send(&self, frame: &[u8]) -> io::Result<()> {
        let _turn = lock(&self.turn);
        if self.is_closing.load(Ordering::Relaxed) {
            return Err(ErrorKind::BrokenPipe.into());
        }
        // Nothing may follow half a frame.
        (&self.stream).write_all(frame).inspect_err(|_| self.shut())
    }

    /// Ends the connection after what was sent. A neighbour that misses `reason` blames this rank.
    pub(super) fn close(&self, reason: &Error) {
        self.is_closing.store(true, Ordering::Relaxed);
        self.closed.call_once(|| {
            let turn = (0..CLOSE_TIMEOUT_MS).find_map(|_| {
                let pause = |_: &_| thread::sleep(Duration::from_millis(1));
                self.turn.try_lock().inspect_err(pause).ok()
            });
            let timeout = Some(Duration::from_millis(CLOSE_TIMEOUT_MS));
            if turn.is_some() && self.stream.set_write_timeout(timeout).is_ok() {
                let frame = Header::Failure.encode(reason.to_string().as_bytes());
                let _ = (&self.stream).write_all(&frame);
            }
            self.shut();
        });
    }

    fn shut(&self) {
        let _ = self.stream.shutdown(Shutdown::Write);
    }
}
