//! The facts that moving a module's code depends on.

use std::ops::Range;

/// A function, or a cold part of one.
#[derive(Clone, Debug, Default)]
pub struct CodeRange {
    pub range: Range<u64>,
}

#[derive(Clone, Debug, Default)]
pub struct CodeFacts {
    pub ranges: Vec<CodeRange>,
}
