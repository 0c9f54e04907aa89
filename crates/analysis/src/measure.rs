//! Sampled amounts, and how far they can be trusted.

use std::ops::AddAssign;
use tallyprof_profile::{Profile, Sample, Unit};

/// A share is uncertain below this many samples, or when its margin is wider than [`WIDE_MARGIN`].
pub const FEW_SAMPLES: u64 = 25;
const WIDE_MARGIN: f64 = 0.05;

/// A weight, with the number of samples behind it: 0 where it was not sampled.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Amount {
    pub weight: f64,
    pub samples: u64,
    /// By how much counting may have bent the weight.
    pub doubt: f64,
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.weight += other.weight;
        self.doubt += other.doubt;
        self.samples = self.samples.saturating_add(other.samples);
    }
}

impl From<&Sample> for Amount {
    fn from(sample: &Sample) -> Self {
        Self { weight: sample.weight, samples: sample.count, doubt: sample.doubted() }
    }
}

/// What the weights of a view are, and their sum.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Measure {
    pub unit: Unit,
    pub whole: Amount,
}

impl Measure {
    /// `None` where the profile has no stacks.
    pub fn of_samples(profile: &Profile) -> Option<Self> {
        let mut whole = Amount::default();
        let metric = profile.metric()?;
        metric.samples.iter().for_each(|sample| whole += sample.into());
        Some(Self { unit: metric.unit, whole })
    }

    /// From 0 to 1.
    pub fn share(&self, weight: f64) -> f64 {
        if self.whole.weight > 0.0 { weight / self.whole.weight } else { 0.0 }
    }

    /// How far the share of an untouched run may lie from this one, from 0 to 1; `None` where nothing was sampled.
    ///
    /// To the 95% interval of sampling it adds the most that the share moves when its own weight errs by all its
    /// doubt one way, and every other weight the other way. Counting also crowds the caches and the branch predictors,
    /// which may slow any code, so each weight has the doubt of the whole, in proportion, besides its own.
    pub fn margin(&self, amount: Amount) -> Option<f64> {
        let share = self.share(amount.weight).clamp(0.0, 1.0);
        let sampling = 1.96 * (share * (1.0 - share) / self.whole.samples as f64).sqrt();
        let own = amount.doubt + self.whole.doubt * share;
        let others = (self.whole.doubt - amount.doubt).max(0.0) + self.whole.doubt * (1.0 - share);
        let counting = self.share(own * (1.0 - share) + others * share);
        (self.whole.samples > 0).then_some((sampling + counting).min(share.max(1.0 - share)))
    }

    pub fn is_uncertain(&self, amount: Amount) -> bool {
        amount.samples > 0 && (amount.samples < FEW_SAMPLES || self.margin(amount).is_some_and(|it| it > WIDE_MARGIN))
    }

    pub fn seconds(&self, weight: f64) -> Option<f64> {
        (self.unit == Unit::Seconds).then_some(weight)
    }
}
