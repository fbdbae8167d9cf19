//! Identifying an image by a hash of its bytes, whatever its name or folder.
//!
//! Runs store these hashes, so they are the same in every release and on every platform.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Mutex;
use std::thread;

use indicatif::ProgressBar;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::{Images, Store};
use crate::host::cores;

/// Equal for identical files. With 48 bits, two sets of a million images have a collision once in
/// 280 tries.
pub(crate) type Fingerprint = u64;
pub(crate) const FINGERPRINT_BITS: u32 = 48;

/// The bytes that are read at each of the start, the middle and the end of a compressed file.
const PIECE: u64 = 4096;
/// The threads mostly wait for the disk, so there are more of them than a laptop has cores.
const MIN_THREADS: usize = 8;
const FILES_PER_CHUNK: usize = 256;

impl Images {
    /// Each image's fingerprint, in order. The files are read once for all clones and subsets.
    pub(crate) fn fingerprints(&self) -> impl Iterator<Item = Fingerprint> {
        let all = (self.fingerprints).get_or_init(|| of_all(&self.store));
        self.samples.iter().map(|sample| all[sample.item])
    }
}

fn of_all(store: &Store) -> Box<[Fingerprint]> {
    let len = match store {
        Store::Files { paths, .. } => paths.len(),
        Store::Packed(packed) => packed.bytes.len() / packed.planes(0).len(),
    };
    let mut all = vec![0; len];
    let bar = match len {
        ..20_000 => ProgressBar::hidden(),
        _ => ProgressBar::new(len as u64),
    };
    let chunks = Mutex::new(all.chunks_mut(FILES_PER_CHUNK).enumerate());
    let work = || {
        let next = || chunks.lock().ok()?.next();
        while let Some((chunk, hashes)) = next() {
            for (hash, item) in hashes.iter_mut().zip(chunk * FILES_PER_CHUNK..) {
                *hash = of_item(store, item) >> (u64::BITS - FINGERPRINT_BITS);
            }
            bar.inc(hashes.len() as u64);
        }
    };
    thread::scope(|scope| {
        for _ in 1..cores().max(MIN_THREADS).min(len.div_ceil(FILES_PER_CHUNK)) {
            // This thread does the work of any that cannot start.
            let _ = thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
    bar.finish_and_clear();
    all.into()
}

fn of_item(store: &Store, item: usize) -> u64 {
    match store {
        Store::Packed(packed) => xxh3_64(packed.planes(item)),
        // Files without content are no copies of each other. The loader reports them.
        Store::Files { .. } => match of_file(&store.path(item)) {
            Ok(Some(hash)) => hash,
            _ => store.name_hash(item),
        },
    }
}

fn of_file(path: &Path) -> io::Result<Option<u64>> {
    let mut file = File::open(path)?;
    let len = file.metadata()?.len();
    let mut hasher = Xxh3::with_seed(len);
    let mut buffer = [0; 8 * PIECE as usize];
    let mut hash = |file: &mut File, count: u64| {
        let bytes = &mut buffer[..count as usize];
        file.read_exact(bytes)?;
        hasher.update(bytes);
        io::Result::Ok(bytes.starts_with(b"\xff\xd8") || bytes.starts_with(b"\x89PNG"))
    };
    let first = if len > 8 * PIECE { PIECE } else { len };
    // Any change to a JPEG or a PNG shows in its length or its end. Two bitmaps, though, may differ
    // in one spot alone, so other formats are read whole.
    if hash(&mut file, first)? && first < len {
        for start in [len / 2, len - PIECE] {
            file.seek(SeekFrom::Start(start))?;
            hash(&mut file, PIECE)?;
        }
    } else {
        for start in (first..len).step_by(8 * PIECE as usize) {
            hash(&mut file, (len - start).min(8 * PIECE))?;
        }
    }
    Ok((len > 0).then(|| hasher.digest()))
}
