//! A suite is a file with a `run` function that prints tables.

mod attach;
mod calls;
mod counters;
mod coverage;
mod distortion;
mod growth;
mod heap;
mod imports;
mod interrupt;
mod jobs;
mod locality;
mod order;
mod overhead;
mod page;
mod pgo;
mod probes;
mod reading;
mod startup;
mod timeline;
mod waits;

type Suite = (&'static str, fn(&crate::Bench));

#[rustfmt::skip]
pub const ALL: &[Suite] = &[
    ("overhead", overhead::run),
    ("jobs", jobs::run),
    ("interrupt", interrupt::run),
    ("startup", startup::run),
    ("growth", growth::run),
    ("attach", attach::run),
    ("timeline", timeline::run),
    ("distortion", distortion::run),
    ("reading", reading::run),
    ("imports", imports::run),
    ("page", page::run),
    ("coverage", coverage::run),
    ("counters", counters::run),
    ("calls", calls::run),
    ("locality", locality::run),
    ("heap", heap::run),
    ("waits", waits::run),
    ("order", order::run),
    ("pgo", pgo::run),
    ("probes", probes::run),
];
