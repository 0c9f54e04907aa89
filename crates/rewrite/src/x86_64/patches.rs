//! Fits the doors and the calls into the original code, whose other bytes are dead.

use super::decode::Source;
use crate::instruction::Flow;
use crate::module::Module;
use crate::survey::{CallSite, Survey};
use std::ops::Range;

pub const LONG_JUMP: u64 = 5;
pub const SHORT_JUMP: u64 = 2;
pub const BREAKPOINT: u8 = 0xcc;
const NOP: u8 = 0x90;
const HALT: u8 = 0xf4;
const LONG_OPCODE: u8 = 0xe9;
pub const SHORT_OPCODE: u8 = 0xeb;
/// Bytes that change nothing in front of a jump: `nop`, segment overrides and REX.
const HARMLESS_PREFIXES: [u8; 21] = [
    0x90, 0x26, 0x2e, 0x36, 0x3e, 0x40, 0x41, 0x42, 0x43, 0x44, 0x45, 0x46, 0x47, 0x48, 0x49, 0x4a, 0x4b, 0x4c, 0x4d,
    0x4e, 0x4f,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallForm {
    /// To a closed function, with no detour.
    InCopy,
    /// By a call that ends where the original did.
    Home,
    /// By the two-byte `call rax`, which leaves room for the door before it.
    Short,
    /// By pushing the return address and jumping, which the processor mispredicts.
    Emulated,
}

#[derive(Clone, Copy)]
pub struct HomeCall {
    pub site: CallSite,
    pub form: CallForm,
    pub unit: u32,
}

impl HomeCall {
    pub fn end(&self) -> u64 {
        self.site.address + u64::from(self.site.length)
    }

    /// The bytes of home that it needs.
    pub fn bytes(&self) -> Range<u64> {
        let length = match self.form {
            CallForm::InCopy | CallForm::Emulated => 0,
            CallForm::Short => 2,
            CallForm::Home if self.site.flow == Flow::Call => 5,
            CallForm::Home => self.site.length.into(),
        };
        self.end() - length..self.end()
    }
}

#[derive(Clone, Copy)]
pub struct Door {
    pub address: u64,
    pub unit: u32,
    /// 1, 2 or 5 bytes. A one-byte jump borrows the next byte as its displacement.
    size: u8,
    /// Gives the one-byte door before it a displacement that suits.
    prefix: Option<u8>,
    /// Behind a call that never returns: it may stay a breakpoint.
    optional: bool,
    /// Where the long jump stands; 0 for an optional door that found no room.
    pub long_jump: u64,
    /// A second short jump on the way there, or 0.
    relay: u64,
}

#[derive(Default)]
pub struct Patches {
    pub doors: Vec<Door>,
    pub calls: Vec<HomeCall>,
    /// What is overwritten: moved code and the padding around it.
    pub dead: Vec<Range<u64>>,
    /// Short jumps that stay at home, in order; see [`Decision::kept_jumps`](crate::module::Decision::kept_jumps).
    pub kept_jumps: Vec<u64>,
}

impl Patches {
    /// Fails with the doors that have no room.
    pub fn plan(
        source: Source,
        module: &Module,
        surveys: &[Survey],
        padding: &[Range<u64>],
    ) -> Result<Self, Vec<Door>> {
        let mut patches = Self::default();
        for (range, unit) in module.ranges.iter().filter(|(_, unit)| module.is_moved(*unit as usize)) {
            let end =
                padding.binary_search_by_key(&range.end, |gap| gap.start).map_or(range.end, |gap| padding[gap].end);
            match patches.dead.last_mut() {
                Some(last) if last.end == range.start => last.end = end,
                _ => {
                    // Without the padding before it, a tiny function that follows the C runtime's has no room.
                    let before =
                        padding.binary_search_by_key(&range.start, |gap| gap.end).map(|gap| padding[gap].start);
                    let start = before.ok().filter(|start| module.unit_at(start.wrapping_sub(1)).is_none());
                    patches.dead.push(start.unwrap_or(range.start)..end)
                }
            }
            patches.add_range(module, &surveys[*unit as usize], range, *unit, end);
        }
        let mut space = Space::new(&patches.dead);
        patches.size_doors(&mut space);
        let mut crowded = Vec::new();
        for size in [1, SHORT_JUMP as u8] {
            for index in 0..patches.doors.len() {
                let door = patches.doors[index];
                if door.size == size && !patches.route(source, index, &mut space) && !patches.doors[index].optional {
                    crowded.push(door);
                }
            }
        }
        if crowded.is_empty() { Ok(patches) } else { Err(crowded) }
    }

    fn add_range(&mut self, module: &Module, survey: &Survey, range: &Range<u64>, unit: u32, dead_until: u64) {
        let decision = &module.decisions[unit as usize];
        let entry = module.units[unit as usize].entry();
        let required = decision.side_doors.iter().copied().chain([entry]).filter(|door| range.contains(door));
        let mut doors: Vec<(u64, bool)> = required.map(|address| (address, false)).collect();
        for &site in survey.calls.iter().filter(|site| range.contains(&site.address)) {
            let closed = module.is_called_in_copy(site.flow, site.target);
            let call = HomeCall { site, unit, form: if closed { CallForm::InCopy } else { CallForm::Home } };
            // At the very end, what follows is another function's door, or code that was not moved.
            if call.end() < dead_until {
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
        let lead_to = |patches: &mut Self, displacement: u8, space: &mut Space| {
            let target = (following + 1).wrapping_add_signed((displacement as i8).into());
            let direct = space.claim(target, LONG_JUMP);
            if direct {
                patches.doors[index].long_jump = target;
            }
            direct || patches.relay_from(index, target, space)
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

    /// The calls that lie in `range`.
    pub fn calls_in(&self, range: &Range<u64>) -> &[HomeCall] {
        let after = &self.calls[self.calls.partition_point(|call| call.end() <= range.start)..];
        &after[..after.iter().take_while(|call| call.end() <= range.end).count()]
    }

    pub fn call_ending_after(&self, address: u64) -> Option<&HomeCall> {
        self.calls.get(self.calls.partition_point(|call| call.end() <= address))
    }

    /// The door that has one of its jumps here.
    pub fn door_through(&self, address: u64) -> Option<&Door> {
        let near = &self.doors[self.doors.partition_point(|door| door.address + 512 < address)..];
        let mut near = near.iter().take_while(|door| door.address <= address + 512).filter(|door| door.long_jump != 0);
        near.find(|door| [door.address, door.first_jump(), door.relay, door.long_jump].contains(&address))
    }
}

impl Door {
    fn first_jump(&self) -> u64 {
        self.address + u64::from(self.prefix.is_some())
    }

    /// Writes its jumps; `displacement` is that of the long one.
    pub fn write(&self, displacement: i32, mut put: impl FnMut(u64, &[u8])) {
        if let Some(prefix) = self.prefix {
            put(self.address, &[prefix]);
        }
        put(self.long_jump, &[LONG_OPCODE]);
        put(self.long_jump + 1, &displacement.to_le_bytes());
        let short = |from: u64, to: u64| [SHORT_OPCODE, to.wrapping_sub(from + SHORT_JUMP) as u8];
        if self.relay != 0 {
            put(self.relay, &short(self.relay, self.long_jump));
        }
        if u64::from(self.size) < LONG_JUMP {
            let to = if self.relay != 0 { self.relay } else { self.long_jump };
            put(self.first_jump(), &short(self.first_jump(), to)[..self.size.into()]);
        }
    }
}

/// Which dead bytes are still unused, a bit each.
struct Space {
    start: u64,
    free: Vec<u64>,
}

impl Space {
    fn new(dead: &[Range<u64>]) -> Self {
        let (start, end) = (dead.first().map_or(0, |run| run.start), dead.last().map_or(0, |run| run.end));
        let mut space = Self { start, free: vec![0; (end - start).div_ceil(64) as usize] };
        dead.iter().for_each(|run| space.set(run.clone(), true));
        space
    }

    fn set(&mut self, bytes: Range<u64>, free: bool) {
        let (mut at, end) = (bytes.start - self.start, bytes.end - self.start);
        while at < end {
            let count = (64 - at % 64).min(end - at);
            let (word, mask) = (&mut self.free[(at / 64) as usize], u64::MAX >> (64 - count) << (at % 64));
            *word = if free { *word | mask } else { *word & !mask };
            at += count;
        }
    }

    fn is_free(&self, address: u64) -> bool {
        let at = address.wrapping_sub(self.start);
        self.free.get((at / 64) as usize).is_some_and(|word| word >> (at % 64) & 1 == 1)
    }

    fn fits(&self, address: u64, size: u64) -> bool {
        (0..size).all(|offset| self.is_free(address.wrapping_add(offset)))
    }

    fn claim(&mut self, address: u64, size: u64) -> bool {
        let fits = self.fits(address, size);
        if fits {
            self.set(address..address + size, false);
        }
        fits
    }

    /// The nearest bytes that a short jump ending at `after` can reach, which tend to share its cache line.
    fn claim_near(&mut self, after: u64, size: u64) -> Option<u64> {
        let candidates = (0..128).flat_map(|distance| [after + distance, after.wrapping_sub(distance + 1)]);
        candidates.into_iter().find(|&address| self.claim(address, size))
    }

    /// Room for a short jump, as near to `edge` as there is on the way to `origin`.
    fn free_towards(&self, edge: u64, origin: u64) -> Option<u64> {
        let step = |distance| if edge < origin { edge + distance } else { edge - distance };
        (0..edge.abs_diff(origin)).map(step).find(|&address| self.fits(address, SHORT_JUMP))
    }
}
