//! Names a lock by the variable that it is, or is a part of.

use rustc_hash::FxHashMap;
use std::fmt::Write;
use tallyprof_binary::variables::{Record, Type, Variables};
use tallyprof_binary::{Binary, DeclarationId, demangle};

/// Rust's types with these endings are locks, or only wrap one: their members mean nothing to the user.
const OPAQUE_ENDINGS: [&str; 6] = ["Mutex", "Lock", "Condvar", "Once", "Lazy", "Cell"];
/// A damaged type may contain itself.
const DEEPEST: usize = 16;

/// The names of those of `addresses` that a symbol covers.
pub fn names_of(binary: &Binary, addresses: &[u64]) -> FxHashMap<u64, String> {
    let symbols = binary.variables_at(addresses);
    let variables = (!binary.is_system() && !symbols.is_empty()).then(|| Variables::of(binary)).flatten();
    let globals: FxHashMap<u64, DeclarationId> = variables.iter().flat_map(Variables::globals_by_address).collect();
    let mut names = FxHashMap::default();
    let mut uses: FxHashMap<(u64, String), usize> = FxHashMap::default();
    for &(address, start, ref symbol) in &symbols {
        let mut name = plain_name(symbol);
        if let Some((variables, &global)) = variables.as_ref().zip(globals.get(&start)) {
            add_members(&mut name, variables, variables.type_of(global), address - start);
        }
        *uses.entry((start, name.clone())).or_default() += 1;
        names.insert(address, name);
    }
    // Without types, only their offsets tell the locks of one variable apart.
    for (address, start, _) in symbols {
        if let Some(name) = names.get_mut(&address).filter(|name| uses[&(start, (*name).clone())] > 1) {
            _ = write!(name, "+{}", address - start);
        }
    }
    names
}

fn plain_name(symbol: &str) -> String {
    if let Some(section) = symbol.strip_prefix(".gomp_critical_user_") {
        let section = section.trim_end_matches(".var");
        return if section.is_empty() { "critical".into() } else { format!("critical({section})") };
    }
    let name = demangle(symbol);
    // gcc numbers the statics of functions.
    match name.rsplit_once('.') {
        Some((stem, number)) if number.parse::<u32>().is_ok() => stem.into(),
        _ => name.into(),
    }
}

/// Adds the way from a variable to what lies at `offset` in it, such as `[3].lock`.
fn add_members(name: &mut String, variables: &Variables, mut of_type: Type, mut offset: u64) -> Option<()> {
    for _ in 0..DEEPEST {
        of_type = match of_type {
            Type::Array { element, .. } => {
                // An array of bytes is only room for something else.
                let size = element.size().filter(|&size| size > 1 || matches!(*element, Type::Record(_)))?;
                _ = write!(name, "[{}]", offset.checked_div(size)?);
                offset %= size;
                *element
            }
            Type::Record(record) if !is_opaque(&record) => {
                let mut members = record.members.iter().map(|member| (member, variables.resolve(&member.of_type)));
                let (member, inner) = members.find(|(member, inner)| {
                    offset.checked_sub(member.offset).is_some_and(|within| inner.size().is_some_and(|it| within < it))
                })?;
                if let Some(member) = spelling(&member.name).filter(|_| record.members.len() > 1) {
                    _ = write!(name, ".{member}");
                }
                offset -= member.offset;
                inner
            }
            _ => break,
        };
    }
    Some(())
}

/// The C library's locks are unions.
fn is_opaque(record: &Record) -> bool {
    let stem = record.name.split('<').next().unwrap_or_default();
    let is_tuple = stem.starts_with('(');
    record.is_union || (!is_tuple && OPAQUE_ENDINGS.iter().any(|ending| stem.ends_with(ending)))
}

/// `None` for a base class, and for a name that only the standard library may use.
fn spelling(member: &str) -> Option<&str> {
    let in_tuple = member.strip_prefix("__").filter(|index| index.parse::<u32>().is_ok());
    let is_reserved = member.strip_prefix('_').is_some_and(|rest| rest.starts_with(|c: char| !c.is_lowercase()));
    in_tuple.or((!member.is_empty() && !is_reserved).then_some(member))
}
