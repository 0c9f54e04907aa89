//! The profile's file, whole and damaged.

use crate::made::{self, saved};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use tallyprof_profile::*;
use tallyprof_testkit::{Scratch, tallyprof_path};

/// Wraps MessagePack as version 1 did.
pub fn version_1_of(body: &[u8]) -> Vec<u8> {
    [b"\x89TALLY\r\n\x01\0\0\0".as_slice(), &zstd::encode_all(body, 1).unwrap()].concat()
}

/// The name and the zstd frame of each section, found as docs/file-format.md says.
pub fn frames_in(file: &[u8]) -> Vec<(String, Vec<u8>)> {
    let size = u32::from_le_bytes(file[12..16].try_into().unwrap()) as usize;
    let (directory, mut rest) = file[20..].split_at(size);
    let (sizes, _padding): (Vec<(String, usize)>, u64) = rmp_serde::from_slice(directory).unwrap();
    sizes.into_iter().map(|(name, size)| (name, rest.split_off(..size).unwrap().into())).collect()
}

pub fn file_of(frames: &[(String, Vec<u8>)]) -> Vec<u8> {
    let sizes: Vec<_> = frames.iter().map(|(name, frame)| (name, frame.len())).collect();
    let directory = rmp_serde::to_vec(&(sizes, 0)).unwrap();
    // The low half of a source's checksum is its CRC-32.
    let numbers = [2, directory.len() as u32, checksum(&directory) as u32].map(u32::to_le_bytes).concat();
    [MAGIC.to_vec(), numbers, directory]
        .into_iter()
        .chain(frames.iter().map(|(_, frame)| frame.clone()))
        .flatten()
        .collect()
}

/// With the last bit of one section flipped.
pub fn damaged_in(file: &[u8], section: &str) -> Vec<u8> {
    let mut frames = frames_in(file);
    *frames.iter_mut().find(|(name, _)| name == section).unwrap().1.last_mut().unwrap() ^= 1;
    file_of(&frames)
}

#[test]
fn a_saved_profile_loads_the_same() {
    tallyprof_testkit::fuzz(20, |rng| {
        let profile = crate::arbitrary::arbitrary(rng);
        assert_eq!(Profile::from_bytes(&profile.to_bytes().unwrap()).as_ref(), Ok(&profile));
        assert_eq!(Profile::from_bytes(&file_of(&frames_in(&profile.to_bytes().unwrap()))), Ok(profile));
    });
}

#[test]
fn common_values_that_are_out_of_order_make_no_longer_bar() {
    let common = vec![(ProbeValue::Integer(1), 30), (ProbeValue::Integer(2), 1 << 50)];
    let expressions = vec![ValueSummary { common, ..ValueSummary::default() }];
    let probes = vec![Probe { hits: 1 << 51, matches: 1 << 51, expressions, ..Probe::default() }];
    let text = made::saved(&Profile { probes, ..made::profile("main 1") }).tallyprof(&["probes"]).success().stdout;
    assert_eq!(text.matches('█').count(), 2 * 24);
}

#[test]
fn each_kind_of_bad_file_gets_its_own_message() {
    let dir = Scratch::new();
    let good = made::profile("main;work 10").to_bytes().unwrap();
    let mut newer = good.clone();
    newer[8] = 7;
    let flipped = damaged_in(&good, "functions");
    let mut dangling = made::profile("main 1");
    dangling.functions[0].module = Some(ModuleId(9));
    let cases: [(&[u8], &str); 7] = [
        (b"", "is empty"),
        (&good[..good.len() / 2], "cut short"),
        (&newer, "format version 7"),
        (&flipped, "damaged"),
        (&dangling.to_bytes().unwrap(), "does not exist"),
        (b"Dear reader,\nthis is a letter.\n", "not a profile"),
        (b"\x7fELF\x02\x01\x01\0\0\0", "is a program"),
    ];
    for (bytes, words) in cases {
        dir.write("bad.prof", bytes);
        assert_eq!(
            dir.tallyprof(&["report", "bad.prof"]).fails_with(2, &["bad.prof", words]).stderr.lines().count(),
            1
        );
    }
    dir.tallyprof(&["report"]).fails_with(2, &["tally.prof does not exist", "tallyprof record"]);
    dir.tallyprof(&["report", "/dev/zero"]).fails_with(2, &["not a profile"]);
    dir.tallyprof(&["report", "--no-such-flag"]).fails_with(2, &["--no-such-flag"]);
    for end in 1..good.len() {
        assert_eq!(Profile::from_bytes(&good[..end]), Err(FormatError::CutShort), "{end} bytes");
    }
}

#[test]
fn a_small_file_cannot_ask_for_much_memory() {
    let mut bomb = zstd::Encoder::new(b"\x89TALLY\r\n\x01\0\0\0".to_vec(), 1).unwrap();
    (0..64).for_each(|_| bomb.write_all(&[0; 1 << 20]).unwrap());
    assert_eq!(Profile::from_bytes(&bomb.finish().unwrap()), Err(FormatError::TooLarge(4 << 20)));

    let four_billion_runs = b"\x9c\xdd\xff\xff\xff\xff";
    let deeply_nested = [b"\x81\xa1x".as_slice(), &[0x91; 100_000]].concat();
    for body in [four_billion_runs.as_slice(), &deeply_nested] {
        assert!(matches!(Profile::from_bytes(&version_1_of(body)), Err(FormatError::Damaged(_))));
    }
}

#[test]
fn a_profile_that_compresses_very_well_still_loads() {
    let profile = Profile { notes: vec![Note::SkippedInput { cause: "x".repeat(20 << 20) }], ..Profile::default() };
    assert!(Profile::from_bytes(&profile.to_bytes().unwrap()) == Ok(profile));
}

#[test]
fn impossible_profiles_are_refused() {
    let faults: [fn(&mut Profile); 5] = [
        |profile| profile.stacks[0].caller = Some(StackId(1)),
        |profile| profile.metrics[0].samples[0].weight = f64::NAN,
        |profile| profile.counts.add(ProcessId(0), Counts::default()),
        |profile| made::count(profile, "main", u64::MAX, 0),
        |profile| {
            let chain = (1..100_000).map(|caller| Stack { caller: Some(StackId(caller)), frame: FrameId(0) });
            profile.stacks.extend(chain);
            profile.metrics[0].samples = vec![Sample { stack: StackId(100_000), ..Sample::default() }; 50_000];
        },
    ];
    for fault in faults {
        let mut profile = made::profile("main;work 10");
        assert_eq!(profile.validate(), Ok(()));
        fault(&mut profile);
        assert!(profile.validate().is_err());
    }
}

#[test]
fn a_failed_write_leaves_the_old_file_and_nothing_else() {
    let dir = Scratch::new();
    let path = dir.write("out", "old");
    let result = write_atomically(&path, |out| out.write_all(&[0; 1 << 17]).and(Err(std::io::Error::other("full"))));
    assert!(result.is_err());
    assert_eq!((dir.read("out"), std::fs::read_dir(dir.path()).unwrap().count()), (b"old".to_vec(), 1));
}

#[test]
fn a_new_file_has_ordinary_permissions_and_a_link_is_followed() {
    let dir = saved(&made::profile("main 1"));
    let mode = |name| dir.join(name).metadata().unwrap().permissions().mode();
    dir.write("ordinary", "");
    assert_eq!(mode("tally.prof"), mode("ordinary"));
    std::os::unix::fs::symlink("ordinary", dir.join("link")).unwrap();
    dir.tallyprof(&["merge", "-o", "link"]).success();
    assert!(dir.join("link").is_symlink() && dir.read("ordinary").starts_with(MAGIC));
    dir.tallyprof(&["merge", "-o", "nowhere/x"]).fails_with(2, &["nowhere/x", "folder does not exist"]);
}

#[test]
fn output_into_head_ends_quietly() {
    let dir = Scratch::new();
    dir.write("tally.prof", (0..8000).map(|n| format!("main;function_number_{n} 1\n")).collect::<String>());
    for command in ["report --all", "report --json", "export --format folded", "export --format firefox"] {
        let script = format!("set -o pipefail; \"$0\" {command} | head -c 10");
        let outcome = dir.run("bash", &["-c", &script, tallyprof_path().to_str().unwrap()]).success();
        // Folded stacks have no times, which the Firefox export says.
        let complaint = outcome.stderr.lines().find(|line| !line.contains("laid end to end"));
        assert_eq!((outcome.stdout.len(), complaint), (10, None));
    }
}
