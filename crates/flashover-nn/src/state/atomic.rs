//! Replacing a file all at once.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

/// How long a replacement waits for another program to close either file.
const PATIENCE: Duration = Duration::from_secs(10);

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
    // On Windows, `persist` takes no long path, and never replaces a file that is open.
    let mut partial = partial.into_temp_path();
    retry(PATIENCE, is_held_open, || fs::rename(&partial, path))?;
    partial.disable_cleanup(true);
    // The rename is only safe once the folder is synced. Not every file system can do that, and
    // the file is in place either way.
    #[cfg(unix)]
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
    Ok(written)
}

/// Windows refuses a rename while a virus scanner or a reader has either file open.
fn is_held_open(error: &io::Error) -> bool {
    const ACCESS_DENIED: i32 = 5;
    const SHARING_VIOLATION: i32 = 32;
    let code = error.raw_os_error();
    cfg!(windows) && matches!(code, Some(ACCESS_DENIED | SHARING_VIOLATION))
}

fn retry(
    patience: Duration,
    may_pass: fn(&io::Error) -> bool,
    mut attempt: impl FnMut() -> io::Result<()>,
) -> io::Result<()> {
    let start = Instant::now();
    loop {
        match attempt() {
            Err(error) if may_pass(&error) && start.elapsed() < patience => {
                thread::sleep(Duration::from_millis(20));
            }
            outcome => return outcome,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::ErrorKind::{NotFound, ResourceBusy};

    use super::*;

    #[test]
    fn only_an_error_that_may_pass_is_retried_and_not_for_ever() {
        let outcome = |patience, errors: &[io::ErrorKind]| {
            let mut errors = errors.iter();
            let attempt = || errors.next().map_or(Ok(()), |&kind| Err(kind.into()));
            retry(patience, |it| it.kind() == ResourceBusy, attempt).map_err(|it| it.kind())
        };
        assert_eq!(outcome(Duration::MAX, &[ResourceBusy; 2]), Ok(()));
        assert_eq!(outcome(Duration::MAX, &[NotFound]), Err(NotFound));
        assert_eq!(outcome(Duration::ZERO, &[ResourceBusy]), Err(ResourceBusy));
    }
}
