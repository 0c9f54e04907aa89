//! One row of an unwind table: how to get from a frame's registers to its caller's.

use super::Memory;
use crate::Registers;
use crate::arch::{FP, IP, REGISTERS, SP};
use gimli::{EvaluationResult, Location, NativeEndian, Value};

/// A thread's registers by DWARF number, each of which may be unknown.
#[derive(Clone, Copy, Debug, Default)]
pub struct RegisterSet {
    values: [u64; REGISTERS],
    known: u64,
}

impl RegisterSet {
    pub fn new(ip: u64, sp: u64, fp: Option<u64>) -> Self {
        let mut registers = Self::default();
        registers.set(IP, Some(ip));
        registers.set(SP, Some(sp));
        registers.set(FP, fp);
        registers
    }

    pub fn get(&self, register: usize) -> Option<u64> {
        self.values.get(register).copied().filter(|_| self.known >> register & 1 != 0)
    }

    pub fn set(&mut self, register: usize, value: Option<u64>) {
        if let Some(slot) = self.values.get_mut(register) {
            *slot = value.unwrap_or(0);
            self.known = self.known & !(1 << register) | u64::from(value.is_some()) << register;
        }
    }

    pub fn ip(&self) -> u64 {
        self.values[IP]
    }

    pub(crate) fn sp(&self) -> u64 {
        self.values[SP]
    }
}

impl From<&Registers> for RegisterSet {
    fn from(registers: &Registers) -> Self {
        let mut set = Self::new(registers.ip, registers.sp, Some(registers.fp));
        for (number, &value) in registers.general.iter().enumerate().filter(|&(number, _)| ![SP, FP].contains(&number))
        {
            set.set(number, Some(value));
        }
        set
    }
}

/// The canonical frame address, which is the caller's stack pointer.
#[derive(Clone, Debug, PartialEq)]
pub enum Cfa {
    Offset { register: usize, offset: i64 },
    Expression(Box<[u8]>),
}

/// Where the caller's value of a register is. Offsets are from the canonical frame address.
#[derive(Clone, Debug, PartialEq)]
pub enum Rule {
    Unknown,
    At(i64),
    Is(i64),
    InRegister(usize),
    AtExpression(Box<[u8]>),
    IsExpression(Box<[u8]>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub cfa: Cfa,
    /// Registers without a rule keep their values.
    pub rules: Vec<(usize, Rule)>,
    /// The caller was interrupted rather than made a call.
    pub is_signal: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stuck {
    /// The row says that there is no caller.
    Outermost,
    UnknownRegister,
    Unreadable,
    Invalid,
}

impl Row {
    pub fn new(cfa: Cfa, rules: Vec<(usize, Rule)>) -> Self {
        Self { cfa, rules, is_signal: false }
    }

    pub fn caller(&self, registers: &RegisterSet, memory: &mut impl Memory) -> Result<RegisterSet, Stuck> {
        if !self.rules.iter().any(|(register, rule)| *register == IP && *rule != Rule::Unknown) {
            return Err(Stuck::Outermost);
        }
        let cfa = match &self.cfa {
            Cfa::Offset { register, offset } => {
                registers.get(*register).ok_or(Stuck::UnknownRegister)?.wrapping_add_signed(*offset)
            }
            Cfa::Expression(expression) => evaluate(expression, None, registers, memory)?,
        };
        let mut caller = *registers;
        caller.set(SP, Some(cfa));
        for (register, rule) in &self.rules {
            let value = match rule {
                Rule::Unknown => Err(Stuck::UnknownRegister),
                Rule::At(offset) => {
                    let slot = cfa.wrapping_add_signed(*offset);
                    match memory.word(slot) {
                        // Compilers keep the rule after an epilogue has popped the register, and a copy of the stack
                        // starts at the stack pointer.
                        None if slot < registers.sp() && *register != IP => continue,
                        value => value.ok_or(Stuck::Unreadable),
                    }
                }
                Rule::Is(offset) => Ok(cfa.wrapping_add_signed(*offset)),
                Rule::InRegister(other) => registers.get(*other).ok_or(Stuck::UnknownRegister),
                Rule::AtExpression(expression) => evaluate(expression, Some(cfa), registers, memory)
                    .and_then(|slot| memory.word(slot).ok_or(Stuck::Unreadable)),
                Rule::IsExpression(expression) => evaluate(expression, Some(cfa), registers, memory),
            };
            caller.set(*register, if [IP, SP].contains(register) { Some(value?) } else { value.ok() });
        }
        // A handler may run on another stack, and `vfork` keeps its return address in a register.
        let advanced = caller.sp() > registers.sp() || caller.sp() == registers.sp() && caller.ip() != registers.ip();
        if advanced || self.is_signal { Ok(caller) } else { Err(Stuck::Invalid) }
    }
}

fn evaluate(bytes: &[u8], cfa: Option<u64>, registers: &RegisterSet, memory: &mut impl Memory) -> Result<u64, Stuck> {
    let encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
    let mut evaluation = gimli::Evaluation::new(gimli::EndianSlice::new(bytes, NativeEndian), encoding);
    evaluation.set_max_iterations(256);
    if let Some(cfa) = cfa {
        evaluation.set_initial_value(cfa);
    }
    let mut state = evaluation.evaluate();
    loop {
        state = match state.map_err(|_| Stuck::Invalid)? {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                evaluation.resume_with_memory(Value::Generic(memory.word(address).ok_or(Stuck::Unreadable)?))
            }
            EvaluationResult::RequiresRegister { register, .. } => {
                let value = registers.get(register.0.into()).ok_or(Stuck::UnknownRegister)?;
                evaluation.resume_with_register(Value::Generic(value))
            }
            _ => return Err(Stuck::Invalid),
        };
    }
    match evaluation.as_result().first().map(|piece| &piece.location) {
        Some(Location::Address { address }) => Ok(*address),
        _ => Err(Stuck::Invalid),
    }
}
