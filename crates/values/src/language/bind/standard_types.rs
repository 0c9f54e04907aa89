//! What is inside the strings, vectors and wrappers of Rust's library and of libstdc++.

use super::{Context, Value};
use tallyprof_binary::variables::{Record, Type};
use tallyprof_binary::{Operator, Place, Term};

/// Each holds one value, which is all that a person wants to see of it.
const RUST_WRAPPERS: [&str; 10] = [
    "Cell<",
    "UnsafeCell<",
    "SyncUnsafeCell<",
    "Atomic",
    "NonNull<",
    "Unique<",
    "NonZero",
    "ManuallyDrop<",
    "MaybeUninit<",
    "MaybeDangling<",
];
const CPP_WRAPPERS: [&str; 3] = ["atomic<", "__atomic_base<", "array<"];
const DEEPEST: usize = 8;

/// Items that lie one after another.
pub struct Sequence {
    pub first: Value,
    pub length: Term,
    /// Bytes that a length, and no zero, ends.
    pub is_text: bool,
}

impl Context<'_> {
    fn is_rust(&self, record: &Record) -> bool {
        self.module.variables.as_ref().is_some_and(|variables| variables.is_rust(record.id))
    }

    pub fn unwrapped(&self, mut value: Value) -> Value {
        for _ in 0..DEEPEST {
            let Type::Record(record) = &value.of_type else { break };
            let is_among = |wrappers: &[&str]| wrappers.iter().any(|wrapper| record.name.starts_with(wrapper));
            if !(is_among(&CPP_WRAPPERS) || (is_among(&RUST_WRAPPERS) && self.is_rust(record))) {
                break;
            }
            let members = record.members.iter().map(|member| self.raw_member(&value, member));
            let filled: Vec<_> = members.filter(|member| member.of_type.size().is_some_and(|size| size > 0)).collect();
            let Ok([only]) = <[_; 1]>::try_from(filled) else { break };
            value = only;
        }
        value
    }

    /// Libraries move their pointers between layers of structs from one release to the next.
    fn first_pointer(&self, within: Value, depth: usize) -> Option<Value> {
        match within.of_type {
            Type::Pointer { .. } => Some(within),
            _ if depth == DEEPEST => None,
            _ => self.fields(&within).into_iter().take(3).find_map(|(_, field)| self.first_pointer(field, depth + 1)),
        }
    }

    pub fn sequence(&self, value: &Value) -> Option<Sequence> {
        let record = match &value.of_type {
            Type::Array { element, length } => {
                let first = Value { of_type: (**element).clone(), place: value.place.clone() };
                return Some(Sequence { first, length: Term::Constant((*length)?), is_text: false });
            }
            Type::Record(record) => record,
            _ => return None,
        };
        let (name, field) = (record.name.as_str(), |name| self.find_member(value, name));
        let word = |value: Value| value.place.read(8);
        let items = |pointer: Value| match &pointer.of_type {
            Type::Pointer { target, .. } => {
                Some(Value { of_type: self.resolve(target), place: Place::behind(word(pointer.clone())) })
            }
            _ => None,
        };
        let text = |pointer: Value, length: Value| {
            let first =
                Value { of_type: Type::Integer { size: 1, signed: false }, place: Place::behind(word(pointer)) };
            Some(Sequence { first, length: word(length), is_text: true })
        };
        if self.is_rust(record) {
            let pointee =
                name.trim_start_matches("alloc::boxed::Box<").split(',').next()?.rsplit([' ', '&', ':']).next()?;
            if let Some((pointer, length)) = field("data_ptr").zip(field("length")) {
                return match pointee {
                    "str" | "Path" | "OsStr" => text(pointer, length),
                    _ => name.contains('[').then_some(Sequence {
                        first: items(pointer)?,
                        length: word(length),
                        is_text: false,
                    }),
                };
            }
            let vector =
                if name == "String" { field("vec")? } else { name.starts_with("Vec<").then(|| value.clone())? };
            let (pointer, length) =
                (self.first_pointer(self.find_member(&vector, "buf")?, 0)?, self.find_member(&vector, "len")?);
            if name == "String" {
                return text(pointer, length);
            }
            let first =
                Value { of_type: self.resolve(record.type_arguments.first()?), place: Place::behind(word(pointer)) };
            Some(Sequence { first, length: word(length), is_text: false })
        } else if name.starts_with("basic_string<char,") {
            text(self.first_pointer(field("_M_dataplus")?, 0)?, field("_M_string_length")?)
        } else if name.starts_with("basic_string_view<char,") {
            text(field("_M_str")?, field("_M_len")?)
        } else if name.starts_with("vector<") {
            let ends = field("_M_impl")?;
            let (start, finish) = (self.find_member(&ends, "_M_start")?, self.find_member(&ends, "_M_finish")?);
            let (bytes, first) = (word(finish).binary(Operator::Subtract, word(start.clone())), items(start)?);
            let length = bytes.with(Operator::Divide { signed: false }, first.of_type.size()?);
            Some(Sequence { first, length, is_text: false })
        } else {
            None
        }
    }
}
