//! Finds room in one region for each door and call.

use super::space::Space;
use super::{BREAKPOINT, CallForm, Door, HomeCall, LONG_JUMP, LONG_OPCODE, Part, Region, SHORT_JUMP, SHORT_OPCODE};
use crate::module::Module;
use crate::survey::Survey;
use crate::x86_64::decode::Source;

const NOP: u8 = 0x90;
const HALT: u8 = 0xf4;
/// Bytes that change nothing in front of a jump: `nop`, segment overrides and REX.
const HARMLESS_PREFIXES: [u8; 21] = [
    0x90, 0x26, 0x2e, 0x36, 0x3e, 0x40, 0x41, 0x42, 0x43, 0x44, 0x45, 0x46, 0x47, 0x48, 0x49, 0x4a, 0x4b, 0x4c, 0x4d,
    0x4e, 0x4f,
];

impl Region {
    /// Also returns the doors that have no room.
    pub(super) fn fit(source: Source, module: &Module, surveys: &[Survey], parts: &[Part]) -> (Self, Vec<Door>) {
        let mut region = Self::default();
        let calls = |part: &Part| {
            surveys[part.unit as usize].calls.iter().filter(|call| part.code.contains(&call.address)).count()
        };
        region.calls.reserve_exact(parts.iter().map(calls).sum());
        let side_doors: usize = parts.iter().map(|part| module.decisions[part.unit as usize].side_doors.len()).sum();
        region.doors.reserve_exact(region.calls.capacity() + parts.len() + side_doors);
        for part in parts {
            match region.dead.last_mut() {
                Some(last) if last.end == part.dead.start => last.end = part.dead.end,
                _ => region.dead.push(part.dead.clone()),
            }
            region.add_part(module, &surveys[part.unit as usize], part);
        }
        let mut space = Space::new(&region.dead);
        region.size_doors(&mut space);
        let mut crowded = Vec::new();
        for size in [1, SHORT_JUMP as u8] {
            for index in 0..region.doors.len() {
                let door = region.doors[index];
                if door.size == size && !region.route(source, index, &mut space) && !region.doors[index].optional {
                    crowded.push(door);
                }
            }
        }
        (region, crowded)
    }

    fn add_part(&mut self, module: &Module, survey: &Survey, part: &Part) {
        let (range, unit) = (&part.code, part.unit);
        let decision = &module.decisions[unit as usize];
        let entry = module.units[unit as usize].entry();
        let required = decision.side_doors.iter().copied().chain([entry]).filter(|door| range.contains(door));
        let mut doors: Vec<(u64, bool)> = required.map(|address| (address, false)).collect();
        for &site in survey.calls.iter().filter(|site| range.contains(&site.address)) {
            let closed = module.is_called_in_copy(site.flow, site.target);
            let call = HomeCall { site, unit, form: if closed { CallForm::InCopy } else { CallForm::Home } };
            // At the very end, what follows is another function's door, or code that was not moved.
            if call.end() < part.dead.end {
                doors.push((call.end(), site.last));
            }
            self.calls.push(call);
        }
        doors.sort_unstable();
        doors.dedup_by_key(|(address, _)| *address);
        doors.retain(|(address, _)| !decision.kept_jumps.contains(address));
        self.kept_jumps.extend(decision.kept_jumps.range(range.clone()));
        let door =
            |(address, optional)| Door { address, unit, size: 0, prefix: None, optional, long_jump: 0, relay: 0 };
        self.doors.extend(doors.into_iter().map(door));
    }

    /// Makes each door as long as it can be, shortening a call that leaves it no room.
    fn size_doors(&mut self, space: &mut Space) {
        let (mut next_call, mut run) = (0, 0);
        for index in 0..self.doors.len() {
            let address = self.doors[index].address;
            while self.calls.get(next_call).is_some_and(|call| call.end() <= address) {
                next_call += 1;
            }
            while self.dead[run].end <= address {
                run += 1;
            }
            let mut limit = self.doors.get(index + 1).map_or(u64::MAX, |next| next.address).min(self.dead[run].end);
            let next_kept = self.kept_jumps.get(self.kept_jumps.partition_point(|&kept| kept < address));
            limit = limit.min(next_kept.copied().unwrap_or(limit));
            if let Some(call) = self.calls.get_mut(next_call).filter(|call| call.end() <= limit) {
                for shorter in [CallForm::Short, CallForm::Emulated] {
                    if call.form != CallForm::InCopy && call.bytes().start < address + SHORT_JUMP {
                        call.form = shorter;
                    }
                }
                limit = call.bytes().start;
            }
            let door = &mut self.doors[index];
            let size = if limit - address >= LONG_JUMP { LONG_JUMP } else { (limit - address).min(SHORT_JUMP) };
            door.size = size as u8;
            if size == LONG_JUMP {
                door.long_jump = address;
            }
            space.set(address..address + size, false);
        }
        self.calls.iter().for_each(|call| space.set(call.bytes(), false));
        self.kept_jumps.iter().for_each(|&kept| space.set(kept..kept + SHORT_JUMP, false));
    }

    /// Finds a long jump for a short door to lead to.
    fn route(&mut self, source: Source, index: usize, space: &mut Space) -> bool {
        let door = self.doors[index];
        if door.size == 1 {
            // GCC puts a `nop` between a call that never returns and a landing pad.
            self.doors[index].optional |= matches!(source.bytes_from(door.address), [NOP | BREAKPOINT | HALT, ..]);
            return !self.doors[index].optional && self.borrow_displacement(source, index, space);
        }
        let after = door.address + u64::from(door.prefix.is_some()) + SHORT_JUMP;
        if let Some(long_jump) = space.claim_near(after, LONG_JUMP) {
            self.doors[index].long_jump = long_jump;
            return true;
        }
        if self.displace_call(index, space) {
            return true;
        }
        for relay in
            [after + 127, after.saturating_sub(128)].map(|edge| space.free_towards(edge, after)).into_iter().flatten()
        {
            if self.relay_from(index, relay, space) {
                return true;
            }
        }
        !door.optional && self.evict_call(index, after, space)
    }

    /// Emulates a call nearby, to have its bytes.
    fn evict_call(&mut self, index: usize, after: u64, space: &mut Space) -> bool {
        let first = self.calls.partition_point(|call| call.end() + 128 < after);
        for call in self.calls[first..].iter_mut().take_while(|call| call.site.address < after + 128) {
            let held = call.bytes();
            space.set(held.clone(), true);
            if let Some(long_jump) = space.claim_near(after, LONG_JUMP) {
                (call.form, self.doors[index].long_jump) = (CallForm::Emulated, long_jump);
                return true;
            }
            space.set(held, false);
        }
        false
    }

    fn relay_from(&mut self, index: usize, relay: u64, space: &mut Space) -> bool {
        if !space.claim(relay, SHORT_JUMP) {
            return false;
        }
        let long_jump = space.claim_near(relay + SHORT_JUMP, LONG_JUMP);
        match long_jump {
            Some(long_jump) => (self.doors[index].relay, self.doors[index].long_jump) = (relay, long_jump),
            None => space.set(relay..relay + SHORT_JUMP, true),
        }
        long_jump.is_some()
    }

    /// Gives the door the bytes of the call behind it.
    fn displace_call(&mut self, index: usize, space: &mut Space) -> bool {
        let door = &mut self.doors[index];
        let next = self.calls.partition_point(|call| call.end() <= door.address);
        let wanted = door.address + SHORT_JUMP..door.address + LONG_JUMP;
        let Some(call) = self.calls.get_mut(next).filter(|call| !call.bytes().is_empty()) else { return false };
        let held = call.bytes();
        if door.prefix.is_some() || !wanted.clone().all(|byte| held.contains(&byte) || space.is_free(byte)) {
            return false;
        }
        call.form = if wanted.end + 2 <= held.end { CallForm::Short } else { CallForm::Emulated };
        space.set(held, true);
        space.set(call.bytes(), false);
        space.set(wanted, false);
        (door.size, door.long_jump) = (LONG_JUMP as u8, door.address);
        true
    }

    /// A door of one byte is a short jump whose displacement is the first byte of whatever follows.
    fn borrow_displacement(&mut self, source: Source, index: usize, space: &mut Space) -> bool {
        let following = self.doors[index].address + 1;
        let lead_to = |region: &mut Self, displacement: u8, space: &mut Space| {
            let target = (following + 1).wrapping_add_signed((displacement as i8).into());
            let direct = space.claim(target, LONG_JUMP);
            if direct {
                region.doors[index].long_jump = target;
            }
            direct || region.relay_from(index, target, space)
        };
        let Some(next) = self.doors.get(index + 1).copied().filter(|next| next.address == following) else {
            return source.bytes_from(following).first().is_some_and(|&byte| lead_to(self, byte, space));
        };
        if next.optional {
            return false;
        }
        if next.size == 1 {
            return lead_to(self, SHORT_OPCODE, space);
        }
        if next.size == LONG_JUMP as u8 && lead_to(self, LONG_OPCODE, space) {
            return true;
        }
        // With a prefix as its first byte, a short door may still grow long without changing the displacement.
        let spare = following + u64::from(next.size);
        if !space.claim(spare, 1) {
            return false;
        }
        let prefix = HARMLESS_PREFIXES.into_iter().find(|&prefix| lead_to(self, prefix, space));
        self.doors[index + 1].prefix = prefix;
        self.doors[index + 1].long_jump += u64::from(prefix.is_some() && next.size == LONG_JUMP as u8);
        prefix.is_some()
    }
}
