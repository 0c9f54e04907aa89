//! `-c`: arcs with no calls, for the call instructions in the machine code.

use crate::Error;
use crate::sums::SymbolSums;
use object::{Architecture, Object};
use tallyprof_binary::{Binary, FileAddress};

const CALL_OPCODE: u8 = 0xe8;

/// Takes any byte that could start a direct call to a symbol. GNU gprof finds only forward calls from `.text`.
pub fn add_static_arcs(sums: &mut SymbolSums, binary: &Binary) -> Result<(), Error> {
    let architecture = object::File::parse(binary.data()).map(|elf| elf.architecture());
    if !matches!(architecture, Ok(Architecture::X86_64 | Architecture::X86_64_X32 | Architecture::I386)) {
        return Err(Error::Refused("-c (--static-call-graph)".into(), "it can only read x86 code, so leave it out"));
    }
    for range in binary.code_ranges() {
        let code = binary.bytes_at(FileAddress(range.start), range.end - range.start).unwrap_or_default();
        for (address, bytes) in range.zip(code.windows(5)) {
            let &[CALL_OPCODE, a, b, c, d] = bytes else { continue };
            let distance = i32::from_le_bytes([a, b, c, d]);
            let target = address.wrapping_add(5).wrapping_add_signed(distance.into());
            let callee = sums.table.find(target).filter(|&callee| sums.table.symbols[callee].address == target);
            if let Some((caller, callee)) = sums
                .table
                .find(address)
                .zip(callee)
                .filter(|_| (distance >= 0 && address < sums.table.end) || !sums.table.quirks)
            {
                sums.add_arc(caller, callee, 0);
            }
        }
    }
    Ok(())
}
