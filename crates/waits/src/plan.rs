//! Finds the places in a module that need probes.
//!
//! The slow paths of a stripped library have no names, so they are found from the public functions that lead to them.

use crate::functions::{Role, role_of_symbol};
use crate::x86_64::Code;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use tallyprof_binary::{Binary, FileAddress, FunctionSymbol};

/// The system's libraries that have locks of their own. The symbols of the others are not worth reading.
const LIBRARIES: [&str; 8] = ["libc.", "libc-", "libpthread", "ld-musl", "libgomp", "libomp", "libiomp", "libstd-"];
/// LLVM's OpenMP passes the lock after a place in the source and a thread.
const LLVM_OPENMP: &str = "__kmpc_";

/// Where a function has the address of its lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    FirstArgument,
    ThirdArgument,
    /// It only ever works on this one: OpenMP's nameless critical section, or the only lock that LTO saw.
    Variable(u64),
}

#[derive(Clone, Copy, Debug)]
pub struct Probed {
    pub role: Role,
    pub lock: Operand,
    /// Comes back with each stack that is taken at its entry.
    pub number: u32,
}

/// All addresses are the file's.
#[derive(Default)]
pub struct Plan {
    /// Those with a probe at their entry.
    pub functions: BTreeMap<u64, Probed>,
    /// The functions that can return from a call of [`Role::Waits`]: it, and those that it jumps to.
    pub end_waits: FxHashSet<u64>,
    /// The same for [`Role::Asks`].
    pub end_asking: FxHashSet<u64>,
    /// The jumps among those, with which the call goes on.
    pub onward_jumps: FxHashSet<u64>,
    /// The instructions that may sleep on a futex, wake one, or yield.
    pub system_calls: FxHashSet<u64>,
    /// The other instructions which show that a call that asked has to wait.
    pub stalls: FxHashSet<u64>,
    /// For the entry of a function that a public one ends with a jump to, the entry of that one.
    pub jumped_from: FxHashMap<u64, u64>,
    has_hidden_sleeps: bool,
}

impl Plan {
    /// `number_of` gives a number to the function with an entry.
    pub fn of(binary: &Binary, mut number_of: impl FnMut(u64) -> u32) -> Self {
        let file_name = binary.path().file_name().unwrap_or_default().to_string_lossy();
        let mut plan = Self::default();
        // The dynamic linker runs before threads have their slabs, and the kernel's own code never waits.
        if file_name.starts_with("ld-linux") || !binary.path().is_absolute() {
            return plan;
        }
        let has_locks = !binary.is_system() || LIBRARIES.iter().any(|start| file_name.starts_with(start));
        let roles = if has_locks { roles_in(binary) } else { BTreeMap::new() };
        let is_c_library = roles.values().any(|&(_, role)| role == Role::Abandons || role == Role::Wakes);
        for code in Code::with_system_calls(binary) {
            plan.system_calls.extend(code.waiting_system_calls(is_c_library));
        }
        if roles.values().any(|(function, _)| is_llvm_openmp(function)) {
            for code in Code::with_pauses(binary).filter(|code| !code.is_transactional()) {
                plan.stalls.extend(code.pauses());
            }
        }
        for (&entry, &(function, role)) in &roles {
            if matches!(role, Role::Waits(_) | Role::Asks(_) | Role::Releases | Role::Abandons) {
                let lock = operand_of(binary, function, role);
                plan.functions.insert(entry, Probed { role, lock, number: number_of(entry) });
            }
            plan.follow_jumps(binary, function, role);
        }
        // Where a sleep shows no futex, no wake can be matched with it.
        for (&entry, _) in roles.iter().filter(|(_, (_, role))| plan.has_hidden_sleeps && *role == Role::Wakes) {
            let (role, lock) = (Role::Releases, Operand::FirstArgument);
            plan.functions.insert(entry, Probed { role, lock, number: number_of(entry) });
        }
        plan
    }

    fn follow_jumps(&mut self, binary: &Binary, start: &FunctionSymbol, role: Role) {
        let ends = match role {
            Role::Waits(_) => &mut self.end_waits,
            Role::Asks(_) => &mut self.end_asking,
            Role::Wakes => {
                let targets = tail_calls(binary, start).into_iter();
                return self.jumped_from.extend(targets.map(|(_, target)| (target.address, start.address)));
            }
            _ => return,
        };
        let mut pending = vec![start];
        while let Some(function) = pending.pop() {
            if !ends.insert(function.address) {
                continue;
            }
            for (jump, target) in tail_calls(binary, function) {
                self.onward_jumps.insert(jump);
                pending.push(target);
            }
            if matches!(role, Role::Asks(_)) {
                let code = Code::of(binary, function.ranges());
                // A stripped musl sleeps in functions that nothing tells the bounds of, and calls them for nothing else.
                let unknown = code.calls().filter(|&(_, target)| binary.symbols().at(FileAddress(target)).is_none());
                let unknown = Vec::from_iter(unknown.map(|(call, _)| call));
                self.has_hidden_sleeps |= !unknown.is_empty();
                self.stalls.extend(code.pauses().chain(unknown));
            }
        }
    }

    /// Those of [`Self::addresses`] without whose probes waits go unseen.
    pub fn essential_addresses(&self) -> impl Iterator<Item = u64> {
        self.addresses().filter(|address| self.functions.get(address).is_none_or(|it| it.role != Role::Abandons))
    }

    /// One or more in each function that gets a probe.
    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        let others = [&self.end_waits, &self.end_asking, &self.system_calls, &self.stalls];
        self.functions.keys().chain(others.into_iter().flatten()).copied()
    }
}

fn roles_in(binary: &Binary) -> BTreeMap<u64, (&FunctionSymbol, Role)> {
    let functions = binary.symbols().functions().iter().filter(|function| !function.is_plt);
    let named = functions.filter_map(|it| Some((it, it.names.iter().find_map(|symbol| role_of_symbol(symbol))?)));
    let named: Vec<_> = named.collect();
    let mut roles: BTreeMap<_, _> =
        named.iter().map(|&(function, role)| (function.address, (function, role))).collect();
    for (function, role) in named {
        let Role::Tries(kind) = role else { continue };
        for (_, target) in tail_calls(binary, function) {
            roles.entry(target.address).or_insert((target, Role::Asks(kind)));
        }
        for callee in Code::of(binary, function.ranges()).calls().filter_map(|(_, to)| function_starting(binary, to)) {
            let code = Code::of(binary, callee.ranges());
            // glibc's slow path only sleeps, or else reports a fatal error.
            if code.calls().count() <= 1 && !code.waiting_system_calls(false).is_empty() {
                roles.entry(callee.address).or_insert((callee, Role::Waits(kind)));
            }
        }
    }
    roles
}

fn is_llvm_openmp(function: &FunctionSymbol) -> bool {
    function.names.iter().any(|name| name.starts_with(LLVM_OPENMP))
}

fn operand_of(binary: &Binary, function: &FunctionSymbol, role: Role) -> Operand {
    if is_llvm_openmp(function) {
        return Operand::ThirdArgument;
    }
    let is_of_lock = role.kind().is_none_or(|kind| kind.is_lock());
    let variable = is_of_lock.then(|| Code::of(binary, [function.range()]).exchanged_variable()).flatten();
    variable.map_or(Operand::FirstArgument, Operand::Variable)
}

fn function_starting(binary: &Binary, entry: u64) -> Option<&FunctionSymbol> {
    binary.symbols().at(FileAddress(entry)).filter(|function| function.address == entry && !function.is_plt)
}

/// Each jump to the entry of another function of the module, with that function.
fn tail_calls<'a>(binary: &'a Binary, function: &FunctionSymbol) -> Vec<(u64, &'a FunctionSymbol)> {
    let code = Code::of(binary, function.ranges());
    let leaving = code.jumps().filter(|&(_, target)| target != function.address);
    let targets = leaving.filter_map(|(jump, target)| Some((jump, function_starting(binary, target)?)));
    targets.filter(|(_, target)| !Code::of(binary, target.ranges()).is_transactional()).collect()
}
