//! Replacing a file all at once.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

/// Replaces the file at `path` with what `write` writes, and syncs it to the disk.
///
/// Whenever the process or the machine stops, `path` holds either the old file or the whole new
/// one. A process that is killed can leave a hidden `.partial` file next to it.
pub fn write_atomically(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    write_seekable(path, |file| write(file))
}

/// Like [`write_atomically`], for a writer that seeks or has errors of its own.
pub fn write_seekable<T, E: From<io::Error>>(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<&File>) -> Result<T, E>,
) -> Result<T, E> {
    let folder = path
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty());
    let folder = folder.unwrap_or(Path::new("."));
    let partial = tempfile::Builder::new()
        .prefix(".")
        .suffix(".partial")
        .make_in(folder, |path| File::create_new(path))?;
    let mut writer = BufWriter::new(partial.as_file());
    let written = write(&mut writer)?;
    writer.into_inner().map_err(io::Error::from)?.sync_all()?;
    partial.persist(path).map_err(io::Error::from)?;
    // The rename is only safe once the folder is synced. Not every file system can do that, and
    // the file is in place either way.
    #[cfg(unix)]
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
    Ok(written)
}
