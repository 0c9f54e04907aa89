//! `--trace-accesses`, which also shows what each kind of instruction is taken to access.

use crate::{OWN_CODE, line_of, record, record_own_code, source};
use std::collections::HashMap;
use std::path::PathBuf;
use std::process::Stdio;
use tallyprof_testkit::{Running, Scratch, eventually, run};

#[derive(Clone)]
pub struct Access {
    pub address: u64,
    pub size: u64,
    kind: String,
    function: String,
    line: String,
}

pub fn read(dir: &Scratch, name: &str) -> Vec<Access> {
    let table = String::from_utf8(dir.read(format!("{name}.ids"))).unwrap();
    let row = |line: &str| {
        let [id, kind, size, _, _, function, _, line] = line.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let (kind, function, line) = (kind.into(), function.into(), line.into());
        (id.parse().unwrap(), Access { address: 0, size: size.parse().unwrap(), kind, function, line })
    };
    let by_id: HashMap<u32, Access> = table.lines().skip(1).map(row).collect();
    let bytes = dir.read(name);
    assert_eq!(bytes.len() % 12, 0);
    let access = |record: &[u8]| Access {
        address: u64::from_le_bytes(record[..8].try_into().unwrap()),
        ..by_id[&u32::from_le_bytes(record[8..].try_into().unwrap())].clone()
    };
    bytes.chunks(12).map(access).collect()
}

fn shapes(dir: &Scratch) -> PathBuf {
    dir.compile("gcc", source("shapes.c"), &["-g", "-O2"])
}

#[test]
fn every_kind_of_instruction_is_traced_at_its_address() {
    let dir = Scratch::new();
    let printed = record_own_code(&dir, &["--trace-accesses", "trace"], &shapes(&dir), &[]);
    let numbers: Vec<u64> = printed.split_whitespace().map(|word| word.parse().unwrap()).collect();
    let [buffer, avx2, avx512] = numbers[..] else { panic!("{printed}") };
    let mut accesses = read(&dir, "trace");
    accesses.retain(|access| (buffer..buffer + 16_384).contains(&access.address));
    let of = |function: &str| {
        let own = accesses.iter().filter(|access| access.function.contains(function));
        own.map(|access| format!("{} {}", access.kind, access.address - buffer)).collect::<Vec<_>>().join(", ")
    };
    assert_eq!(of("plain"), "read 8, write 16, modify 24, read 32, write 72");
    assert_eq!(accesses[0].line, line_of(&source("shapes.c"), "// plain").to_string());
    assert_eq!(of("strings"), "read 800, read 832, read 896, write 1600, write 1664, write 2432, write 2400");
    assert_eq!(of("gather"), if avx2 == 1 { "read 4000, read 3920, read 4240" } else { "" });
    assert_eq!(of("scatter"), if avx512 == 1 { "write 4808, write 5360" } else { "" });
    dir.tallyprof(&["locality"]).fails_with(2, &["record --locality"]);
}

#[test]
fn it_can_be_limited_to_modules_files_and_functions() {
    let dir = Scratch::new();
    let program = shapes(&dir);
    let functions = |choice: &str| {
        record(&dir, &["--trace-accesses", "trace", "--accesses-in", choice], &program, &[]);
        let mut names: Vec<_> = read(&dir, "trace").into_iter().map(|access| access.function).collect();
        names.sort();
        names.dedup();
        names
    };
    assert_eq!(functions("str?ngs"), ["strings"]);
    let in_file = functions("programs/shapes.c");
    assert!(in_file.contains(&"plain".into()) && !in_file.contains(&"_start".into()), "{in_file:?}");
    let in_library = functions("libc");
    assert!(in_library.iter().any(|name| name.contains("fflush")) && !in_library.contains(&"plain".into()));
    let outcome = dir.record(&["--locality", "--accesses-in", "nowhere"], &program, &[]).success();
    assert!(outcome.stderr.contains("'nowhere' matched nothing"), "{}", outcome.stderr);
}

#[test]
fn a_flushed_trace_is_current_and_ends_with_the_access_that_crashed() {
    let dir = Scratch::new();
    let (program, options) = (shapes(&dir), [&OWN_CODE[..], &["--trace-accesses", "trace", "--flush-trace"]].concat());
    dir.record(&options, &program, &["crash"]).exits_with(128 + 11);
    assert_eq!(read(&dir, "trace").last().unwrap().address, 8);

    std::fs::remove_file(dir.join("trace")).unwrap();
    let mut waiting = Running::start_with_stdin(&mut dir.record_command(&options, &program, &["wait"]), Stdio::piped());
    waiting.wait_for_stdout("\n");
    let last = waiting.stdout().split(' ').next().unwrap().parse::<u64>().unwrap() + 2400;
    eventually("the trace is written", || dir.read("trace").chunks(12).any(|it| it.starts_with(&last.to_le_bytes())));
    waiting.stdin = None;
    waiting.wait().success();
}

#[test]
fn a_full_disk_ends_only_the_trace() {
    let dir = Scratch::new();
    let program = shapes(&dir);
    let options = [&OWN_CODE[..], &["--locality", "--trace-accesses", "/dev/full"]].concat();
    let outcome = run(dir.record_command(&options, &program, &[]).env("COLUMNS", "500")).success();
    assert!(outcome.stderr.contains("ends early") && outcome.stderr.contains("No space"), "{}", outcome.stderr);
    assert!(crate::number(&crate::locality(&dir)["accesses"]) > 20.0);
    dir.record(&["--trace-accesses", "no/such/trace"], &program, &[]).fails_with(125, &["no/such/trace"]);
    dir.record(&["--trace-accesses", "tally.prof"], &program, &[]).fails_with(125, &["another file"]);
}
