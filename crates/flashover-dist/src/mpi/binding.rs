//! Safe calls into MPI, which give up when a rank fails or time runs out.
//!
//! MPI's blocking calls do neither, and spin on a core that training needs. So each call here is
//! started and then polled. The `mpi` crate's requests cannot be abandoned, hence its raw layer.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};
use std::{ptr, slice, thread};

use half::bf16;
use mpi::topology::Communicator as _;
use mpi::{Threading, ffi};

use crate::number::add_to;
use crate::{Error, Result, Values, lock};

/// The bytes that one call carries at most. MPI counts in 32 bits.
const PIECE: usize = 32 << 20;
/// A call that a rank completed before it failed has this long to complete here.
const GRACE: Duration = Duration::from_secs(2);
/// A message with this tag says that its sender has failed.
const FAILED: c_int = 1;

/// One of MPI's communicators.
pub(super) struct Communicator(ffi::MPI_Comm);

/// MPI in this process.
pub(super) struct Library {
    pub(super) rank: usize,
    pub(super) world_size: usize,
    timeout: Duration,
    bf16_sum: ffi::MPI_Op,
    /// Held for each call into MPI, which then needs no locks of its own.
    turn: Mutex<()>,
    /// Once it is set, MPI is not called again.
    failure: OnceLock<Error>,
}

// SAFETY: MPI's handles are used only during a turn, which `Threading::Serialized` allows on any
// thread.
unsafe impl Send for Library {}
// SAFETY: the mutex gives one thread a turn at a time.
unsafe impl Sync for Library {}
// SAFETY: it is only a handle, which goes to MPI during a turn of the `Library`.
unsafe impl Send for Communicator {}
// SAFETY: a reference to it gives only a copy of that handle.
unsafe impl Sync for Communicator {}

impl Communicator {
    pub(super) fn world() -> Self {
        // SAFETY: it is a constant.
        Self(unsafe { ffi::RSMPI_COMM_WORLD })
    }
}

impl Library {
    pub(super) fn start(timeout: Duration) -> Result<Self> {
        let started = mpi::initialize_with_threading(Threading::Serialized);
        let (universe, threading) =
            started.ok_or_else(|| Error::failure("a process can start MPI only once"))?;
        // Dropping it would wait for every rank, even for one that has failed.
        let world = ManuallyDrop::new(universe).world();
        if threading < Threading::Serialized {
            return Err(Error::bad_input(
                "this MPI cannot be called from several threads\n  help: use --dist-backend gloo",
            ));
        }
        // SAFETY: MPI is started, and no other thread knows of it yet.
        let bf16_sum = unsafe {
            let mut operation = ffi::RSMPI_SUM;
            check(ffi::MPI_Op_create(Some(add_bf16), 1, &mut operation))?;
            let (world, handler) = (ffi::RSMPI_COMM_WORLD, ffi::RSMPI_ERRORS_RETURN);
            check(ffi::MPI_Comm_set_errhandler(world, handler))?;
            operation
        };
        Ok(Self {
            rank: world.rank() as usize,
            world_size: world.size() as usize,
            timeout,
            bf16_sum,
            turn: Mutex::new(()),
            failure: OnceLock::new(),
        })
    }

    pub(super) fn all_reduce(&self, on: &Communicator, values: Values<'_>) -> Result<()> {
        // SAFETY: they are constants, and each describes its values.
        unsafe {
            match values {
                Values::F32(values) => self.sum(on, values, ffi::RSMPI_FLOAT, ffi::RSMPI_SUM),
                Values::F64(values) => self.sum(on, values, ffi::RSMPI_DOUBLE, ffi::RSMPI_SUM),
                Values::Bf16(values) => self.sum(on, values, ffi::RSMPI_UINT16_T, self.bf16_sum),
            }
        }
    }

    /// # Safety
    /// `datatype` is as wide as `T`, and `operation` can add it.
    unsafe fn sum<T: Copy>(
        &self,
        on: &Communicator,
        values: &mut [T],
        datatype: ffi::MPI_Datatype,
        operation: ffi::MPI_Op,
    ) -> Result<()> {
        for piece in values.chunks_mut(PIECE / size_of::<T>()) {
            let count = piece.len() as c_int;
            // SAFETY: both buffers hold `count` values, and `complete` keeps them in place.
            let start = |[mine, sums]: &mut [Vec<T>; 2], request: &mut _| unsafe {
                let (mine, sums) = (mine.as_ptr().cast(), sums.as_mut_ptr().cast());
                ffi::MPI_Iallreduce(mine, sums, count, datatype, operation, on.0, request)
            };
            let [_, sums] = self.complete([piece.to_vec(), piece.to_vec()], start)?;
            piece.copy_from_slice(&sums);
        }
        Ok(())
    }

    pub(super) fn broadcast(&self, on: &Communicator, bytes: &mut [u8], root: usize) -> Result<()> {
        for piece in bytes.chunks_mut(PIECE) {
            // SAFETY: the count is the buffer's, and `complete` keeps that in place.
            let start = |bytes: &mut Vec<u8>, request: &mut _| unsafe {
                let (at, count) = (bytes.as_mut_ptr().cast(), bytes.len() as c_int);
                ffi::MPI_Ibcast(at, count, ffi::RSMPI_UINT8_T, root as c_int, on.0, request)
            };
            let sent = self.complete(piece.to_vec(), start)?;
            piece.copy_from_slice(&sent);
        }
        Ok(())
    }

    /// Fills `all` with each rank's `mine`.
    pub(super) fn all_gather(&self, on: &Communicator, mine: &[u8], all: &mut [u8]) -> Result<()> {
        for (index, piece) in mine.chunks(PIECE).enumerate() {
            // SAFETY: `pieces` has room for each rank's, and `complete` keeps both in place.
            let start = |[piece, pieces]: &mut [Vec<u8>; 2], request: &mut _| unsafe {
                let (from, to) = (piece.as_ptr().cast(), pieces.as_mut_ptr().cast());
                let (count, byte) = (piece.len() as c_int, ffi::RSMPI_UINT8_T);
                ffi::MPI_Iallgather(from, count, byte, to, count, byte, on.0, request)
            };
            let room = vec![0; piece.len() * self.world_size];
            let [_, pieces] = self.complete([piece.to_vec(), room], start)?;
            for (whole, piece) in all.chunks_mut(mine.len()).zip(pieces.chunks(piece.len())) {
                whole[index * PIECE..][..piece.len()].copy_from_slice(piece);
            }
        }
        Ok(())
    }

    /// It lasts until MPI ends: freeing one is collective, and ranks drop theirs at any time.
    pub(super) fn duplicate(&self, on: &Communicator) -> Result<Communicator> {
        // SAFETY: `complete` keeps the box in place.
        let start = |new: &mut Box<Communicator>, request: &mut _| unsafe {
            ffi::MPI_Comm_idup(on.0, &mut new.0, request)
        };
        Ok(*self.complete(Box::new(Communicator::world()), start)?)
    }

    /// Ends MPI once every rank is ready to.
    pub(super) fn end(&self) -> Result<()> {
        let world = Communicator::world();
        // SAFETY: it takes no buffer.
        self.complete((), |(), request| unsafe {
            ffi::MPI_Ibarrier(world.0, request)
        })?;
        self.call(|| {
            let _ = (self.failure).set(Error::failure("this rank has finished its job"));
            // SAFETY: no call follows.
            unsafe { ffi::MPI_Finalize() }
        })
    }

    /// Tells the other ranks, and returns the first error.
    pub(super) fn fail(&self, error: Error) -> Error {
        let _turn = lock(&self.turn);
        let tell = || {
            for peer in (0..self.world_size).filter(|&peer| peer != self.rank) {
                // SAFETY: the message is empty, so nothing need wait for its request.
                unsafe {
                    let (byte, world) = (ffi::RSMPI_UINT8_T, ffi::RSMPI_COMM_WORLD);
                    let mut request = ffi::RSMPI_REQUEST_NULL;
                    let peer = peer as c_int;
                    ffi::MPI_Isend(ptr::null(), 0, byte, peer, FAILED, world, &mut request);
                    ffi::MPI_Test(&mut request, &mut 0, ffi::RSMPI_STATUS_IGNORE);
                }
            }
            error
        };
        self.failure.get_or_init(tell).clone()
    }

    fn call(&self, function: impl FnOnce() -> c_int) -> Result<()> {
        let _turn = lock(&self.turn);
        match self.failure.get() {
            Some(error) => Err(error.clone()),
            None => check(function()),
        }
    }

    /// Starts a call on `buffers`, which lie on the heap, and returns them once it is complete.
    ///
    /// A collective cannot be cancelled, so after a failure they stay MPI's for good.
    fn complete<B>(
        &self,
        buffers: B,
        start: impl FnOnce(&mut B, &mut ffi::MPI_Request) -> c_int,
    ) -> Result<B> {
        let mut buffers = ManuallyDrop::new(buffers);
        // SAFETY: it is a constant.
        let mut request = unsafe { ffi::RSMPI_REQUEST_NULL };
        let started = self.call(|| start(&mut buffers, &mut request));
        let done = started.and_then(|()| self.wait(request));
        done.map_err(|error| self.fail(error))?;
        Ok(ManuallyDrop::into_inner(buffers))
    }

    fn wait(&self, mut request: ffi::MPI_Request) -> Result<()> {
        let since = Instant::now();
        let mut failed: Option<(usize, Instant)> = None;
        loop {
            let (polled, mut is_done) = (Instant::now(), 0);
            // SAFETY: the request is this thread's.
            self.call(|| unsafe {
                ffi::MPI_Test(&mut request, &mut is_done, ffi::RSMPI_STATUS_IGNORE)
            })?;
            match failed {
                _ if is_done != 0 => return Ok(()),
                Some((rank, at)) if polled > at + GRACE => return Err(Error::left(rank)),
                _ if polled > since + self.timeout => {
                    return Err(Error::peer_failure(format!(
                        "the other ranks did not answer within {:?}\n  help: if one is only slow, raise --dist-timeout",
                        self.timeout
                    )));
                }
                Some(_) => {}
                None => failed = self.failed_rank()?.map(|rank| (rank, Instant::now())),
            }
            // Data moves only while MPI is polled, so the pauses stay short.
            match since.elapsed().as_millis() {
                0 => thread::yield_now(),
                1..1000 => thread::sleep(Duration::from_micros(50)),
                _ => thread::sleep(Duration::from_millis(1)),
            }
        }
    }

    fn failed_rank(&self) -> Result<Option<usize>> {
        // SAFETY: a status is plain integers, and the rest are constants.
        unsafe {
            let (mut found, mut status) = (0, std::mem::zeroed::<ffi::MPI_Status>());
            let (anyone, world) = (ffi::RSMPI_ANY_SOURCE, ffi::RSMPI_COMM_WORLD);
            self.call(|| ffi::MPI_Iprobe(anyone, FAILED, world, &mut found, &mut status))?;
            Ok((found != 0).then_some(status.MPI_SOURCE as usize))
        }
    }
}

fn check(code: c_int) -> Result<()> {
    if code == ffi::MPI_SUCCESS as c_int {
        return Ok(());
    }
    let (mut text, mut length) = ([0_u8; ffi::MPI_MAX_ERROR_STRING as usize], 0);
    // SAFETY: `text` has the room that MPI asks for.
    unsafe { ffi::MPI_Error_string(code, text.as_mut_ptr().cast(), &mut length) };
    let text = String::from_utf8_lossy(&text[..length as usize]);
    Err(Error::failure(format!("MPI failed: {text}")))
}

/// # Safety
/// `terms` and `sums` each point to `count` values, and do not overlap.
unsafe extern "C" fn add_bf16(
    terms: *mut c_void,
    sums: *mut c_void,
    count: *mut c_int,
    _: *mut ffi::MPI_Datatype,
) {
    // SAFETY: the caller's promise.
    unsafe {
        let count = *count as usize;
        let terms = slice::from_raw_parts(terms.cast::<bf16>(), count);
        add_to(slice::from_raw_parts_mut(sums.cast(), count), terms);
    }
}
