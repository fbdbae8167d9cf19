//! Files that may be gzipped.

use std::io::{self, BufRead, ErrorKind, Read, Take};

use flate2::bufread::MultiGzDecoder;

/// Real data sets grow about fivefold, and gzip allows a thousandfold.
const MAX_GROWTH: u64 = 50;
/// Bytes that may come out however few went in.
const ALLOWANCE: u64 = 16 << 20;

/// The content decides, since browsers unpack a `.gz` and keep its name.
pub(super) fn gunzipped<'a>(mut file: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
    if !file.fill_buf()?.starts_with(&[0x1f, 0x8b]) {
        return Ok(Box::new(file));
    }
    Ok(Box::new(Bounded {
        decoder: MultiGzDecoder::new(file.take(u64::MAX)),
        unzipped: 0,
    }))
}

struct Bounded<R> {
    /// The `Take` only counts.
    decoder: MultiGzDecoder<Take<R>>,
    unzipped: u64,
}

impl<R: BufRead> Read for Bounded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.decoder.read(buffer)?;
        self.unzipped += len as u64;
        let zipped = u64::MAX - self.decoder.get_ref().limit();
        if self.unzipped > ALLOWANCE + MAX_GROWTH * zipped {
            let cause = format!(
                "it unzips to more than {MAX_GROWTH} times its size; if that is right, unzip it first"
            );
            return Err(io::Error::new(ErrorKind::InvalidData, cause));
        }
        Ok(len)
    }
}
