//! A function's instructions and the ways between them, for choosing where probes go.

use crate::body::Body;
use crate::instruction::{Flow, Instruction, Unit};
use crate::x86_64::decode::Source;
use iced_x86::{Code, Mnemonic, OpKind, Register};
use rustc_hash::FxHashMap;
use std::cell::{OnceCell, RefCell};
use std::sync::Arc;
use tallyprof_binary::{Binary, CodeFacts, Import};

/// Other modules' functions that never return, by parts of their names.
const ENDLESS: [&str; 12] = [
    "abort",
    "_exit",
    "__assert_fail",
    "__stack_chk_fail",
    "longjmp",
    "_Unwind_Resume",
    "__cxa_throw",
    "__cxa_rethrow",
    "__throw_",
    "_ZSt9terminatev",
    "panicking",
    "__chk_fail",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepKind {
    Plain,
    /// It does nothing.
    Padding,
    /// It takes the frame down, and keeps the registers that hold a result.
    Epilogue,
    Call,
    Jump,
    Branch,
    Return,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub address: u64,
    pub kind: StepKind,
    /// A jump that may go on to another function.
    pub may_leave: bool,
    pub is_landing_pad: bool,
    /// It reads or writes several numbers in memory at once.
    pub is_vector_access: bool,
    pub after: Vec<usize>,
    pub before: Vec<usize>,
}

/// The first step is the entry. Exceptions lead nowhere.
pub struct Flowchart {
    pub steps: Vec<Step>,
    body: Body,
}

impl Flowchart {
    pub fn index_of(&self, address: u64) -> Option<usize> {
        self.body.index_of(address)
    }

    pub fn entry(&self) -> u64 {
        self.steps[0].address
    }

    fn link(&mut self, from: usize, to: usize) {
        self.steps[from].after.push(to);
        self.steps[to].before.push(from);
    }
}

fn is_vector_access(instruction: &iced_x86::Instruction) -> bool {
    // Scalar code uses vectors of constants too, to change a sign.
    instruction.op_kinds().any(|kind| kind == OpKind::Memory)
        && instruction.memory_size().is_packed()
        && !instruction.is_ip_rel_memory_operand()
}

pub struct Flowcharts {
    binary: Arc<Binary>,
    facts: CodeFacts,
    imports: OnceCell<Vec<Import>>,
    returning: RefCell<FxHashMap<u64, bool>>,
}

impl Flowcharts {
    pub fn new(binary: Arc<Binary>) -> Self {
        Self { facts: binary.code_facts(), binary, imports: OnceCell::new(), returning: RefCell::default() }
    }

    fn source(&self) -> Source<'_> {
        Source { file: self.binary.data(), facts: &self.facts }
    }

    fn body_at(&self, address: u64) -> Option<Body> {
        let ranges = &self.facts.ranges;
        let part = ranges.get(ranges.partition_point(|code| code.range.end <= address))?;
        let entry = part.range.contains(&address).then(|| part.parent.unwrap_or(part.range.start))?;
        let main = &ranges[ranges.binary_search_by_key(&entry, |code| code.range.start).ok()?];
        let parts = std::iter::once(main).chain(ranges.iter().filter(|code| code.parent == Some(entry)));
        let unit = Unit { ranges: parts.map(|code| code.range.clone()).collect() };
        Some(self.source().body(&unit)).filter(|body| !body.instructions.is_empty())
    }

    /// Of the function that holds `address`, with its cold parts.
    pub fn at(&self, address: u64) -> Option<Flowchart> {
        let body = self.body_at(address)?;
        let step = |instruction: &Instruction| Step {
            address: instruction.address,
            kind: self.kind(instruction),
            may_leave: matches!(instruction.flow, Flow::SlotJump | Flow::IndirectJump)
                || (instruction.flow.is_direct_jump() && body.index_of(instruction.target).is_none()),
            is_landing_pad: self.facts.landing_pads.binary_search(&instruction.address).is_ok(),
            is_vector_access: is_vector_access(&self.source().decode_at(instruction.address)),
            after: Vec::new(),
            before: Vec::new(),
        };
        let mut chart = Flowchart { steps: body.instructions.iter().map(step).collect(), body };
        let (mut jumps, mut targets) = (Vec::new(), Vec::new());
        for (index, instruction) in chart.body.instructions.clone().iter().enumerate() {
            if let Some(target) =
                instruction.flow.is_direct_jump().then(|| chart.index_of(instruction.target)).flatten()
            {
                chart.link(index, target);
            }
        }
        for (index, instruction) in chart.body.instructions.clone().iter().enumerate() {
            let step = &chart.steps[index];
            if index > 0 && step.before.is_empty() && !step.is_landing_pad {
                if instruction.flow.is_padding() {
                    continue;
                }
                targets.push(index);
            }
            jumps.extend((instruction.flow == Flow::IndirectJump).then_some(index));
            let goes_on = instruction.flow.continues() && self.comes_back(instruction);
            if let Some(next) = chart.body.after(index).filter(|_| goes_on) {
                chart.link(index, next);
            }
        }
        // What nothing else reaches is a case of a `switch`, which normally follows its jump.
        for target in targets {
            if let Some(&jump) = jumps.get(jumps.partition_point(|&jump| jump < target).saturating_sub(1)) {
                chart.link(jump, target);
            }
        }
        Some(chart)
    }

    fn kind(&self, instruction: &Instruction) -> StepKind {
        match instruction.flow {
            Flow::Next => {}
            Flow::Return => return StepKind::Return,
            Flow::Filler => return StepKind::Padding,
            Flow::Jump => return StepKind::Jump,
            flow if flow.is_call() || flow == Flow::SystemCall => return StepKind::Call,
            _ => return StepKind::Branch,
        }
        let decoded = self.source().decode_at(instruction.address);
        let is_epilogue = match (decoded.mnemonic(), decoded.op0_register()) {
            (Mnemonic::Pop, register) => {
                decoded.code() == Code::Pop_r64 && ![Register::RAX, Register::RDX].contains(&register)
            }
            (Mnemonic::Add | Mnemonic::Sub | Mnemonic::Lea | Mnemonic::Mov, Register::RSP) => true,
            (mnemonic, _) => matches!(mnemonic, Mnemonic::Leave | Mnemonic::Vzeroupper),
        };
        if is_epilogue { StepKind::Epilogue } else { StepKind::Plain }
    }

    /// False for a call of a function that is known never to return.
    fn comes_back(&self, call: &Instruction) -> bool {
        let source = self.source();
        let slot = match call.flow {
            Flow::SlotCall => Some(call.target),
            Flow::Call if source.in_stubs(call.target) => source.slot_of_stub(call.target),
            Flow::Call => {
                let may_return = || {
                    let Some(body) = self.body_at(call.target) else { return true };
                    body.instructions.iter().any(|it| {
                        matches!(it.flow, Flow::Return | Flow::SlotJump | Flow::IndirectJump)
                            || (it.flow.is_direct_jump() && body.index_of(it.target).is_none())
                    })
                };
                return *self.returning.borrow_mut().entry(call.target).or_insert_with(may_return);
            }
            _ => return true,
        };
        let import = self.imports.get_or_init(|| self.binary.imports()).iter().find(|import| Some(import.slot) == slot);
        let is_endless = |name: &str| {
            name == "exit" || ENDLESS.iter().any(|&it| name == it || (name.starts_with('_') && name.contains(it)))
        };
        !import.is_some_and(|import| is_endless(&import.name))
    }
}
