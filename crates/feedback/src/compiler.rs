//! Which compiler made a unit.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Compiler {
    /// With its major version.
    Gcc(u32),
    Clang,
    Rustc,
    /// LDC or Flang.
    OtherLlvm,
    #[default]
    Unknown,
}

impl Compiler {
    /// From DWARF's producer, such as `GNU C17 12.2.0 -O2`.
    pub(crate) fn named(producer: &str) -> Self {
        let major = |word: &str| word.split_once('.')?.0.parse().ok();
        if producer.starts_with("GNU ") && !producer.starts_with("GNU AS") {
            producer.split(' ').find_map(major).map_or(Self::Unknown, Self::Gcc)
        } else if producer.contains("rustc") {
            Self::Rustc
        } else if producer.contains("clang") {
            Self::Clang
        } else if producer.contains("LLVM") || producer.contains("flang") {
            Self::OtherLlvm
        } else {
            Self::Unknown
        }
    }

    pub fn is_llvm(self) -> bool {
        matches!(self, Self::Clang | Self::Rustc | Self::OtherLlvm)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn knows_compilers_by_their_producers() {
        for (producer, compiler) in [
            ("GNU C++17 12.2.0 -mtune=generic -O2", Compiler::Gcc(12)),
            ("GNU Fortran2008 9.4.0 -g", Compiler::Gcc(9)),
            ("GNU GIMPLE 16.1.1 20260501 (Red Hat 16.1.1-1)", Compiler::Gcc(16)),
            ("GNU AS 2.40", Compiler::Unknown),
            ("Debian clang version 14.0.6", Compiler::Clang),
            ("clang LLVM (rustc version 1.95.0 (59807616e 2026-04-14))", Compiler::Rustc),
            ("LDC 1.30.0 (LLVM 14.0.6)", Compiler::OtherLlvm),
        ] {
            assert_eq!(Compiler::named(producer), compiler, "{producer}");
        }
    }
}
