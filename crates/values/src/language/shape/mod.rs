//! How a value is printed: what a match copies of it, and how that becomes a value again.

mod build;
mod decode;

pub(crate) use build::Builder;
pub use decode::Copied;

use tallyprof_binary::Term;
use tallyprof_binary::variables::Type;
use tallyprof_profile::Missing;

/// Its terms need nothing but what was captured.
#[derive(Clone, Debug)]
pub enum Shape {
    /// The low and the high word.
    Scalar(Type, [Term; 2]),
    Text {
        capture: usize,
        offset: u64,
        end: TextEnd,
    },
    List {
        length: Term,
        items: Vec<Shape>,
    },
    Record {
        name: String,
        fields: Vec<(String, Shape)>,
        cut: bool,
    },
    /// A case without a tag is for every other value.
    Variants {
        tag: Term,
        cases: Vec<(Option<u64>, Shape)>,
    },
    Fixed(tallyprof_profile::ProbeValue),
}

#[derive(Clone, Debug)]
pub enum TextEnd {
    Length(Term),
    /// At a zero, or after this many bytes.
    Zero(u64),
}

impl Shape {
    pub(crate) fn missing(why: Missing) -> Self {
        Self::Fixed(tallyprof_profile::ProbeValue::Missing(why))
    }
}
