//! Sizes, places and advice, as people read them.

use crate::page::line_label;
use tallyprof_analysis::locality::{Cause, Finding, Location, Role};
use tallyprof_profile::Profile;

/// `49152` as `48 KiB`.
pub fn size(bytes: u64) -> String {
    const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    let power = bytes.max(1).ilog2() / 10;
    let number = format!("{:.2}", bytes as f64 / (1u64 << (10 * power)) as f64);
    format!("{} {}", number.trim_end_matches('0').trim_end_matches('.'), UNITS[power as usize])
}

/// `file.c:12`, or else an address in a module.
pub fn place(profile: &Profile, location: &Location) -> String {
    let function = &profile[location.function];
    let module = function.module.map(|module| profile[module].path.base_name()).unwrap_or_default();
    match (location.source, location.address.or(function.address)) {
        (Some(source), _) => line_label(profile, source),
        (None, Some(address)) => format!("{module}+{address:#x}"),
        (None, None) => module.into(),
    }
}

fn noun(profile: &Profile, location: &Location) -> String {
    match location.role {
        Role::Call => profile[location.function].name.clone(),
        Role::Loop => format!("the loop at {}", place(profile, location)),
        Role::Access => format!("the access at {}", place(profile, location)),
    }
}

pub fn title(profile: &Profile, finding: &Finding) -> String {
    let (first, last) = (&finding.locations[0], &finding.locations[finding.locations.len() - 1]);
    let [here, there] = [first, last].map(|location| &profile[location.function].name);
    let [one, other] = [first, last].map(|location| noun(profile, location));
    match finding.cause {
        Cause::Interchange if here == there => format!("Interchange the loops in {here}"),
        Cause::Interchange => format!("Interchange the loops in {here} and {there}"),
        Cause::Tiling if here == there => format!("Tile the loops in {here}"),
        Cause::Tiling => format!("Tile the loop in {here} around {there}"),
        Cause::Fusion if here == there && (first.role, last.role) == (Role::Loop, Role::Loop) => {
            format!("Fuse two loops in {here}")
        }
        Cause::Fusion if here == there => format!("Fuse two runs of {here}"),
        Cause::Fusion if [first, last].iter().all(|it| it.role == Role::Call || it.called_from.is_some()) => {
            format!("Fuse {here} and {there}")
        }
        Cause::Fusion => format!("Fuse a loop of {here} with one of {there}"),
        _ if finding.locations.len() == 2 => format!("between {one} and {other}"),
        Cause::ThroughPointer => format!("{one} repeats a call through a pointer"),
        Cause::Scattered => format!("{one} comes back to its data with no even inner loop"),
        Cause::Minor => format!("{one}, but too few of its misses to be worth tiling"),
        Cause::Elsewhere => format!("a loop of the library function {here}"),
    }
}

/// What to do, for a suggestion.
pub fn advice(profile: &Profile, finding: &Finding, cache: u64) -> String {
    let (first, last) = (&finding.locations[0], &finding.locations[finding.locations.len() - 1]);
    let ([mut one, mut other], cache) = ([first, last].map(|location| noun(profile, location)), size(cache));
    if one == other && first.role == Role::Loop && finding.cause != Cause::Fusion {
        // Loops can share a line, as in a macro or in an assignment of arrays.
        (one, other) = (format!("the outer of the loops at {}", place(profile, first)), "the inner one".into());
    }
    match finding.cause {
        Cause::Interchange => format!(
            "Make {one} the innermost, in place of {other}: it walks along the data, which the inner loop now jumps across."
        ),
        Cause::Tiling => format!(
            "Cut {other} into blocks whose data fits in {cache}, and run {one} over one block before going on to the next."
        ),
        _ => format!(
            "Do the work of {one} and of {other} in one loop, or by turns on blocks that fit in {cache}, so that the \
             second finds the data still in the cache."
        ),
    }
}
