//! A snapshot as text.

use crate::{Bucket, Counter, Kind, Snapshot};
use std::fmt;
use std::time::Duration;

const HEADINGS: [&str; 6] = ["count", "total", "mean", "min", "max", "counter"];

impl fmt::Display for Snapshot {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_empty() {
            let cause = if crate::ENABLED { "none was hit" } else { "the feature tallyprof-counters/enabled is off" };
            return writeln!(out, "no counters: {cause}");
        }
        let mut rows = vec![HEADINGS.map(String::from)];
        for counter in self {
            rows.push(counter_row(counter));
            rows.extend(counter.buckets().iter().map(bucket_row));
        }
        // The name comes last, so that its width on the screen does not matter.
        let widths: [usize; 5] = std::array::from_fn(|column| {
            let widest = rows[1..].iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
            if widest == 0 { 0 } else { widest.max(HEADINGS[column].len()) }
        });
        for [figures @ .., name] in &rows {
            for (figure, width) in figures.iter().zip(widths).filter(|&(_, width)| width > 0) {
                write!(out, "{figure:>width$}  ")?;
            }
            writeln!(out, "{name}")?;
        }
        Ok(())
    }
}

fn counter_row(counter: &Counter) -> [String; 6] {
    let timed = counter.kind() == Kind::Time;
    let time = |nanoseconds: f64| format!("{:.1?}", Duration::from_secs_f64(nanoseconds / 1e9));
    let figure = |value: Option<i128>| match value {
        Some(value) if timed => time(value as f64),
        Some(value) => value.to_string(),
        None => String::new(),
    };
    let mean = counter.mean().map(|mean| if timed { time(mean) } else { format!("{mean:.2}") });
    let visible = |letter: char| if letter.is_control() { letter.escape_default().to_string() } else { letter.into() };
    [
        counter.count().to_string(),
        figure(counter.total()),
        mean.unwrap_or_default(),
        figure(counter.min()),
        figure(counter.max()),
        counter.name().chars().map(visible).collect(),
    ]
}

fn bucket_row(&Bucket { low, high, count }: &Bucket) -> [String; 6] {
    let mut row: [String; 6] = Default::default();
    row[0] = count.to_string();
    row[5] = if low == high { format!("  {low}") } else { format!("  {low} to {high}") };
    row
}
