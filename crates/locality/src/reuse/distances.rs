//! The first half of measuring every access: the distances. It needs no scopes, so it can run ahead on another core.

use crate::reuse::records::{Listener, read_quickly};
use crate::reuse::stack::PAGE_BITS;
use crate::reuse::tally::Counts;
use crate::reuse::{Reuse, SiteId, Sites, Stack};
use crate::x86_64::Channel;
use tallyprof_profile::Locality;

/// Follows one thread.
pub struct Distances {
    line_bits: u32,
    shortest_placed: u64,
    now: u64,
    lines: Stack,
    counts: Box<Counts>,
    long: Vec<Long>,
}

/// A first touch, or a reuse that is far enough to be worth placing.
#[derive(Clone, Copy)]
pub(crate) struct Long {
    pub time: u64,
    pub reuse: Option<Reuse>,
}

/// Records, with their distances, for [`Tracker::read_measured`](crate::reuse::Tracker::read_measured).
pub struct Measured {
    pub words: Vec<u64>,
    pub(crate) counts: Box<Counts>,
    /// In order. Each names its use by a tag, as sites are numbered for one reader only.
    pub(crate) long: Vec<Long>,
    pub(crate) overflowed: bool,
}

impl Distances {
    pub fn new(channel: Channel) -> Self {
        Self {
            line_bits: channel.line_size.ilog2(),
            shortest_placed: Locality::SHORTEST_PLACED / u64::from(channel.line_size),
            now: 0,
            lines: Stack::new(PAGE_BITS),
            counts: Box::new(Counts::new()),
            long: Vec::new(),
        }
    }

    pub fn measure(&mut self, words: &[u64], sites: &mut Sites) -> Measured {
        // The tracker finds the same damage.
        _ = read_quickly(words, sites, self);
        let mut long = self.long.split_off(0);
        for reuse in long.iter_mut().filter_map(|long| long.reuse.as_mut()) {
            reuse.site = sites.tag_of(SiteId(reuse.site)).0;
        }
        let counts = std::mem::replace(&mut self.counts, Box::new(Counts::new()));
        Measured { words: words.to_vec(), counts, long, overflowed: self.lines.is_full() }
    }
}

impl Listener<false> for Distances {
    #[inline(always)]
    fn access(&mut self, site: SiteId, address: u64, size: u32, _: bool) {
        self.now += 1;
        let reuse = self.lines.touch_bytes(address, size, self.line_bits, site.0, self.now);
        if let Some(reuse) = reuse {
            self.counts.add(reuse.distance, self.now - reuse.time - 1);
        }
        if reuse.is_none_or(|reuse| reuse.distance >= self.shortest_placed) {
            self.long.push(Long { time: self.now, reuse });
        }
    }
}
