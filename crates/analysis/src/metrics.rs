//! Choosing among the metrics of a profile that has several, as other tools' files do.

use tallyprof_profile::{Clock, Profile, TIME, Unit};

/// The names of all that `--metric` can show beside the heap's figures, with their units. The first is shown now.
pub fn all(profile: &Profile) -> Vec<(&str, Unit)> {
    let of_stacks = profile.metrics.iter().map(|metric| (metric.name.as_str(), metric.unit));
    let of_times = profile.other_events.times.iter().map(|times| (times.name(), times.unit));
    let mut seen = rustc_hash::FxHashSet::default();
    profile
        .shown_measure()
        .into_iter()
        .chain(of_stacks)
        .chain(of_times)
        .filter(|(name, _)| seen.insert(*name))
        .collect()
}

pub fn names(profile: &Profile) -> Vec<&str> {
    all(profile).into_iter().map(|(name, _)| name).collect()
}

/// The name that `query` stands for. Any time answers to `time`, and `cycles:u` to `cycles`.
pub fn find<'a>(profile: &'a Profile, query: &str) -> Option<&'a str> {
    let all = all(profile);
    let is_meant = |&&(name, unit): &&(&str, Unit)| {
        let stem = name.rsplit_once(':').map_or(name, |(stem, _)| stem);
        (query == TIME && unit == Unit::Seconds) || [name, stem].iter().any(|it| it.eq_ignore_ascii_case(query))
    };
    all.iter().find(|(name, _)| *name == query).or_else(|| all.iter().find(is_meant)).map(|&(name, _)| name)
}

/// Makes one of [`names`] the metric that views show.
pub fn show(profile: &mut Profile, name: &str) {
    if profile.shown_measure().is_some_and(|(shown, _)| shown == name) {
        return;
    }
    if let Some(index) = profile.metrics.iter().position(|metric| metric.name == name) {
        profile.metrics[..=index].rotate_right(1);
    } else {
        let chosen = profile.other_events.times.extract_if(.., |times| times.name() == name).collect();
        let hidden = std::mem::replace(&mut profile.times, chosen);
        profile.other_events.times.extend(hidden);
    }
    let clock = clock_of(name);
    profile.runs.iter_mut().for_each(|run| run.clock = if name == TIME { run.clock } else { clock });
}

/// The clock that perf and pprof mean by a name.
pub fn clock_of(name: &str) -> Option<Clock> {
    match name.split([':', '/']).next()? {
        "cpu-clock" | "task-clock" => Some(Clock::Cpu),
        _ if name == "cpu" => Some(Clock::Cpu),
        _ => (name == "wall").then_some(Clock::Wall),
    }
}
