//! What a process needs, in its shadow, to go on when nobody answers a [knock](crate::x86_64::porch).
//!
//! There are two lists: the patches of each batch after the first, as the recorder may have died while it wrote one,
//! and the first bytes of each unit that waited. A list starts with its length. A record has four bytes for an offset
//! in the code, four for a length or a kind, and then its bytes.

use crate::link::{PAGE, table_size, text_span};
use crate::shadow::Shadow;
use crate::x86_64::patches::{HomePatches, LONG_JUMP};
use crate::{Mapped, OutOfReach};
use std::ops::Range;
use std::sync::atomic::{Ordering, fence};

pub const RECORD_HEAD: u64 = 8;
/// The kinds of record that hold the five bytes of an entry. The second applies only where a knock still stands.
pub const SET_ENTRY: u32 = u32::MAX - 1;
pub const WAITING_ENTRY: u32 = u32::MAX;

struct List<'a> {
    length: &'a mut [u8; 8],
    room: &'a mut [u8],
    used: usize,
    text_start: u64,
}

impl List<'_> {
    fn add(&mut self, address: u64, kind: u32, bytes: &[u8]) -> Result<(), OutOfReach> {
        let record = self.room.get_mut(self.used..self.used + RECORD_HEAD as usize + bytes.len()).ok_or(OutOfReach)?;
        let head = [address.wrapping_sub(self.text_start) as u32, kind].map(u32::to_le_bytes);
        record[..RECORD_HEAD as usize].copy_from_slice(head.as_flattened());
        record[RECORD_HEAD as usize..].copy_from_slice(bytes);
        self.used += record.len();
        Ok(())
    }

    /// Until this, the process sees nothing of what was added.
    fn publish(self) {
        fence(Ordering::Release);
        *self.length = (self.used as u64).to_le_bytes();
    }
}

impl Shadow {
    /// Where each lies in the shadow, in the order that they are carried out.
    pub(crate) fn journal_lists(&self) -> [Range<u64>; 2] {
        let (text, records) = (text_span(&self.facts), self.outline.ranges.len() as u64 + 1);
        let start = self.table_start() + table_size(&self.facts, true);
        let middle = start + (text.end - text.start + 3 * RECORD_HEAD * records).next_multiple_of(PAGE);
        [start..middle, middle..middle + ((RECORD_HEAD + LONG_JUMP) * records).next_multiple_of(PAGE)]
    }
}

impl Mapped {
    fn list<'a>(&self, shadow: &'a mut [u8], Range { start, end }: Range<u64>) -> Result<List<'a>, OutOfReach> {
        let (length, room) = shadow[start as usize..end as usize].split_first_chunk_mut().ok_or(OutOfReach)?;
        let text_start = self.linked(text_span(&self.shadow.facts).start);
        Ok(List { used: u64::from_le_bytes(*length) as usize, length, room, text_start })
    }

    pub(crate) fn list_waiting_entries(&self, shadow: &mut [u8]) -> Result<(), OutOfReach> {
        let [_, place] = self.shadow.journal_lists();
        let mut list = self.list(shadow, place)?;
        for entry in self.shadow.first_waiting_entries(&(0..u64::MAX)) {
            list.add(self.linked(entry), WAITING_ENTRY, self.shadow.source().bytes(&(entry..entry + LONG_JUMP)))?;
        }
        list.publish();
        Ok(())
    }

    /// The entries come last, so that nothing leads into code that is half patched.
    pub(crate) fn list_patches(&self, shadow: &mut [u8], patches: &HomePatches) -> Result<(), OutOfReach> {
        let [place, _] = self.shadow.journal_lists();
        let (mut list, mut entries) = (self.list(shadow, place)?, Vec::new());
        for (start, bytes) in &patches.runs {
            let (mut address, mut rest) = (*start, &bytes[..]);
            for &entry in patches.entries_in(*start, bytes) {
                let (before, onwards) = rest.split_at((entry - address) as usize);
                let (first_bytes, after) = onwards.split_at_checked(LONG_JUMP as usize).ok_or(OutOfReach)?;
                list.add(address, before.len() as u32, before)?;
                entries.push((entry, first_bytes));
                (address, rest) = (entry + LONG_JUMP, after);
            }
            list.add(address, rest.len() as u32, rest)?;
        }
        entries.into_iter().try_for_each(|(entry, bytes)| list.add(entry, SET_ENTRY, bytes))?;
        list.publish();
        Ok(())
    }
}
