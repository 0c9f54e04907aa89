//! Operators, none of which can trap.

use super::terms::Compiler;
use iced_x86::ConditionCode::{a, ae, e, ne};
use iced_x86::Register::{CL, EAX, EDX, RAX, RCX, RDX, XMM0, XMM1};
use iced_x86::{Code, Instruction};
use tallyprof_binary::{Domain, Operator, Relation, Term, Unary};
use tallyprof_profile::Missing;
use tallyprof_rewrite::op;

impl Compiler<'_> {
    pub(super) fn extend(&mut self, bits: u8, signed: bool) {
        if bits < 64 {
            let down = if signed { Code::Sar_rm64_imm8 } else { Code::Shr_rm64_imm8 };
            op!(self.asm, Shl_rm64_imm8, RAX, u32::from(64 - bits));
            self.asm.add(Instruction::with2(down, RAX, u32::from(64 - bits)));
        }
    }

    pub(super) fn unary(&mut self, operation: Unary, inner: &Term) {
        self.value(inner);
        if let Unary::Extend { bits, signed } = operation {
            return self.extend(bits, signed);
        }
        self.needs.floats = true;
        op!(self.asm, Movq_xmm_rm64, XMM0, RAX);
        match operation {
            Unary::FloatToSigned => return op!(self.asm, Cvttsd2si_r64_xmmm64, RAX, XMM0),
            Unary::Narrow => {
                op!(self.asm, Cvtsd2ss_xmm_xmmm64, XMM0, XMM0);
                return op!(self.asm, Movd_rm32_xmm, EAX, XMM0);
            }
            Unary::Widen => op!(self.asm, Cvtss2sd_xmm_xmmm32, XMM0, XMM0),
            _ => op!(self.asm, Cvtsi2sd_xmm_rm64, XMM0, RAX),
        }
        op!(self.asm, Movq_rm64_xmm, RAX, XMM0);
    }

    pub(super) fn binary(&mut self, operator: Operator, left: &Term, right: &Term) {
        match (operator, right) {
            (Operator::Compare(relation, domain), _) if domain != Domain::Float => {
                let holds = self.compare(relation, domain == Domain::Signed, left, right);
                return self.set_if(holds);
            }
            (Operator::Add | Operator::And, &Term::Constant(value)) if let Ok(value) = i32::try_from(value as i64) => {
                self.value(left);
                let code = if operator == Operator::Add { Code::Add_rm64_imm32 } else { Code::And_rm64_imm32 };
                return self.asm.add(Instruction::with2(code, RAX, value));
            }
            _ => self.pair(left, right),
        }
        match operator {
            Operator::Add => op!(self.asm, Add_r64_rm64, RAX, RCX),
            Operator::Subtract => op!(self.asm, Sub_r64_rm64, RAX, RCX),
            Operator::Multiply => op!(self.asm, Imul_r64_rm64, RAX, RCX),
            Operator::And => op!(self.asm, And_r64_rm64, RAX, RCX),
            Operator::Or => op!(self.asm, Or_r64_rm64, RAX, RCX),
            Operator::Xor => op!(self.asm, Xor_r64_rm64, RAX, RCX),
            Operator::ShiftLeft => op!(self.asm, Shl_rm64_CL, RAX, CL),
            Operator::ShiftRight { signed: true } => op!(self.asm, Sar_rm64_CL, RAX, CL),
            Operator::ShiftRight { signed: false } => op!(self.asm, Shr_rm64_CL, RAX, CL),
            Operator::Divide { signed } => self.divide(signed),
            Operator::Remainder { signed } => {
                self.divide(signed);
                op!(self.asm, Mov_r64_rm64, RAX, RDX);
            }
            Operator::Index => {
                op!(self.asm, Cmp_r64_rm64, RAX, RCX);
                self.fail_if(ae, Missing::OutOfRange);
            }
            Operator::Compare(relation, _) => self.compare_floats(relation),
            Operator::FloatAdd => self.float(Code::Addsd_xmm_xmmm64),
            Operator::FloatSubtract => self.float(Code::Subsd_xmm_xmmm64),
            Operator::FloatMultiply => self.float(Code::Mulsd_xmm_xmmm64),
            Operator::FloatDivide => {
                self.uses(RDX);
                op!(self.asm, Mov_r64_rm64, RDX, RCX);
                // Doubling drops the sign.
                op!(self.asm, Add_r64_rm64, RDX, RDX);
                self.fail_if(e, Missing::Undefined);
                self.float(Code::Divsd_xmm_xmmm64);
            }
        }
    }

    /// Leaves the quotient in rax and the remainder in rdx.
    fn divide(&mut self, signed: bool) {
        self.uses(RDX);
        op!(self.asm, Test_rm64_r64, RCX, RCX);
        self.fail_if(e, Missing::Undefined);
        op!(self.asm, Xor_r32_rm32, EDX, EDX);
        if !signed {
            return op!(self.asm, Div_rm64, RCX);
        }
        // The least number over -1 would trap.
        let (ordinary, done) = (self.asm.label(), self.asm.label());
        op!(self.asm, Cmp_rm64_imm8, RCX, -1);
        self.asm.jump_if(ne, ordinary);
        op!(self.asm, Neg_rm64, RAX);
        self.asm.jump(done);
        self.asm.bind(ordinary);
        op!(self.asm, Cqo);
        op!(self.asm, Idiv_rm64, RCX);
        self.asm.bind(done);
    }

    fn hold_floats(&mut self) {
        self.needs.floats = true;
        op!(self.asm, Movq_xmm_rm64, XMM0, RAX);
        op!(self.asm, Movq_xmm_rm64, XMM1, RCX);
    }

    fn float(&mut self, code: Code) {
        self.hold_floats();
        self.asm.add(Instruction::with2(code, XMM0, XMM1));
        op!(self.asm, Movq_rm64_xmm, RAX, XMM0);
    }

    /// Only "above" and "above or equal" are false beside a NaN.
    fn compare_floats(&mut self, relation: Relation) {
        self.hold_floats();
        match relation {
            Relation::Equal | Relation::Unequal => {
                op!(self.asm, Cmpsd_xmm_xmmm64_imm8, XMM0, XMM1, if relation == Relation::Equal { 0 } else { 4 });
                op!(self.asm, Movd_rm32_xmm, EAX, XMM0);
                return op!(self.asm, And_rm32_imm8, EAX, 1);
            }
            Relation::Greater | Relation::AtLeast => op!(self.asm, Ucomisd_xmm_xmmm64, XMM0, XMM1),
            Relation::Less | Relation::AtMost => op!(self.asm, Ucomisd_xmm_xmmm64, XMM1, XMM0),
        }
        self.set_if(if matches!(relation, Relation::Greater | Relation::Less) { a } else { ae });
    }
}
