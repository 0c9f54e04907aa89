//! Chooses which modules are rewritten, and rewrites each only once however many processes load it.

use crate::extension::Extension;
use crate::options::Options;
use crate::patience::Patience;
use crate::space::DEBUGGER_HOOK;
use std::collections::BTreeSet;
use std::sync::Arc;
use tallyprof_binary::{Binary, FileAddress, ProcessAddress};
use tallyprof_profile::{Counting, Note};
use tallyprof_rewrite::x86_64::Guards;
use tallyprof_rewrite::{Detail, Plan, Shadow, Unmovable};

const SKIPPED: &str = "--skip names it";

#[derive(Clone)]
pub struct Choice {
    pub binary: Arc<Binary>,
    /// What was asked for.
    pub counting: Counting,
    pub shadow: Option<Arc<Shadow>>,
    /// Why it is not counted, in some process or in all.
    pub obstacle: Option<String>,
    /// Code that would have been counted uses the GS register.
    pub uses_gs: bool,
    /// Some process ran its shadow.
    pub used: bool,
    /// For the code that the shadow does not copy.
    pub guards: Arc<Guards>,
    pub looks_for_tracer: bool,
}

#[derive(Clone, Default)]
pub struct Shadows {
    pub choices: Vec<Choice>,
    instrument_matched: BTreeSet<usize>,
    skip_matched: BTreeSet<usize>,
    patience: Patience,
}

impl Shadows {
    pub fn find(&self, binary: &Arc<Binary>) -> Option<&Choice> {
        self.choices.iter().find(|choice| Arc::ptr_eq(&choice.binary, binary))
    }

    pub fn find_mut(&mut self, binary: &Arc<Binary>) -> Option<&mut Choice> {
        self.choices.iter_mut().find(|choice| Arc::ptr_eq(&choice.binary, binary))
    }

    /// A measure of how much code is counted.
    pub fn most_counters(&self) -> u64 {
        self.choices.iter().filter_map(|choice| choice.shadow.as_ref()).map(|it| u64::from(it.most_counters())).sum()
    }

    /// Fails with the message of an extension that cannot go on.
    pub fn choose(
        &mut self,
        binary: &Arc<Binary>,
        options: &Options,
        extensions: &mut [Box<dyn Extension>],
    ) -> Result<&mut Choice, String> {
        let has_guards = options.changes_code(extensions);
        let known = self.choices.iter().position(|choice| Arc::ptr_eq(&choice.binary, binary));
        if known.is_none() {
            let mut choice = self.rewrite(binary, options, extensions)?;
            if has_guards && binary.path().is_absolute() {
                choice.guards = Arc::new(guards_for(binary, choice.shadow.as_deref(), options));
                choice.looks_for_tracer = !binary.is_system() && binary.looks_for_tracer();
            }
            self.choices.push(choice);
        }
        let index = known.unwrap_or(self.choices.len() - 1);
        Ok(&mut self.choices[index])
    }

    fn rewrite(
        &mut self,
        binary: &Arc<Binary>,
        options: &Options,
        extensions: &mut [Box<dyn Extension>],
    ) -> Result<Choice, String> {
        let (shadow, obstacle, used, guards, looks_for_tracer) = Default::default();
        let mut choice = Choice {
            binary: binary.clone(),
            counting: Counting::None,
            shadow,
            obstacle,
            uses_gs: false,
            used,
            guards,
            looks_for_tracer,
        };
        if !binary.path().is_absolute() {
            return Ok(choice);
        }
        let (asked, skipped) =
            (options.instrument.matching_module(binary.path()), options.skip.matching_module(binary.path()));
        let selected = !binary.is_system() || !asked.is_empty();
        self.instrument_matched.extend(asked);
        choice.counting = if selected { options.counting } else { Counting::None };
        if !skipped.is_empty() {
            self.skip_matched.extend(skipped);
            choice.obstacle = Some(SKIPPED.into());
            return Ok(choice);
        }
        let detail = match choice.counting {
            Counting::None => Detail::Nothing,
            Counting::Calls => Detail::Calls,
            Counting::Lines => Detail::Blocks,
        };
        let mut plan = Plan { detail, is_for_running: options.is_attached(), ..Plan::default() };
        for extension in extensions {
            plan.probes.extend(extension.probes(binary, selected)?);
        }
        if detail == Detail::Nothing && plan.probes.is_empty() {
            return Ok(choice);
        }
        plan.leave.extend(binary.export(DEBUGGER_HOOK).map(|hook| (hook, "it tells debuggers about libraries")));
        for (pattern, entry) in options.skip.matching_functions(binary) {
            self.skip_matched.insert(pattern);
            plan.leave.push((entry, SKIPPED));
        }
        match self.patience.build(binary, plan) {
            Ok(shadow) => choice.shadow = Some(Arc::new(shadow)),
            Err(cause) => (choice.obstacle, choice.uses_gs) = (Some(cause.reason().into()), cause == Unmovable::UsesGs),
        }
        Ok(choice)
    }

    /// About patterns that matched nothing, which are likely to be mistyped.
    pub fn notes(&self, options: &Options) -> Vec<Note> {
        let flags = [
            ("--instrument", &options.instrument, &self.instrument_matched),
            ("--skip", &options.skip, &self.skip_matched),
        ];
        let mut notes = Vec::new();
        for (flag, patterns, matched) in flags.into_iter().filter(|_| !self.choices.is_empty()) {
            let unmatched = patterns.texts().iter().enumerate().filter(|(index, _)| !matched.contains(index));
            notes.extend(
                unmatched.map(|(_, text)| Note::UnmatchedPattern { option: flag.into(), pattern: text.clone() }),
            );
        }
        notes
    }
}

/// For the code that `shadow` does not copy, and that the user has not asked to leave alone.
pub fn guards_for(binary: &Binary, shadow: Option<&Shadow>, options: &Options) -> Guards {
    if !options.skip.matching_module(binary.path()).is_empty() {
        return Guards::default();
    }
    let skipped: Vec<u64> =
        shadow.into_iter().flat_map(|_| options.skip.matching_functions(binary)).map(|it| it.1).collect();
    let is_skipped = |address| {
        !skipped.is_empty() && binary.symbols().at(FileAddress(address)).is_some_and(|it| skipped.contains(&it.address))
    };
    let is_copied = |address| shadow.is_some_and(|it| it.function_at(address).is_some());
    let guards = Guards::plan(binary, options.is_attached(), |address| is_copied(address) || is_skipped(address));
    if shadow.is_none() {
        binary.shed_pages();
    }
    guards
}

/// Leads the sampler from a shadow back to its module.
pub struct SamplerView(pub tallyprof_rewrite::Mapped);

impl SamplerView {
    fn original_of(place: tallyprof_rewrite::Place) -> tallyprof_sample::Original {
        tallyprof_sample::Original {
            address: place.original.0,
            in_probe: place.standing != tallyprof_rewrite::Standing::Program,
        }
    }
}

impl tallyprof_sample::ShadowMap for SamplerView {
    fn range(&self) -> std::ops::Range<u64> {
        self.0.range()
    }

    fn original(&self, address: u64) -> Option<tallyprof_sample::Original> {
        let address = ProcessAddress(address);
        let in_routine = || tallyprof_sample::Original { address: self.0.home().start, in_probe: true };
        self.0.place_in_copy(address).map(Self::original_of).or_else(|| self.0.in_routines(address).then(in_routine))
    }

    fn follows_probe(&self, address: u64) -> bool {
        self.0.follows_probe(ProcessAddress(address))
    }

    fn home(&self) -> std::ops::Range<u64> {
        self.0.home()
    }

    fn patched(&self, address: u64) -> Option<tallyprof_sample::Original> {
        self.0.place(ProcessAddress(address)).map(Self::original_of)
    }
}

/// Tells the sampler that this code is all ours, and copies nothing. It would otherwise pass for a JIT's.
pub struct OwnCode(pub std::ops::Range<u64>);

impl tallyprof_sample::ShadowMap for OwnCode {
    fn range(&self) -> std::ops::Range<u64> {
        self.0.clone()
    }

    fn original(&self, address: u64) -> Option<tallyprof_sample::Original> {
        Some(tallyprof_sample::Original { address, in_probe: true })
    }

    fn follows_probe(&self, _address: u64) -> bool {
        true
    }

    fn home(&self) -> std::ops::Range<u64> {
        0..0
    }

    fn patched(&self, _address: u64) -> Option<tallyprof_sample::Original> {
        None
    }
}
