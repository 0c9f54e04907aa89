//! Writing a file so that readers see all of it or none of it.

use std::fs::{self, OpenOptions, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use tempfile::NamedTempFile;

/// Replaces `path` with what `write` produces, or leaves it as it was. A device or a pipe is written in place.
pub fn write_atomically(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let existing = fs::metadata(path).ok();
    if existing.as_ref().is_some_and(|meta| !meta.is_file()) {
        return write_buffered(OpenOptions::new().write(true).open(path)?, write);
    }
    // Renaming over a symbolic link would replace the link rather than its target.
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let temporary = temporary_beside(&target)?;
    write_buffered(temporary.as_file(), write)?;
    if let Some(meta) = existing {
        // Some file systems have no permissions to keep.
        let _ = temporary.as_file().set_permissions(meta.permissions());
        // Network file systems report a full disk only now, and the old contents are about to go.
        temporary.as_file().sync_data()?;
    }
    temporary.persist(target)?;
    Ok(())
}

/// Whether [`write_atomically`] could create its file now.
pub fn check_writable(path: &Path) -> io::Result<()> {
    temporary_beside(&fs::canonicalize(path).unwrap_or_else(|_| path.into())).map(drop)
}

pub(crate) fn temporary_beside(path: &Path) -> io::Result<NamedTempFile> {
    let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut builder = tempfile::Builder::new();
    builder.prefix(".tallyprof-").permissions(Permissions::from_mode(0o666));
    // The full error names the temporary file, which means nothing to the user.
    builder.tempfile_in(folder).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => io::Error::new(error.kind(), "its folder does not exist"),
        kind => kind.into(),
    })
}

fn write_buffered(file: impl Write, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, file);
    write(&mut out)?;
    out.flush()
}
