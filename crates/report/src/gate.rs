//! The words for the verdict of `diff --fail-above`.

use crate::notes;
use crate::numbers::{grouped, lone_weight};
use crate::text::cut_name;
use tallyprof_analysis::diff::{Excess, Obstacle, Unchecked};
use tallyprof_profile::{Profile, Unit};

const NAME_WIDTH: usize = 100;

/// The two profiles, each with the name that the user gave it.
pub type Named<'a> = [(&'a str, &'a Profile); 2];

pub fn excess(excess: &Excess, profiles: Named, limit: f64) -> String {
    let per_run = if profiles.iter().any(|(_, profile)| profile.runs.len() > 1) { " for each run" } else { "" };
    let of = |word: &str, function: &Option<String>| {
        function.as_ref().map(|name| format!(" {word} {}", cut_name(name, NAME_WIDTH))).unwrap_or_default()
    };
    match excess {
        Excess::Count { function, unit, values: [old, new] } => {
            let by = if *old > 0.0 { format!(" by {:.2}%,", (new - old) * 100.0 / old) } else { String::new() };
            let event = profiles[1].1.shown_measure().filter(|_| *unit == Some(Unit::Events)).map(|(name, _)| name);
            let (what, of) = (event.or(unit.map(Unit::name)).unwrap_or("instructions"), of("of", function));
            let [old, new] = [old, new].map(|value| grouped(value.round() as u64));
            format!("{what}{of} grew{by} from {old} to {new}{per_run}, and the limit is {limit}%")
        }
        Excess::Time { caller, growth } => {
            let place = if growth.is_counted { "the kernel, for " } else { "" };
            let (under, function) = (of("under", caller), cut_name(&growth.function, NAME_WIDTH));
            let [old, new] = growth.seconds.map(|seconds| lone_weight(Unit::Seconds, seconds));
            format!(
                "work in uncounted code{under} grew beyond any noise: the time in {place}{function} went from {old} \
                 to {new}{per_run}"
            )
        }
    }
}

pub fn unchecked(unchecked: Unchecked) -> &'static str {
    match unchecked {
        Unchecked::NoSamples => "Work in uncounted code, such as the C library, is not checked without samples.",
    }
}

pub fn obstacle(obstacle: &Obstacle, profiles: Named) -> String {
    let path = |side: &usize| profiles[*side].0;
    let reason = match obstacle {
        Obstacle::Lookup(error) => return error.to_string(),
        Obstacle::Crashed { side, signal } => {
            format!("the run in {} crashed: it {}", path(side), ending(Some(128 + signal)))
        }
        Obstacle::ChildCrashed { side, process, status } => {
            format!("in {}, the program started {process}, which crashed: it {}", path(side), ending(Some(*status)))
        }
        Obstacle::UnlikeEndings([old, new]) if old == new => "a different share of their runs failed".into(),
        Obstacle::UnlikeEndings([old, new]) => {
            format!("the run in {} {}, and that in {} {}", path(&1), ending(*new), path(&0), ending(*old))
        }
        Obstacle::UnlikeCommands => "they sum different numbers of different commands; record the same in both".into(),
        Obstacle::BeganLate { side } => {
            format!("only {} leaves out the start of its run; record both in the same way", path(side))
        }
        Obstacle::NoInstructions { side } => {
            format!("--fail-above compares instructions, and {} has none; record it with `--count lines`", path(side))
        }
        Obstacle::LowerBounds { side } => {
            let causes = notes::apart_from_time(profiles[*side].1).join(" ");
            format!("{} counted only a part of its run. {causes}", path(side)).trim_end().into()
        }
        Obstacle::CountedLess { side, name, reason } => format!(
            "{} was counted in {} but not in {}{}; record both with the same --skip and --instrument",
            cut_name(name, NAME_WIDTH),
            path(&(1 - side)),
            path(side),
            reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default()
        ),
        Obstacle::NoSamples { side } => {
            format!("{} has no samples, which show the work in uncounted code; record both with one -F", path(side))
        }
        Obstacle::UnlikeMetrics => {
            "the two profiles measure different things; choose one that both have with --metric".into()
        }
        Obstacle::UnlikeClocks => "their clocks differ; record both with one --clock".into(),
        Obstacle::NotSeparate { side, function } => format!(
            "{} has no code of its own in {}, being inlined, renamed or removed; name the function that holds it",
            cut_name(function, NAME_WIDTH),
            path(side)
        ),
    };
    format!("the runs cannot be compared: {reason}")
}

pub(crate) fn ending(status: Option<i32>) -> String {
    let signal = |number| match number {
        2 => "SIGINT",
        4 => "SIGILL",
        5 => "SIGTRAP",
        6 => "SIGABRT",
        7 => "SIGBUS",
        8 => "SIGFPE",
        9 => "SIGKILL",
        11 => "SIGSEGV",
        13 => "SIGPIPE",
        15 => "SIGTERM",
        31 => "SIGSYS",
        _ => "a signal",
    };
    match status {
        None => "had not ended".into(),
        Some(status @ 129..=192) => format!("was ended by {} (status {status})", signal(status - 128)),
        Some(status) => format!("exited with status {status}"),
    }
}
