//! Makes the dynamic linker stop for the recorder whenever its libraries change.

use super::{DEBUGGER_HOOK, Loaded, Space};
use std::io;
use tallyprof_binary::FileAddress;

const CALL: u8 = 0xe8;
const JUMP: u8 = 0xe9;
type Patch = [u8; 5];

impl Space {
    /// Does nothing in a process that has no dynamic linker.
    pub fn hook_loader(&mut self) -> io::Result<()> {
        let hook_of = |module: &Loaded| Some((module.clone(), module.binary.export(DEBUGGER_HOOK)?));
        let (Some(link), Some((loader, function))) = (&self.link, self.modules.iter().find_map(hook_of)) else {
            return Ok(());
        };
        let no_room = || io::Error::other("its dynamic linker has no room for a hook");
        let mut patches = Vec::new();
        for (place, replaced, opcode) in places(&loader, function) {
            let address = loader.bias.in_process(FileAddress(place)).0;
            let distance = link.library_hook().start.wrapping_sub(address + size_of::<Patch>() as u64) as i64;
            let distance = i32::try_from(distance).ok().filter(|_| self.memory.holds(address, &replaced));
            let [a, b, c, d] = distance.ok_or_else(no_room)?.to_le_bytes();
            patches.push((address, replaced, [opcode, a, b, c, d]));
        }
        if patches.is_empty() {
            return Err(no_room());
        }
        for (address, replaced, patch) in patches {
            self.hook.push((address, replaced));
            self.memory.write(address, &patch)?;
        }
        Ok(())
    }
}

/// Where to lead to our hook in place of the linker's empty `function`: each place with its bytes and the opcode to use.
fn places(loader: &Loaded, function: u64) -> Vec<(u64, Patch, u8)> {
    let first_bytes = loader.binary.bytes_at(FileAddress(function), size_of::<Patch>() as u64);
    match first_bytes.and_then(|bytes| Patch::try_from(bytes).ok()) {
        // It has padding after its `ret`, or `endbr64` before.
        Some(bytes @ ([0xc3, 0x0f, 0x1f, ..] | [0xc3, 0x66 | 0x90 | 0xcc, 0x66 | 0x2e | 0x0f | 0x90 | 0xcc, ..]))
        | Some(bytes @ [0xf3, 0x0f, 0x1e, 0xfa, 0xc3]) => vec![(function, bytes, JUMP)],
        _ => calls_to(loader, function),
    }
}

/// musl's own build puts the next function straight after the `ret`.
fn calls_to(loader: &Loaded, function: u64) -> Vec<(u64, Patch, u8)> {
    let mut calls = Vec::new();
    for code in loader.binary.code_ranges() {
        let bytes = loader.binary.bytes_at(FileAddress(code.start), code.end - code.start).unwrap_or_default();
        for (address, &call @ [opcode, a, b, c, d]) in (code.start..).zip(bytes.array_windows()) {
            let target = (address + call.len() as u64).wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into());
            calls.extend((matches!(opcode, CALL | JUMP) && target == function).then_some((address, call, opcode)));
        }
    }
    calls
}
