//! The user's typical job, run in the same way each time.

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use std::ffi::OsString;
use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Instant;
use tallyprof::output;

/// As the first argument, makes this program `tallyprof` itself.
pub const AS_TALLYPROF: &str = "--as-tallyprof";

pub struct Job<'a> {
    plain: &'a Path,
    arguments: &'a [OsString],
    /// Our standard input, if it can be read again, and where to start in it.
    input: Option<(File, u64)>,
}

pub struct Run {
    pub wall_seconds: f64,
    pub cpu_seconds: f64,
    pub status: ExitStatus,
    /// A hash of its standard output.
    pub output: u64,
}

impl<'a> Job<'a> {
    pub fn new(plain: &'a Path, arguments: &'a [OsString]) -> Result<Self> {
        let mut stdin = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let kind = stdin.metadata()?.file_type();
        if kind.is_fifo() {
            output::warn("a pipe can be read only once, so the job gets no input; give it a file with `<`");
        }
        let start = kind.is_file().then(|| stdin.stream_position()).transpose()?;
        Ok(Self { plain, arguments, input: start.map(|start| (stdin, start)) })
    }

    pub fn record(&self, profile: &Path) -> Result<()> {
        let mut command = Command::new(std::env::current_exe().context("cannot find this program's own path")?);
        command.args([AS_TALLYPROF, "record", "--quiet", "--output"]).arg(profile).arg("--").arg(self.plain);
        let status = command.args(self.arguments).stdin(self.input()?).stdout(Stdio::null()).status();
        let status = status.context("cannot start the recording")?;
        ensure!(status.success(), "the job failed ({status}); after `--`, give the arguments of one that succeeds");
        Ok(())
    }

    pub fn time(&self, program: &Path) -> Result<Run> {
        // A pipe would add our own reading to its time.
        let mut printed = tempfile::tempfile().context("cannot make a temporary file")?;
        let mut command = Command::new(program);
        command.arg0(self.plain).args(self.arguments);
        command.stdin(self.input()?).stdout(printed.try_clone()?).stderr(Stdio::null());
        let (cpu_before, start) = (cpu_seconds_of_children()?, Instant::now());
        let status = command.status().with_context(|| format!("cannot run {}", program.display()))?;
        let (wall_seconds, cpu_seconds) = (start.elapsed().as_secs_f64(), cpu_seconds_of_children()? - cpu_before);
        Ok(Run { wall_seconds, cpu_seconds, status, output: hash(&mut printed)? })
    }

    fn input(&self) -> io::Result<Stdio> {
        let Some((file, start)) = &self.input else { return Ok(Stdio::null()) };
        let mut file = file.try_clone()?;
        file.seek(SeekFrom::Start(*start))?;
        Ok(file.into())
    }
}

fn cpu_seconds_of_children() -> Result<f64> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    Ok((usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6)
}

fn hash(file: &mut File) -> io::Result<u64> {
    file.rewind()?;
    let (mut hasher, mut piece) = (DefaultHasher::new(), Vec::new());
    while file.take(1 << 20).read_to_end(&mut piece)? > 0 {
        hasher.write(&piece);
        piece.clear();
    }
    Ok(hasher.finish())
}
