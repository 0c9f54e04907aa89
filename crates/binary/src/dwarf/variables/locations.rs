//! Turns DWARF's stack programs into [`Term`]s, for one instruction.

use super::{DeclarationId, Slice, Type, TypeRef, Variables, View};
use crate::{Domain, Operator, Place, Relation, Term, Unary};
use gimli::{AttributeValue, Expression, Operation, Reader, UnitOffset};
use tallyprof_profile::Missing;

/// rdi, rsi, rdx, rcx, r8 and r9, by their numbers in DWARF.
pub const ARGUMENT_REGISTERS: [u8; 6] = [5, 4, 1, 2, 8, 9];
const FRAME_POINTER: u8 = 6;
const STACK_POINTER: u8 = 7;
const FIRST_VECTOR: u16 = 17;
const MOST_OPERATIONS: usize = 400;
const LARGEST_TERM: usize = 300;

/// An instruction of a function, with what the unwind table says of its frame.
#[derive(Clone, Copy, Debug)]
pub struct FramePoint {
    pub address: u64,
    view: View,
    frame: Option<(u8, i64)>,
}

impl FramePoint {
    pub fn new(binary: &crate::Binary, address: u64, view: View) -> Self {
        Self { address, view, frame: binary.frame_address(address) }
    }

    /// The stack pointer before the call that made the frame.
    pub fn frame_address(&self) -> Term {
        self.frame
            .map_or(Term::Missing(Missing::Unsupported), |(base, offset)| Term::Register(base).plus(offset as u64))
    }

    /// What the register of an argument held when the function was entered.
    pub fn at_entry(&self, argument: u8) -> Term {
        match self.frame_address() {
            Term::Missing(_) => Term::Missing(Missing::OptimisedAway),
            frame => Term::AtEntry { argument, frame: Box::new(frame) },
        }
    }

    /// Whether the address is in the frame, the red zone or the first arguments on the stack, and so is readable.
    fn holds(&self, address: &Term) -> bool {
        const RED_ZONE: i64 = 128;
        const ARGUMENTS: i64 = 64;
        const SURE_FRAME: i64 = 1 << 16;
        let (&Term::Register(base), offset) = address.base_and_offset() else { return false };
        match (base, self.frame) {
            (STACK_POINTER, Some((STACK_POINTER, top))) => (-RED_ZONE..top.saturating_add(ARGUMENTS)).contains(&offset),
            (STACK_POINTER, Some(_)) => (-RED_ZONE..SURE_FRAME).contains(&offset),
            (FRAME_POINTER, Some((FRAME_POINTER, _))) => (-SURE_FRAME..ARGUMENTS).contains(&offset),
            _ => false,
        }
    }
}

impl Variables<'_> {
    /// Where a variable of this size is when `function`, which holds the code, is at `point`.
    pub fn place(&self, variable: DeclarationId, size: u64, function: DeclarationId, point: FramePoint) -> Place {
        let mut place = self.stated_place(variable, function, point);
        let is_global = match &place {
            Place::Memory { address: Term::Address(_), .. } => true,
            Place::Missing(_) => self.attribute(variable, gimli::DW_AT_declaration).is_some(),
            _ => false,
        };
        if is_global && self.attribute(variable, gimli::DW_AT_external).is_some() {
            let symbol = self.text(variable, gimli::DW_AT_linkage_name).or_else(|| self.name(variable));
            let symbol = symbol.unwrap_or_default();
            let defined = || Some(Place::behind(Term::Address(self.binary.data_symbol(&symbol)?)));
            let defined = || if matches!(place, Place::Missing(_)) { defined() } else { None };
            place = self.binary.imported_variable(&symbol).or_else(defined).unwrap_or(place);
        }
        if let Place::Memory { safe, .. } = &mut place {
            *safe = size.min(*safe);
        }
        place
    }

    fn stated_place(&self, variable: DeclarationId, function: DeclarationId, point: FramePoint) -> Place {
        if self.attribute(variable, gimli::DW_AT_location).is_some() {
            let moment = (point.address, point.view);
            let Some((unit, expression)) = self.expression_at(variable, gimli::DW_AT_location, moment) else {
                return Place::Missing(Missing::OptimisedAway);
            };
            let mut machine = Machine { variables: self, unit, function: Some(function), point, fuel: MOST_OPERATIONS };
            return machine.run(expression, 0, Vec::new()).unwrap_or_else(Place::Missing);
        }
        match self.attribute(variable, gimli::DW_AT_const_value) {
            Some((_, AttributeValue::Block(bytes))) => Place::constant(bytes.slice()),
            Some((_, AttributeValue::Sdata(value))) => Place::constant(&i128::from(value).to_le_bytes()),
            Some((_, value)) => match value.udata_value() {
                Some(value) => Place::constant(&u128::from(value).to_le_bytes()),
                None => Place::Missing(Missing::Unsupported),
            },
            None => Place::Missing(Missing::OptimisedAway),
        }
    }

    /// Whether a place that is stated for the entry of `function` is one that means nothing before its prologue has run.
    pub fn needs_prologue(&self, function: DeclarationId, place: &Place) -> bool {
        match place {
            Place::Memory { address: Term::Load { address, .. }, .. } => {
                self.needs_prologue(function, &Place::behind((**address).clone()))
            }
            Place::Memory { address, .. } => match address.base_and_offset() {
                // LLVM counts from where the prologue leaves the stack pointer, even to the caller's arguments.
                (&Term::Register(STACK_POINTER), offset) => offset <= 0 || !self.is_from_gcc(function),
                (base, _) => *base == Term::Register(FRAME_POINTER),
            },
            Place::Pieces(pieces) => pieces.iter().any(|(_, piece)| self.needs_prologue(function, piece)),
            _ => false,
        }
    }
}

/// An entry of the stack. Integers are extended to 64 bits, and floats widened.
#[derive(Clone)]
struct Operand {
    term: Term,
    /// `None` for DWARF's generic type.
    of_type: Option<Type>,
}

impl Operand {
    fn from_bits(bits: Term, of_type: Option<Type>) -> Self {
        let term = match of_type {
            Some(Type::Float { size: 4 }) => bits.unary(Unary::Widen),
            Some(Type::Integer { size, signed }) => bits.extend(8 * size, signed),
            _ => bits,
        };
        Self { term, of_type }
    }

    fn bits(self) -> Term {
        if self.of_type == Some(Type::Float { size: 4 }) { self.term.unary(Unary::Narrow) } else { self.term }
    }

    fn domain(&self) -> Domain {
        match self.of_type {
            Some(Type::Float { .. }) => Domain::Float,
            Some(Type::Integer { signed: false, .. }) => Domain::Unsigned,
            _ => Domain::Signed,
        }
    }

    /// A result of arithmetic, cut to the type.
    fn rounded(term: Term, of_type: Option<Type>) -> Self {
        Self::from_bits(Self { term, of_type: of_type.clone() }.bits(), of_type)
    }
}

struct Machine<'a> {
    variables: &'a Variables<'a>,
    unit: usize,
    /// `None` within the frame base's own expression.
    function: Option<DeclarationId>,
    point: FramePoint,
    fuel: usize,
}

const UNSUPPORTED: Missing = Missing::Unsupported;

impl Machine<'_> {
    fn run(&mut self, expression: Expression<Slice>, from: usize, mut stack: Vec<Operand>) -> Result<Place, Missing> {
        let encoding = self.variables.info.entries_of(self.unit).ok_or(UNSUPPORTED)?.encoding();
        let mut rest = expression.0;
        rest.skip(from).map_err(|_| UNSUPPORTED)?;
        let (mut pieces, mut bits_so_far, mut stated) = (Vec::new(), 0_u64, None);
        while !rest.is_empty() {
            self.fuel = self.fuel.checked_sub(1).ok_or(UNSUPPORTED)?;
            let operation = Operation::parse(&mut rest, encoding).map_err(|_| UNSUPPORTED)?;
            let next = expression.0.len() - rest.len();
            let after = |by: i16| next.checked_add_signed(by.into()).ok_or(UNSUPPORTED);
            match operation {
                Operation::Register { register } => stated = Some(register_place(register.0)),
                Operation::StackValue => stated = Some(Place::Word(stack.pop().ok_or(UNSUPPORTED)?.bits())),
                Operation::ImplicitValue { data } => stated = Some(Place::constant(data.slice())),
                Operation::ImplicitPointer { .. } => stated = Some(Place::Missing(Missing::OptimisedAway)),
                Operation::TLS => {
                    let (Term::Constant(offset) | Term::Address(offset)) = stack.pop().ok_or(UNSUPPORTED)?.term else {
                        return Err(UNSUPPORTED);
                    };
                    stated = Some(self.variables.binary.thread_local(offset).ok_or(UNSUPPORTED)?);
                }
                Operation::Piece { size_in_bits, bit_offset } => {
                    let mut place = stated.take().unwrap_or_else(|| self.memory(stack.pop()));
                    if bits_so_far % 8 != 0 || bit_offset.is_some_and(|offset| offset != 0) {
                        place = Place::Missing(UNSUPPORTED);
                    } else if size_in_bits % 8 != 0 {
                        place = Place::Word(place.read(size_in_bits.div_ceil(8)).extend(size_in_bits, false));
                    }
                    let end = bits_so_far.checked_add(size_in_bits).ok_or(UNSUPPORTED)?;
                    let size = end.div_ceil(8) - bits_so_far.div_ceil(8);
                    pieces.extend((size > 0).then_some((size, place)));
                    bits_so_far = end;
                }
                Operation::Skip { target } if pieces.is_empty() => return self.run(expression, after(target)?, stack),
                Operation::Bra { target } if pieces.is_empty() => {
                    let condition = stack.pop().ok_or(UNSUPPORTED)?.term;
                    let taken = self.run(expression, after(target)?, stack.clone())?;
                    return match (taken, self.run(expression, next, stack)?) {
                        (Place::Word(taken), Place::Word(other)) => Ok(Place::Word(condition.select(taken, other))),
                        _ => Err(UNSUPPORTED),
                    };
                }
                _ => {
                    self.compute(operation, &mut stack).ok_or(UNSUPPORTED)?;
                    if stack.last().is_some_and(|top| top.term.count(|_| true) > LARGEST_TERM) {
                        return Err(UNSUPPORTED);
                    }
                }
            }
        }
        Ok(if pieces.is_empty() { stated.unwrap_or_else(|| self.memory(stack.pop())) } else { Place::Pieces(pieces) })
    }

    fn memory(&self, address: Option<Operand>) -> Place {
        match address.map(|operand| operand.term) {
            // What the linker dropped is left at the address 0.
            None | Some(Term::Address(0 | u64::MAX)) => Place::Missing(Missing::OptimisedAway),
            Some(Term::Missing(why)) => Place::Missing(why),
            Some(address @ Term::Address(at)) => {
                Place::Memory { address, safe: self.variables.binary.loaded_bytes_from(at) }
            }
            Some(address) => Place::Memory { safe: if self.point.holds(&address) { u64::MAX } else { 0 }, address },
        }
    }

    fn base_type(&self, offset: UnitOffset) -> Option<Option<Type>> {
        if offset.0 == 0 {
            return Some(None);
        }
        match self.variables.resolve(&TypeRef::Entry(Some(DeclarationId { unit: self.unit, offset: offset.0 }))) {
            Type::Integer { size: size @ ..=8, signed } | Type::Character { size, signed } => {
                Some(Some(Type::Integer { size, signed }))
            }
            float @ Type::Float { size: ..=8 } => Some(Some(float)),
            _ => None,
        }
    }

    fn frame_base(&mut self) -> Option<Term> {
        let moment = (self.point.address, View::LAST);
        let (unit, expression) = self.variables.expression_at(self.function?, gimli::DW_AT_frame_base, moment)?;
        match (Machine { unit, function: None, ..*self }).run(expression, 0, Vec::new()) {
            // It is still, or again, the caller's.
            Ok(Place::Word(Term::Register(FRAME_POINTER))) if matches!(self.point.frame, Some((STACK_POINTER, _))) => {
                Some(Term::Missing(Missing::OptimisedAway))
            }
            Ok(Place::Word(base) | Place::Memory { address: base, .. }) => Some(base),
            _ => None,
        }
    }

    fn entry_value(&self, mut expression: Slice) -> Option<Term> {
        let encoding = self.variables.info.entries_of(self.unit)?.encoding();
        let argument = match Operation::parse(&mut expression, encoding).ok()? {
            Operation::Register { register } => ARGUMENT_REGISTERS.iter().position(|&it| u16::from(it) == register.0),
            _ => None,
        };
        Some(argument.map_or(Term::Missing(Missing::OptimisedAway), |argument| self.point.at_entry(argument as u8)))
    }

    fn compute(&mut self, operation: Operation<Slice>, stack: &mut Vec<Operand>) -> Option<()> {
        let unit = self.variables.info.entries_of(self.unit)?;
        let generic = |term| Operand { term, of_type: None };
        let result = match operation {
            Operation::Nop | Operation::Uninitialized => return Some(()),
            Operation::Drop => return stack.pop().map(drop),
            Operation::Swap => return stack.last_chunk_mut::<2>().map(|top| top.reverse()),
            Operation::Rot => return stack.last_chunk_mut::<3>().map(|top| top.rotate_right(1)),
            Operation::Pick { index } => stack.iter().rev().nth(index.into())?.clone(),
            Operation::UnsignedConstant { value } => generic(Term::Constant(value)),
            Operation::SignedConstant { value } => generic(Term::Constant(value as u64)),
            Operation::Address { address } => generic(Term::Address(address)),
            Operation::AddressIndex { index } => generic(Term::Address(unit.address(index).ok()?)),
            Operation::ConstantIndex { index } => generic(Term::Constant(unit.address(index).ok()?)),
            Operation::CallFrameCFA => generic(self.point.frame_address()),
            Operation::FrameOffset { offset } => generic(self.frame_base()?.plus(offset as u64)),
            Operation::EntryValue { expression } => generic(self.entry_value(expression)?),
            Operation::ParameterRef { .. } => generic(Term::Missing(Missing::OptimisedAway)),
            Operation::RegisterOffset { register, offset, base_type } => {
                Operand::from_bits(register_place(register.0).read(8).plus(offset as u64), self.base_type(base_type)?)
            }
            Operation::TypedLiteral { base_type, value } => {
                Operand::from_bits(Place::constant(value.slice()).read(8), self.base_type(base_type)?)
            }
            Operation::Deref { base_type, size, space: false } => {
                Operand::from_bits(self.memory(Some(stack.pop()?)).read(size.into()), self.base_type(base_type)?)
            }
            Operation::Reinterpret { base_type } => Operand::from_bits(stack.pop()?.bits(), self.base_type(base_type)?),
            Operation::Convert { base_type } => {
                let (from, to) = (stack.pop()?, self.base_type(base_type)?);
                let term = match (from.domain() == Domain::Float, matches!(to, Some(Type::Float { .. }))) {
                    (false, true) => from.term.unary(Unary::SignedToFloat),
                    (true, false) => from.term.unary(Unary::FloatToSigned),
                    _ => from.term,
                };
                Operand::rounded(term, to)
            }
            Operation::PlusConstant { .. } | Operation::Neg | Operation::Not | Operation::Abs => {
                let operand = stack.pop()?;
                let (is_float, term) = (operand.domain() == Domain::Float, operand.term);
                let negated = |term| Term::Constant(0).binary(Operator::Subtract, term);
                let term = match operation {
                    Operation::PlusConstant { value } => term.plus(value),
                    Operation::Neg if is_float => term.with(Operator::Xor, 1 << 63),
                    Operation::Abs if is_float => term.extend(63, false),
                    Operation::Neg => negated(term),
                    Operation::Not => term.with(Operator::Xor, u64::MAX),
                    _ => {
                        let is_negative = term.clone().with(Operator::Compare(Relation::Less, Domain::Signed), 0);
                        is_negative.select(negated(term.clone()), term)
                    }
                };
                Operand::rounded(term, operand.of_type)
            }
            _ => {
                let (right, left) = (stack.pop()?, stack.pop()?);
                match operator(&operation, &left)? {
                    compare @ Operator::Compare(..) => generic(left.term.binary(compare, right.term)),
                    operator => Operand::rounded(left.term.binary(operator, right.term), left.of_type),
                }
            }
        };
        stack.push(result);
        Some(())
    }
}

fn operator(operation: &Operation<Slice>, left: &Operand) -> Option<Operator> {
    let domain = left.domain();
    Some(match (operation, domain) {
        (Operation::Eq, _) => Operator::Compare(Relation::Equal, domain),
        (Operation::Ne, _) => Operator::Compare(Relation::Unequal, domain),
        (Operation::Lt, _) => Operator::Compare(Relation::Less, domain),
        (Operation::Le, _) => Operator::Compare(Relation::AtMost, domain),
        (Operation::Gt, _) => Operator::Compare(Relation::Greater, domain),
        (Operation::Ge, _) => Operator::Compare(Relation::AtLeast, domain),
        (Operation::Plus, Domain::Float) => Operator::FloatAdd,
        (Operation::Minus, Domain::Float) => Operator::FloatSubtract,
        (Operation::Mul, Domain::Float) => Operator::FloatMultiply,
        (Operation::Div, Domain::Float) => Operator::FloatDivide,
        (_, Domain::Float) => return None,
        (Operation::Plus, _) => Operator::Add,
        (Operation::Minus, _) => Operator::Subtract,
        (Operation::Mul, _) => Operator::Multiply,
        (Operation::Div, _) => Operator::Divide { signed: domain == Domain::Signed },
        (Operation::Mod, _) => Operator::Remainder { signed: domain == Domain::Signed && left.of_type.is_some() },
        (Operation::And, _) => Operator::And,
        (Operation::Or, _) => Operator::Or,
        (Operation::Xor, _) => Operator::Xor,
        (Operation::Shl, _) => Operator::ShiftLeft,
        (Operation::Shr, _) => Operator::ShiftRight { signed: false },
        (Operation::Shra, _) => Operator::ShiftRight { signed: true },
        _ => return None,
    })
}

fn register_place(number: u16) -> Place {
    match number {
        0..=15 => Place::Word(Term::Register(number as u8)),
        FIRST_VECTOR..33 => Place::vector((number - FIRST_VECTOR) as u8),
        _ => Place::Missing(UNSUPPORTED),
    }
}
