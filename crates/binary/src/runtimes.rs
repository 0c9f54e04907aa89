//! Signs that a program does not get on with a tracer, or with code of ours in its process.

use crate::{Binary, FileAddress};

impl Binary {
    /// Why it must run with no tracer from its first instruction on. Reads on from "because it".
    pub fn shuns_tracing(&self) -> Option<&'static str> {
        if self.uses_sanitizer() {
            Some("has a sanitizer, which needs ptrace for itself; build it without one")
        } else if !self.has_section(".interp") && self.mentions("VALGRIND_LAUNCHER\0") {
            Some("is Valgrind, which runs its own code on a simulated processor")
        } else {
            None
        }
    }

    fn uses_sanitizer(&self) -> bool {
        const HOOKS: [&str; 4] = ["__asan_init", "__lsan_init", "__tsan_init", "__msan_init"];
        const VARIABLES: [&str; 4] = ["ASAN_OPTIONS\0", "LSAN_OPTIONS\0", "TSAN_OPTIONS\0", "MSAN_OPTIONS\0"];
        // A runtime that is linked in starts before all else, and only that and its strings outlast stripping.
        let is_linked_in = || self.has_section(".preinit_array") && VARIABLES.iter().any(|name| self.mentions(name));
        self.needs_any(&HOOKS) || is_linked_in()
    }

    /// Whether it calls the C library's `ptrace`.
    pub fn imports_ptrace(&self) -> bool {
        self.needs_any(&["ptrace"]) && self.export("ptrace").is_none()
    }

    /// Whether it may look in `/proc` for a debugger, as test frameworks do before they break into one.
    pub fn looks_for_tracer(&self) -> bool {
        self.mentions("TracerPid")
    }

    /// Whether its constants hold this text.
    pub(crate) fn mentions(&self, text: &str) -> bool {
        let constants = self.section_addresses(".rodata");
        let bytes = constants.and_then(|range| self.bytes_at(FileAddress(range.start), range.end - range.start));
        bytes.is_some_and(|bytes| memchr::memmem::find(bytes, text.as_bytes()).is_some())
    }
}
