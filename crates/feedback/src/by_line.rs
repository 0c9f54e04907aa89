//! The profile that LLVM and GCC both read: for each function its lines, and those of each call inlined into it.

use crate::compiler::Compiler;
use crate::executed::{Executed, ExecutedFunction};
use iced_x86::{Instruction, OpKind};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::rc::Rc;
use tallyprof_binary::{DebugInfo, DeclarationId, Discriminators, FileAddress, Scopes, SourcePosition};

pub(crate) type Name = Rc<str>;

/// A place in a function that edits above the function do not move.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Location {
    /// Lines from the function's own. Compilers let it wrap round, for lines before that.
    pub offset: u16,
    pub discriminator: u32,
}

#[derive(Clone, Default)]
pub(crate) struct Line {
    /// That of its most-run instruction.
    pub count: u128,
    pub callees: BTreeMap<Name, u128>,
}

/// A function, or one inlined copy of it.
#[derive(Clone, Default)]
pub(crate) struct Instance {
    /// Only of a function.
    pub entries: u128,
    /// The bytes of its own instructions, each time that they ran.
    pub bytes_run: u128,
    pub lines: BTreeMap<Location, Line>,
    pub inlined: BTreeMap<(Location, Name), Instance>,
}

impl Instance {
    pub fn add(&mut self, other: Self) {
        self.entries += other.entries;
        self.bytes_run += other.bytes_run;
        for (location, line) in other.lines {
            let own = self.lines.entry(location).or_default();
            own.count += line.count;
            line.callees.into_iter().for_each(|(name, calls)| *own.callees.entry(name).or_default() += calls);
        }
        other.inlined.into_iter().for_each(|(call, copy)| self.inlined.entry(call).or_default().add(copy));
    }

    /// Itself, and all that is inlined into it.
    pub fn instances(&self) -> impl Iterator<Item = &Self> {
        let mut pending = vec![self];
        std::iter::from_fn(move || pending.pop().inspect(|instance| pending.extend(instance.inlined.values())))
    }
}

/// What a discriminator of the debug info means.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Discriminator {
    /// What the compiler looks up.
    pub base: u32,
    /// How many passes of the source one pass of the code stands for, as in a loop that was unrolled.
    pub passes: u32,
}

impl Discriminator {
    pub fn plain(base: u32) -> Self {
        Self { base, passes: 1 }
    }
}

/// How one compiler wants its profile.
pub(crate) struct Dialect {
    /// Takes the compiler that wrote the discriminator.
    pub discriminator: fn(Compiler, u32) -> Discriminator,
    pub name: fn(&str) -> &str,
    pub lists_direct_calls: bool,
}

/// What the debug info of the code that ran is like. Amounts are of instructions that ran.
#[derive(Clone, Debug, Default)]
pub struct Build {
    /// Those in the profile.
    by_compiler: BTreeMap<Compiler, u128>,
    /// Those in functions whose debug info gives no name, or no line to count from.
    left_out: u128,
    /// The compilers that wrote any.
    with_discriminators: Vec<Compiler>,
    /// Some of it was compiled with options that vectorise more than `-O2` does.
    pub(crate) asks_for_vectors: bool,
}

impl Build {
    /// The one whose code ran most; `None` if no code has the debug info that a profile needs.
    pub fn compiler(&self) -> Option<Compiler> {
        self.by_compiler.iter().max_by_key(|(_, instructions)| **instructions).map(|(&compiler, _)| compiler)
    }

    pub fn has_discriminators(&self) -> bool {
        self.compiler().is_some_and(|compiler| self.with_discriminators.contains(&compiler))
    }

    /// From 0 to 1.
    pub fn share_left_out(&self) -> f64 {
        self.left_out as f64 / (self.left_out + self.by_compiler.values().sum::<u128>()).max(1) as f64
    }
}

/// A function's name, and the line that its offsets count from.
#[derive(Clone)]
struct Origin {
    name: Name,
    line: Option<u32>,
}

impl Origin {
    fn locate(&self, position: Option<SourcePosition>, discriminator: Discriminator) -> Location {
        let offset = position.map_or(0, |position| position.line).wrapping_sub(self.line.unwrap_or(0));
        Location { offset: offset as u16, discriminator: discriminator.base }
    }
}

/// Finds the lines of one module's functions.
pub(crate) struct Reader<'a> {
    executed: &'a Executed<'a>,
    dialect: &'a Dialect,
    build: &'a mut Build,
    debug: Option<(&'a DebugInfo, Discriminators<'a>)>,
    origins: FxHashMap<DeclarationId, Option<Origin>>,
}

impl<'a> Reader<'a> {
    pub fn new(executed: &'a Executed<'a>, dialect: &'a Dialect, build: &'a mut Build) -> Self {
        let debug = executed.binary.debug_info().map(|info| (info, info.discriminators()));
        Self { executed, dialect, build, debug, origins: FxHashMap::default() }
    }

    /// Puts a function's counts into the instance of its name. A line that is there already keeps the greater count.
    pub fn read(&mut self, entry: u64, function: &ExecutedFunction, into: &mut BTreeMap<Name, Instance>) {
        let instructions = self.executed.instructions(function);
        let ran: u128 = instructions.iter().map(|&(_, count)| u128::from(count)).sum();
        let found = self.function_at(entry).filter(|(.., origin)| origin.line.is_some());
        let Some((info, scopes, origin)) = found else { return self.build.left_out += ran };
        let producer = info.producer(scopes.function).unwrap_or_default();
        let compiler = Compiler::named(&producer);
        self.build.asks_for_vectors |= [" -O3", " -Ofast", "vect"].iter().any(|option| producer.contains(option));
        *self.build.by_compiler.entry(compiler).or_default() += ran;
        let whole = into.entry(origin.name.clone()).or_default();
        whole.entries += u128::from(function.calls);

        let call_at = |(instruction, _): &(Instruction, u64)| scopes.call_at(FileAddress(instruction.ip()));
        for stretch in instructions.chunk_by(|a, b| call_at(a) == call_at(b)) {
            let (mut instance, mut origin) = (&mut *whole, origin.clone());
            for call in Vec::from_iter(scopes.chain(call_at(&stretch[0]))).into_iter().rev() {
                let callee = self.origin(info, call.function).unwrap_or(Origin { name: "?".into(), line: None });
                let site = origin.locate(call.site, (self.dialect.discriminator)(compiler, call.discriminator));
                instance = instance.inlined.entry((site, callee.name.clone())).or_default();
                origin = callee;
            }
            for (instruction, count) in stretch {
                let address = FileAddress(instruction.ip());
                let discriminator = self.discriminator_at(scopes.function, compiler, address);
                instance.bytes_run += u128::from(*count) * instruction.len() as u128;
                let line = instance.lines.entry(origin.locate(info.position_at(address), discriminator)).or_default();
                line.count = line.count.max(u128::from(*count) * u128::from(discriminator.passes));
                self.add_callees(instruction, line);
            }
        }
    }

    fn function_at(&mut self, entry: u64) -> Option<(&'a DebugInfo, &'a Scopes, Origin)> {
        let info = self.debug.as_ref()?.0;
        let scopes = info.scopes_at(FileAddress(entry))?;
        Some((info, scopes, self.origin(info, scopes.function)?))
    }

    fn origin(&mut self, info: &DebugInfo, function: DeclarationId) -> Option<Origin> {
        let read = || {
            let name = info.linkage_name(function)?;
            // A name must not break out of its line or its string.
            let is_safe = |name: &&str| !name.is_empty() && !name.contains(char::is_control);
            let name = Some((self.dialect.name)(&name)).filter(is_safe)?.into();
            Some(Origin { name, line: info.declared_at(function).map(|position| position.line) })
        };
        self.origins.entry(function).or_insert_with(read).clone()
    }

    fn discriminator_at(&mut self, function: DeclarationId, compiler: Compiler, address: FileAddress) -> Discriminator {
        let stated = self.debug.as_mut().map_or(0, |(_, discriminators)| discriminators.at(function, address));
        if stated != 0 && !self.build.with_discriminators.contains(&compiler) {
            self.build.with_discriminators.push(compiler);
        }
        (self.dialect.discriminator)(compiler, stated)
    }

    fn add_callees(&mut self, instruction: &Instruction, line: &mut Line) {
        let Some(callees) = self.executed.callees.get(&instruction.ip()) else { return };
        if instruction.op0_kind() == OpKind::NearBranch64 && !self.dialect.lists_direct_calls {
            return;
        }
        for (entry, &calls) in callees {
            if let Some((.., callee)) = entry.and_then(|entry| self.function_at(entry)) {
                *line.callees.entry(callee.name).or_default() += u128::from(calls);
            }
        }
    }
}
