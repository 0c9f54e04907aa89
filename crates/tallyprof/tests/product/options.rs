//! Every pair of `record`'s options works, or is refused before the program starts.

use crate::{app, options_of, parser};
use tallyprof_profile::{Clock, Counting, Profile};
use tallyprof_testkit::{Running, Scratch};

/// An option, with those that go with it; and how to see in the profile that it took effect.
type Choice = (&'static [&'static str], fn(&Profile) -> bool);

const PROBE: &str = "--probe=leaf print n";
const ATTACH: &str = "--pid=";

const CHOICES: &[Choice] = &[
    (&["--output=other.prof"], ran),
    (&["--append"], ran),
    (&["--count=lines"], |profile| profile.rows(|counts| &counts.blocks).next().is_some()),
    (&["--count=calls"], |profile| profile.runs[0].counting == Counting::Calls),
    (&["--count=none"], |profile| profile.runs[0].counting == Counting::None),
    (&["--instrument=app"], ran),
    (&["--skip=main"], |profile| ran(profile) && !has_counts(profile, "main")),
    (&["--frequency=0"], |profile| profile.metric().is_none()),
    (&["--clock=wall"], |profile| profile.clock() == Some(Clock::Wall)),
    (&["--sampler=ptrace"], |profile| profile.runs[0].sampler == Some(tallyprof_profile::Sampler::Ptrace)),
    (&["--no-ptrace"], |profile| profile.runs[0].counting == Counting::None),
    (&["--duration=170"], ran),
    (&["--delay=0.001"], ran),
    (&["--start-at=work"], |profile| ran(profile) && !has_calls(profile, "main")),
    (&["--embed-sources"], |profile| profile.files.iter().all(|file| file.text.is_some() == file.checksum.is_some())),
    (&["--twice"], |profile| ran(profile) && profile.runs[0].frequency.is_some() && has_counts(profile, "leaf")),
    (&["--quiet"], ran),
    (&[ATTACH], ran),
    (&["--trace-calls"], is_timed),
    (&["--trace-only=leaf"], is_timed),
    (&[PROBE], is_probed),
    (&["--probe-stacks", PROBE], |profile| is_probed(profile) && !profile.probes[0].stacks.is_empty()),
    (&["--probe-live", PROBE], is_probed),
    (&["--probe-keep=3", PROBE], |profile| is_probed(profile) && profile.probes[0].first.len() == 3),
    (&["--heap"], has_allocations),
    (&["--allocator=pool_get=malloc", "--heap"], has_allocations),
    (&["--waits"], |profile| profile.waits.iter().any(|waits| !waits.is_partial)),
    (&["--locality=sampled"], has_accesses),
    // These go together, as each run that measures locality takes a second in a debug build.
    (
        &["--locality=exact", "--line-size=32", "--accesses-in=leaf", "--trace-accesses=trace", "--flush-trace"],
        |profile| has_accesses(profile) && profile.locality[0].line_size == 32,
    ),
];

fn ran(profile: &Profile) -> bool {
    profile.runs.len() == 1
}

fn has_counts(profile: &Profile, name: &str) -> bool {
    profile.rows(|counts| &counts.functions).any(|row| profile[row.function].name == name)
}

fn has_calls(profile: &Profile, name: &str) -> bool {
    profile.rows(|counts| &counts.functions).any(|row| profile[row.function].name == name && row.calls > 0)
}

fn is_timed(profile: &Profile) -> bool {
    profile.times.iter().flat_map(|times| &times.functions).any(|row| profile[row.function].name == "leaf")
}

fn is_probed(profile: &Profile) -> bool {
    profile.probes.iter().map(|probe| probe.hits).eq([100])
}

fn has_allocations(profile: &Profile) -> bool {
    profile.heaps.iter().flat_map(|heap| &heap.stacks).any(|stack| stack.largest == 4950)
}

fn has_accesses(profile: &Profile) -> bool {
    profile.locality.iter().any(|locality| locality.accesses >= 100)
}

fn flag(word: &str) -> &str {
    word.split('=').next().unwrap()
}

/// Whether the effect of an option shows only if the program's work was measured.
fn needs_whole_run(words: &[&str]) -> bool {
    const STARTS: [&str; 7] = ["--count=lines", "--trace", "--probe", "--heap", "--waits", "--locality", "--start-at"];
    words.iter().any(|word| STARTS.iter().any(|start| word.starts_with(start)))
}

/// Gives whether the pair was accepted, or what went wrong.
fn try_pair(dir: &Scratch, waiting: i32, pair: [&Choice; 2]) -> Result<bool, String> {
    let mut words = [pair[0].0, pair[1].0].concat();
    words.sort();
    words.dedup();
    let has = |start: &str| words.iter().any(|word| word.starts_with(start));
    let path = dir.join(if has("--output") { "other.prof" } else { "tally.prof" });
    _ = std::fs::remove_file(&path);
    let outcome = if has(ATTACH) {
        let others: Vec<&str> =
            words.iter().copied().filter(|&word| word != ATTACH && flag(word) != "--duration").collect();
        dir.tallyprof(&[&["record", &format!("{ATTACH}{waiting}"), "--duration=0.02"][..], &others].concat())
    } else {
        dir.record(&words, "./app", &[])
    };
    if outcome.status == 125 {
        let record = parser().find_subcommand("record").unwrap().clone();
        let given = options_of(&record).filter(|(long, _)| has(&format!("--{long}")));
        let mut names =
            given.flat_map(|(long, option)| [format!("--{long}"), format!(" -{}", option.get_short().unwrap_or('?'))]);
        let is_clean = outcome.stdout.is_empty() && !path.exists() && names.any(|name| outcome.stderr.contains(&name));
        return if is_clean {
            Ok(false)
        } else {
            Err(format!("refused late, or without naming the option: {outcome}"))
        };
    }
    let output = "4950\n".repeat(1 + usize::from(has("--twice")));
    if outcome.status != 0 || outcome.stderr.contains("panicked") || (!has(ATTACH) && outcome.stdout != output) {
        return Err(outcome.to_string());
    }
    let profile = Profile::load(&path).map_err(|error| format!("{error}: {outcome}"))?;
    let leaf = profile.rows(|counts| &counts.functions).find(|row| profile[row.function].name == "leaf");
    let is_exact = profile.runs[0].counting == Counting::None || leaf.is_some_and(|row| row.calls == 100);
    // How much of so short a run comes after a delay is chance, so what the delay can spoil has only a bound. The
    // process that is attached to has done all its work.
    let began_late = has("--delay") || has(ATTACH);
    let missed_calls = began_late && leaf.is_none_or(|row| row.calls < 100);
    let took_effect = |(words, check): &&Choice| (began_late && needs_whole_run(words)) || check(&profile);
    let hits_fit = profile.probes.iter().all(|probe| probe.hits <= 100);
    if (is_exact || missed_calls) && hits_fit && pair.iter().all(took_effect) {
        return Ok(true);
    }
    Err(format!("an option had no effect, or the counts are wrong: {outcome}"))
}

#[test]
fn the_table_has_every_option() {
    for (long, _) in options_of(parser().find_subcommand("record").unwrap()) {
        assert!(
            CHOICES.iter().flat_map(|choice| choice.0).any(|word| flag(word)[2..] == *long),
            "add --{long} to CHOICES"
        );
    }
}

fn faults_among(pairs: &[[&Choice; 2]]) -> Vec<String> {
    let dir = Scratch::new();
    let mut waiting = Running::start(dir.command(app(&dir)).arg("wait"));
    waiting.wait_for_stdout("4950");
    let fault = |&pair: &[&Choice; 2]| match try_pair(&dir, waiting.pid(), pair) {
        Ok(false) if pair[0].0 == pair[1].0 => Some(format!("{:?} is refused on its own", pair[0].0)),
        outcome => outcome.err().map(|fault| format!("{fault:.700}")),
    };
    pairs.iter().filter_map(fault).collect()
}

#[test]
fn every_pair_works_or_is_refused_at_the_start() {
    let with_later = |(index, first)| CHOICES[index..].iter().map(move |second| [first, second]);
    let pairs: Vec<_> = CHOICES.iter().enumerate().flat_map(with_later).collect();
    crate::assert_no_faults(pairs.chunks(pairs.len().div_ceil(4)), faults_among);
}
