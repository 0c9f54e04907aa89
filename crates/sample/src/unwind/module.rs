//! A binary's segments and unwind tables, decoded only for the addresses that stacks pass through.

use super::{Cfa, Row, Rule};
use crate::arch;
use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, NativeEndian, RegisterRule, UnwindSection,
};
use object::{Object, ObjectSection, ObjectSegment};
use rustc_hash::FxHashMap;
use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;
use tallyprof_binary::Binary;

type Slice<'a> = gimli::EndianSlice<'a, NativeEndian>;
/// Each function's start, and the offset of its entry in an unwind table.
type Index = Vec<(u64, usize)>;

/// A part of the file, and the address that it asks to be loaded at.
#[derive(Clone)]
struct Loaded {
    address: u64,
    bytes: Range<usize>,
}

impl Loaded {
    fn new(address: u64, (offset, size): (u64, u64), file: &[u8]) -> Option<Self> {
        let bytes = usize::try_from(offset).ok()?..usize::try_from(offset.checked_add(size)?).ok()?;
        file.get(bytes.clone()).map(|_| Self { address, bytes })
    }
}

/// How to leave the frame at one address.
pub enum Recipe {
    Table {
        row: Row,
        function: u64,
    },
    /// Candidates read from the machine code, where no table covers it.
    Inferred(Vec<Row>),
}

pub struct Module {
    pub binary: Arc<Binary>,
    entry: u64,
    first_segment: Option<Loaded>,
    code: Vec<Loaded>,
    eh_frame: Option<Loaded>,
    eh_frame_hdr: Option<Loaded>,
    /// Of `eh_frame`, where the linker made none.
    index: OnceCell<Index>,
    debug_frame: OnceCell<Option<(Vec<u8>, Index)>>,
    /// By address, and by whether the address is within a call that has been made.
    recipes: FxHashMap<(u64, bool), Recipe>,
}

impl Module {
    pub fn new(binary: Arc<Binary>) -> Option<Self> {
        let data = binary.data();
        let file = object::File::parse(data).ok()?;
        let load = |segment: object::Segment| Loaded::new(segment.address(), segment.file_range(), data);
        let section = |name| {
            let section = file.section_by_name(name).filter(|_| file.is_64())?;
            Loaded::new(section.address(), section.file_range()?, data)
        };
        Some(Self {
            entry: file.entry(),
            first_segment: file.segments().next().and_then(load),
            code: file.segments().filter(|segment| segment.permissions().executable()).filter_map(load).collect(),
            eh_frame: section(".eh_frame"),
            eh_frame_hdr: section(".eh_frame_hdr"),
            index: OnceCell::new(),
            debug_frame: OnceCell::new(),
            recipes: FxHashMap::default(),
            binary: binary.clone(),
        })
    }

    /// The load bias, given that the file's bytes from `offset` are mapped as code at `range`.
    pub fn bias(&self, range: &Range<u64>, offset: u64) -> Option<u64> {
        let end = offset.checked_add(range.end.checked_sub(range.start)?)?;
        let overlaps = |segment: &&Loaded| (segment.bytes.start as u64) < end && offset < segment.bytes.end as u64;
        let segment = self.code.iter().find(overlaps)?;
        Some(range.start.wrapping_sub(offset).wrapping_add(segment.bytes.start as u64).wrapping_sub(segment.address))
    }

    /// The address and bytes of the file's start, which hold its layout and, as a rule, its build ID.
    pub fn header(&self) -> Option<(u64, &[u8])> {
        let segment = self.first_segment.as_ref()?;
        let bytes = self.bytes(segment);
        Some((segment.address, &bytes[..bytes.len().min(1024)]))
    }

    /// Whether `address` is among the few instructions at which the program starts.
    pub fn is_entry(&self, address: u64) -> bool {
        address.wrapping_sub(self.entry) < 64
    }

    fn bytes(&self, part: &Loaded) -> &[u8] {
        &self.binary.data()[part.bytes.clone()]
    }

    /// The code from `address` to the end of its segment.
    pub fn code_at(&self, address: u64) -> Option<&[u8]> {
        self.code.iter().find_map(|segment| {
            let offset = usize::try_from(address.checked_sub(segment.address)?).ok()?;
            self.bytes(segment).get(offset..).filter(|code| !code.is_empty())
        })
    }

    /// `resumes_at` is the address of the next instruction that will run in the frame.
    pub fn recipe(&mut self, address: u64, resumes_at: u64) -> &Recipe {
        let key = (address, resumes_at != address);
        if !self.recipes.contains_key(&key) {
            let recipe = self.look_up(address).unwrap_or_else(|| {
                if self.code_at(resumes_at).is_some_and(arch::is_signal_return) {
                    Recipe::Table { row: arch::signal_row(), function: resumes_at }
                } else {
                    Recipe::Inferred(arch::infer_rows(|address| self.code_at(address), resumes_at))
                }
            });
            self.recipes.insert(key, recipe);
        }
        &self.recipes[&key]
    }

    fn look_up(&self, address: u64) -> Option<Recipe> {
        self.look_up_in_eh_frame(address).or_else(|| self.look_up_in_debug_frame(address))
    }

    fn look_up_in_eh_frame(&self, address: u64) -> Option<Recipe> {
        let section = self.eh_frame.as_ref()?;
        let table = EhFrame::new(self.bytes(section), NativeEndian);
        let bases = BaseAddresses::default().set_eh_frame(section.address);
        let by_index = || entry_in(self.index.get_or_init(|| index_of(&table, &bases)), address);
        recipe_in(&table, &bases, self.entry_by_header(section, address).or_else(by_index)?, address)
    }

    fn look_up_in_debug_frame(&self, address: u64) -> Option<Recipe> {
        let bases = BaseAddresses::default();
        let read = || {
            // Go's table says neither where the frame pointer is saved nor where a stack ends.
            let is_usable = self.binary.is_x86_64() && !self.binary.has_section(".go.buildinfo");
            let bytes = is_usable.then(|| self.binary.debug_frame())??;
            let index = index_of(&DebugFrame::new(&bytes, NativeEndian), &bases);
            Some((bytes, index))
        };
        let (bytes, index) = self.debug_frame.get_or_init(read).as_ref()?;
        recipe_in(&DebugFrame::new(bytes, NativeEndian), &bases, entry_in(index, address)?, address)
    }

    fn entry_by_header(&self, eh_frame: &Loaded, address: u64) -> Option<usize> {
        let section = self.eh_frame_hdr.as_ref()?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(section.address);
        let header = EhFrameHdr::new(self.bytes(section), NativeEndian).parse(&bases, 8).ok()?;
        let pointer = header.table()?.lookup(address, &bases).ok()?.direct().ok()?;
        pointer.checked_sub(eh_frame.address)?.try_into().ok()
    }
}

fn index_of<'a, T: UnwindSection<Slice<'a>>>(table: &T, bases: &BaseAddresses) -> Index {
    let (mut index, mut entries) = (Vec::new(), table.entries(bases));
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(entry) = partial.parse(T::cie_from_offset)
        {
            index.push((entry.initial_address(), entry.offset()));
        }
    }
    index.sort_unstable();
    index
}

fn entry_in(index: &Index, address: u64) -> Option<usize> {
    index[..index.partition_point(|&(start, _)| start <= address)].last().map(|&(_, offset)| offset)
}

/// By the entry at `offset`, if that covers `address`.
fn recipe_in<'a, T: UnwindSection<Slice<'a>>>(
    table: &T,
    bases: &BaseAddresses,
    offset: usize,
    address: u64,
) -> Option<Recipe> {
    let entry = table.fde_from_offset(bases, offset.into(), T::cie_from_offset).ok()?;
    if !entry.contains(address) {
        return None;
    }
    let mut context = gimli::UnwindContext::new();
    let row = entry.unwind_info_for_address(table, bases, &mut context, address).ok()?;
    let copy = |expression: &gimli::UnwindExpression<usize>| Some(expression.get(table).ok()?.0.slice().into());
    let cfa = match row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => Cfa::Offset { register: register.0.into(), offset: *offset },
        CfaRule::Expression(expression) => Cfa::Expression(copy(expression)?),
    };
    let rules = row.registers().filter_map(|(register, rule)| {
        let rule = match rule {
            RegisterRule::SameValue => return None,
            RegisterRule::Offset(offset) => Rule::At(*offset),
            RegisterRule::ValOffset(offset) => Rule::Is(*offset),
            RegisterRule::Register(other) => Rule::InRegister(other.0.into()),
            RegisterRule::Expression(expression) => copy(expression).map_or(Rule::Unknown, Rule::AtExpression),
            RegisterRule::ValExpression(expression) => copy(expression).map_or(Rule::Unknown, Rule::IsExpression),
            _ => Rule::Unknown,
        };
        let is_return_address = *register == entry.cie().return_address_register();
        Some((if is_return_address { arch::IP } else { register.0.into() }, rule))
    });
    let row = Row { cfa, rules: rules.collect(), is_signal: entry.is_signal_trampoline() };
    Some(Recipe::Table { row, function: entry.initial_address() })
}
