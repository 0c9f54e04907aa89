//! Where a recording goes: checked before the program runs, and never lost to a failed write.

use anyhow::{Context, Result, bail};
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use tallyprof_profile::Profile;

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
                _ = Profile::load(&self.path).context("cannot append")?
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
            let rescue = std::env::temp_dir().join(format!("tally.{}.prof", std::process::id()));
            match rescue.symlink_metadata().is_err() && profile.save(&rescue).is_ok() {
                true => anyhow::anyhow!("{error:#}; the profile is in {} instead", rescue.display()),
                false => anyhow::anyhow!("{error:#}; make room, or choose another place with -o"),
            }
        })
    }

    /// With `--append` it goes beside the file, or the run would be added twice.
    pub fn save_snapshot(&mut self, profile: &Profile) -> Result<PathBuf> {
        if self.append {
            let path = with_suffix(&self.path, ".snapshot");
            profile.save(&path)?;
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
        let bytes = profile.to_bytes()?;
        tallyprof_profile::write_atomically(&new, |out| out.write_all(&bytes)).with_context(failed)?;
        let old = with_suffix(&current, ".old");
        // A second name keeps the file in place for readers; not every file system has those.
        _ = std::fs::remove_file(&old);
        _ = std::fs::hard_link(&current, &old).or_else(|_| std::fs::rename(&current, &old));
        std::fs::rename(&new, &current).with_context(failed)
    }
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
