//! The three layouts of a file of `torch.save`, each of which holds a pickle and storages.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use zip::read::{ArchiveOffset, Config};
use zip::{ZipArchive, ZipReadOptions};

use super::pickle::{Id, Pickle, Value, read_number};
use super::tensor::{self, MAX_RANK, Storage, Table, View};
use super::{Result, check_claim};

/// Bytes that a zip file may unzip to however small it is. A pickle's take far more once parsed.
const UNZIPPED_ALLOWANCE: u64 = 1 << 20;
/// The second pickle of the legacy format.
const LEGACY_VERSION: u64 = 1001;

const BIG_ENDIAN: &str = "it was written on a big-endian machine";
const DAMAGED: &str = "its list of storages or tensors is damaged";

type Input = BufReader<File>;
/// Where each storage lies in the file, by key.
type Ranges = HashMap<String, Range<u64>>;

pub(super) struct Container {
    storages: Storages,
    tensors: Table,
}

enum Storages {
    /// The archive, and the folder in it that holds everything.
    Zipped(ZipArchive<Input>, String),
    Plain(Input, Ranges),
}

impl Container {
    /// Parses the pickle of the saved object, and finds the storages.
    pub fn open(path: &Path) -> Result<(Pickle, Self)> {
        let len = path.metadata()?.len();
        let mut input = BufReader::new(File::open(path)?);
        let start = input.fill_buf()?;
        let mut tensors = Table::new();
        let (pickle, storages) = if start.starts_with(b"PK") {
            open_zip(input, len)?
        } else if start.get(257..262) == Some(b"ustar") {
            open_tar(input, len, &mut tensors)?
        } else {
            open_legacy(input, len)?
        };
        Ok((pickle, Self { storages, tensors }))
    }

    pub fn tensors(&self) -> &Table {
        &self.tensors
    }

    pub fn storage(&mut self, key: &str) -> Result<Vec<u8>> {
        let missing = || format!("it lacks its storage {key:?}");
        match &mut self.storages {
            Storages::Zipped(zip, folder) => {
                let index = zip.index_for_name(&format!("{folder}data/{key}"));
                unzip(zip, index.ok_or_else(missing)?)
            }
            Storages::Plain(input, ranges) => {
                let range = ranges.get(key).ok_or_else(missing)?;
                input.seek(SeekFrom::Start(range.start))?;
                read_all(input, range.end - range.start)
            }
        }
    }
}

/// Since PyTorch 1.6: `FOLDER/data.pkl`, and each storage as `FOLDER/data/KEY`.
fn open_zip(input: Input, len: u64) -> Result<(Pickle, Storages)> {
    // Left to find the start, the library takes PyTorch's Zip64 records for a shift, and fails,
    // whenever the first entry of the directory is as long as they are.
    let archive_offset = ArchiveOffset::Known(0);
    let mut zip = ZipArchive::with_config(Config { archive_offset }, input)?;
    let (mut sizes, mut pickles) = (Vec::new(), Vec::new());
    for index in 0..zip.len() {
        let entry = zip.by_index_raw(index)?;
        sizes.push(entry.size());
        let name = String::from_utf8_lossy(entry.name_raw());
        let folder = name.strip_suffix("data.pkl");
        let folder = folder.filter(|folder| folder.is_empty() || folder.ends_with('/'));
        pickles.extend(folder.map(|folder| (folder.len(), folder.to_owned(), index)));
    }
    check_claim("entries", sizes.into_iter(), UNZIPPED_ALLOWANCE, len)?;
    let (_, folder, index) = (pickles.into_iter().min()).ok_or("it is a zip without a data.pkl")?;
    if let Some(index) = zip.index_for_name(&format!("{folder}byteorder"))
        && unzip(&mut zip, index)?.starts_with(b"big")
    {
        return Err(BIG_ENDIAN.into());
    }
    let pickle = Pickle::parse(&mut &unzip(&mut zip, index)?[..])?;
    Ok((pickle, Storages::Zipped(zip, folder)))
}

fn unzip(zip: &mut ZipArchive<Input>, index: usize) -> Result<Vec<u8>> {
    // PyTorch writes a checksum of 0 when it is told to compute none.
    let is_unchecked = zip.by_index_raw(index)?.crc32() == 0;
    let options = ZipReadOptions::new().ignore_crc32(is_unchecked);
    let mut entry = zip.by_index_with_options(index, options)?;
    let len = entry.size();
    let bytes = read_all(&mut entry, len)?;
    // Reading at the end is what compares the checksum.
    match entry.read(&mut [0])? {
        0 => Ok(bytes),
        _ => Err("an entry is longer than it claims".into()),
    }
}

/// The next `len` bytes, which the caller has held against the size of the file.
fn read_all(input: impl Read, len: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(len.try_into()?)?;
    match input.take(len).read_to_end(&mut bytes)? as u64 == len {
        true => Ok(bytes),
        false => Err("it is cut short".into()),
    }
}

/// From 2017 to PyTorch 1.5: pickles of a magic number, a version, the machine, the object and
/// the storages' keys, and then the storages in that order.
fn open_legacy(mut input: Input, len: u64) -> Result<(Pickle, Storages)> {
    let first = Pickle::parse(&mut input)?;
    // The magic number is too long to be an `Int`. What else the file holds explains its refusal.
    if !matches!(first.get(first.root), Value::Other) {
        return Ok((first, Storages::Plain(input, Ranges::new())));
    }
    if read_count(&mut input)? != LEGACY_VERSION {
        return Err("its version is unknown".into());
    }
    check_machine(&mut input)?;
    let pickle = Pickle::parse(&mut input)?;
    let mut sizes = HashMap::new();
    for value in pickle.values() {
        if let Value::Persistent(id) = value
            && let Some(Storage { class, key, .. }) = Storage::of(&pickle, *id)
        {
            sizes.entry(key).or_insert(tensor::element_size(class));
        }
    }
    let (keys, mut ranges) = (Pickle::parse(&mut input)?, Ranges::new());
    for &key in keys.list(keys.root) {
        let key = keys.key(key).ok_or(DAMAGED)?;
        let size = sizes.get(&key).copied().flatten();
        ranges.insert(key, pass_storage(&mut input, size, len)?);
    }
    Ok((pickle, Storages::Plain(input, ranges)))
}

/// Until early 2017, as in torchvision's first ResNets: a tar archive, whose pickle refers to a
/// table of tensors, which refers to one of storages.
fn open_tar(mut input: Input, len: u64, tensors: &mut Table) -> Result<(Pickle, Storages)> {
    let mut starts = HashMap::new();
    for entry in tar::Archive::new(&mut input).entries_with_seek()? {
        let entry = entry?;
        let name = entry.path()?.file_name().map(ToOwned::to_owned);
        starts.insert(name.unwrap_or_default(), entry.raw_file_position());
    }
    let go_to = |input: &mut Input, name: &str| -> Result<()> {
        let start = starts.get(std::ffi::OsStr::new(name));
        let start = start.ok_or_else(|| format!("it is a tar archive without {name:?}"))?;
        input.seek(SeekFrom::Start(*start))?;
        Ok(())
    };
    if go_to(&mut input, "sys_info").is_ok() {
        check_machine(&mut input)?;
    }

    go_to(&mut input, "storages")?;
    // For each storage: the one that it is a part of, its type, and its offset.
    let (mut ranges, mut storages) = (Ranges::new(), HashMap::new());
    for _ in 0..read_count(&mut input)? {
        let [key, _device, class] = read_fields(&mut input)?;
        let range = pass_storage(&mut input, tensor::element_size(&class), len)?;
        ranges.insert(key.clone(), range);
        storages.insert(key.clone(), (key, tensor::dtype(&class), 0));
    }
    let parts = Pickle::parse(&mut input)?;
    for &part in parts.list(parts.root) {
        let [key, whole, offset, _len] = fields(&parts, part)?;
        let (whole, dtype, _) = storages.get(&whole).ok_or(DAMAGED)?.clone();
        storages.insert(key, (whole, dtype, offset.parse::<u64>()?));
    }

    go_to(&mut input, "tensors")?;
    for _ in 0..read_count(&mut input)? {
        let [key, storage, _class] = read_fields(&mut input)?;
        // The upper half of the rank's eight bytes is not set.
        let rank = read_number(&mut input, 8)? as u32 as usize;
        if rank > MAX_RANK {
            return Err(DAMAGED.into());
        }
        let mut numbers =
            || -> Result<_> { (0..rank).map(|_| read_number(&mut input, 8)).collect() };
        let axes = [numbers()?, numbers()?];
        let offset = read_number(&mut input, 8)?;
        let tensor = match storages.get(&storage).cloned() {
            Some((whole, dtype, start)) => {
                View::new(whole, dtype, offset.saturating_add(start), axes)
            }
            None => Err("has no storage"),
        };
        tensors.insert(key, tensor);
    }

    go_to(&mut input, "pickle")?;
    Ok((Pickle::parse(&mut input)?, Storages::Plain(input, ranges)))
}

fn check_machine(input: &mut Input) -> Result<()> {
    let machine = Pickle::parse(input)?;
    let is_little = machine.entry(machine.root, "little_endian");
    match is_little.and_then(|id| machine.count(id)) {
        Some(0) => Err(BIG_ENDIAN.into()),
        _ => Ok(()),
    }
}

/// Moves past a storage, which is a count and that many values, and returns where those lie.
fn pass_storage(input: &mut Input, element_size: Option<u64>, len: u64) -> Result<Range<u64>> {
    let size = element_size.ok_or("one of its storages has an unknown type")?;
    let bytes = read_number(input, 8)?.saturating_mul(size);
    let start = input.stream_position()?;
    if bytes > len.saturating_sub(start) {
        return Err("it is cut short".into());
    }
    input.seek_relative(bytes as i64)?;
    Ok(start..start + bytes)
}

fn read_count(input: &mut Input) -> Result<u64> {
    let pickle = Pickle::parse(input)?;
    Ok(pickle.count(pickle.root).ok_or("its header is damaged")?)
}

fn read_fields<const N: usize>(input: &mut Input) -> Result<[String; N]> {
    let pickle = Pickle::parse(input)?;
    fields(&pickle, pickle.root)
}

/// The `N` items of a tuple, as text.
fn fields<const N: usize>(pickle: &Pickle, tuple: Id) -> Result<[String; N]> {
    let items: [_; N] = pickle.list(tuple).try_into().map_err(|_| DAMAGED)?;
    Ok(items.map(|id| pickle.key(id).unwrap_or_default()))
}
