//! What attaching with counts does to a loaded Redis: its longest pause, and its throughput before, during and after.

use crate::Bench;
use crate::measure::Figure;
use crate::table::{print_table, verdict};
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};
use tallyprof_testkit::{Running, Scratch, tallyprof_path};

/// In milliseconds.
const LONGEST_PAUSE: f64 = 50.0;
const PHASE: Duration = Duration::from_secs(1);
/// Enough that the server's work outweighs the waking of two processes.
const PIPELINED: usize = 64;

/// The requests a second, and the longest wait for an answer in milliseconds, until `is_over`.
fn load(server: &mut UnixStream, mut is_over: impl FnMut(Duration) -> bool) -> [f64; 2] {
    let (requests, expected) = (b"set key value\r\n".repeat(PIPELINED), b"+OK\r\n".repeat(PIPELINED));
    let (start, mut answers, mut count, mut longest) = (Instant::now(), expected.clone(), 0, Duration::ZERO);
    while !is_over(start.elapsed()) {
        let asked = Instant::now();
        server.write_all(&requests).and_then(|()| server.read_exact(&mut answers)).expect("Redis answers");
        assert_eq!(answers, expected);
        (count, longest) = (count + PIPELINED, longest.max(asked.elapsed()));
    }
    [count as f64 / start.elapsed().as_secs_f64(), longest.as_secs_f64() * 1e3]
}

pub fn run(bench: &Bench) {
    let folder = Scratch::new();
    let settings = ["--port", "0", "--unixsocket", "socket", "--save", ""];
    let mut redis = Running::start(folder.command("redis-server").args(settings));
    redis.wait_for_stdout("eady to accept connections");
    let (server, pid) = (&mut UnixStream::connect(folder.join("socket")).expect("connect"), redis.pid().to_string());
    let mut round = |options: &[&str]| {
        let [before, usual_wait] = load(server, |time| time > PHASE);
        let mut recorder = Running::start(folder.command(tallyprof_path()).args(["record", "-p", &pid]).args(options));
        let asked = Instant::now();
        let [_, attaching] = load(server, |_| !recorder.stderr().is_empty());
        let preparation = asked.elapsed().as_secs_f64();
        let [during, measuring] = load(server, |time| time > PHASE);
        recorder.signal(libc::SIGINT);
        let [_, leaving] = load(server, |_| recorder.ends_within(Duration::ZERO));
        recorder.wait().success();
        let [after, _] = load(server, |time| time > PHASE);
        [preparation, usual_wait, attaching, measuring, leaving, during / before, after / before]
    };
    let mut row = |options: &[&str]| {
        let rounds: Vec<[f64; 7]> = (0..bench.repeats).map(|_| round(options)).collect();
        let column = |index: usize| Figure::of(rounds.iter().map(|round| round[index]).collect());
        let longest = rounds.iter().flat_map(|round| &round[2..5]).copied().fold(0.0, f64::max);
        let pauses = (1..5).map(|index| format!("{:.0}", column(index)));
        let first = [format!("`{}`", options.join(" ")), column(0).to_string()];
        let last = [verdict(longest, LONGEST_PAUSE), column(5).to_string(), column(6).to_string()];
        first.into_iter().chain(pauses).chain(last).collect()
    };
    let header = [
        "options",
        "preparing, s",
        "pause before, ms",
        "attaching",
        "measuring",
        "leaving",
        "longest of all",
        "throughput during",
        "after",
    ];
    let rows = [&["--count", "lines"][..], &["--probe", "setCommand"], &["--heap"]].map(&mut row);
    print_table(
        "Attaching to a loaded Redis: the longest wait for an answer, and throughput against before",
        &header,
        &rows,
    );
}
