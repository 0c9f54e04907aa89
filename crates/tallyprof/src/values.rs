//! Parsers for the values of options.

use std::time::Duration;

/// Parses `2.5` or `2.5%`.
pub fn percent(text: &str) -> Result<f64, String> {
    let number = text.strip_suffix('%').unwrap_or(text).parse::<f64>().ok();
    number.filter(|number| number.is_finite() && *number >= 0.0).ok_or_else(|| "expected a percentage, like 2.5".into())
}

/// Parses `32768`, `32K` or `1.25MiB`. Every unit is a power of 1024.
pub fn bytes(text: &str) -> Result<u64, &'static str> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let unit = unit.trim().to_ascii_lowercase();
    let is_unit = |letter: &&str| ["", "b", "ib"].iter().any(|ending| unit == format!("{letter}{ending}"));
    let power = ["", "k", "m", "g", "t"].iter().position(is_unit);
    let size = power.zip(number.parse::<f64>().ok()).map(|(power, number)| number * 1024f64.powi(power as i32));
    let size = size.filter(|size| size.fract() == 0.0 && (1.0..9e15).contains(size));
    size.map(|size| size as u64)
        .ok_or("expected a size in bytes, as in `tallyprof locality --cache 32768` or `--cache 32K`")
}

/// Parses `10` or `0.5`.
pub fn seconds(text: &str) -> Result<Duration, String> {
    const TEN_YEARS: f64 = 3e8;
    match text.parse::<f64>() {
        Ok(seconds) if (0.0..TEN_YEARS).contains(&seconds) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err("expected a number of seconds, such as 10 or 0.5".into()),
    }
}

/// Parses `1.5` or `1.5s`. Whether it lies within the run is for the profile to say.
pub fn moment(text: &str) -> Result<f64, &'static str> {
    let seconds = text.strip_suffix('s').unwrap_or(text).parse::<f64>().ok().filter(|seconds| seconds.is_finite());
    seconds.ok_or("expected seconds from the start of the recording, such as 1.5")
}
