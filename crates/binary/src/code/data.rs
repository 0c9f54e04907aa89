//! Where a module's data is at run time, as far as the ELF file tells without debug info.

use crate::{Binary, Operator, Place, Relation, Term};
use gimli::{BaseAddresses, CfaRule, EhFrame, EhFrameHdr, LittleEndian, UnwindContext, UnwindSection};
use object::read::elf::ProgramHeader;
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, ObjectSymbolTable};
use object::{RelocationFlags, RelocationTarget, SymbolKind, elf};
use std::collections::BTreeMap;
use tallyprof_profile::Missing;

impl Binary {
    /// The canonical frame address at an instruction, as a general register and an offset.
    pub fn frame_address(&self, address: u64) -> Option<(u8, i64)> {
        let elf = self.x86_64()?;
        let section = elf.section_by_name(".eh_frame")?;
        let frames = EhFrame::new(section.data().ok()?, LittleEndian);
        let mut bases = BaseAddresses::default().set_eh_frame(section.address());
        let header = elf.section_by_name(".eh_frame_hdr").and_then(|header| {
            bases = bases.clone().set_eh_frame_hdr(header.address());
            EhFrameHdr::new(header.data().ok()?, LittleEndian).parse(&bases, 8).ok()
        });
        let entry = match header.as_ref().and_then(|header| header.table()) {
            Some(table) => table.fde_for_address(&frames, &bases, address, EhFrame::cie_from_offset),
            None => frames.fde_for_address(&bases, address, EhFrame::cie_from_offset),
        };
        match *entry.ok()?.unwind_info_for_address(&frames, &bases, &mut UnwindContext::new(), address).ok()?.cfa() {
            CfaRule::RegisterAndOffset { register, offset } if register.0 < 16 => Some((register.0 as u8, offset)),
            _ => None,
        }
    }

    /// How many bytes from this address on are loaded.
    pub fn loaded_bytes_from(&self, address: u64) -> u64 {
        let Some(elf) = self.x86_64() else { return 0 };
        let rest = elf.segments().filter_map(|it| it.size().checked_sub(address.checked_sub(it.address())?));
        rest.max().unwrap_or(0)
    }

    /// The variable that the dynamic linker bound this name to, which may be a copy in another module.
    pub fn imported_variable(&self, name: &str) -> Option<Place> {
        let elf = self.x86_64()?;
        let symbols = elf.dynamic_symbol_table()?;
        elf.dynamic_relocations()?.find_map(|(slot, relocation)| {
            let RelocationTarget::Symbol(index) = relocation.target() else { return None };
            let symbol = symbols.symbol_by_index(index).ok().filter(|symbol| symbol.name() == Ok(name))?;
            // A weak symbol may be bound to null.
            let safe = if symbol.is_undefined() { 0 } else { symbol.size() };
            match relocation.flags() {
                RelocationFlags::Elf { r_type: elf::R_X86_64_COPY } => {
                    Some(Place::Memory { address: Term::Address(slot), safe })
                }
                RelocationFlags::Elf { r_type: elf::R_X86_64_GLOB_DAT } => {
                    Some(Place::Memory { address: Term::Address(slot).load(8, false), safe })
                }
                _ => None,
            }
        })
    }

    /// The address of a variable that the symbol table knows.
    pub fn data_symbol(&self, name: &str) -> Option<u64> {
        let elf = self.x86_64()?;
        let mut data = elf.symbols().filter(|symbol| symbol.kind() == SymbolKind::Data && symbol.is_definition());
        data.find(|symbol| symbol.name() == Ok(name)).map(|symbol| symbol.address())
    }

    /// Those of the sorted `addresses` that lie in a variable, each with the start and the symbol of that variable.
    pub fn variables_at(&self, addresses: &[u64]) -> Vec<(u64, u64, String)> {
        let mut found = BTreeMap::new();
        for elf in [Some(self), self.debug_file()].into_iter().flatten().filter_map(Self::x86_64) {
            let symbols = elf.symbols().chain(elf.dynamic_symbols());
            for symbol in symbols.filter(|symbol| symbol.kind() == SymbolKind::Data && symbol.is_definition()) {
                let (start, Ok(name)) = (symbol.address(), symbol.name()) else { continue };
                let later = addresses[addresses.partition_point(|&address| address < start)..].iter();
                for &address in later.take_while(|&address| address - start < symbol.size()) {
                    found.entry(address).or_insert_with(|| (address, start, name.to_owned()));
                }
            }
        }
        found.into_values().collect()
    }

    /// The running thread's own bytes at `offset` among the module's thread-locals.
    pub fn thread_local(&self, offset: u64) -> Option<Place> {
        let elf = self.x86_64()?;
        let endian = elf.endian();
        let block = elf.elf_program_headers().iter().find(|header| header.p_type(endian) == elf::PT_TLS)?;
        let (start, size) = (block.p_vaddr(endian), block.p_memsz(endian));
        // With split DWARF, GCC gives the address in the block's template instead.
        let offset = if offset > size { offset.checked_sub(start)? } else { offset };
        let safe = size.checked_sub(offset)?;
        if self.is_executable() {
            let below = start.checked_add(size)?.checked_next_multiple_of(block.p_align(endian).max(1))? - start;
            return Some(Place::Memory { address: Term::ThreadPointer.plus(offset.wrapping_sub(below)), safe });
        }
        let symbols = elf.dynamic_symbol_table()?;
        elf.dynamic_relocations()?.find_map(|(slot, relocation)| {
            let symbol = match relocation.target() {
                RelocationTarget::Symbol(index) => {
                    symbols.symbol_by_index(index).ok().filter(|symbol| !symbol.is_undefined())?.address()
                }
                _ => 0,
            };
            let bound = Term::Address(slot).load(8, false);
            match relocation.flags() {
                RelocationFlags::Elf { r_type: elf::R_X86_64_TPOFF64 } => {
                    let within = offset.wrapping_sub(symbol).wrapping_sub(relocation.addend() as u64);
                    Some(Place::Memory { address: Term::ThreadPointer.binary(Operator::Add, bound).plus(within), safe })
                }
                RelocationFlags::Elf { r_type: elf::R_X86_64_DTPMOD64 } if self.is_linked_with_glibc() => {
                    Some(Place::behind(glibc_block(bound).plus(offset)))
                }
                _ => None,
            }
        })
    }

    fn is_linked_with_glibc(&self) -> bool {
        let names = self.x86_64().and_then(|elf| elf.section_by_name(".dynstr")?.data().ok());
        names.is_some_and(|names| names.split(|&byte| byte == 0).any(|name| name.starts_with(b"GLIBC_2")))
    }

    /// Whether the code at `address` is a resolver, which only chooses the function that its name stands for.
    pub fn is_resolver(&self, address: u64) -> bool {
        self.x86_64().is_some_and(|elf| {
            let mut symbols = elf.symbols().chain(elf.dynamic_symbols());
            symbols.any(|symbol| symbol.address() == address && symbol.elf_symbol().st_type() == elf::STT_GNU_IFUNC)
        })
    }

    /// The path of its dynamic linker.
    pub fn interpreter(&self) -> Option<&std::path::Path> {
        let elf = self.x86_64()?;
        let path = elf.elf_program_headers().iter().find_map(|it| it.interpreter(elf.endian(), self.data()).ok()?)?;
        Some(crate::debug_files::path_of(path))
    }
}

/// glibc's vector has 16 bytes for each module, after its length. A block that the thread has not touched yet is -1.
fn glibc_block(module: Term) -> Term {
    let vector = Term::ThreadPointer.plus(8).load(8, false);
    let length = vector.clone().plus(16_u64.wrapping_neg()).load(8, false);
    let entry = module.binary(Operator::Index, length.plus(1)).with(Operator::Multiply, 16);
    let block = vector.binary(Operator::Add, entry).load(8, false);
    let is_allocated = block.clone().with(Operator::Compare(Relation::Greater, crate::Domain::Signed), 0);
    is_allocated.select(block, Term::Missing(Missing::Unreadable))
}
