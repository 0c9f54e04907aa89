//! Redis and PostgreSQL under load, each on a socket in the test's folder.

use super::{assert_untouched, attach, detach};
use crate::calls;
use tallyprof_profile::Profile;
use tallyprof_testkit::{Running, Scratch, eventually};

fn assert_whole(profile: &Profile) {
    assert!(profile.gaps.is_empty(), "{:?}", profile.notes);
}

#[test]
fn redis_counts_the_requests_of_the_span() {
    let dir = Scratch::new();
    let options = ["--port", "0", "--unixsocket", "socket", "--save", ""];
    let mut server = Running::start(dir.command("redis-server").args(options));
    server.wait_for_stdout("eady to accept connections");
    let send =
        |options: &[&str]| Running::start(dir.command("redis-benchmark").args(["-s", "socket", "-q"]).args(options));
    let mut load = send(&["-l", "-c", "4", "-t", "set,get"]);
    send(&["-n", "100", "-c", "2", "-t", "incr"]).wait().success();

    let recorder = attach(&dir, server.pid(), &["--count", "lines"]);
    send(&["-n", "2000", "-c", "8", "-t", "incr"]).wait().success();
    let profile = detach(&dir, recorder);
    assert_whole(&profile);
    assert_eq!(calls(&profile, "incrCommand"), 2000);
    assert_untouched(server.pid());

    let ask = |words: &[&str]| dir.run("redis-cli", &[&["-s", "socket"], words].concat()).success().stdout;
    assert_eq!(ask(&["get", "counter:__rand_int__"]), "2100\n");
    assert!(ask(&["info", "stats"]).contains("total_error_replies:0"));
    assert!(!load.ends_within(std::time::Duration::ZERO), "{}", load.stderr());
}

#[test]
fn postgresql_counts_the_requests_of_the_span() {
    let dir = Scratch::for_ordinary_user();
    let mut versions = std::fs::read_dir("/usr/lib/postgresql").expect("scripts/test installs PostgreSQL").flatten();
    let programs = versions.find(|it| it.path().join("bin/postgres").exists()).unwrap().path().join("bin");
    let command = |name: &str| {
        let mut command = dir.command(programs.join(name));
        command.env("PGHOST", dir.path()).env("PGDATABASE", "postgres").env("PGUSER", "test");
        command
    };
    tallyprof_testkit::run(command("initdb").args(["--no-sync", "-U", "test", "data"])).success();
    let mut server = Running::start(command("postgres").args(["-D", "data", "-h", "", "-k"]).arg(dir.path()));
    server.wait_for_stderr("ready to accept connections");
    dir.write("load.sql", "select count(*) from pg_class;\n");
    dir.write("counted.sql", "select clock_timestamp();\n");
    // With -C each request has a process of its own, so the server forks all the time.
    let mut load = Running::start(command("pgbench").args(["-n", "-C", "-R", "50", "-T", "1000", "-f", "load.sql"]));

    let recorder = attach(&dir, server.pid(), &["--count", "calls"]);
    let sent = tallyprof_testkit::run(command("pgbench").args(["-n", "-c", "3", "-t", "200", "-f", "counted.sql"]));
    assert!(sent.success().stdout.contains("600/600"));
    let profile = detach(&dir, recorder);
    assert_whole(&profile);
    assert_eq!(calls(&profile, "clock_timestamp"), 600);
    assert_untouched(server.pid());

    assert!(!load.ends_within(std::time::Duration::ZERO), "{}", load.stderr());
    drop(load);
    server.signal(libc::SIGINT);
    eventually("PostgreSQL has shut down", || server.stderr().contains("database system is shut down"));
    assert!(!server.stderr().contains("terminated by signal"), "{}", server.stderr());
}
