//! What an ELF file says: functions, lines, inlining and unwind tables.
//!
//! Internal to tallyprof: this API may change in any release.

mod code;
mod debug_files;
mod demangle;
mod dwarf;
mod features;
mod file;
mod outline;
mod symbols;
mod term;

pub use code::{CodeFacts, CodeRange, Import, Segment};
pub use demangle::{demangle, demangle_as_binutils};
pub use dwarf::variables;
pub use dwarf::{
    DebugInfo, Declaration, DeclarationId, InlineFrame, InlinedCall, LineRange, Scopes, SourceFileId, SourcePosition,
};
pub use features::Features;
pub use file::{Binary, Catalog, Error, FileAddress};
pub use outline::FunctionOutline;
pub use symbols::{FunctionSymbol, Symbols, unnamed};
pub use term::{Domain, Operator, Place, Relation, Term, Unary};
