//! `tallyprof record` as a command: its options, its output file, and its life among signals, terminals and limits.
//! What it counts in which program is the subject of `cases/`.

mod attached;
mod bad_input;
mod loaders;
mod output;
mod part_of_a_run;
mod restricted;
mod signals;
mod terminal;
mod twice;

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use tallyprof_profile::Profile;
use tallyprof_testkit::{Outcome, Running, Scratch};

/// A folder that holds `server.c`, built.
struct Fixture {
    folder: Scratch,
    server: PathBuf,
}

impl Fixture {
    fn new() -> Self {
        let folder = Scratch::new();
        let server = build(&folder, "server.c", &[]);
        Self { folder, server }
    }

    /// Records the server, which obeys `requests` and exits.
    fn record(&self, options: &[&str], requests: &[&str]) -> Outcome {
        self.folder.record(options, &self.server, requests)
    }

    /// Records the server, which waits for requests.
    fn start(&self, options: &[&str]) -> Server {
        Server::start(&mut self.folder.record_command(options, &self.server, &["serve"]))
    }

    fn profile(&self, file: &str) -> Profile {
        Profile::load(&self.folder.join(file)).unwrap_or_else(|error| panic!("{error}"))
    }

    fn calls(&self, function: &str) -> u64 {
        calls(&self.profile("tally.prof"), function)
    }
}

fn build(folder: &Scratch, name: &str, flags: &[&str]) -> PathBuf {
    let programs = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/record/programs");
    folder.compile("gcc", format!("{programs}/{name}"), &[&["-g", "-O2", "-D_GNU_SOURCE", "-pthread"], flags].concat())
}

fn calls(profile: &Profile, function: &str) -> u64 {
    let rows = profile.rows(|counts| &counts.functions);
    rows.filter(|row| profile[row.function].name == function).map(|row| row.calls).sum()
}

fn samples_in(profile: &Profile, function: &str) -> u64 {
    let holds = |stack| profile.frames_of(stack).any(|frame| profile[frame.function].name == function);
    profile.samples().iter().filter(|sample| holds(sample.stack)).map(|sample| sample.count).sum()
}

/// The letter that `ps` shows; `None` for a process that has ended.
fn state_of(pid: i32) -> Option<char> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.chars().next().filter(|state| !"ZX".contains(*state))
}

/// `server serve`, under whatever command started it.
struct Server {
    command: Running,
    pid: i32,
    requests: usize,
}

impl Server {
    fn start(command: &mut Command) -> Self {
        let mut command = Running::start_with_stdin(command, Stdio::piped());
        command.wait_for_stdout("ready\n");
        let pid = command.stdout().split(' ').next().and_then(|word| word.parse().ok()).expect("the server's id");
        Self { command, pid, requests: 0 }
    }

    fn send(&mut self, request: &str) {
        writeln!(self.command.stdin.as_mut().expect("a pipe"), "{request}").expect("the server is there");
        self.requests += 1;
    }

    /// Returns when the request is done.
    fn ask(&mut self, request: &str) {
        self.send(request);
        self.command.wait_for_stdout(&format!("done {}\n", self.requests));
    }

    /// Signals the server alone.
    fn signal(&self, signal: i32) {
        // SAFETY: takes no pointers. The server lives until it is signalled or its input ends, so the id is its own.
        assert_eq!(unsafe { libc::kill(self.pid, signal) }, 0);
    }

    /// Ends its input.
    fn finish(self) -> Outcome {
        self.command.wait()
    }

    /// Waits with its input open.
    fn wait(mut self) -> Outcome {
        let _input = self.command.stdin.take();
        self.command.wait()
    }
}
