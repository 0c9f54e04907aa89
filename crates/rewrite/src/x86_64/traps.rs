//! Bytes that raise SIGILL before they do anything else.
//!
//! Control may arrive at any instruction of the original. Each that has no door therefore starts with a *trap*, even
//! where it lies inside the jump of another door. The fault leaves the thread at that very address, and the recorder
//! takes it to the copy.

/// What dead bytes become.
pub const FILLER: u8 = 0x3f;

/// Opcodes of 32-bit instructions that 64-bit mode lacks, without those that newer extensions use as prefixes.
pub const INVALID_OPCODES: [u8; 19] =
    [0x06, 0x07, 0x0e, 0x16, 0x17, 0x1e, 0x1f, 0x27, 0x2f, 0x37, 0x3f, 0x60, 0x61, 0x82, 0x9a, 0xce, 0xd4, 0xd6, 0xea];

/// Indirect calls and jumps start with it. It is a trap in front of [`FILLER`], of itself, and of any direct call or jump.
pub const INDIRECT_OPCODE: u8 = 0xff;

/// Whether these bytes are a trap, whatever follows them.
pub fn is_trap(bytes: &[u8]) -> bool {
    let operation = |mod_rm: &u8| mod_rm >> 3 & 7;
    match bytes {
        [0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3, rest @ ..] => is_trap(rest),
        // Only `inc` and `dec` have this opcode.
        [0xfe, mod_rm, ..] => operation(mod_rm) >= 2,
        // Operation 7 does not exist, and a far call or jump cannot take a register.
        [INDIRECT_OPCODE, mod_rm, ..] => operation(mod_rm) == 7 || matches!(mod_rm, 0xd8..=0xdf | 0xe8..=0xef),
        [opcode, ..] => INVALID_OPCODES.contains(opcode),
        [] => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use iced_x86::{Decoder, DecoderError, DecoderOptions};

    #[test]
    fn no_trap_decodes_as_an_instruction() {
        let traps = (0..1u32 << 24).map(u32::to_le_bytes).filter(|bytes| is_trap(&bytes[..3]));
        let mut checked = 0;
        // A step with no factor in common with 256 reaches every value of each byte.
        for [a, b, c, _] in traps.step_by(7) {
            let bytes = [a, b, c, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
            let mut decoder = Decoder::new(64, &bytes, DecoderOptions::NONE);
            _ = decoder.decode();
            assert_eq!(decoder.last_error(), DecoderError::InvalidInstruction, "{bytes:02x?}");
            checked += 1;
        }
        assert!(checked > 200_000);
    }
}
