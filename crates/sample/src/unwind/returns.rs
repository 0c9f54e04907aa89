//! One frame at a time, for those who walk stacks themselves and need only be told how.

use super::module::Recipe;
use super::row::Stuck;
use super::{AddressSpace, Cfa, Frame, Memory, RegisterSet, Row, Rule, Unwinder};
use crate::arch::{self, FP, IP, SP, WORD};

/// Where the caller's stack pointer is, with the return address just below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WayOut {
    Outermost,
    /// Nothing says how to go on.
    Lost,
    /// `offset` bytes above the stack or frame pointer. The caller's frame pointer is `saved` bytes from there.
    Offset {
        from_frame_pointer: bool,
        offset: i64,
        saved: Option<i64>,
    },
    /// Stored `offset` bytes from the frame pointer, which points at the caller's: GCC's way to realign the stack.
    Stored {
        offset: i64,
    },
    /// It takes [`Unwinder::unwind`], as a signal's frame does.
    Intricate,
}

/// The frame that a return address leads to.
#[derive(Clone, Copy, Debug)]
pub struct Return {
    /// `None` where the address is not code.
    pub frame: Option<Frame>,
    pub way_out: WayOut,
    pub caller: Option<RegisterSet>,
}

impl Unwinder {
    /// `registers` are as they will be after a return to their instruction pointer.
    /// Without `is_return`, that is merely the next instruction of the innermost frame.
    pub fn step(
        &mut self,
        space: &AddressSpace,
        registers: &RegisterSet,
        is_return: bool,
        memory: &mut impl Memory,
    ) -> Return {
        let address = registers.ip().wrapping_sub(1);
        let Some((module, in_file)) = space.in_module(address) else {
            let frame = space.find(address).map(|_| Frame { module: None, address });
            return Return { frame, way_out: WayOut::Lost, caller: None };
        };
        // `makecontext` and its like start a fibre with the address of a function, which no call precedes.
        if is_return && !self.is_return_address(space, registers.ip()) {
            let frame = Some(Frame { module: Some(module), address: in_file.wrapping_add(1) });
            return Return { frame, way_out: WayOut::Outermost, caller: None };
        }
        let row = match self.modules[module as usize].recipe(in_file, in_file.wrapping_add(1)) {
            Recipe::Table { row, .. } => Ok(row.clone()),
            Recipe::Inferred(rows) => {
                let rows = rows.clone();
                let returns = |row: &Row| {
                    row.caller(registers, memory).is_ok_and(|caller| self.is_return_address(space, caller.ip()))
                };
                let fitting = rows.into_iter().find(returns);
                fitting.map_or_else(
                    || self.leave_without_return(space, registers, memory).map(|_| arch::frame_pointer_row()),
                    Ok,
                )
            }
        };
        let (way_out, caller) = match row.map(|row| (row.caller(registers, memory), row)) {
            Err(Stuck::Outermost) | Ok((Err(Stuck::Outermost), _)) => (WayOut::Outermost, None),
            Err(_) | Ok((Err(Stuck::UnknownRegister), _)) => (WayOut::Lost, None),
            Ok((caller, row)) => (way_out(&row), caller.ok().filter(|_| !row.is_signal)),
        };
        Return { frame: Some(Frame { module: Some(module), address: in_file }), way_out, caller }
    }
}

fn way_out(row: &Row) -> WayOut {
    const FROM_FRAME_POINTER: u8 = gimli::DW_OP_breg0.0 + FP as u8;
    const LOAD: u8 = gimli::DW_OP_deref.0;
    let rule_of = |wanted| row.rules.iter().find(|(register, _)| *register == wanted).map(|(_, rule)| rule);
    if row.is_signal || rule_of(IP) != Some(&Rule::At(-(WORD as i64))) || rule_of(SP).is_some() {
        return WayOut::Intricate;
    }
    match (&row.cfa, rule_of(FP)) {
        (&Cfa::Offset { register: register @ (SP | FP), offset }, rule @ (None | Some(Rule::At(_)))) => {
            let saved = if let Some(&Rule::At(saved)) = rule { Some(saved) } else { None };
            WayOut::Offset { from_frame_pointer: register == FP, offset, saved }
        }
        (Cfa::Expression(cfa), Some(Rule::AtExpression(saved))) => match (&**cfa, &**saved) {
            (&[FROM_FRAME_POINTER, offset @ 0x40..0x80, LOAD], [FROM_FRAME_POINTER, 0]) => {
                WayOut::Stored { offset: i64::from(offset) - 0x80 }
            }
            _ => WayOut::Intricate,
        },
        _ => WayOut::Intricate,
    }
}
