//! Which functions of a module are an allocator's.

use rustc_hash::FxHashMap;
use std::str::FromStr;
use std::sync::LazyLock;
use tallyprof_binary::{Binary, FileAddress, FunctionSymbol};
use tallyprof_profile::Note;
use tallyprof_rewrite::x86_64::{AllocatorFunction, Signature};

/// Names, and the roles of their arguments.
type Family = &'static [(&'static str, &'static str)];

/// The C library's, which other allocators offer under [`PREFIXES`], with their extensions.
const C: Family = &[
    ("malloc valloc pvalloc mallocx zalloc malloc_small zalloc_small malloc_aligned zalloc_aligned", "size"),
    ("calloc mallocn calloc_aligned", "count,size"),
    ("realloc rallocx reallocf rezalloc realloc_aligned rezalloc_aligned", "ptr,size"),
    ("reallocarray reallocn recalloc", "ptr,count,size"),
    ("memalign aligned_alloc", "_,size"),
    ("posix_memalign", "out,_,size"),
    ("free dallocx sdallocx free_sized free_aligned_sized free_size free_aligned free_size_aligned", "ptr"),
];
/// mimalloc, jemalloc as Rust and C programs embed it, and tcmalloc.
const PREFIXES: [&str; 4] = ["mi_", "_rjem_", "je_", "tc_"];
/// Offered only under a prefix, or too likely to be a function of the user's without one.
const PREFIXED_ONLY: [&str; 5] = ["zalloc", "_small", "_aligned", "free_size", "recalloc"];
const PREFIXED: Family = &[
    ("mi_new mi_new_nothrow mi_new_aligned mi_new_aligned_nothrow tc_new tc_newarray", "size"),
    ("mi_heap_malloc mi_heap_zalloc mi_heap_malloc_aligned mi_heap_zalloc_aligned", "_,size"),
    ("mi_heap_calloc", "_,count,size"),
    ("mi_heap_realloc", "_,ptr,size"),
    ("tc_delete tc_deletearray tc_delete_sized tc_deletearray_sized", "ptr"),
];
const RUST: Family =
    &[("__rust_alloc __rust_alloc_zeroed", "size"), ("__rust_realloc", "ptr,_,_,size"), ("__rust_dealloc", "ptr")];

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
        let signature = KNOWN.get(roles).copied().or_else(|| signature(roles)).ok_or(expected)?;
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

fn signature(roles: &str) -> Option<Signature> {
    let mut signature = Signature::default();
    for (index, role) in (0..).zip(roles.split(',')) {
        let field = match role.trim() {
            _ if index == 6 => return None,
            "_" => continue,
            "ptr" => &mut signature.block,
            "size" => &mut signature.size,
            "count" => &mut signature.count,
            "out" => &mut signature.out,
            _ => return None,
        };
        if field.replace(index).is_some() {
            return None;
        }
    }
    let only_frees = signature.block.is_some() && signature.count.or(signature.out).is_none();
    (signature.size.is_some() || only_frees).then_some(signature)
}

fn members(family: Family) -> impl Iterator<Item = (&'static str, Signature)> {
    family.iter().flat_map(|(names, roles)| names.split(' ').filter_map(|name| Some((name, signature(roles)?))))
}

static KNOWN: LazyLock<FxHashMap<String, Signature>> = LazyLock::new(|| {
    let is_plain = |name: &str| !PREFIXED_ONLY.iter().any(|part| name.ends_with(part));
    let plain = members(C).filter(|(name, _)| is_plain(name)).chain(members(PREFIXED)).chain(members(RUST));
    let mut known: FxHashMap<_, _> = plain.map(|(name, signature)| (name.to_owned(), signature)).collect();
    for prefix in PREFIXES {
        known.extend(members(C).map(|(name, signature)| (format!("{prefix}{name}"), signature)));
    }
    let operators = [("_Znwm", "size"), ("_Znam", "size"), ("_ZdlPv", "ptr"), ("_ZdaPv", "ptr")];
    for (operator, roles) in operators {
        for rest in ["", "RKSt9nothrow_t", "St11align_val_t", "St11align_val_tRKSt9nothrow_t", "m", "mSt11align_val_t"]
        {
            // With a size of its own, `new` is a placement form of the user's.
            let is_standard = roles == "ptr" || !rest.starts_with('m');
            known.extend(signature(roles).filter(|_| is_standard).map(|it| (format!("{operator}{rest}"), it)));
        }
    }
    known
});

/// rustc mangles the names of its allocator's functions since 1.88.
fn plain_name(symbol: &str) -> &str {
    match symbol.starts_with("_RNvC").then(|| symbol.split_once("___rustc")).flatten() {
        Some((_, rest)) => rest.trim_start_matches(char::is_numeric).strip_prefix('_').unwrap_or(symbol),
        None => symbol,
    }
}

#[derive(Default)]
pub struct Found {
    /// Their numbers are still 0.
    pub functions: Vec<AllocatorFunction>,
    pub exit: Option<u64>,
    /// Indexes of the user's functions that are here.
    pub custom: Vec<usize>,
    /// Why some of the module's allocations will be missed.
    pub gap: Option<Note>,
}

pub fn find(binary: &Binary, custom: &[CustomAllocator]) -> Found {
    let mut found = Found::default();
    // Until the C library is ready, the dynamic linker has an allocator of its own under the same names.
    let file_name = binary.path().file_name().unwrap_or_default().to_string_lossy();
    if file_name.starts_with("ld-linux") || file_name.starts_with("ld-2.") {
        return found;
    }
    let mut add = |entry, signature, is_custom, throws| {
        if !found.functions.iter().any(|known| known.entry == entry) {
            found.functions.push(AllocatorFunction { entry, number: 0, signature, is_custom, throws });
        }
    };
    for (index, allocator) in custom.iter().enumerate() {
        for entry in allocator.entries_in(binary) {
            add(entry, allocator.signature, true, false);
            found.custom.push(index);
        }
    }

    let (mut named, mut has_rust_default) = (Vec::new(), false);
    for function in binary.symbols().functions() {
        for name in function.names.iter().map(|symbol| plain_name(symbol)) {
            named.extend(KNOWN.get(name).map(|&signature| (name, function.address, signature)));
            has_rust_default |= name == "__rdl_alloc";
            found.exit = found.exit.or((name == "exit").then_some(function.address));
        }
    }
    let has = |wanted: &str| named.iter().any(|&(name, ..)| name == wanted);
    let has_prefix = |prefix: &str| named.iter().any(|(name, ..)| name.starts_with(prefix));
    let is_built_in = has_prefix("mi_") || has_prefix("_rjem_");
    for &(name, entry, signature) in &named {
        let is_wanted = match name {
            // rustc may inline these, so the C allocator under them is the safer one to follow.
            _ if name.starts_with("__rust") => !has_rust_default && !is_built_in,
            _ if name.starts_with("tc_") => has("tc_malloc"),
            _ if name.starts_with("_Z") || PREFIXES.iter().any(|prefix| name.starts_with(prefix)) => true,
            _ => has("malloc") || has("calloc"),
        };
        if is_wanted {
            add(entry, signature, name.starts_with("__rust"), name.starts_with("_Zn") || name.contains("_new"));
        }
    }

    let mentions = |text: &[u8]| binary.data().windows(text.len()).any(|window| window == text);
    let is_nameless = found.functions.is_empty() && !binary.is_system() && !binary.symbols().is_complete();
    if is_nameless && (mentions(b"mimalloc: ") || mentions(b"<jemalloc>: ")) {
        found.gap = Some(Note::StrippedAllocator { module: file_name.to_string() });
    }
    let is_rust = |entry: &u64| found.functions.iter().any(|function| function.entry == *entry && function.is_custom);
    let entries: Vec<u64> = named.iter().map(|&(_, entry, _)| entry).filter(is_rust).collect();
    if found.custom.is_empty() && is_bypassed(binary, &entries) {
        found.gap = Some(Note::InlinedAllocator { module: file_name.to_string() });
    }
    found
}

/// Whether code of another crate calls straight into the one that Rust's allocator functions call.
fn is_bypassed(binary: &Binary, entries: &[u64]) -> bool {
    let symbols = binary.symbols();
    let crate_of = |function: &FunctionSymbol| {
        function.name(binary).trim_start_matches('<').split_once("::").map(|(first, _)| first.to_owned())
    };
    let is_allocators = |callee: &u64| {
        let function = symbols.at(FileAddress(*callee)).filter(|function| function.address == *callee);
        let is_own = |it| crate_of(it).is_some_and(|name| !["std", "core", "alloc", "__rustc"].contains(&&*name));
        function.is_some_and(|function| is_own(function) && function.name(binary).contains("alloc"))
    };
    let functions = entries.iter().filter_map(|&entry| symbols.at(FileAddress(entry)));
    let callees: Vec<u64> = functions.flat_map(|function| calls(binary, function)).filter(is_allocators).collect();
    let mut others = symbols.functions().iter().filter(|function| !entries.contains(&function.address));
    !callees.is_empty()
        && others.any(|caller| {
            let mut inner = calls(binary, caller).filter(|callee| callees.contains(callee));
            inner.any(|callee| symbols.at(FileAddress(callee)).and_then(crate_of) != crate_of(caller))
        })
}

/// The targets of all that looks like a direct call.
fn calls<'a>(binary: &'a Binary, function: &FunctionSymbol) -> impl Iterator<Item = u64> + use<'a> {
    let bytes = binary.bytes_at(FileAddress(function.address), function.size).unwrap_or_default();
    (function.address + 5..).zip(bytes.windows(5)).filter_map(|(next, window)| match *window {
        [0xe8, a, b, c, d] => Some(next.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into())),
        _ => None,
    })
}
