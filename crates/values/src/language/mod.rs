//! The language of value probes: `LOCATION [return] [if CONDITION] [print EXPRESSION, ...]`.
//!
//! A [`Spec`] is parsed once. A [`Module`] finds its location in one binary, and turns its expressions into terms for
//! each instruction there, which the rewriter compiles. A [`Shape`] turns what a match copied back into a value.

#![forbid(unsafe_code)]

mod bind;
mod locate;
mod mistake;
mod module;
mod shape;
pub mod syntax;

pub use mistake::Mistake;
pub use module::{Bound, BoundSpot, Module};
pub use shape::{Copied, Shape};
pub use syntax::Spec;
