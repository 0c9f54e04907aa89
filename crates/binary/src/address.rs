//! Addresses, by where they hold.

use std::ops::Range;

/// An address as the ELF file states it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileAddress(pub u64);

/// An address in one process: what a register or a pointer holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProcessAddress(pub u64);

/// What a process adds to the addresses of one file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bias(pub u64);

impl Bias {
    pub fn in_process(self, address: FileAddress) -> ProcessAddress {
        ProcessAddress(address.0.wrapping_add(self.0))
    }

    pub fn in_file(self, address: ProcessAddress) -> FileAddress {
        FileAddress(address.0.wrapping_sub(self.0))
    }

    /// Where a range of the file's addresses is mapped.
    pub fn mapped(self, range: &Range<u64>) -> Range<u64> {
        range.start.wrapping_add(self.0)..range.end.wrapping_add(self.0)
    }
}
