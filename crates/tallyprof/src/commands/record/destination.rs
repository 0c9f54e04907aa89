//! Where a recording goes: checked before the program runs, and never lost to a failed write.

use anyhow::{Context, Result, bail};
use std::ffi::OsString;
use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use tallyprof_profile::Profile;
use tempfile::NamedTempFile;

pub struct Destination {
    path: PathBuf,
    append: bool,
    /// What is there now is a snapshot of this run, and need not be kept.
    holds_snapshot: bool,
}

impl Destination {
    pub fn new(pattern: &Path, append: bool) -> Self {
        Self { path: pattern.into(), append, holds_snapshot: false }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn prepare(&mut self, pid: i32) -> Result<()> {
        self.path = expand(&self.path, pid);
        let refusal = || format!("cannot write the profile to {}; choose another place with -o", self.path.display());
        match self.path.metadata() {
            Ok(existing) if existing.is_dir() => bail!("{}: it is a folder", refusal()),
            Ok(existing) if !existing.is_file() => return Ok(()),
            Ok(existing) if self.append && existing.len() > 0 => {
                _ = Profile::load_whole(&self.path).context("cannot append")?
            }
            _ => {}
        }
        if self.path.file_name().is_none() || self.path.as_os_str().as_bytes().ends_with(b"/") {
            bail!("{}: that is no file's name", refusal());
        }
        tallyprof_profile::check_writable(&self.path).with_context(refusal)
    }

    pub fn save(&mut self, profile: &Profile) -> Result<()> {
        let saved = if self.append {
            tallyprof_profile::append(&self.path, profile).map_err(Into::into)
        } else {
            self.replace(profile)
        };
        saved.map_err(|error: anyhow::Error| {
            // The run may have taken hours, so any other place is better than none.
            match rescue(profile) {
                Ok(path) => anyhow::anyhow!("{error:#}; the profile is in {} instead", path.display()),
                Err(_) => anyhow::anyhow!("{error:#}; make room, or choose another place with -o"),
            }
        })
    }

    /// With `--append` it goes beside the file, or the run would be added twice.
    pub fn save_snapshot(&mut self, profile: &Profile) -> Result<PathBuf> {
        if self.append {
            let path = with_suffix(&self.path, ".snapshot");
            write_like(&self.path, &path, profile).with_context(|| format!("cannot write {}", path.display()))?;
            return Ok(path);
        }
        self.replace(profile)?;
        self.holds_snapshot = true;
        Ok(self.path.clone())
    }

    /// Nothing is moved until the new profile is whole on disk.
    fn replace(&self, profile: &Profile) -> Result<()> {
        if self.holds_snapshot || !self.path.is_file() {
            return Ok(profile.save(&self.path)?);
        }
        let current = self.path.canonicalize()?;
        let new = with_suffix(&current, &format!(".{}.new", std::process::id()));
        let failed = || format!("cannot write {}", self.path.display());
        write_like(&current, &new, profile).with_context(failed)?;
        let old = with_suffix(&current, ".old");
        // A second name keeps the file in place for readers; not every file system has those.
        _ = std::fs::remove_file(&old);
        _ = std::fs::hard_link(&current, &old).or_else(|_| std::fs::rename(&current, &old));
        std::fs::rename(&new, &current).with_context(failed)
    }
}

/// Writes a profile to `path`, for no other readers than `model` has, where that exists.
fn write_like(model: &Path, path: &Path, profile: &Profile) -> Result<()> {
    let mode = model.metadata().map_or(0o666, |meta| meta.permissions().mode() & 0o777);
    let folder = std::path::absolute(path)?.parent().map(Path::to_owned).unwrap_or_default();
    let mut builder = tempfile::Builder::new();
    let file = builder.prefix(".tallyprof-").permissions(Permissions::from_mode(mode)).tempfile_in(folder);
    write_through(file, profile)?.persist(path)?;
    Ok(())
}

/// Anyone can look into the temporary folder, so the copy is readable by its owner alone.
fn rescue(profile: &Profile) -> Result<PathBuf> {
    let mut builder = tempfile::Builder::new();
    let file = builder.prefix("tally.").suffix(".prof").permissions(Permissions::from_mode(0o600)).tempfile();
    Ok(write_through(file, profile)?.keep()?.1)
}

fn write_through(file: io::Result<NamedTempFile>, profile: &Profile) -> Result<NamedTempFile> {
    // The full error names the temporary file, which means nothing to the user.
    let mut file = file.map_err(|error| io::Error::from(error.kind()))?;
    file.as_file_mut().write_all(&profile.to_bytes()?)?;
    Ok(file)
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Replaces `%p`, `%h` and `%%`.
fn expand(pattern: &Path, pid: i32) -> PathBuf {
    let mut expanded = Vec::new();
    let mut rest = pattern.as_os_str().as_bytes();
    while let Some(&first) = rest.first() {
        let (replacement, taken) = match rest {
            [b'%', b'p', ..] => (pid.to_string().into_bytes(), 2),
            [b'%', b'h', ..] => (tallyprof_record::host_name().unwrap_or_default().replace('/', "_").into_bytes(), 2),
            [b'%', b'%', ..] => (vec![b'%'], 2),
            _ => (vec![first], 1),
        };
        expanded.extend(replacement);
        rest = &rest[taken..];
    }
    OsString::from_vec(expanded).into()
}
