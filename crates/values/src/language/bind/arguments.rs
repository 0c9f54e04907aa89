//! The values that a function's arguments have on entry.
//!
//! The debug info at a function's start can tell of a later state: an argument that the first statements change
//! without any code, or one whose home in the frame has not been filled yet.

use super::Context;
use super::results::{eightbytes, in_registers};
use crate::x86_64::When;
use tallyprof_binary::variables::{ARGUMENT_REGISTERS, FramePoint, Type, Variables, View};
use tallyprof_binary::{DeclarationId, FileAddress, Place, Term};
use tallyprof_profile::Missing;

const LOST: Place = Place::Missing(Missing::OptimisedAway);
const VECTOR_ARGUMENTS: u8 = 8;

impl Context<'_> {
    /// For a probe on the start of `function`, where the debug info has the argument at `here`. `None` for a local.
    pub(super) fn argument_on_entry(
        &self,
        variables: &Variables,
        function: DeclarationId,
        argument: DeclarationId,
        here: &Place,
    ) -> Option<Place> {
        let arguments = variables.arguments(function);
        let index = arguments.iter().position(|&it| it == argument)?;
        let entry = FramePoint::new(self.module.binary, self.target.function, View::FIRST);
        let size_of = |id| variables.type_of(id).size().unwrap_or(0);
        let stated: Vec<Place> =
            arguments.iter().map(|&id| variables.place(id, size_of(id), function, entry)).collect();
        let passed = self.passed(variables, function, &arguments, entry).into_iter().nth(index);
        let is_at_entry = self.target.described_at == self.target.function;

        let on_entry = if variables.needs_prologue(function, &stated[index])
            || matches!(stated[index], Place::Missing(_))
        {
            // Without optimisation, the prologue has stored it.
            let is_stored = !is_at_entry && !variables.is_optimised_by_llvm(function);
            let is_in_frame = variables.needs_prologue(function, here);
            passed.filter(|_| is_in_frame && !is_stored).or((is_at_entry && is_in_frame).then_some(LOST))?
        } else if variables.has_views(argument) {
            stated[index].clone()
        } else if let Some(passed) = passed.filter(|it| !registers_of(it).is_empty() && is_in_words(&stated[index])) {
            // A caller need not pass what the function overwrites unread.
            let is_read = |register: &u8| stated.iter().any(|place| registers_of(place).contains(register));
            if registers_of(&passed).iter().any(is_read) { passed } else { LOST }
        } else {
            let others: Vec<u8> =
                (0..stated.len()).filter(|&it| it != index).flat_map(|it| registers_of(&stated[it])).collect();
            map_words(&stated[index], &|word| Some(before_arithmetic(word, &others)))?
        };
        if is_at_entry && self.target.when == When::Entry {
            return Some(on_entry);
        }
        map_words(&on_entry, &|word| self.kept_from_entry(word))
    }

    fn kept_from_entry(&self, word: &Term) -> Option<Term> {
        let &Term::Register(register) = word else { return None };
        Some(self.point.at_entry(ARGUMENT_REGISTERS.iter().position(|&it| it == register)? as u8))
    }

    /// Where the System V ABI has the arguments, for as many of them as that is certain.
    fn passed(
        &self,
        variables: &Variables,
        function: DeclarationId,
        arguments: &[DeclarationId],
        entry: FramePoint,
    ) -> Vec<Place> {
        // GCC renames a function whose arguments it changes. LLVM may change those of any local one.
        let symbol = self.module.binary.symbols().at(FileAddress(self.target.function));
        let is_unchanged = symbol.is_some_and(|it| {
            it.symbol().is_some_and(|name| !name.contains('.')) && (!it.is_local || variables.is_from_gcc(function))
        });
        let mut integers = ARGUMENT_REGISTERS.iter().copied();
        match self.result_place(&variables.type_of(function), false) {
            _ if !is_unchanged || !variables.is_declared_in_c(function) => return Vec::new(),
            Place::Missing(_) => return Vec::new(),
            Place::Memory { .. } => _ = integers.next(),
            _ => {}
        }
        let (mut vectors, mut on_stack, mut places) = (0..VECTOR_ARGUMENTS, 0, Vec::new());
        for &argument in arguments {
            let of_type = variables.type_of(argument);
            let (Some(size), mut scalars) = (of_type.size(), Vec::new()) else { break };
            let is_by_address = matches!(&of_type, Type::Record(record) if record.stays_in_memory);
            // Larger ones would need their alignment, and may be vectors.
            if is_by_address || self.scalars(&of_type, 0, 0, false, &mut scalars) != Some(false) || size > 16 {
                break;
            }
            let words = if scalars.is_empty() { Vec::new() } else { eightbytes(&scalars, size) };
            let floats = words.iter().filter(|word| word.is_float).count();
            if floats <= vectors.len() && words.len() - floats <= integers.len() {
                places.push(in_registers(&words, &mut integers, &mut vectors));
            } else {
                places.push(Place::Memory { address: entry.frame_address().plus(on_stack), safe: size });
                on_stack += size.next_multiple_of(8);
            }
        }
        places
    }
}

/// `None` for a place in memory, or if `change` fails.
fn map_words(place: &Place, change: &impl Fn(&Term) -> Option<Term>) -> Option<Place> {
    match place {
        Place::Word(word) => change(word).map(Place::Word),
        Place::Pieces(pieces) => {
            let changed = pieces.iter().map(|(size, piece)| Some((*size, map_words(piece, change)?)));
            changed.collect::<Option<_>>().map(Place::Pieces)
        }
        Place::Missing(_) => Some(place.clone()),
        Place::Memory { .. } | Place::Captured { .. } => None,
    }
}

fn is_in_words(place: &Place) -> bool {
    map_words(place, &|word| Some(word.clone())).is_some()
}

fn registers_of(place: &Place) -> Vec<u8> {
    let mut registers = Vec::new();
    match place {
        Place::Word(word) | Place::Memory { address: word, .. } => word.walk(&mut |part| {
            if let &Term::Register(register) = part {
                registers.push(register);
            }
        }),
        Place::Pieces(pieces) => registers.extend(pieces.iter().flat_map(|(_, piece)| registers_of(piece))),
        Place::Missing(_) | Place::Captured { .. } => {}
    }
    registers
}

/// An argument that is described as `register - 1` came in that register, unless that is another argument's.
fn before_arithmetic(word: &Term, others: &[u8]) -> Term {
    let mut registers = registers_of(&Place::Word(word.clone()));
    registers.retain(|register| !others.contains(register));
    registers.dedup();
    let is_loaded = word.count(|part| matches!(part, Term::Load { .. })) > 0;
    match registers[..] {
        [register] if ARGUMENT_REGISTERS.contains(&register) && !is_loaded => Term::Register(register),
        _ => word.clone(),
    }
}
