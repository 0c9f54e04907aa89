//! Which functions of a module are an allocator's.

use crate::entries::{known, plain_name, public_signature};
use crate::inlining::Code;
use crate::x86_64::{AllocatorFunction, Landmark, Signature};
use std::path::Path;
use std::str::FromStr;
use tallyprof_binary::{Binary, FileAddress};
use tallyprof_profile::Note;

/// A function that the user says is an allocator's: `FUNCTION=malloc`, or `FUNCTION=_,size`.
#[derive(Clone, Debug)]
pub struct CustomAllocator {
    pub function: String,
    signature: Signature,
}

impl FromStr for CustomAllocator {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let expected = "expected FUNCTION=malloc (or calloc, realloc, free, ...), or FUNCTION=ARGUMENTS such as \
                        pool_get=_,size and pool_put=_,ptr; the arguments are size, count, ptr, out and _";
        let (function, roles) = text.rsplit_once('=').filter(|(name, _)| !name.is_empty()).ok_or(expected)?;
        let signature = known(roles).or_else(|| public_signature(roles)).ok_or(expected)?;
        Ok(Self { function: function.into(), signature })
    }
}

impl CustomAllocator {
    fn entries_in(&self, binary: &Binary) -> Vec<u64> {
        let symbols = binary.symbols();
        match self.function.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok()) {
            Some(address) => {
                let is_entry = symbols.at(FileAddress(address)).is_some_and(|function| function.address == address);
                (is_entry && binary.is_executable() && !binary.is_system()).then_some(address).into_iter().collect()
            }
            // A clone such as `f.constprop.0` may have lost or reordered its arguments.
            None => (symbols.named(&self.function))
                .filter(|function| function.names.iter().any(|name| !is_clone(name)))
                .map(|function| function.address)
                .collect(),
        }
    }
}

fn is_clone(symbol: &str) -> bool {
    [".constprop.", ".isra.", ".part.", ".specialized."].iter().any(|mark| symbol.contains(mark))
}

/// A way in which some of a module's allocations are missed.
#[derive(Clone, PartialEq)]
pub struct Gap {
    pub note: Note,
    /// Its allocator calls one that is followed, so nothing is missed if it turns out only to hand on that one's blocks.
    pub unless_wrapper: bool,
}

#[derive(Default)]
pub struct Found {
    /// Their numbers are still 0.
    pub functions: Vec<AllocatorFunction>,
    /// The entries of those that are a form of `new[]`.
    pub array_entries: Vec<u64>,
    pub landmarks: Vec<(u64, Landmark)>,
    /// Indexes of the user's functions that are here.
    pub custom: Vec<usize>,
    pub gap: Option<Gap>,
}

impl Found {
    fn add(&mut self, entry: u64, signature: Signature, is_custom: bool, throws: bool) {
        if !self.functions.iter().any(|known| known.entry == entry) {
            self.functions.push(AllocatorFunction { entry, number: 0, signature, is_custom, throws });
        }
    }
}

/// What a module's symbols say about its allocator.
#[derive(Default)]
struct Names<'a> {
    entries: Vec<(&'a str, u64, Signature)>,
    landmarks: Vec<(u64, Landmark)>,
    /// Rust's global allocator is the system's.
    has_rust_default: bool,
    /// The functions through which Rust's vectors grow.
    growers: Vec<u64>,
}

impl<'a> Names<'a> {
    fn of(binary: &'a Binary) -> Self {
        let functions = binary.symbols().functions();
        let all = || functions.iter().flat_map(|it| it.names.iter().map(|symbol| (plain_name(symbol), it.address)));
        let has_kin = |prefix: &&str| {
            ["mallocx", "rallocx"].iter().all(|kin| all().any(|(name, _)| name.strip_prefix(*prefix) == Some(kin)))
        };
        let jemalloc_prefix = all().filter_map(|(name, _)| name.strip_suffix("sdallocx")).find(has_kin);
        let mut names = Self::default();
        let mut library_landmarks = Vec::new();
        for (name, entry) in all() {
            let of_jemalloc = jemalloc_prefix.and_then(|prefix| name.strip_prefix(prefix));
            let signature = known(name).or_else(|| known(of_jemalloc?));
            names.entries.extend(signature.map(|signature| (name, entry, signature)));
            match (name, of_jemalloc) {
                ("__rdl_alloc", _) => names.has_rust_default = true,
                ("exit", _) => library_landmarks.push((entry, Landmark::Exit)),
                ("mmap" | "__mmap", _) => library_landmarks.push((entry, Landmark::Map)),
                ("munmap" | "__munmap" | "mremap" | "__mremap", _) => library_landmarks.push((entry, Landmark::Unmap)),
                (_, Some("mallctl" | "mallctlnametomib")) => names.landmarks.push((entry, Landmark::Control)),
                _ if name.contains("raw_vec") && name.contains("grow") => names.growers.push(entry),
                _ => {}
            }
        }
        // Any other `mmap` only wraps the C library's.
        if library_landmarks.iter().any(|&(_, landmark)| landmark == Landmark::Exit) {
            names.landmarks.extend(library_landmarks);
        }
        names
    }

    fn entry(&self, wanted: &str) -> Option<u64> {
        self.entries.iter().find(|(name, ..)| *name == wanted).map(|&(_, entry, _)| entry)
    }

    fn has_c_allocator(&self) -> bool {
        self.entry("malloc").or(self.entry("calloc")).is_some()
    }

    /// mimalloc, jemalloc or tcmalloc, under a prefix.
    fn has_built_in(&self) -> bool {
        let is_prefixed = |name: &str| name.starts_with("mi_") || name.ends_with("_sdallocx") || name == "tc_malloc";
        self.entries.iter().any(|(name, ..)| is_prefixed(name) || name.starts_with("_rjem_"))
    }

    /// rustc may inline its own functions, so a C allocator under them is the safer one to follow.
    fn needs_rust_entries(&self) -> bool {
        !self.has_rust_default && !self.has_built_in()
    }

    fn is_wanted(&self, name: &str) -> bool {
        let is_plain_c = !name.contains('_') || ["free_", "posix_", "aligned_"].iter().any(|it| name.starts_with(it));
        match name {
            _ if name.starts_with("__rust") => self.needs_rust_entries(),
            // Without their family, these are the user's own.
            _ if name.starts_with("tc_") => self.entry("tc_malloc").is_some(),
            _ => !is_plain_c || self.has_c_allocator(),
        }
    }

    fn entries_of(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<u64> {
        self.entries.iter().filter(|(name, ..)| is_wanted(name)).map(|&(_, entry, _)| entry).collect()
    }

    fn rust_allocator_is_inlined(&self, code: &Code) -> bool {
        match (self.entry("__rust_alloc"), self.entry("__rust_dealloc")) {
            _ if !self.needs_rust_entries() => false,
            (Some(alloc), Some(dealloc)) => {
                let entries = self.entries_of(|name| name.starts_with("__rust"));
                code.is_empty(dealloc) || code.has_copies(&entries, &[alloc, dealloc])
            }
            (Some(_), None) => true,
            // After LTO nothing may be left of either.
            (None, _) => !self.growers.is_empty() && !code.reaches_allocator(&self.growers, |_| true),
        }
    }

    /// The program's own `operator new` and `operator delete`, if they may be inlined.
    fn inlined_operators(&self, binary: &Binary, code: &Code) -> Vec<u64> {
        let mut entries = self.entries_of(|name| name.starts_with("_Z"));
        let is_own = !entries.is_empty() && !binary.is_system() && !self.has_c_allocator() && !self.has_built_in();
        if !is_own || !(entries.iter().any(|&entry| code.is_empty(entry)) || code.has_copies(&entries, &entries)) {
            entries.clear();
        }
        entries
    }
}

pub fn find(binary: &Binary, custom: &[CustomAllocator]) -> Found {
    let mut found = Found::default();
    // Until the C library is ready, the dynamic linker has an allocator of its own under the same names.
    let module = binary.path().file_name().unwrap_or_default().to_string_lossy().into_owned();
    if module.starts_with("ld-linux") || module.starts_with("ld-2.") {
        return found;
    }
    for (index, allocator) in custom.iter().enumerate() {
        for entry in allocator.entries_in(binary) {
            found.add(entry, allocator.signature, true, false);
            found.custom.push(index);
        }
    }

    let (names, code) = (Names::of(binary), Code::new(binary));
    let inlined_operators = names.inlined_operators(binary, &code);
    for &(name, entry, signature) in names.entries.iter().filter(|(name, ..)| names.is_wanted(name)) {
        let is_custom = name.starts_with("__rust") || inlined_operators.contains(&entry);
        found.add(entry, signature, is_custom, name.starts_with("_Zn") || name.contains("_new"));
    }
    found.array_entries = names.entries_of(|name| name.starts_with("_Zna"));

    let mentions = |text: &[u8]| binary.data().windows(text.len()).any(|window| window == text);
    let is_nameless = found.functions.is_empty() && !binary.is_system() && !binary.symbols().is_complete();
    if is_nameless && [&b"mimalloc: "[..], b"<jemalloc>: ", b"tcmalloc: "].into_iter().any(mentions) {
        found.gap = Some(Gap { note: Note::StrippedAllocator { module }, unless_wrapper: false });
    } else if !found.custom.is_empty() {
        // The user has named the functions that the inlined ones call.
    } else if names.rust_allocator_is_inlined(&code) {
        let unless_wrapper = code.wraps_allocator(&names.entries_of(|name| name == "__rust_alloc"));
        found.gap = Some(Gap { note: Note::InlinedAllocator { module }, unless_wrapper });
    } else if !inlined_operators.is_empty() {
        let unless_wrapper = code.wraps_allocator(&names.entries_of(|name| name == "_Znwm"));
        found.gap = Some(Gap { note: Note::InlinedOperators { module }, unless_wrapper });
    }
    found.landmarks = names.landmarks;
    found
}

/// Whether this is a library that holds nothing but an allocator.
pub fn is_allocator_library(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    ["libmimalloc", "libjemalloc", "libtcmalloc"].iter().any(|start| name.starts_with(start))
}

/// Whether an allocator maps its memory from here. It does so also when it starts, outside any call that is followed.
pub fn maps_for_allocator(binary: &Binary, address: FileAddress) -> bool {
    const PARTS: [&str; 6] = ["pages_map", "pages_boot", "unix_mmap", "_mi_", "tcmalloc", "SysAllocator"];
    let symbol = binary.symbols().at(address).and_then(|function| function.symbol()).unwrap_or_default();
    is_allocator_library(binary.path())
        || symbol.starts_with("mi_os_")
        || PARTS.iter().any(|part| symbol.contains(part))
}
