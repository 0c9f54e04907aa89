//! Tells the stacks on which an OpenMP runtime spins until other threads arrive.
//!
//! Distributions strip these runtimes, so a function that waits is known by the instruction that it spins on.

use crate::{Node, Place, arch};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use tallyprof_binary::{Binary, FileAddress};

const RUNTIMES: [&str; 3] = ["libgomp", "libomp", "libiomp"];
/// For a runtime that is linked statically.
const RUNTIME_PREFIXES: [&str; 4] = ["gomp_", "GOMP_", "__kmp", "kmp_"];
/// What a spinning runtime calls to yield, or to read the clock.
const HELPERS: [&str; 3] = ["libc.", "libc-", "[vdso]"];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Spins,
    /// Other code of the runtime.
    Runtime,
    Helper,
    Other,
}

/// For each node, whether a thread that runs there is waiting.
pub fn spinning_nodes(nodes: &[Node], places: &[Place]) -> Vec<bool> {
    let mut binaries: FxHashMap<*const Binary, Kind> = FxHashMap::default();
    let mut functions: FxHashMap<(*const Binary, u64), Kind> = FxHashMap::default();
    let mut kind_of = |place: &Place| {
        let Place::File { binary, address } = place else { return Kind::Other };
        let of_binary = *binaries.entry(Arc::as_ptr(binary)).or_insert_with(|| kind_of_binary(binary));
        let may_hold_runtime = of_binary == Kind::Runtime || binary.is_executable();
        let Some(function) = may_hold_runtime.then(|| binary.symbols().at(*address)).flatten() else {
            return of_binary;
        };
        *functions.entry((Arc::as_ptr(binary), function.address)).or_insert_with(|| {
            let is_named_so = |name: &str| RUNTIME_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
            if of_binary != Kind::Runtime && !function.symbol().is_some_and(is_named_so) {
                return Kind::Other;
            }
            let code = binary.bytes_at(FileAddress(function.address), function.size).unwrap_or_default();
            if arch::has_spin_hint(code) { Kind::Spins } else { Kind::Runtime }
        })
    };
    let kinds: Vec<Kind> = places.iter().map(&mut kind_of).collect();
    let mut is_spinning: Vec<bool> = Vec::with_capacity(nodes.len());
    for node in nodes {
        let caller = node.caller.map(|caller| caller as usize);
        is_spinning.push(match kinds[node.place as usize] {
            Kind::Spins => true,
            // Deeper than one call, the runtime may be doing work, such as starting a task.
            Kind::Runtime => caller.is_some_and(|caller| kinds[nodes[caller].place as usize] == Kind::Spins),
            Kind::Helper => caller.is_some_and(|caller| is_spinning[caller]),
            Kind::Other => false,
        });
    }
    is_spinning
}

fn kind_of_binary(binary: &Binary) -> Kind {
    let name = binary.path().file_name().unwrap_or_default().to_string_lossy();
    let is_runtime = |stem: &&str| name.strip_prefix(stem).is_some_and(|rest| rest.starts_with(['.', '-', '5']));
    if RUNTIMES.iter().any(is_runtime) {
        Kind::Runtime
    } else if HELPERS.iter().any(|start| name.starts_with(start)) {
        Kind::Helper
    } else {
        Kind::Other
    }
}
