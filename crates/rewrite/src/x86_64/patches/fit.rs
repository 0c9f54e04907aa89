//! Finds room in one region for each door and call.

use super::space::Space;
use super::{CallForm, Door, HomeCall, LONG_JUMP, LONG_OPCODE, Need, Part, Region, SHORT_JUMP, SHORT_OPCODE};
use crate::batch::Batch;
use crate::instruction::Flow;
use crate::survey::Survey;
use crate::x86_64::decode::Source;
use crate::x86_64::traps::INDIRECT_OPCODE;
use std::collections::BTreeSet;

const NOP: u8 = 0x90;
const BREAKPOINT: u8 = 0xcc;
const HALT: u8 = 0xf4;
/// Bytes that change nothing in front of a jump: `nop`, segment overrides and REX.
const HARMLESS_PREFIXES: [u8; 21] = [
    0x90, 0x26, 0x2e, 0x36, 0x3e, 0x40, 0x41, 0x42, 0x43, 0x44, 0x45, 0x46, 0x47, 0x48, 0x49, 0x4a, 0x4b, 0x4c, 0x4d,
    0x4e, 0x4f,
];
/// How far a short jump reaches.
const SHORT_REACH: u64 = 128;

impl Region {
    /// Also returns the doors that are required, and have no room even without the others.
    pub(super) fn fit(source: Source, batch: &Batch, surveys: &[Survey], parts: &[Part]) -> (Self, Vec<Door>) {
        let (mut given_up, mut made_short) = (BTreeSet::new(), BTreeSet::new());
        loop {
            let mut region = Self::gather(batch, surveys, parts, &given_up);
            let mut space = region.space(source, surveys, parts);
            region.size_doors(&mut space, &made_short);
            let crowded = region.route_doors(source, &mut space);
            let concessions = given_up.len() + made_short.len();
            for door in &crowded {
                match region.doors_in_the_way_of(door) {
                    doors if doors.is_empty() => made_short.extend(region.door_over_target_of(door)),
                    doors => given_up.extend(doors),
                }
            }
            if given_up.len() + made_short.len() == concessions {
                for door in region.doors.iter_mut().filter(|door| door.is_open()) {
                    door.starts = space.starts_in_displacement(door.long_jump);
                    door.follower = space.follower(door.long_jump);
                }
                return (region, crowded);
            }
        }
    }

    /// The calls of `parts`, and their doors but for those at the addresses `given_up`.
    fn gather(batch: &Batch, surveys: &[Survey], parts: &[Part], given_up: &BTreeSet<u64>) -> Self {
        let mut region = Self::default();
        let calls = |part: &Part| surveys[part.unit as usize].calls_in(&part.code).len();
        region.calls.reserve_exact(parts.iter().map(calls).sum());
        region.doors.reserve(region.calls.capacity() + parts.len());
        for part in parts {
            match region.dead.last_mut() {
                Some(last) if last.end == part.dead.start => last.end = part.dead.end,
                _ => region.dead.push(part.dead.clone()),
            }
            region.add_part(batch, &surveys[part.unit as usize], part);
        }
        region.doors.retain(|door| !given_up.contains(&door.address));
        region
    }

    fn add_part(&mut self, batch: &Batch, survey: &Survey, part: &Part) {
        let (range, unit) = (&part.code, part.unit);
        let decision = &batch.decisions[unit as usize];
        let entry = batch.unit(unit as usize).entry();
        let within = |sorted: &'_ [u64], need| {
            let from = |address| sorted.partition_point(|&other| other < address);
            sorted[from(range.start)..from(range.end)].iter().map(|&address| (address, need)).collect::<Vec<_>>()
        };
        let mut doors = within(&decision.side_doors, Need::Required);
        doors.extend(within(&decision.labels, Need::Wanted));
        doors.extend(
            range
                .contains(&entry)
                .then_some((entry, if decision.is_entry_known { Need::Required } else { Need::Spare })),
        );
        for &site in survey.calls_in(range) {
            let (form, need) = match (batch.is_called_in_copy(unit as usize, site.flow, site.target), site.last) {
                (true, false) => (CallForm::InCopy, Need::Wanted),
                (true, true) => (CallForm::InCopy, Need::Spare),
                (false, false) => (CallForm::Home, Need::Required),
                (false, true) => (CallForm::Home, Need::Spare),
            };
            let mut call = HomeCall { site, unit, form };
            // Whatever came by the label would pass no counter, should its door find no room.
            if decision.labels.binary_search(&site.address).is_ok() {
                call.shorten_to_free(site.address + SHORT_JUMP);
            }
            // At the very end, what follows is another function's door, or code that was not moved.
            if call.end() < part.dead.end {
                doors.push((call.end(), need));
            }
            self.calls.push(call);
        }
        doors.sort_unstable();
        doors.dedup_by_key(|(address, _)| *address);
        doors.retain(|(address, _)| !decision.kept_jumps.contains_key(address));
        self.kept_jumps.extend(decision.kept_jumps.range(range.clone()).map(|(&pad, _)| pad));
        self.doors.extend(doors.into_iter().map(|(address, need)| Door { address, unit, need, ..Door::default() }));
    }

    fn space(&self, source: Source, surveys: &[Survey], parts: &[Part]) -> Space {
        let mut space = Space::new(&self.dead);
        for part in parts {
            let words = surveys[part.unit as usize].starts.words(&part.code);
            words.for_each(|(address, bits)| space.add_starts(address, bits));
        }
        for call in self.calls.iter().filter(|call| call.site.flow != Flow::Call) {
            if source.bytes_from(call.site.address).first() != Some(&INDIRECT_OPCODE) {
                space.add_other_byte(call.site.address);
            }
        }
        space
    }

    /// Makes each door as long as it can be, shortening a call that leaves it no room.
    fn size_doors(&mut self, space: &mut Space, made_short: &BTreeSet<u64>) {
        let (mut next_call, mut run) = (0, 0);
        for index in 0..self.doors.len() {
            let address = self.doors[index].address;
            while self.calls.get(next_call).is_some_and(|call| call.end() <= address || call.bytes().is_empty()) {
                next_call += 1;
            }
            while self.dead[run].end <= address {
                run += 1;
            }
            let mut limit = self.doors.get(index + 1).map_or(u64::MAX, |next| next.address).min(self.dead[run].end);
            let next_kept = self.kept_jumps.get(self.kept_jumps.partition_point(|&kept| kept < address));
            limit = limit.min(next_kept.copied().unwrap_or(limit));
            if let Some(call) = self.calls.get_mut(next_call).filter(|call| call.end() <= limit) {
                call.shorten_to_free(address + SHORT_JUMP);
                limit = call.bytes().start;
            }
            let door = &mut self.doors[index];
            let is_long =
                limit - address >= LONG_JUMP && space.allows_long_jump(address) && !made_short.contains(&address);
            let size = if is_long { LONG_JUMP } else { (limit - address).min(SHORT_JUMP) };
            (door.size, door.long_jump) = (size as u8, if is_long { address } else { 0 });
            space.set(address..address + size, false);
        }
        self.calls.iter().for_each(|call| space.set(call.bytes(), false));
        self.kept_jumps.iter().for_each(|&kept| space.set(kept..kept + SHORT_JUMP, false));
    }

    /// Routes the doors that have the least choice first. Returns those that must not stay shut, but do.
    fn route_doors(&mut self, source: Source, space: &mut Space) -> Vec<Door> {
        for size in [1, SHORT_JUMP as u8] {
            let mut short: Vec<usize> = (0..self.doors.len()).filter(|&index| self.doors[index].size == size).collect();
            short.sort_by_key(|&index| (self.doors[index].need, !space.is_start(self.doors[index].address + 1)));
            short.into_iter().for_each(|index| _ = self.route(source, index, space));
        }
        let is_crowded = |&(index, door): &(usize, &Door)| {
            !door.is_open() && (door.need == Need::Required || self.lends_first_byte(index))
        };
        self.doors.iter().enumerate().filter(is_crowded).map(|(_, door)| *door).collect()
    }

    /// Whether the door before this one has only one byte, and counts on this one's first.
    fn lends_first_byte(&self, index: usize) -> bool {
        let borrows = |before: &Door| before.is_open() && before.first_jump() + 1 == self.doors[index].address;
        self.doors[..index].last().is_some_and(borrows)
    }

    /// The addresses of the doors whose bytes might serve a crowded one, and that a trap can stand in for.
    fn doors_in_the_way_of(&self, crowded: &Door) -> Vec<u64> {
        if crowded.need != Need::Required {
            return vec![crowded.address];
        }
        let from = |address| self.doors.partition_point(|door| door.address < address);
        let within = |distance: u64| {
            let near = &self.doors[from(crowded.address.saturating_sub(distance))..from(crowded.address + distance)];
            near.iter().filter(|door| door.need != Need::Required).map(|door| door.address).collect::<Vec<_>>()
        };
        [LONG_JUMP, SHORT_REACH].map(within).into_iter().find(|doors| !doors.is_empty()).unwrap_or_default()
    }

    /// For a door of one byte: the long doors whose last bytes it would lead to, with another door after it.
    fn door_over_target_of(&self, crowded: &Door) -> Vec<u64> {
        let targets = [LONG_OPCODE, SHORT_OPCODE]
            .map(|byte| (crowded.address + SHORT_JUMP).wrapping_add_signed((byte as i8).into()));
        let covering = |target: u64| {
            let door = self.doors[..self.doors.partition_point(|door| door.address + SHORT_JUMP <= target)].last()?;
            (crowded.size == 1 && target < door.address + u64::from(door.size)).then_some(door.address)
        };
        targets.into_iter().filter_map(covering).collect()
    }

    /// Finds a long jump for a short door to lead to.
    fn route(&mut self, source: Source, index: usize, space: &mut Space) -> bool {
        let door = self.doors[index];
        if door.size == 1 {
            // GCC puts a `nop` between a call that never returns and a landing pad.
            let is_return_site = self.calls.binary_search_by_key(&door.address, HomeCall::end).is_ok();
            let is_before_pad = self.doors.get(index + 1).is_none_or(|next| next.need == Need::Required);
            if is_return_site
                && is_before_pad
                && matches!(source.bytes_from(door.address), [NOP | BREAKPOINT | HALT, ..])
            {
                self.doors[index].need = Need::Spare;
            }
            return self.doors[index].need != Need::Spare && self.borrow_displacement(source, index, space);
        }
        if let Some(long_jump) = space.claim_long_jump(door.first_jump()) {
            self.doors[index].long_jump = long_jump;
            return true;
        }
        let may_slow_calls = door.need == Need::Required;
        (may_slow_calls && self.displace_call(index, space))
            || space.reach(door.first_jump()).rev().any(|relay| self.relay_from(index, relay, space))
            || (may_slow_calls && self.evict_call(index, space))
    }

    /// Emulates a call nearby, to have its bytes.
    fn evict_call(&mut self, index: usize, space: &mut Space) -> bool {
        let from = self.doors[index].first_jump();
        let first = self.calls.partition_point(|call| call.end() + SHORT_REACH < from);
        for call in self.calls[first..].iter_mut().take_while(|call| call.site.address < from + SHORT_REACH) {
            let held = call.bytes();
            space.set(held.clone(), true);
            if let Some(long_jump) = (!held.is_empty()).then(|| space.claim_long_jump(from)).flatten() {
                (call.form, self.doors[index].long_jump) = (CallForm::Emulated, long_jump);
                return true;
            }
            space.set(held, false);
        }
        false
    }

    fn relay_from(&mut self, index: usize, relay: u64, space: &mut Space) -> bool {
        if !space.claim_jump(relay, SHORT_JUMP) {
            return false;
        }
        let long_jump = space.claim_long_jump(relay);
        match long_jump {
            Some(long_jump) => (self.doors[index].relay, self.doors[index].long_jump) = (relay, long_jump),
            None => space.set(relay..relay + SHORT_JUMP, true),
        }
        long_jump.is_some()
    }

    /// Gives the door the bytes of the call behind it.
    fn displace_call(&mut self, index: usize, space: &mut Space) -> bool {
        let lends_first_byte = self.lends_first_byte(index);
        let door = &mut self.doors[index];
        let next = self.calls.partition_point(|call| call.end() <= door.address);
        let wanted = door.address + SHORT_JUMP..door.address + LONG_JUMP;
        let Some(call) = self.calls.get_mut(next).filter(|call| !call.bytes().is_empty()) else { return false };
        let held = call.bytes();
        let has_room = wanted.clone().all(|byte| held.contains(&byte) || space.is_free(byte));
        if lends_first_byte || !has_room || !space.allows_long_jump(door.address) {
            return false;
        }
        call.shorten_to_free(wanted.end);
        space.set(held, true);
        space.set(call.bytes(), false);
        space.set(wanted, false);
        (door.size, door.long_jump) = (LONG_JUMP as u8, door.address);
        true
    }

    /// A door of one byte is a short jump whose displacement is the first byte of whatever follows.
    fn borrow_displacement(&mut self, source: Source, index: usize, space: &mut Space) -> bool {
        let following = self.doors[index].first_jump() + 1;
        let lead_to = |region: &mut Self, displacement: u8, space: &mut Space| {
            let target = (following + 1).wrapping_add_signed((displacement as i8).into());
            let direct = space.claim_jump(target, LONG_JUMP);
            if direct {
                region.doors[index].long_jump = target;
            }
            direct || region.relay_from(index, target, space)
        };
        let Some(next) = self.doors.get(index + 1).copied().filter(|next| next.address == following) else {
            return source.bytes_from(following).first().is_some_and(|&byte| lead_to(self, byte, space));
        };
        if next.need == Need::Spare {
            return false;
        }
        // The next door can start with other bytes by taking a prefix, by becoming short, or both.
        let sizes = if next.size == LONG_JUMP as u8 { &[next.size, SHORT_JUMP as u8][..] } else { &[next.size] };
        let held = following..following + u64::from(next.size);
        for (&size, has_prefix) in sizes.iter().flat_map(|size| [(size, false), (size, true)]) {
            let (is_long, jump) = (size == LONG_JUMP as u8, following + u64::from(has_prefix));
            let needed = following..jump + u64::from(size);
            let has_room = needed.clone().all(|byte| held.contains(&byte) || space.is_free(byte));
            if has_prefix
                && (size == 1 || !has_room || space.is_start(jump) || (is_long && !space.allows_long_jump(jump)))
            {
                continue;
            }
            space.set(held.clone(), true);
            space.set(needed.clone(), false);
            let opcode = [if is_long { LONG_OPCODE } else { SHORT_OPCODE }];
            let first_bytes = if has_prefix { &HARMLESS_PREFIXES[..] } else { &opcode };
            if let Some(&first) = first_bytes.iter().find(|&&first| lead_to(self, first, space)) {
                let next = &mut self.doors[index + 1];
                (next.size, next.prefix) = (size, has_prefix.then_some(first));
                if size > 1 {
                    next.long_jump = if is_long { jump } else { 0 };
                }
                return true;
            }
            space.set(needed, true);
            space.set(held.clone(), false);
        }
        if !self.make_prefixed_borrower(source, index + 1, space) {
            return false;
        }
        let first = HARMLESS_PREFIXES.into_iter().find(|&first| lead_to(self, first, space));
        self.doors[index + 1].prefix = first.or(Some(NOP));
        first.is_some()
    }

    /// Makes a door of two bytes, with another straight after it, a prefix and a door of one byte.
    fn make_prefixed_borrower(&mut self, source: Source, index: usize, space: &mut Space) -> bool {
        let door = self.doors[index];
        let is_hemmed_in = self.doors.get(index + 1).is_some_and(|next| next.address == door.address + SHORT_JUMP);
        if !is_hemmed_in || space.is_start(door.address + 1) {
            return false;
        }
        (self.doors[index].size, self.doors[index].prefix) = (1, Some(NOP));
        let has_way = self.borrow_displacement(source, index, space);
        if !has_way {
            self.doors[index] = door;
        }
        has_way
    }
}
