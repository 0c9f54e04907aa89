//! The addresses that a module's data holds.

use super::{CodeFacts, Elf};
use object::read::elf::SectionHeader;
use object::{Object, ObjectSection, RelocationFlags, SectionKind, elf};

/// Each slot that a relocation points into the module, with where it points, in order.
pub(super) fn relocated(elf: &Elf, facts: &CodeFacts) -> Vec<(u64, u64)> {
    let relative = RelocationFlags::Elf { r_type: elf::R_X86_64_RELATIVE };
    let listed = elf.dynamic_relocations().into_iter().flatten().filter(|(_, it)| it.flags() == relative);
    let mut pointers: Vec<_> = listed.map(|(slot, relocation)| (slot, relocation.addend() as u64)).collect();
    // A packed relocation keeps its address in the slot itself.
    let packed = elf.elf_section_table().iter().filter_map(|header| header.relr(elf.endian(), elf.data()).ok()?);
    let content = |slot| Some((slot, u64::from_le_bytes(*facts.bytes_from(elf.data(), slot).first_chunk()?)));
    pointers.extend(packed.flatten().filter_map(content));
    pointers.sort_unstable();
    pointers
}

/// See [`CodeFacts::code_like_words`].
pub(super) fn code_like_words(elf: &Elf, facts: &CodeFacts) -> Vec<u64> {
    let (true, Some(first), Some(last)) = (facts.fixed_address, facts.text.first(), facts.text.last()) else {
        return Vec::new();
    };
    let is_data = |kind| matches!(kind, SectionKind::Data | SectionKind::ReadOnlyData);
    let mut words = Vec::new();
    for section in elf.sections().filter(|it| is_data(it.kind()) && it.name() != Ok(".eh_frame")) {
        let unaligned = (section.address().wrapping_neg() % 8) as usize;
        let bytes = section.data().unwrap_or_default().get(unaligned..).unwrap_or_default();
        let all = bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
        words.extend(all.filter(|word| (first.start..last.end).contains(word)));
    }
    words.sort_unstable();
    words.dedup();
    words
}
