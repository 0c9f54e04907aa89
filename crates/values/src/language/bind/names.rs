//! Variables, globals, registers and arguments.

use super::{Context, Evaluated, I64, Value};
use crate::language::Mistake;
use crate::language::locate::Phase;
use crate::language::locate::names::{likeness, segments};
use crate::language::mistake::listed;
use crate::language::module::DEBUG_FLAGS;
use crate::x86_64::When;
use std::cmp::Reverse;
use std::ops::Range;
use tallyprof_binary::variables::{ARGUMENT_REGISTERS, Type, Variables};
use tallyprof_binary::{DeclarationId, Place, Term};
use tallyprof_profile::Missing;

/// In DWARF's order, without their first letter.
const FIRST_REGISTERS: [&str; 8] = ["ax", "dx", "cx", "bx", "si", "di", "bp", "sp"];

impl Context<'_> {
    pub(super) fn named(&self, name: &str, span: &Range<usize>) -> Evaluated {
        let described = self.module.variables.as_ref().zip(self.target.scopes.as_ref());
        let visible = described.map(|(it, (scopes, frame))| it.visible(scopes, *frame, self.point.address));
        let visible = visible.unwrap_or_default();
        if let Some((variables, (scopes, frame))) = described {
            let variable = |id| {
                let of_type = variables.type_of(id);
                let mut place = variables.place(id, of_type.size().unwrap_or(0), scopes[0].id, self.point);
                if self.target.phase == Phase::Starting && *frame == 0 {
                    place = self.argument_on_entry(variables, scopes[0].id, id, &place).unwrap_or(place);
                }
                self.unwrapped(Value { of_type, place })
            };
            let local = |name: &str| visible.iter().find(|(own, _)| own == name).map(|&(_, id)| variable(id));
            let member = || self.field(local("this")?, name, span).ok();
            if let Some(value) =
                local(name).or_else(member).or_else(|| global(variables, name, scopes[*frame].id).map(variable))
            {
                return Ok(value);
            }
        }
        let mistake =
            Mistake { is_unknown_name: true, ..Mistake::new(span, format!("there is no variable `{name}` here")) };
        match name {
            "true" | "false" => Ok(Value::computed(Type::Boolean, Term::Constant((name == "true").into()))),
            "null" | "NULL" | "nullptr" => Ok(Value::computed(Type::Void.pointer(), Term::Constant(0))),
            _ if described.is_none() => {
                let message =
                    format!("{} has no debug info here, so `{name}` is unknown", self.module.binary.path().display());
                Err(Mistake { message, ..mistake }.help(format!("{DEBUG_FLAGS}; or use $arg1 to $arg6 and registers")))
            }
            _ if visible.is_empty() => {
                Err(mistake.help(format!("no argument or local is in scope; if one should be, {DEBUG_FLAGS}")))
            }
            _ => Err(mistake.help(format!("in scope: {}", listed(visible.iter().rev().map(|(name, _)| name))))),
        }
    }

    pub(super) fn special(&self, name: &str, span: &Range<usize>) -> Evaluated {
        let numbered = |prefix: &str, suffix: &str, range: Range<u8>| {
            name.strip_prefix(prefix)?.strip_suffix(suffix)?.parse().ok().filter(|number| range.contains(number))
        };
        let general = |prefix: char, suffix: &str| {
            let first = FIRST_REGISTERS.iter().position(|&rest| name.strip_prefix(prefix) == Some(rest));
            first.map(|number| number as u8).or_else(|| numbered("r", suffix, 8..16))
        };
        if name == "return" {
            self.result(span)
        } else if let Some(number) = numbered("arg", "", 1..33) {
            Ok(Value::computed(I64, self.argument(number - 1)))
        } else if let Some(number) = general('r', "") {
            Ok(Value::computed(I64, Term::Register(number)))
        } else if let Some(number) = general('e', "d") {
            Ok(Value::computed(Type::Integer { size: 4, signed: true }, Term::Register(number)))
        } else if let Some(number) = numbered("xmm", "", 0..16) {
            Ok(Value { of_type: Type::Float { size: 8 }, place: Place::vector(number) })
        } else {
            let known = "there are $return, $arg1 and so on, $rax to $r15, $eax to $r15d, and $xmm0 to $xmm15";
            Err(Mistake::new(span, format!("there is no `${name}`")).help(known))
        }
    }

    /// An integer or a pointer, from 0, as the ABI passed it.
    fn argument(&self, index: u8) -> Term {
        let at_entry = self.target.when == When::Entry;
        match ARGUMENT_REGISTERS.get(usize::from(index)) {
            _ if self.target.scopes.as_ref().is_some_and(|&(_, frame)| frame != 0) => {
                Term::Missing(Missing::OptimisedAway)
            }
            Some(&register) if at_entry => Term::Register(register),
            Some(_) => self.point.at_entry(index),
            None => self.point.frame_address().plus(8 * (u64::from(index) - 6)).load(8, true),
        }
    }
}

/// The nearest of that name: in the function's own namespaces first, and then in its own unit.
fn global(variables: &Variables, name: &str, function: DeclarationId) -> Option<DeclarationId> {
    let (wanted, around) = (segments(name), segments(&variables.path(function)));
    let rank = |(path, _): &(String, DeclarationId)| {
        let mut path = segments(path);
        // `thread_local!` hides its value in a static within the one that it is given.
        if path.last()?.ends_with("VAL")
            && path.iter().any(|part| part.starts_with('{'))
            && path.last() != wanted.last()
        {
            path.truncate(path.iter().rposition(|part| Some(part) == wanted.last())? + 1);
        }
        let likeness = likeness(&path, &wanted)?;
        let scopes = &path[..path.len() - wanted.len()];
        Some((around.starts_with(scopes).then_some(scopes.len()), likeness))
    };
    let found = variables.globals(wanted.last()?, function);
    found.iter().filter_map(|global| Some((Reverse(rank(global)?), global.1))).min_by_key(|it| it.0).map(|it| it.1)
}
