//! Everything that knows x86-64's instructions.

pub(crate) mod arms;
pub(crate) mod arrangement;
mod asm;
mod calls;
mod checks;
mod common;
pub(crate) mod decode;
mod dispatch;
pub(crate) mod emit;
pub mod flowchart;
pub(crate) mod frame;
mod guards;
mod laps;
mod marks;
mod mirrors;
pub(crate) mod patches;
pub(crate) mod porch;
pub mod resident;
pub(crate) mod return_address;
pub(crate) mod runtime;
pub(crate) mod skid;
mod stream;
pub(crate) mod tables;
mod traps;
pub(crate) mod vacancies;

pub use asm::{Asm, Label, Routine, Scratch, slab_slot};
pub(crate) use asm::{Assembled, CACHE_LINE, Fixup, Target};
pub(crate) use calls::LOOKUP_INSTRUCTIONS;
pub use checks::Check;
pub use guards::Guards;
pub use iced_x86;
pub(crate) use marks::{Mark, MarkKind, Marks};
pub(crate) use runtime::connect_to_resident;
pub use runtime::{Request, RequestFrame};
pub use stream::Stream;
