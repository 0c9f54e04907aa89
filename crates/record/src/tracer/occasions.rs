//! The things that counting cannot live beside, and how far the recorder steps back from each.

use std::sync::Arc;
use tallyprof_binary::Binary;

#[derive(Clone, Debug)]
pub enum Occasion {
    MakesCodeWritable(Arc<Binary>),
    ReplacesCode(Arc<Binary>),
    /// Control came to bytes of the module that are no known instruction's first.
    EntersInstruction(Arc<Binary>),
    EntersTooOften(Arc<Binary>),
    /// The module can have no more of its code rewritten, for this reason.
    IsStunted(Arc<Binary>, &'static str),
    /// The module is not counted, but holds guards.
    ChangesGuardedCode,
    WritesThroughProc,
    MapsOverOurs,
    SetsGs,
    LoadsGsUser(Arc<Binary>),
    UsesShadowStack,
    ForbidsTimeStamps,
    LocksMemory,
    NearsAddressLimit,
    ForksUnreadably,
    FiltersSystemCalls,
    IsToBeTraced,
    /// It imports `ptrace`, and no guard would tell when it calls it.
    MayUsePtrace,
    LooksForTracer,
    ClonesUntraced,
    GainsPrivileges(String),
    /// With the reason from [`Binary::shuns_tracing`].
    ShunsTracing(&'static str),
    Is32Bit,
    /// Something that counting needs has failed, with this message.
    Failed(String),
    /// What is left of the run is the writing of a core dump.
    DumpsCore,
    /// The recording is over, and the program runs on.
    Leaving,
}

/// What is taken out of a process. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Extent {
    /// The counting of one module.
    Module,
    /// That of all, and the GS base.
    Counting,
    /// The guards and the dynamic linker's hook, so that no code of ours runs in it.
    Guards,
    /// The recorder detaches.
    Tracing,
}

impl Occasion {
    pub fn extent(&self) -> Extent {
        use Occasion::*;
        match self {
            MakesCodeWritable(_) | ReplacesCode(_) | EntersInstruction(_) | EntersTooOften(_) | IsStunted(..) => {
                Extent::Module
            }
            WritesThroughProc | MapsOverOurs | SetsGs | LoadsGsUser(_) | UsesShadowStack | LocksMemory
            | NearsAddressLimit | Failed(_) => Extent::Counting,
            ChangesGuardedCode | ForbidsTimeStamps | ForksUnreadably | FiltersSystemCalls | DumpsCore => Extent::Guards,
            IsToBeTraced | MayUsePtrace | LooksForTracer | ClonesUntraced | GainsPrivileges(_) | ShunsTracing(_)
            | Is32Bit | Leaving => Extent::Tracing,
        }
    }

    /// The module, where only one is concerned.
    pub fn module(&self) -> Option<&Arc<Binary>> {
        match self {
            Self::MakesCodeWritable(binary)
            | Self::ReplacesCode(binary)
            | Self::EntersInstruction(binary)
            | Self::EntersTooOften(binary)
            | Self::IsStunted(binary, _) => Some(binary),
            _ => None,
        }
    }

    /// Whether the program is about to change code that it may have read, patches and all.
    pub fn may_leave_patches(&self) -> bool {
        matches!(
            self,
            Self::MakesCodeWritable(_) | Self::ReplacesCode(_) | Self::ChangesGuardedCode | Self::WritesThroughProc
        )
    }

    /// Whether our mappings must go too. They otherwise stay, for a stale jump that the program may have kept.
    pub fn needs_our_memory(&self) -> bool {
        matches!(self, Self::MapsOverOurs | Self::LocksMemory | Self::NearsAddressLimit | Self::DumpsCore)
    }

    /// Reads on from "because it". `None` where no count is lost.
    pub fn reason(&self) -> Option<String> {
        use Occasion::*;
        Some(match self {
            MakesCodeWritable(_) => "changed the protection of its code or its jump tables".into(),
            ReplacesCode(_) => "dropped or remapped its code".into(),
            EntersInstruction(_) => "jumped into the middle of an instruction, or between two functions".into(),
            EntersTooOften(_) => "jumped into the middle of its functions too often to stop for each jump".into(),
            IsStunted(_, reason) => (*reason).into(),
            ChangesGuardedCode => "dropped or remapped the code that makes its system calls".into(),
            WritesThroughProc => "opened its memory for writing through /proc".into(),
            MapsOverOurs => "mapped memory where the copy of its code was".into(),
            SetsGs => "uses the GS register, which the counters need".into(),
            LoadsGsUser(binary) => {
                format!("loaded {}, which uses the GS register that the counters need", binary.path().display())
            }
            UsesShadowStack => "turned on a shadow stack".into(),
            ForbidsTimeStamps => "turned off the time-stamp counter".into(),
            LocksMemory => "locked all its memory, which would have locked the counters too".into(),
            NearsAddressLimit => "needed the address space that counting took; raise `ulimit -v`".into(),
            ForksUnreadably => "forked after closing its memory to debuggers; record as root".into(),
            FiltersSystemCalls => "has a seccomp filter or another check on its system calls".into(),
            IsToBeTraced => "is traced by a program of its own, and a process has only one tracer".into(),
            MayUsePtrace => "may use ptrace, and a process has only one tracer".into(),
            LooksForTracer => "looked for a debugger".into(),
            ClonesUntraced => "started a child that cannot be traced, as crash reporters and leak checkers do".into(),
            GainsPrivileges(program) => {
                format!("started {program}, which is setuid or setgid or has capabilities; record as root")
            }
            ShunsTracing(reason) => (*reason).into(),
            Is32Bit => "is a 32-bit program".into(),
            Failed(cause) => format!("met an error of the recorder's ({cause})"),
            DumpsCore | Leaving => return None,
        })
    }
}
