//! What an ELF file says: functions, lines, inlining and unwind tables.
//!
//! Internal to tallyprof: this API may change in any release.

mod address;
mod bounds;
mod bytes;
mod catalog;
mod code;
mod debug_files;
mod debuginfod;
mod demangle;
mod dwarf;
mod features;
mod file;
mod lease;
mod outline;
mod place;
mod root;
mod runtimes;
mod symbols;
mod term;

pub use address::{Bias, FileAddress, ProcessAddress};
pub use bounds::FunctionBounds;
pub use catalog::Catalog;
pub use code::{CodeFacts, CodeRange, Import, Segment};
pub use debug_files::perf_cache_folder;
pub use debuginfod::{FetchError, announce_downloads, fetch_debug_info};
pub use demangle::{demangle, demangle_as_binutils};
pub use dwarf::variables;
pub use dwarf::{
    DebugInfo, Declaration, DeclarationId, Discriminators, EntryMark, InlineFrame, InlinedCall, LineRange, Scopes,
    SourceFileId, SourcePosition,
};
pub use features::Features;
pub use file::{Binary, Error, is_in_system_folder};
pub use outline::FunctionOutline;
pub use place::Place;
pub use root::Root;
pub use symbols::{FunctionSymbol, Symbols, unnamed};
pub use term::{Domain, Operator, Relation, Term, Unary};
