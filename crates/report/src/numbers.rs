//! Numbers as people read them.

use tallyprof_analysis::measure::{Amount, Measure};
use tallyprof_profile::Unit;

/// `1234567` as `1,234,567`.
pub fn grouped(number: u64) -> String {
    let digits = number.to_string();
    let mut text = String::with_capacity(digits.len() + digits.len() / 3);
    for (at, digit) in digits.chars().enumerate() {
        if at > 0 && (digits.len() - at).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

/// `-1234` as `-1,234`.
pub fn signed(value: i128) -> String {
    let digits = u64::try_from(value.unsigned_abs()).map_or_else(|_| value.unsigned_abs().to_string(), grouped);
    if value < 0 { format!("-{digits}") } else { digits }
}

/// `1234567` as `1.23 M`.
pub fn compact(number: u64) -> String {
    match number {
        0..10_000 => grouped(number),
        _ => scaled(number as f64 / 1e3, &["k", "M", "G", "T", "P", "E"]),
    }
}

/// `1536` as `1.50 KiB`.
pub fn bytes(number: u64) -> String {
    const UNITS: [&str; 6] = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    let Some(power @ 1..) = number.checked_ilog(1024) else { return format!("{number} B") };
    let value = number as f64 / 1024f64.powi(power as i32);
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$} {}", UNITS[power as usize - 1])
}

/// `2` and `"call"` as `2 calls`.
pub fn counted(number: u64, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') || noun.ends_with("ch") => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", grouped(number))
}

/// Seconds, to three digits, in the unit that suits them.
pub fn duration(seconds: f64) -> String {
    match seconds.abs() {
        0.0 => "0".into(),
        999.5.. => format!("{seconds:.0} s"),
        _ => scaled(seconds * 1e9, &["ns", "µs", "ms", "s"]),
    }
}

fn scaled(mut value: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value.abs() >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / 1e3, unit + 1);
    }
    let decimals = usize::from(value.abs() < 99.95) + usize::from(value.abs() < 9.995);
    format!("{value:.decimals$} {}", units[unit])
}

/// A share from 0 to 1. Something is never shown as nothing.
pub fn percent(share: f64) -> String {
    if share > 0.0 && share < 0.0005 { "<0.1%".into() } else { format!("{:.1}%", share * 100.0) }
}

/// A share of the whole, after a `~` where it is uncertain.
pub fn share(measure: &Measure, amount: Amount) -> String {
    let text = percent(measure.share(amount.weight));
    if measure.is_uncertain(amount) && !text.starts_with('<') { format!("~{text}") } else { text }
}

/// A weight for a column: every weight of one measure gets the same unit and decimals.
pub fn weight(measure: &Measure, value: f64) -> String {
    if measure.unit != Unit::Seconds {
        return lone_weight(measure.unit, value);
    }
    let Amount { weight: whole, samples, .. } = measure.whole;
    let (factor, unit) =
        [(1.0, "s"), (1e3, "ms")].into_iter().find(|unit| whole * unit.0 >= 1.0).unwrap_or((1e6, "µs"));
    // Four digits of the whole, but none finer than one sample.
    let step = (whole / 9999.0).max(if samples > 0 { whole / samples as f64 / 2.0 } else { 0.0 }) * factor;
    let decimals = (-step.log10()).floor().clamp(0.0, 3.0) as usize;
    format!("{:.decimals$} {unit}", value * factor)
}

/// A weight that stands alone.
pub fn lone_weight(unit: Unit, value: f64) -> String {
    match unit {
        Unit::Seconds => duration(value),
        Unit::Bytes if value >= 1.0 || value == 0.0 => bytes(value.round() as u64),
        Unit::Events | Unit::Ticks if (100.0..1e18).contains(&value) => grouped(value.round() as u64),
        _ if value.fract() == 0.0 && (0.0..1e18).contains(&value) => grouped(value as u64),
        _ if value.abs() < 0.001 || value.abs() >= 1e18 => format!("{value:.2e}"),
        _ => format!("{value:.3}").trim_end_matches('0').trim_end_matches('.').into(),
    }
}
