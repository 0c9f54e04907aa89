//! Weights for formats that hold only whole numbers.

use tallyprof_analysis::measure::Measure;
use tallyprof_profile::{Profile, Unit, WeightBasis};

/// Turns weights into whole ticks. Each rounding error is carried to the next weight, so the sum is right.
pub struct Ticker {
    /// Ticks for a weight of 1.
    pub rate: f64,
    carried: f64,
}

impl Ticker {
    pub fn new(rate: f64) -> Self {
        Self { rate, carried: 0.0 }
    }

    /// A tick is an average sample, or a millionth of the unit where the number of samples is not known.
    pub fn in_samples(measure: &Measure) -> Self {
        let rate = measure.whole.samples as f64 / measure.whole.weight;
        Self::new(if rate.is_normal() { rate } else { 1e6 })
    }

    /// Nanoseconds for time. Other weights keep their size, unless they have fractions or their sum passes `limit`.
    /// Also gives the name of a tick.
    pub fn finest(profile: &Profile, measure: &Measure, limit: f64) -> (Self, String) {
        // Estimated stacks have fractions of whole events, which mean nothing.
        let is_estimated = profile.metric().is_some_and(|metric| metric.basis == WeightBasis::Estimated);
        let has_fractions = !is_estimated && profile.samples().iter().any(|sample| sample.weight.fract() != 0.0);
        let mut exponent = match measure.unit {
            Unit::Seconds => 9,
            _ if has_fractions => 6,
            _ => 0,
        };
        while measure.whole.weight.abs() * 10f64.powi(exponent) > limit {
            exponent -= 3;
        }
        let name = match (measure.unit, exponent) {
            (Unit::Seconds, 9) => "nanoseconds".into(),
            (Unit::Seconds, 6) => "microseconds".into(),
            (Unit::Weight | Unit::Allocations | Unit::Events, 0) => "count".into(),
            (unit, 0) => unit.name().into(),
            (unit, _) => format!("{}_x1e{exponent}", unit.name()),
        };
        (Self::new(10f64.powi(exponent)), name)
    }

    pub fn ticks(&mut self, weight: f64) -> i64 {
        let exact = weight * self.rate + self.carried;
        let rounded = exact.round().max(0.0);
        self.carried = if weight > 0.0 { exact - rounded } else { self.carried };
        if weight > 0.0 { rounded as i64 } else { 0 }
    }
}

/// The unit that the name of a tick stands for, and how many ticks make one. Knows those of [`Ticker::finest`].
pub fn unit_of_tick(name: &str) -> (Unit, f64) {
    let scaled = name.rsplit_once("_x1e").and_then(|(name, exponent)| Some((name, exponent.parse::<i8>().ok()?)));
    let (name, exponent) = scaled.unwrap_or((name, 0));
    let (unit, ticks) = match name {
        "nanoseconds" | "ns" => (Unit::Seconds, 1e9),
        "microseconds" | "us" => (Unit::Seconds, 1e6),
        "milliseconds" | "ms" => (Unit::Seconds, 1e3),
        "seconds" => (Unit::Seconds, 1.0),
        "bytes" => (Unit::Bytes, 1.0),
        "allocations" => (Unit::Allocations, 1.0),
        "ticks" => (Unit::Ticks, 1.0),
        "weight" => (Unit::Weight, 1.0),
        _ => (Unit::Events, 1.0),
    };
    (unit, ticks * 10f64.powi(exponent.into()))
}
