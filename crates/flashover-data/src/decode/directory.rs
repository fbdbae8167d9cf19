//! The first table of tags in a TIFF or a BigTIFF. An EXIF block is a TIFF without pixels.

use std::borrow::Cow;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};

/// As in libtiff. Each look-up goes through them all.
const MAX_ENTRIES: u64 = 4096;

/// A file in memory, or one on disk of which little is wanted.
pub(super) trait ReadAt {
    /// Up to `len` bytes from `offset` on.
    fn read_at(&self, offset: u64, len: u64) -> Option<Cow<'_, [u8]>>;
}

impl ReadAt for [u8] {
    fn read_at(&self, offset: u64, len: u64) -> Option<Cow<'_, [u8]>> {
        let rest = self.get(usize::try_from(offset).ok()?..)?;
        Some(rest[..len.min(rest.len() as u64) as usize].into())
    }
}

impl ReadAt for File {
    fn read_at(&self, offset: u64, len: u64) -> Option<Cow<'_, [u8]>> {
        let (mut file, mut bytes) = (self, Vec::new());
        file.seek(SeekFrom::Start(offset)).ok()?;
        file.take(len).read_to_end(&mut bytes).ok()?;
        Some(bytes.into())
    }
}

/// Whether the file is big-endian, and the bytes in an offset. `None` if it is no TIFF.
pub(super) fn signature(start: &[u8]) -> Option<(bool, usize)> {
    let is_big_endian = match start.get(..2)? {
        b"II" => false,
        b"MM" => true,
        _ => return None,
    };
    // Some writers put the version in the wrong byte order.
    match start.get(2..4)? {
        [42, 0] | [0, 42] => Some((is_big_endian, 4)),
        [43, 0] | [0, 43] => Some((is_big_endian, 8)),
        _ => None,
    }
}

pub(super) struct Directory<'a, F: ?Sized = [u8]> {
    pub file: &'a F,
    pub is_big_endian: bool,
    offset_len: usize,
    /// Each is a tag, a type, a count, and then the values or, if they do not fit, their offset.
    entries: Cow<'a, [u8]>,
}

impl<'a, F: ReadAt + ?Sized> Directory<'a, F> {
    pub fn first(file: &'a F) -> Option<Self> {
        let start = file.read_at(0, 16)?;
        let (is_big_endian, offset_len) = signature(&start)?;
        let mut directory = Self {
            file,
            is_big_endian,
            offset_len,
            entries: Cow::default(),
        };
        let offset = directory.integer(start.get(offset_len..2 * offset_len)?);
        let count_len = if offset_len == 4 { 2 } else { 8 };
        let count = directory.integer(&file.read_at(offset, count_len)?);
        let len = count.min(MAX_ENTRIES) * directory.entry_len() as u64;
        directory.entries = file.read_at(offset + count_len, len)?;
        Some(directory)
    }

    fn entry_len(&self) -> usize {
        4 + 2 * self.offset_len
    }

    fn integer(&self, bytes: &[u8]) -> u64 {
        let push = |number: u64, &byte: &u8| number << 8 | u64::from(byte);
        if self.is_big_endian {
            bytes.iter().fold(0, push)
        } else {
            bytes.iter().rfold(0, push)
        }
    }

    /// The bytes in each integer of the tag, and those of its first `most` values. A fraction is
    /// two integers.
    fn values(&self, tag: u16, most: u64) -> Option<(usize, Cow<'_, [u8]>)> {
        let mut entries = self.entries.chunks_exact(self.entry_len());
        let entry = entries.find(|entry| self.integer(&entry[..2]) == u64::from(tag))?;
        let (size, parts) = match self.integer(&entry[2..4]) {
            1 | 2 | 6 | 7 => (1, 1),
            3 | 8 => (2, 1),
            4 | 9 => (4, 1),
            5 | 10 => (4, 2),
            16 | 17 => (8, 1),
            _ => return None,
        };
        let (count, field) = entry[4..].split_at(self.offset_len);
        let count = self.integer(count);
        let is_inline = count.checked_mul(size * parts)? <= field.len() as u64;
        let len = count.min(most) * size * parts;
        let bytes = if is_inline {
            field.read_at(0, len)
        } else {
            self.file.read_at(self.integer(field), len)
        };
        Some((size as usize, bytes?))
    }

    pub fn bytes(&self, tag: u16) -> Option<Cow<'_, [u8]>> {
        Some(self.values(tag, u64::MAX)?.1)
    }

    /// The tag's first `most` integers, of which there are none if it is missing.
    pub fn numbers(&self, tag: u16, most: usize) -> Vec<usize> {
        let (size, bytes) = (self.values(tag, most as u64)).unwrap_or((1, Cow::default()));
        let number = |bytes| usize::try_from(self.integer(bytes)).unwrap_or(usize::MAX);
        bytes.chunks_exact(size).take(most).map(number).collect()
    }

    pub fn number(&self, tag: u16) -> Option<usize> {
        self.numbers(tag, 1).first().copied()
    }

    pub fn fractions<const N: usize>(&self, tag: u16) -> Option<[f32; N]> {
        let numbers = self.numbers(tag, 2 * N);
        let pairs: [[usize; 2]; N] = numbers.as_chunks().0.try_into().ok()?;
        let fractions = pairs.map(|[above, below]| above as f32 / below as f32);
        fractions
            .iter()
            .all(|it| it.is_finite())
            .then_some(fractions)
    }
}
