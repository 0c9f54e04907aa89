//! One process's counts of one kind, packed: they take a few bytes for each stretch of places with equal counts.

use crate::Shared;
use rmp::decode::read_int;
use rmp::encode::{ByteBuf, write_sint, write_uint};
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// MessagePack integers. For each stretch: its distance from the end of the one before, its length, and its counts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Column(Shared<serde_bytes::ByteBuf>);

/// Consecutive places of a skeleton that have the same counts.
pub(super) struct Stretch {
    pub places: Range<usize>,
    pub counts: [u64; 2],
}

impl Column {
    /// `width` is how many of each pair of counts to keep.
    pub fn pack(width: usize, counted_places: impl Iterator<Item = (usize, [u64; 2])>) -> Self {
        let mut bytes = ByteBuf::new();
        let mut previous_end = 0;
        let mut counted_places = counted_places.peekable();
        while let Some((start, counts)) = counted_places.next() {
            let mut end = start + 1;
            while counted_places.next_if_eq(&(end, counts)).is_some() {
                end += 1;
            }
            let mut write = || {
                write_sint(&mut bytes, start as i64 - previous_end as i64)?;
                write_uint(&mut bytes, (end - start) as u64)?;
                counts[..width].iter().try_for_each(|&count| write_uint(&mut bytes, count).map(drop))
            };
            write().expect("writing to memory cannot fail");
            previous_end = end;
        }
        let mut bytes = bytes.into_vec();
        bytes.shrink_to_fit();
        Self(serde_bytes::ByteBuf::from(bytes).into())
    }

    /// Each stretch in turn, or `None` for bytes that are no stretch.
    pub fn stretches(&self, width: usize) -> impl Iterator<Item = Option<Stretch>> {
        let (mut rest, mut previous_end) = (self.0.as_slice(), 0);
        std::iter::from_fn(move || {
            if rest.is_empty() {
                return None;
            }
            let stretch = read_stretch(&mut rest, previous_end, width);
            match &stretch {
                Some(stretch) => previous_end = stretch.places.end,
                None => rest = &[],
            }
            Some(stretch)
        })
    }
}

fn read_stretch(bytes: &mut &[u8], previous_end: usize, width: usize) -> Option<Stretch> {
    let start = previous_end.checked_add_signed(read_int(bytes).ok()?)?;
    let end = start.checked_add(read_int(bytes).ok()?)?;
    let mut counts = [0; 2];
    for count in &mut counts[..width] {
        *count = read_int(bytes).ok()?;
    }
    Some(Stretch { places: start..end, counts })
}
