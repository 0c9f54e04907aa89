//! The functions through which threads wait, by their names.

use rustc_hash::FxHashMap;
use std::sync::LazyLock;
use tallyprof_binary::demangle;
use tallyprof_profile::WaitKind::{self, *};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Every call is a wait: it is the slow path of a lock.
    Waits(WaitKind),
    /// A call is a wait from when it first spins, yields or sleeps.
    Asks(WaitKind),
    /// It takes a lock that is free, and is too busy to carry a probe. The functions that it turns to otherwise get them.
    Tries(WaitKind),
    /// It needs no probe of its own, but says what the futex is on which it sleeps.
    Sleeps(WaitKind),
    /// It lets go of a lock whose waiters may only spin.
    Releases,
    /// It lets go of a lock, and is seen by the futex that it wakes.
    Wakes,
    /// It is a `longjmp`, by which a signal handler or a cancellation leaves a wait.
    Abandons,
}

impl Role {
    pub fn kind(self) -> Option<WaitKind> {
        match self {
            Self::Waits(kind) | Self::Asks(kind) | Self::Tries(kind) | Self::Sleeps(kind) => Some(kind),
            Self::Releases | Self::Wakes | Self::Abandons => None,
        }
    }
}

const C: &[(Role, &str)] = &[
    (Role::Tries(Mutex), "pthread_mutex_lock"),
    (Role::Asks(Mutex), "pthread_mutex_timedlock pthread_mutex_clocklock"),
    (Role::Wakes, "pthread_mutex_unlock"),
    (Role::Waits(Library), "__lll_lock_wait_private"),
    (Role::Asks(ReadWrite), "pthread_rwlock_rdlock pthread_rwlock_timedrdlock pthread_rwlock_clockrdlock"),
    (Role::Asks(ReadWrite), "pthread_rwlock_wrlock pthread_rwlock_timedwrlock pthread_rwlock_clockwrlock"),
    (Role::Asks(Spin), "pthread_spin_lock"),
    (Role::Releases, "pthread_spin_unlock"),
    (Role::Waits(Condition), "pthread_cond_wait pthread_cond_timedwait pthread_cond_clockwait"),
    (Role::Asks(Join), "pthread_join pthread_timedjoin_np pthread_clockjoin_np"),
    (Role::Asks(Barrier), "pthread_barrier_wait"),
    (Role::Asks(Semaphore), "sem_wait sem_timedwait sem_clockwait"),
    (Role::Abandons, "longjmp _longjmp siglongjmp __longjmp_chk __libc_longjmp"),
    // The runtime of GCC's OpenMP, and then LLVM's.
    (Role::Tries(OpenMp), "omp_set_lock GOMP_critical_start GOMP_critical_name_start"),
    (Role::Releases, "omp_unset_lock omp_unset_nest_lock GOMP_critical_end GOMP_critical_name_end GOMP_atomic_end"),
    (Role::Asks(OpenMp), "__kmpc_set_lock __kmpc_set_nest_lock __kmpc_critical __kmpc_critical_with_hint"),
    (Role::Releases, "__kmpc_end_critical"),
];

/// By the start and the end of their paths; what lies between has changed with Rust's versions.
const RUST: &[(Role, &str, &str)] = &[
    (Role::Waits(Mutex), "std::sys::", "::Mutex::lock_contended"),
    (Role::Waits(ReadWrite), "std::sys::", "::RwLock::read_contended"),
    (Role::Waits(ReadWrite), "std::sys::", "::RwLock::write_contended"),
    (Role::Sleeps(Condition), "std::sys::", "::Condvar::wait"),
    (Role::Sleeps(Condition), "std::sys::", "::Condvar::wait_timeout"),
    (Role::Sleeps(Condition), "std::sys::", "::Condvar::wait_optional_timeout"),
    (Role::Waits(Mutex), "parking_lot::", "::RawMutex::lock_slow"),
    (Role::Waits(ReadWrite), "parking_lot::", "::RawRwLock::lock_shared_slow"),
    (Role::Waits(ReadWrite), "parking_lot::", "::RawRwLock::lock_exclusive_slow"),
    (Role::Waits(ReadWrite), "parking_lot::", "::RawRwLock::lock_upgradable_slow"),
    (Role::Waits(ReadWrite), "parking_lot::", "::RawRwLock::upgrade_slow"),
    (Role::Waits(Condition), "parking_lot::", "::Condvar::wait_until_internal"),
];

static BY_C_NAME: LazyLock<FxHashMap<&str, Role>> =
    LazyLock::new(|| C.iter().flat_map(|&(role, names)| names.split(' ').map(move |name| (name, role))).collect());

pub fn role_of_symbol(symbol: &str) -> Option<Role> {
    // Demangling every symbol would take longer than all the rest.
    let may_be_rusts =
        symbol.starts_with('_') && ["_contended", "_slow", "_internal"].iter().any(|it| symbol.contains(it));
    BY_C_NAME.get(symbol).copied().or_else(|| role_of_name(&may_be_rusts.then(|| demangle(symbol))?))
}

/// For a demangled name.
pub fn role_of_name(name: &str) -> Option<Role> {
    let path = name.replace(['<', '>'], "");
    let rusts = || RUST.iter().find(|(_, start, end)| path.starts_with(start) && path.ends_with(end));
    BY_C_NAME.get(name).copied().or_else(|| rusts().map(|&(role, ..)| role))
}
