//! Names and stacks from places other than a binary's own tables.

use crate::{calls, record, shell, warns};
use std::net::{TcpListener, TcpStream};
use tallyprof_profile::Profile;
use tallyprof_testkit::{Running, Scratch, eventually, named, run};

const SOURCE: &str = "#include <time.h>
__attribute__((noipa)) static void hot(volatile char *bytes) { for (int i = 0; i < 1000000; i++) bytes[0]++; }
__attribute__((noipa, noreturn)) static void serve(void) {
    for (char bytes[300];; hot(bytes)) if (clock() > 60000) __builtin_exit(0);
}
__attribute__((noipa)) static void middle(void) { char bytes[2000]; hot(bytes); serve(); }
int main(void) { middle(); }
";

fn has_source(profile: &Profile, name: &str) -> bool {
    profile.functions.iter().any(|function| function.name == name && function.source.is_some())
}

#[test]
fn debug_frame_unwinds_code_without_eh_frame() {
    let scratch = Scratch::new();
    let program =
        scratch.compile_text("gcc", "app.c", SOURCE, &["-g", "-gz", "-O2", "-fno-asynchronous-unwind-tables"]);
    record(&scratch, &["--count", "none"], &program);
    let stacks = scratch.tallyprof(&["export", "--format", "folded"]).success().stdout;
    assert!(stacks.contains(";main;middle;serve;hot "), "{stacks}");
    assert!(stacks.lines().filter(|line| line.contains("hot")).all(|line| line.contains(";main;middle;")), "{stacks}");
}

#[test]
fn gnu_debugdata_names_local_functions() {
    let scratch = Scratch::new();
    let program = scratch.compile_text("gcc", "app.c", SOURCE, &["-O2"]);
    shell(
        &scratch,
        "objcopy --only-keep-debug app mini; xz mini; strip app; objcopy --add-section .gnu_debugdata=mini.xz app",
    );
    assert_eq!(calls(&record(&scratch, &[], &program), "middle"), [("middle".into(), 1)]);
}

#[test]
fn a_dot_can_be_mapped() {
    let scratch = Scratch::new();
    scratch.write("src/app.c", SOURCE);
    shell(&scratch, "cd src; gcc -g -ffile-prefix-map=$PWD=. -o ../app app.c");
    record(&scratch, &[], &scratch.join("app"));
    for map in ["--path-map=.=src", "--path-map=./=src/"] {
        assert!(
            scratch.tallyprof(&["annotate", "--source", "app.c", map]).success().stdout.contains("char bytes[2000]")
        );
    }
}

#[test]
fn a_jit_in_a_container_is_named_by_its_own_map() {
    let scratch = Scratch::new();
    scratch.compile_text("gcc", "jit.c", include_str!("programs/jit.c"), &[]);
    let mut command = scratch.command("unshare");
    command.args(["--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]).arg(scratch.tallyprof_path());
    command.args(["record", "--", "unshare", "--pid", "--fork", "--mount", "sh", "-ec"]);
    run(command.arg("mount -t tmpfs none /tmp; ./jit named; umount -c /tmp")).success();
    let report = scratch.tallyprof(&["report", "--json"]).json();
    assert!(named(&report["functions"], "JS:*spin app.js:1")["self_seconds"].as_f64() > Some(0.0));
}

/// Leaves a stripped `app`, whose debug file is in `served`.
fn stripped_app() -> Scratch {
    let scratch = Scratch::new();
    scratch.compile_text("gcc", "app.c", SOURCE, &["-g", "-O2"]);
    shell(&scratch, "mkdir served; objcopy --only-keep-debug app served/app.debug; strip app");
    scratch
}

/// Gives the profile, and what the recorder said.
fn record_with_server(scratch: &Scratch, port: u16, seconds: &str) -> (Profile, String) {
    let mut command = scratch.record_command(&[], "./app", &[]);
    command.env("DEBUGINFOD_URLS", format!("http://127.0.0.1:{port}")).env("no_proxy", "127.0.0.1");
    let outcome = run(command.env("DEBUGINFOD_CACHE_PATH", scratch.join("cache")).env("DEBUGINFOD_MAXTIME", seconds));
    let said = outcome.success().stderr;
    (Profile::load(&scratch.join("tally.prof")).unwrap(), said)
}

#[test]
fn debug_info_is_fetched_from_debuginfod() {
    let scratch = stripped_app();
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut server = scratch.command("debuginfod");
    server
        .args(["-F", "-c", "1", "-d", "index.sqlite", "-p", &port.to_string(), "served"])
        .env_remove("DEBUGINFOD_URLS");
    let _server = Running::start(&mut server);
    eventually("the server has indexed the file", || {
        let metrics = || {
            use std::io::{Read, Write};
            let (mut stream, mut answer) = (TcpStream::connect(("127.0.0.1", port))?, String::new());
            stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
            stream.read_to_string(&mut answer).map(|_| answer)
        };
        metrics().is_ok_and(|answer| answer.contains("found_debuginfo_total{source=\"files\"} 1"))
    });
    let (profile, _) = record_with_server(&scratch, port, "60");
    assert_eq!(calls(&profile, "middle"), [("middle".into(), 1)]);
    assert!(has_source(&profile, "hot") && !warns(&profile, "not fetched"));
}

#[test]
fn a_silent_server_costs_only_the_time_limit() {
    let scratch = stripped_app();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let (profile, said) = record_with_server(&scratch, silent.local_addr().unwrap().port(), "1");
    assert!(warns(&profile, "it took over 1 s") && said.contains("downloading debug info for app"), "{said}");
    assert!(profile.samples().iter().map(|sample| sample.count).sum::<u64>() > 0);
}
