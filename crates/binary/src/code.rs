//! The facts that moving a module's code depends on.

mod data;
mod frames;
mod pointers;
mod ranges;

use crate::Binary;
use object::elf;
use object::read::elf::{Dyn, ElfFile64, ProgramHeader, SectionHeader, Sym};
use object::{Endianness, Object, ObjectSection, ObjectSegment, RelocationTarget};
use std::ops::Range;

type Elf<'data> = ElfFile64<'data, Endianness>;

/// A function, or a cold part of one.
#[derive(Clone, Debug, Default)]
pub struct CodeRange {
    pub range: Range<u64>,
    /// The entry of the function whose cold part this is.
    pub parent: Option<u64>,
    /// Why the file itself says that this code must stay where it is.
    pub hazard: Option<&'static str>,
    /// One starts where it does, which proves that it is code.
    pub has_unwind_entry: bool,
}

/// A slot of the global offset table that the dynamic linker fills with a symbol's address.
#[derive(Clone, Debug)]
pub struct Import {
    pub slot: u64,
    pub name: String,
}

/// A loaded part of the file.
#[derive(Clone, Debug)]
pub struct Segment {
    pub address: u64,
    pub offset: u64,
    pub file_size: u64,
    pub executable: bool,
}

/// Every list is sorted by address.
#[derive(Clone, Debug, Default)]
pub struct CodeFacts {
    /// They never overlap, and each lies in one of `text`.
    pub ranges: Vec<CodeRange>,
    /// Executable sections, without those of `stubs`.
    pub text: Vec<Range<u64>>,
    /// The procedure linkage tables.
    pub stubs: Vec<Range<u64>>,
    pub offset_tables: Vec<Range<u64>>,
    pub landing_pads: Vec<u64>,
    /// Those that lie outside the code that they serve, each after the start of that code.
    pub foreign_pads: Vec<(u64, u64)>,
    /// The entry point and global labels: code may arrive there from anywhere.
    pub labels: Vec<u64>,
    /// What other modules can find by name.
    pub exports: Vec<u64>,
    /// Slots that hold an address in this module once it is relocated, with that address.
    pub pointers: Vec<(u64, u64)>,
    /// In a module at a fixed address, which has no relocations: the words of its data that are addresses of its code.
    pub code_like_words: Vec<u64>,
    pub segments: Vec<Segment>,
    /// What is read-only, at least once it is relocated.
    pub constants: Vec<Range<u64>>,
    /// From the first loaded byte to the last.
    pub extent: Range<u64>,
    /// Not position-independent, so instructions hold plain addresses.
    pub fixed_address: bool,
    /// Why none of the module may be moved.
    pub hazard: Option<&'static str>,
}

impl CodeFacts {
    /// The bytes of `file` from `address` to the end of its segment.
    pub fn bytes_from<'a>(&self, file: &'a [u8], address: u64) -> &'a [u8] {
        let within = |segment: &Segment| {
            let skip = address.checked_sub(segment.address).filter(|&skip| skip < segment.file_size)?;
            file.get(
                segment.offset.checked_add(skip)? as usize..segment.offset.checked_add(segment.file_size)? as usize,
            )
        };
        self.segments.iter().find_map(within).unwrap_or_default()
    }
}

impl Binary {
    fn x86_64(&self) -> Option<Elf<'_>> {
        Elf::parse(self.data()).ok().filter(|elf| elf.architecture() == object::Architecture::X86_64)
    }

    /// Reads them anew on each call.
    pub fn code_facts(&self) -> CodeFacts {
        let Some(elf) = self.x86_64() else {
            return CodeFacts { hazard: Some("it is not x86-64 code"), ..CodeFacts::default() };
        };
        let mut facts = CodeFacts {
            fixed_address: elf.kind() == object::ObjectKind::Executable,
            segments: self.segments(),
            constants: constants(&elf),
            hazard: module_hazard(&elf),
            ..CodeFacts::default()
        };
        let ends = elf.segments().map(|segment| segment.address().saturating_add(segment.size()));
        facts.extent = facts.segments.first().map_or(0, |first| first.address)..ends.max().unwrap_or(0);
        if facts.extent.end >= 1 << 47 {
            facts.hazard = Some("its addresses are impossible");
            return facts;
        }
        read_sections(&elf, &mut facts);
        facts.pointers = pointers::relocated(&elf, &facts);
        facts.code_like_words = pointers::code_like_words(&elf, &facts);
        ranges::read(&elf, &mut facts);
        facts
    }

    pub fn is_x86_64(&self) -> bool {
        self.x86_64().is_some()
    }

    /// The loaded parts of an x86-64 file.
    pub fn segments(&self) -> Vec<Segment> {
        let Some(elf) = self.x86_64() else { return Vec::new() };
        let endian = elf.endian();
        let loads = elf.elf_program_headers().iter().filter(|header| header.p_type(endian) == elf::PT_LOAD);
        loads
            .map(|header| Segment {
                address: header.p_vaddr(endian),
                offset: header.p_offset(endian),
                file_size: header.p_filesz(endian),
                executable: header.p_flags(endian) & elf::PF_X == elf::PF_X,
            })
            .collect()
    }

    /// Where the file's variables are loaded.
    pub fn writable_ranges(&self) -> Vec<Range<u64>> {
        let Some(elf) = self.x86_64() else { return Vec::new() };
        let (endian, headers) = (elf.endian(), elf.elf_program_headers().iter());
        let writable =
            headers.filter(|it| it.p_type(endian) == elf::PT_LOAD && it.p_flags(endian) & elf::PF_W == elf::PF_W);
        writable.map(|it| it.p_vaddr(endian)..it.p_vaddr(endian).saturating_add(it.p_memsz(endian))).collect()
    }

    /// The most that its thread-local variables take in each thread, with their alignment.
    pub fn thread_local_size(&self) -> u32 {
        let Some(elf) = self.x86_64() else { return 0 };
        let (endian, mut headers) = (elf.endian(), elf.elf_program_headers().iter());
        let header = headers.find(|header| header.p_type(endian) == elf::PT_TLS);
        header.and_then(|it| it.p_memsz(endian).checked_add(it.p_align(endian))?.try_into().ok()).unwrap_or(0)
    }

    pub fn imports(&self) -> Vec<Import> {
        let Some(elf) = self.x86_64() else { return Vec::new() };
        let symbols = elf.elf_dynamic_symbol_table();
        let import = |(slot, relocation): (u64, object::Relocation)| {
            let RelocationTarget::Symbol(index) = relocation.target() else { return None };
            let name = symbols.symbol_name(elf.endian(), symbols.symbol(index).ok()?).ok()?;
            Some(Import { slot, name: String::from_utf8_lossy(name).into_owned() })
        };
        elf.dynamic_relocations().into_iter().flatten().filter_map(import).collect()
    }

    /// The address of a symbol that the module offers to others.
    pub fn export(&self, name: &str) -> Option<u64> {
        let elf = self.x86_64()?;
        let defined = dynamic_symbols(&elf, &[name.as_bytes(), b"\0"].concat())
            .into_iter()
            .filter(|symbol| !symbol.is_undefined(elf.endian()));
        // Of several versions, the current one is normally listed last.
        defined.map(|symbol| symbol.st_value(elf.endian())).next_back()
    }

    /// Whether it cannot do without one of these symbols, be that its own or another module's.
    pub(crate) fn needs_any(&self, names: &[&str]) -> bool {
        let is_needed = |elf: &Elf, name: &str| {
            dynamic_symbols(elf, &[name.as_bytes(), b"\0"].concat()).iter().any(|symbol| !symbol.is_weak())
        };
        self.x86_64().is_some_and(|elf| names.iter().any(|name| is_needed(&elf, name)))
    }
}

/// Those whose name starts with `prefix`. Large programs have so many that finding each name's end would show.
fn dynamic_symbols<'data>(elf: &Elf<'data>, prefix: &[u8]) -> Vec<&'data elf::Sym64<Endianness>> {
    let table = elf.elf_dynamic_symbol_table();
    let names = elf.section_by_index(table.string_section()).and_then(|section| section.data()).unwrap_or_default();
    let is_named = |symbol: &&elf::Sym64<_>| {
        let name = names.get(symbol.st_name(elf.endian()) as usize..).unwrap_or_default();
        name.iter().zip(prefix).all(|(a, b)| a == b) && name.len() >= prefix.len()
    };
    table.symbols().iter().filter(is_named).collect()
}

fn constants(elf: &Elf) -> Vec<Range<u64>> {
    const PAGE: u64 = 4096;
    let endian = elf.endian();
    let protected = |header: &elf::ProgramHeader64<_>| {
        let (start, is_writable) = (header.p_vaddr(endian), header.p_flags(endian) & elf::PF_W == elf::PF_W);
        let end = start.checked_add(header.p_memsz(endian))?;
        match header.p_type(endian) {
            elf::PT_LOAD if !is_writable => Some(start..end),
            elf::PT_GNU_RELRO => Some(start..end / PAGE * PAGE),
            _ => None,
        }
    };
    let mut constants: Vec<_> = elf.elf_program_headers().iter().filter_map(protected).collect();
    constants.sort_by_key(|range| range.start);
    constants
}

fn module_hazard(elf: &Elf) -> Option<&'static str> {
    let has_section = |name| elf.section_by_name(name).is_some();
    let endian = elf.endian();
    let dynamic = elf.elf_program_headers().iter().find_map(|header| header.dynamic(endian, elf.data()).ok().flatten());
    let relocates_text = dynamic.unwrap_or_default().iter().any(|entry| entry.d_tag(endian) == elf::DT_TEXTREL);
    let exports = |prefix: &[u8]| dynamic_symbols(elf, prefix).iter().any(|symbol| !symbol.is_undefined(endian));
    if has_section(".gopclntab") || has_section(".go.buildinfo") {
        Some("it is Go code, whose runtime inspects its own addresses and has tiny stacks")
    } else if has_section("__rseq_cs") {
        Some("it has restartable sequences, which the kernel knows by address")
    } else if relocates_text {
        Some("the dynamic linker rewrites its code (text relocations)")
    } else if exports(b"_ZN2v87Isolate") {
        Some("it embeds V8, which copies its own machine code")
    } else if exports(b"JNI_CreateJavaVM") {
        Some("it is a Java virtual machine, which inspects its own machine code")
    } else if !elf.sections().any(|section| section.kind() == object::SectionKind::Text) {
        Some("it has no section headers, so its code cannot be told from its data")
    } else {
        None
    }
}

fn read_sections(elf: &Elf, facts: &mut CodeFacts) {
    let mut sections: Vec<_> = elf.sections().filter(|section| section.size() > 0).collect();
    sections.sort_by_key(ObjectSection::address);
    for section in sections {
        let (start, name) = (section.address(), section.name().unwrap_or_default());
        if (facts.bytes_from(elf.data(), start).len() as u64) < section.size() {
            continue;
        }
        let range = start..start.saturating_add(section.size());
        let executable = section.elf_section_header().sh_flags(elf.endian()) & elf::SHF_EXECINSTR == elf::SHF_EXECINSTR;
        if executable && (name.starts_with(".plt") || name == ".iplt") {
            facts.stubs.push(range);
        } else if executable && facts.text.last().is_none_or(|last| last.end <= start) {
            facts.text.push(range);
        } else if name == ".got" || name == ".got.plt" {
            facts.offset_tables.push(range);
        }
    }
}
