//! Each section of a profile stands alone: damage, rubbish or size in one costs only that one.

use crate::arbitrary::{self, arbitrary};
use crate::files::{damaged_in, file_of, frames_in};
use crate::made;
use tallyprof_analysis::flat::Flat;
use tallyprof_profile::*;
use tallyprof_testkit::{Rng, Scratch, Value, fuzz, named};

fn counted_with_heap() -> Profile {
    let mut profile = made::profile("main;work 100");
    made::count(&mut profile, "work", 7, 70);
    profile.heaps = vec![Heap { allocators: vec!["malloc".into()], ..Heap::default() }];
    profile
}

#[test]
fn a_damaged_section_costs_only_itself() {
    let (whole, dir) = (counted_with_heap(), Scratch::new());
    let file = whole.to_bytes().unwrap();
    let mut without_heap = Profile::from_bytes(&damaged_in(&file, "heaps")).unwrap();
    assert!(matches!(&without_heap.notes[..], [Note::SectionDamaged { section, .. }] if section == "heaps"));
    without_heap.notes.clear();
    assert_eq!(without_heap, Profile { heaps: Vec::new(), ..whole });

    let work_without = |section: &str| {
        dir.write("tally.prof", damaged_in(&file, section));
        let report = dir.tallyprof(&["report", "--json"]).json();
        assert!(
            report["warnings"].to_string().contains(&format!("`{section}` of this profile is damaged")),
            "{report}"
        );
        let work = named(&report["functions"], "work");
        ["calls", "calls_at_least", "self_samples"].map(|field| work[field].as_u64())
    };
    assert_eq!(work_without("notes"), [Some(7), None, Some(100)]);
    assert_eq!(work_without("counts"), [None, None, Some(100)]);
    assert_eq!(work_without("gaps"), [None, Some(7), Some(100)]);
    assert_eq!(work_without("metrics"), [Some(7), None, None]);
    assert_eq!(work_without("frames"), [Some(7), None, None]);
}

#[test]
fn a_section_that_was_not_read_is_never_written_over() {
    let (profile, dir) = (counted_with_heap(), Scratch::new());
    let file = profile.to_bytes().unwrap();
    let newer = file_of(&[frames_in(&file), vec![("of_the_future".into(), b"not even zstd".into())]].concat());
    assert_eq!(Profile::from_bytes(&newer).as_ref(), Ok(&profile));
    for (bytes, words) in [(newer, "newer tallyprof"), (damaged_in(&file, "heaps"), "damaged")] {
        let path = dir.write("tally.prof", &bytes);
        assert!(append(&path, &profile).unwrap_err().to_string().contains(words));
        dir.record(&["--append"], "true", &[]).fails_with(125, &[words]);
        assert_eq!(dir.read("tally.prof"), bytes);
    }
}

#[test]
fn an_invalid_section_of_a_recording_costs_only_itself() {
    let whole = counted_with_heap();
    let mut profile = whole.clone();
    profile.heaps[0].stacks.push(HeapStack { short_lived: 1, ..HeapStack::default() });
    profile.keep_readable();
    assert!(matches!(&profile.notes[..], [Note::SectionInvalid { section, .. }] if section == "heaps"));
    assert_eq!(profile, Profile { heaps: Vec::new(), notes: profile.notes.clone(), ..whole.clone() });

    let mut profile = whole.clone();
    made::count(&mut profile, "main", u64::MAX, 0);
    profile.keep_readable();
    assert_eq!((&profile.heaps, &profile.metrics, profile.validate()), (&whole.heaps, &whole.metrics, Ok(())));
    assert!(Flat::new(&profile).functions.iter().all(|row| row.calls == Count::Unknown));
}

fn self_samples(profile: &Profile) -> Vec<(String, u64)> {
    let rows = Flat::new(profile).functions.into_iter().filter(|row| row.self_time.samples > 0);
    rows.map(|row| (profile[row.function].name.clone(), row.self_time.samples)).collect()
}

#[test]
fn stacks_past_the_limits_lose_their_middle() {
    let mut profile = made::profile("main;walk;leaf 30\nmain;walk 10");
    let (walk, leaf) = (profile.stacks[1].frame, profile.stacks[2].frame);
    for frame in std::iter::repeat_n(walk, MAX_STACK_DEPTH as usize).chain([leaf]) {
        let caller = StackId::from_index(profile.stacks.len() - 1);
        profile.stacks.push(Stack { caller: Some(caller), frame });
    }
    profile.metrics[0].samples[0].stack = StackId::from_index(profile.stacks.len() - 1);
    assert!(profile.validate().is_err());
    profile.keep_readable();
    assert_eq!((profile.validate(), &profile.notes[..]), (Ok(()), &[Note::Thinned(Thinning::DeepStacks)][..]));
    let names: Vec<_> = profile.frames_of(profile.samples()[0].stack).map(|it| &*profile[it.function].name).collect();
    assert_eq!((&names[..3], names.last()), (&["leaf", "[left out]", "walk"][..], Some(&"main")));
}

#[test]
fn a_profile_that_is_too_large_is_thinned_and_its_totals_stay() {
    let deep = (1..200).map(|depth| format!("main;{}leaf{} 5\n", "walk;".repeat(depth), depth % 3));
    let mut one = made::profile(&deep.collect::<String>());
    made::count(&mut one, "walk", 7, 70);
    let block = |address| BlockCount { address, size: 1, instructions: 1, count: address, ..BlockCount::default() };
    made::edit_counts(&mut one, |counts| counts.blocks = (0..200).map(block).collect());
    one.files.push(SourceFile { text: Some("x".repeat(50_000)), ..SourceFile::default() });
    let whole = Merger::sum(std::iter::repeat_n(one, 20)).unwrap();

    let thin = Profile::from_bytes(&whole.to_bytes_within(16_000).unwrap()).unwrap();
    for thinning in [Thinning::DeepStacks, Thinning::CountsByProcess, Thinning::Section("embedded".into())] {
        assert!(thin.notes.contains(&Note::Thinned(thinning)), "{:?}", thin.notes);
    }
    assert_eq!(self_samples(&thin), self_samples(&whole));
    assert!(thin.rows(|counts| &counts.blocks).eq(whole.rows(|counts| &counts.blocks)));
    let functions = |profile: &Profile| Vec::from_iter(profile.counts.each().take(20).map(|(_, it)| it.functions));
    assert_eq!(functions(&thin), functions(&whole));
    assert!(whole.to_bytes_within(100).is_err());
}

#[test]
fn slices_of_time_grow_until_the_samples_fit() {
    let mut profile = made::profile("main;early 1\nmain;late 1");
    profile.runs[0].slice_nanoseconds = Some(1000);
    let in_slice = |slice: u32| Sample { slice: Some(slice), ..profile.samples()[usize::from(slice >= 512)] };
    profile.metrics[0].samples = (0..1024).map(in_slice).collect();
    let before = self_samples(&profile);
    assert!(profile.bound_slices(10) && !profile.bound_slices(10));
    assert_eq!((profile.runs[0].slice_nanoseconds, self_samples(&profile)), (Some(128_000), before));
    let slices: Vec<_> = profile.samples().iter().map(|sample| (sample.stack.0, sample.slice.unwrap())).collect();
    assert_eq!(slices, [(1, 0), (1, 1), (1, 2), (1, 3), (2, 4), (2, 5), (2, 6), (2, 7)]);
}

#[test]
fn metrics_are_summed_by_name() {
    let mut one = made::profile("main;work 100");
    let misses = vec![Sample { weight: 3.0, ..one.samples()[0] }];
    one.metrics.push(Metric { name: "misses".into(), ..Metric::sampled(Unit::Weight, misses) });
    let sum = Merger::sum([one.clone(), made::profile("main 100"), one]).unwrap();
    let whole = |metric: &Metric| (metric.name.clone(), metric.samples.iter().map(|sample| sample.count).sum());
    assert_eq!(Vec::from_iter(sum.metrics.iter().map(whole)), [("time".into(), 300), ("misses".into(), 200_u64)]);
}

#[test]
fn each_process_gets_back_its_own_counts() {
    fuzz(50, |rng| {
        let mut profile = Profile { counts: CountTable::default(), gaps: Vec::new(), ..arbitrary(rng) };
        let kinds = [arbitrary::counts(rng), arbitrary::counts(rng), Counts::default()];
        let mut given = Vec::new();
        for process in (0..rng.random_range(1..4)).map(ProcessId) {
            profile.processes.push(Process::default());
            given.push((process, kinds[rng.random_range(0..3)].clone()));
        }
        given.iter().for_each(|(process, counts)| profile.counts.add(*process, counts.clone()));
        if profile.validate() == Err(Invalid("the counts are too large to add up")) {
            return;
        }
        let mut profile = Profile::from_bytes(&profile.to_bytes().unwrap()).unwrap();
        assert_eq!(Vec::from_iter(profile.counts.each()), given);

        let dropped = given.remove(rng.random_range(0..given.len())).0;
        profile.select(&Tasks::processes(&profile, |process| process != dropped));
        assert_eq!(Vec::from_iter(profile.counts.each()), given);
        let calls = given.iter().flat_map(|(_, counts)| &counts.arcs).map(|arc| arc.calls);
        assert_eq!(profile.rows(|counts| &counts.arcs).map(|arc| arc.calls).sum::<u64>(), calls.sum::<u64>());
    });
}

#[test]
fn a_version_1_pool_keeps_its_sums_and_is_no_real_process() {
    let body = zstd::decode_all(&include_bytes!("../product/version-1.prof")[12..]).unwrap();
    // The first process's `pooled`, which stands between its last line and the second process.
    let flag = body.windows(4).position(|bytes| bytes == [24, 0xc2, 0x97, 1]).unwrap() + 1;
    let pooled = [&body[..flag], &[0xc3], &body[flag + 1..]].concat();
    let dir = Scratch::new();
    dir.write("own.prof", crate::files::version_1_of(&body));
    dir.write("pooled.prof", crate::files::version_1_of(&pooled));
    let lines = |more: &[&str]| dir.tallyprof(&[&["report", "--json", "--by=line"], more].concat()).json();
    assert_eq!(lines(&["pooled.prof"]), lines(&["own.prof"]));
    let one = lines(&["pooled.prof", "--process=100"]);
    assert!(one["warnings"].to_string().contains("only for all of them together"), "{one}");
    assert!(one["lines"].as_array().unwrap().iter().all(|line| line["count"] == Value::Null), "{one}");
}
