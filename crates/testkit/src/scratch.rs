//! A temporary folder in which a test compiles and runs programs.

use crate::{Outcome, run, tallyprof_path};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

/// Removed when dropped, unless the test failed and `TALLYPROF_KEEP` is set.
pub struct Scratch {
    folder: TempDir,
    /// With links resolved, as profiles name it.
    path: PathBuf,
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
        Self { folder, path }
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
        for name in ["CLICOLOR_FORCE", "COLUMNS", "LD_LIBRARY_PATH", "RUST_BACKTRACE"] {
            command.env_remove(name);
        }
        command
    }

    #[track_caller]
    pub fn run(&self, program: impl AsRef<OsStr>, args: &[&str]) -> Outcome {
        run(self.command(program).args(args))
    }

    #[track_caller]
    pub fn tallyprof(&self, args: &[&str]) -> Outcome {
        self.run(tallyprof_path(), args)
    }

    /// `tallyprof record OPTIONS -- PROGRAM ARGS`, not yet started.
    pub fn record_command(&self, options: &[&str], program: impl AsRef<OsStr>, args: &[&str]) -> Command {
        let mut command = self.command(tallyprof_path());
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
