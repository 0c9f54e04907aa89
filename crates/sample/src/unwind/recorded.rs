//! Unwinding for a process that another profiler recorded, and that is long gone.

use super::space::Mapping;
use super::{AddressSpace, Frame, RegisterSet, Unwinder};
use crate::arch;
use std::ops::Range;
use std::sync::Arc;
use tallyprof_binary::Binary;

impl Unwinder {
    /// Says that `binary`, from `offset` on, was mapped as code. Gives whether it has any code there.
    pub fn map_code(
        &mut self,
        space: &mut AddressSpace,
        range: Range<u64>,
        offset: u64,
        binary: Option<Arc<Binary>>,
    ) -> bool {
        let module = binary.and_then(|binary| self.number(binary));
        let module = module.and_then(|module| Some((module, self.modules[module as usize].bias(&range, offset)?)));
        space.insert(Mapping { range, module, is_unreadable: false });
        module.is_some()
    }
}

impl AddressSpace {
    /// `None` for an address that is in no mapping.
    pub fn frame_at(&self, address: u64) -> Option<Frame> {
        let (module, bias) = self.find(address)?.module.unzip();
        Some(Frame { module, address: address.wrapping_sub(bias.unwrap_or(0)) })
    }
}

impl RegisterSet {
    /// `register` gives the one with that bit in a perf sample's mask. Also gives the stack pointer.
    pub fn of_perf(register: impl Fn(u64) -> Option<u64>) -> Option<(Self, u64)> {
        let mut registers = Self::default();
        let bits = (0..64).filter(|bit| arch::PERF_REGISTER_MASK >> bit & 1 != 0);
        bits.zip(arch::PERF_REGISTER_ORDER).for_each(|(bit, number)| registers.set(number, register(bit)));
        registers.get(arch::IP).and(registers.get(arch::SP)).map(|sp| (registers, sp))
    }

    /// For a thread that is in the kernel.
    pub fn is_in_system_call(&self) -> bool {
        arch::entered_by_system_call(self)
    }
}
