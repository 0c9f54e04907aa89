//! A temporary folder in which a test compiles and runs programs.

use crate::{Outcome, is_root, run, tallyprof_path};
use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

const NOBODY: u32 = 65534;

/// Removed when dropped, unless the test failed and `TALLYPROF_KEEP` is set.
pub struct Scratch {
    folder: TempDir,
    /// With links resolved, as profiles name it.
    path: PathBuf,
    /// Where commands run as `nobody`, this holds a `tallyprof` that they can reach.
    commands: Option<TempDir>,
}

impl Default for Scratch {
    fn default() -> Self {
        Self::new()
    }
}

impl Scratch {
    pub fn new() -> Self {
        let folder = TempDir::with_prefix("tallyprof-").expect("create a temporary folder");
        let path = folder.path().canonicalize().expect("resolve the temporary folder");
        Self { folder, path, commands: None }
    }

    /// Its commands run as an ordinary user: this one, or for root `nobody`.
    pub fn for_ordinary_user() -> Self {
        let mut scratch = Self::new();
        if is_root() {
            let commands = TempDir::with_prefix("tallyprof-").expect("create a temporary folder");
            let (original, link) = (tallyprof_path(), commands.path().join("tallyprof"));
            let linked = std::fs::hard_link(&original, &link).or_else(|_| std::fs::copy(&original, &link).map(drop));
            linked.expect("copy tallyprof");
            for folder in [scratch.path(), commands.path()] {
                std::os::unix::fs::chown(folder, Some(NOBODY), Some(NOBODY)).expect("give the folder away");
            }
            scratch.commands = Some(commands);
        }
        scratch
    }

    /// One for this user and, if that is root, one for an ordinary user.
    pub fn for_each_user() -> Vec<Self> {
        std::iter::once(Self::new()).chain(is_root().then(Self::for_ordinary_user)).collect()
    }

    /// The `tallyprof` command that this folder's user can run.
    pub fn tallyprof_path(&self) -> PathBuf {
        self.commands.as_ref().map_or_else(tallyprof_path, |folder| folder.path().join("tallyprof"))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path.join(name)
    }

    /// Writes a file, and any folders above it.
    #[track_caller]
    pub fn write(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.join(name);
        std::fs::create_dir_all(path.parent().expect("a path inside the folder"))
            .and_then(|()| std::fs::write(&path, contents))
            .unwrap_or_else(|error| panic!("cannot write {path:?}: {error}"));
        path
    }

    #[track_caller]
    pub fn read(&self, name: impl AsRef<Path>) -> Vec<u8> {
        let path = self.join(name);
        std::fs::read(&path).unwrap_or_else(|error| panic!("cannot read {path:?}: {error}"))
    }

    /// A command that runs in this folder, in the C locale and without colour.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.path).env("LC_ALL", "C");
        // Cargo sets the library path for its own sake.
        for name in ["CLICOLOR_FORCE", "COLUMNS", "DEBUGINFOD_URLS", "LD_LIBRARY_PATH", "RUST_BACKTRACE"] {
            command.env_remove(name);
        }
        if self.commands.is_some() {
            command.uid(NOBODY).gid(NOBODY).env("HOME", &self.path).env("PATH", "/usr/local/bin:/usr/bin:/bin");
        }
        command
    }

    #[track_caller]
    pub fn run(&self, program: impl AsRef<OsStr>, args: &[&str]) -> Outcome {
        run(self.command(program).args(args))
    }

    #[track_caller]
    pub fn tallyprof(&self, args: &[&str]) -> Outcome {
        self.run(self.tallyprof_path(), args)
    }

    /// `tallyprof record OPTIONS -- PROGRAM ARGS`, not yet started.
    pub fn record_command(&self, options: &[&str], program: impl AsRef<OsStr>, args: &[&str]) -> Command {
        let mut command = self.command(self.tallyprof_path());
        command.arg("record").args(options).arg("--").arg(program).args(args);
        command
    }

    /// Records a program, by default into `tally.prof` in this folder.
    #[track_caller]
    pub fn record(&self, options: &[&str], program: impl AsRef<OsStr>, args: &[&str]) -> Outcome {
        run(&mut self.record_command(options, program, args))
    }

    /// Compiles `source` into this folder, under its name without the extension. Adds no flags, not even `-g`.
    #[track_caller]
    pub fn compile(&self, compiler: &str, source: impl AsRef<Path>, flags: &[&str]) -> PathBuf {
        let source = source.as_ref();
        self.compile_to(compiler, source, flags, source.file_stem().expect("a source file"))
    }

    /// Writes `text` to the file `name` and compiles it.
    #[track_caller]
    pub fn compile_text(&self, compiler: &str, name: &str, text: &str, flags: &[&str]) -> PathBuf {
        self.compile(compiler, self.write(name, text), flags)
    }

    /// The flags follow the source, so they can name libraries and more sources.
    #[track_caller]
    pub fn compile_to(
        &self,
        compiler: &str,
        source: impl AsRef<Path>,
        flags: &[&str],
        output: impl AsRef<Path>,
    ) -> PathBuf {
        let output = self.join(output);
        let output_flag = if compiler == "ldc2" { "-of" } else { "-o" };
        run(self.command(compiler).arg(source.as_ref()).args(flags).arg(output_flag).arg(&output)).success();
        output
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if std::thread::panicking() && std::env::var_os("TALLYPROF_KEEP").is_some() {
            self.folder.disable_cleanup(true);
            eprintln!("kept {}", self.path.display());
        }
    }
}
