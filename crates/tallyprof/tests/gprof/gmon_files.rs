//! gmon.out as an input to the reading commands, and as an export.

use crate::*;
use tallyprof_binary::Binary;
use tallyprof_formats::gmon::{CallArc, Histogram, TooLarge};
use tallyprof_gprof::{Options, list_gmon};
use tallyprof_testkit::{fuzz_bytes, named};

fn report(dir: &Scratch, files: &[&str]) -> Value {
    dir.tallyprof(&[&["report", "--json", "--exe", "a.out"], files].concat()).json()
}

#[test]
fn calls_are_exact_and_several_files_are_summed() {
    for flags in [&["-pg"][..], &["-pg", "-no-pie"]] {
        let dir = run_cycles("gcc", flags);
        add_samples(&dir);
        let report = report(&dir, &["gmon.out", "gmon.out"]);
        for (name, calls) in [("ping", 83), ("pong", 53), ("fact", 100), ("even", 17), ("helper_b", 1)] {
            assert_eq!(named(&report["functions"], name)["calls"], 2 * calls, "{name}");
        }
        assert!(named(&report["functions"], "main")["calls"].is_null());
        assert_eq!(arcs(&report)[&("pong".into(), "ping".into())], 2 * 42);
        let samples = 2 * read_gmon(&dir, "gmon.out").samples();
        assert_eq!(report["samples"], samples);
        assert_near(&report["seconds"], samples as f64 / 100.0);
        assert_eq!([&report["self_basis"], &report["total_basis"]], ["sampled", "estimated"]);
    }
}

#[test]
fn every_reading_command_works_or_says_what_is_lacking() {
    let dir = run_cycles("gcc", &["-pg"]);
    add_samples(&dir);
    let run =
        |command: &str| dir.tallyprof(&command.split(' ').chain(["--exe", "a.out", "gmon.out"]).collect::<Vec<_>>());
    for (command, expected) in [
        ("report", "est. total"),
        ("graph", "are estimates"),
        ("tree", "no call stacks, so these are estimated"),
        ("report --by line", "cycles.c:13"),
        ("report --by file", "other.c"),
        ("report --by module", "a.out"),
        ("report --by process", "a.out"),
        ("annotate --function ping", "sink++"),
        ("export --format callgrind", "calls=42"),
        ("export --format dot", "42 calls"),
        ("export --format trace-log", "\t   42\tping"),
        ("order", "helper_b"),
        ("diff gmon.out", ""),
        ("merge -o sum.prof", ""),
    ] {
        let outcome = run(command).success();
        assert!(outcome.stdout.contains(expected), "{outcome}");
    }
    assert_eq!(dir.tallyprof(&["report", "--json", "sum.prof"]).json(), report(&dir, &["gmon.out"]));
    assert!(run("tree").success().stdout.contains("estimated"));
    assert!(run("export --format svg").success().stdout.contains("<title>main ("));
    run("export --format perfetto").fails_with(2, &["no timeline"]);
    run("report --by thread").fails_with(2, &["does not tell threads apart"]);
    dir.tallyprof(&["report", "gmon.out"]).fails_with(2, &["gmon.out", "--exe"]);
}

const THREE_FUNCTIONS: &str = "
    volatile int sink;
    #define WORK sink++; sink++; sink++; sink++; sink++; sink++; sink++; sink++;
    void leaf(void) { WORK WORK }
    void middle(void) { WORK leaf(); WORK }
    void _start(void) { WORK middle(); leaf(); WORK }";

#[test]
fn every_width_and_byte_order() {
    let (little, big) = (false, true);
    for (target, pointer_bytes, big_endian) in [
        ("thumbv7m-none-eabi", 4, little),
        ("riscv32-none-elf", 4, little),
        ("aarch64-none-elf", 8, little),
        ("powerpc-none-elf", 4, big),
        ("aarch64_be-none-elf", 8, big),
    ] {
        let dir = Scratch::new();
        let flags = ["-target", target, "-g", "-c", "-mno-relax"];
        dir.compile_to("clang", dir.write("p.c", THREE_FUNCTIONS), &flags, "p.o");
        dir.run("ld.lld", &["p.o", "-o", "a.out"]).success();
        let at = addresses(&dir, "a.out");
        let [leaf, middle, start] = ["leaf", "middle", "_start"].map(|name| at[name] & !1);
        let mut bins = vec![0; (start - leaf) as usize / 2 + 32];
        (bins[8], bins[(middle - leaf) as usize / 2 + 8]) = (400, 50);
        let histograms = vec![Histogram::of_seconds(leaf..leaf + 2 * bins.len() as u64, 100, bins)];
        let arc = |from: u64, to: u64, count| CallArc { from: from + 32, to: to + 8, count };
        let arcs = vec![arc(start, middle, 1), arc(start, leaf, 1), arc(middle, leaf, 3)];
        let bytes =
            Gmon { histograms, arcs, blocks: Vec::new() }.to_bytes(Layout { pointer_bytes, big_endian }).unwrap();
        assert_eq!(bytes[4..8], if big_endian { [0, 0, 0, 1] } else { [1, 0, 0, 0] });
        dir.write("gmon.out", bytes);

        let report = report(&dir, &["gmon.out"]);
        assert_eq!(named(&report["functions"], "leaf")["calls"], 4, "{target}");
        assert_near(&named(&report["functions"], "middle")["self_seconds"], 0.5);
        assert_near(&named(&report["functions"], "middle")["total_seconds"], 3.5);
        assert_near(&named(&report["functions"], "_start")["total_seconds"], 4.5);
        let listing = dir.tallyprof(&["gprof", "-b", "-p"]).success().stdout;
        assert!(
            listing.contains(" 11.11      4.50     0.50        1     0.50     3.50  middle"),
            "{target}: {listing}"
        );
    }
}

/// `early` calls within the 16 bytes in which `before` ends, and `work.part.0` has a name that GNU gprof passes over.
const QUIRKS: &str = "
    .macro function name
    .type \\name, @function
\\name:
    .endm
    .globl _start
    function _start
    .fill 34, 1, 0x90
    .size _start, . - _start
    function early
    call work.part.0
1:  .fill 25, 1, 0x90
    .size early, . - early
    function work.part.0
    .fill 32, 1, 0x90
    .size work.part.0, . - work.part.0";

#[test]
fn our_own_commands_are_right_where_gnu_gprof_is_not() {
    let dir = Scratch::new();
    dir.compile_to("gcc", dir.write("q.s", QUIRKS), &["-nostdlib", "-static"], "a.out");
    let start = addresses(&dir, "a.out")["_start"];
    let mut bins = vec![0; 25];
    bins[20] = 100;
    let histograms = vec![Histogram::of_seconds(start..start + 96, 100, bins)];
    let arcs = vec![CallArc { from: start + 32, to: start + 64, count: 7 }];
    write_gmon(&dir, "gmon.out", &Gmon { histograms, arcs, blocks: Vec::new() });
    let listing = same_as_gnu(&dir, "");
    assert!(listing.contains("7/7           _start") && !listing.contains("work.part.0"), "{listing}");

    let report = report(&dir, &["gmon.out"]);
    assert_eq!(crate::arcs(&report), [(("early".into(), "work.part.0".into()), 7)].into());
    assert_near(&named(&report["functions"], "work.part.0")["self_seconds"], 1.0);
}

#[test]
fn counts_too_large_for_a_record_are_spread_over_several() {
    let dir = run_cycles("gcc", &["-pg"]);
    let (mut gmon, at) = (read_gmon(&dir, "gmon.out"), addresses(&dir, "a.out"));
    gmon.arcs = vec![CallArc { from: at["main"] + 33, to: at["ping"], count: 3 << 32 }];
    gmon.histograms[0].bins.fill(0);
    gmon.histograms[0].bins[at["ping"] as usize / 4 + 8] = 200_000;
    write_gmon(&dir, "big.out", &gmon);
    dir.tallyprof(&["export", "--format", "gmon", "-o", "gmon.out", "--exe", "a.out", "big.out"]).success();
    assert!(same_as_gnu(&dir, "-p").contains("100.00   2000.00  2000.00 12884901888"));

    gmon.arcs[0].count = u64::MAX / 2;
    assert_eq!(gmon.to_bytes(NATIVE), Err(TooLarge));
}

#[test]
fn damage_is_reported_with_its_offset() {
    let dir = run_cycles("gcc", &["-pg"]);
    let good = dir.read("gmon.out");
    let changed = |at: usize, bytes: &[u8]| [&good[..at], bytes, &good[at + bytes.len()..]].concat();
    for (bytes, message) in [
        (good[..100].to_vec(), "cut short: a histogram at offset 61"),
        (good[..good.len() - 1].to_vec(), "cut short: an arc"),
        (good[..10].to_vec(), "cut short: the header at offset 8"),
        (changed(37, &[0xff; 4]), "needs 8589934590 bytes"),
        (changed(20, &[9]), "damaged at offset 20"),
        (changed(21, &[0xff; 8]), "ends before it starts"),
        (changed(41, &[0; 4]), "sampling rate of 0"),
        (changed(4, &[2]), "version 2"),
        (read_gmon(&dir, "gmon.out").to_bytes(Layout::ALL[3]).unwrap(), "32-bit big-endian"),
    ] {
        dir.write("bad.out", bytes);
        dir.tallyprof(&["gprof", "a.out", "bad.out"]).fails_with(2, &["bad.out", message]);
        dir.tallyprof(&["report", "--exe", "a.out", "bad.out"]).fails_with(2, &["bad.out", message]);
    }
    dir.write("text", "not a profile of any kind, but long enough for a header");
    dir.tallyprof(&["gprof", "a.out", "text"]).fails_with(2, &["text", "not a gmon.out"]);
}

#[test]
fn fuzz_gmon_reader() {
    let dir = run_cycles("gcc", &["-pg"]);
    let binary = Binary::open(&dir.join("a.out")).unwrap();
    let mut small = read_gmon(&dir, "gmon.out");
    small.histograms[0].bins = vec![3; 40];
    small.blocks = small.arcs.iter().map(|arc| (arc.from, arc.count)).collect();
    let bsd: Vec<u8> =
        [0x1000u64, 0x1400, 40, 7, 9, 0x1300, 0x1200, 5].iter().flat_map(|word| word.to_le_bytes()).collect();
    let options = ["-z", "-lCpq"].map(|flags| Options::parse(vec![flags.into()]).unwrap());
    let mut accepted = 0;
    fuzz_bytes(400, &[small.to_bytes(NATIVE).unwrap(), bsd], |bytes| {
        if let Ok((gmon, _)) = gmon::parse(bytes, NATIVE, Dialect::Any) {
            accepted += 1;
            let _ = list_gmon(&gmon, &[], &binary, &options[accepted % 2], &mut drop);
        }
        if let Some(profile) =
            gmon::read(bytes, "fuzz".as_ref(), &binary).ok().filter(|profile| profile.validate().is_ok())
        {
            tallyprof_analysis::flat::Flat::new(&profile);
        }
    });
    assert!(accepted > 0 || std::env::var_os("TALLYPROF_FUZZ_SEED").is_some());
}
