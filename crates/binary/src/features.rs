//! How a binary was built, as far as that matters for profiling it.

use crate::Binary;
use object::{Object, ObjectSymbol};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Features {
    /// Such as `x86-64`.
    pub architecture: String,
    /// Neither a program nor a library, but an object file or a core dump.
    pub is_unlinked: bool,
    /// It needs no dynamic linker.
    pub is_static: bool,
    pub is_position_independent: bool,
    pub has_unwind_tables: bool,
    /// Built with `-pg`. `None` for a stripped static program, in which that does not show.
    pub writes_gmon: Option<bool>,
    /// Built with `-fprofile-instr-generate` or `-C instrument-coverage`.
    pub writes_profraw: bool,
    /// Built with `--coverage`.
    pub writes_gcda: bool,
}

impl Binary {
    pub fn features(&self) -> Features {
        let Some(elf) = self.elf() else { return Features::default() };
        let debug_elf = self.debug_file().and_then(Binary::elf);
        let symbols =
            || elf.symbols().chain(elf.dynamic_symbols()).chain(debug_elf.iter().flat_map(|elf| elf.symbols()));
        // A library that defines a hook, as the C library does, is not built to call it.
        let uses = |hooks: &[&str]| {
            let mut used = symbols().filter(|symbol| symbol.is_undefined() || self.is_executable());
            used.any(|symbol| symbol.name().is_ok_and(|name| hooks.contains(&name.split('@').next().unwrap_or(name))))
        };
        let is_static = self.is_executable() && !self.has_section(".interp");
        Features {
            architecture: match elf.architecture() {
                object::Architecture::X86_64 => "x86-64".into(),
                other => format!("{other:?}").to_lowercase(),
            },
            is_unlinked: !matches!(elf.kind(), object::ObjectKind::Executable | object::ObjectKind::Dynamic),
            is_static,
            is_position_independent: elf.kind() == object::ObjectKind::Dynamic,
            has_unwind_tables: [".eh_frame", ".debug_frame"].iter().any(|name| self.has_section(name)),
            writes_gmon: (!is_static || self.symbols().is_complete())
                .then(|| uses(&["mcount", "_mcount", "__fentry__", "__gnu_mcount_nc"])),
            writes_profraw: elf.section_by_name("__llvm_prf_cnts").is_some(),
            // Its runtime is linked in and hidden, so only its messages outlast stripping.
            writes_gcda: self.mentions("GCOV_PREFIX_STRIP\0") && self.mentions("profiling:"),
        }
    }

    /// The share of the functions' bytes that have debug info, from 0 to 1. This reads every line table.
    pub fn share_with_lines(&self) -> f64 {
        let Some(info) = self.debug_info() else { return 0.0 };
        let (mut all, mut known) = (0.0, 0.0);
        let functions = self.symbols().functions().iter().filter(|function| !function.is_plt);
        for range in functions.flat_map(|function| function.ranges()) {
            all += (range.end - range.start) as f64;
            known += info.lines_in(range).iter().map(|row| row.range.end - row.range.start).sum::<u64>() as f64;
        }
        if all > 0.0 { known / all } else { 0.0 }
    }
}
