//! Binds probes to one binary.

use crate::language::bind::Context;
use crate::language::locate::Target;
use crate::language::locate::names::{nearest, segments};
use crate::language::shape::Builder;
use crate::language::syntax::{Expression, Location};
use crate::language::{Mistake, Shape, Spec};
use crate::x86_64::{Capture, When};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use tallyprof_binary::variables::{FunctionScopes, Variables};
use tallyprof_binary::{Binary, DeclarationId, Term};
use tallyprof_profile::Missing;
use tallyprof_rewrite::x86_64::flowchart::{Flowchart, Flowcharts};

pub(crate) const DEBUG_FLAGS: &str =
    "build it with -g (with Cargo, `debug = true` in the profile), and do not strip it";

pub struct Module<'a> {
    pub(crate) binary: &'a Arc<Binary>,
    pub(crate) variables: Option<Variables<'a>>,
    flowcharts: OnceCell<Flowcharts>,
    last_chart: RefCell<Option<Rc<Flowchart>>>,
    scopes: RefCell<FxHashMap<DeclarationId, Option<Rc<FunctionScopes>>>>,
}

/// A probe in one module. It has no spots where its location is not there.
#[derive(Clone, Debug, Default)]
pub struct Bound {
    pub spots: Vec<BoundSpot>,
    /// What it will miss, as whole sentences.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct BoundSpot {
    /// The entry of the function that holds it.
    pub function: u64,
    pub address: u64,
    pub when: When,
    pub condition: Term,
    pub captures: Vec<Capture>,
    /// One for each printed expression.
    pub shapes: Vec<Shape>,
}

impl<'a> Module<'a> {
    pub fn new(binary: &'a Arc<Binary>) -> Self {
        let (flowcharts, last_chart, scopes) = Default::default();
        Self { binary, variables: Variables::of(binary), flowcharts, last_chart, scopes }
    }

    /// Copies are found function by function, so only the last chart is kept.
    pub(crate) fn chart(&self, address: u64) -> Option<Rc<Flowchart>> {
        let mut kept = self.last_chart.borrow_mut();
        if kept.as_ref().is_none_or(|chart| chart.index_of(address).is_none()) {
            *kept = Some(Rc::new(self.flowcharts.get_or_init(|| Flowcharts::new(self.binary.clone())).at(address)?));
        }
        kept.clone()
    }

    pub(crate) fn scopes(&self, function: DeclarationId) -> Option<Rc<FunctionScopes>> {
        let read = || self.variables.as_ref()?.scopes(function).map(Rc::new);
        self.scopes.borrow_mut().entry(function).or_insert_with(read).clone()
    }

    pub fn bind(&self, spec: &Spec) -> Result<Bound, Mistake> {
        let mut found = match &spec.location {
            Location::Line { file, line } => self.find_line(file, *line, &spec.location_span)?,
            Location::Function { name, at_return } => self.find_function(name, *at_return, &spec.location_span)?,
        };
        // Several units may describe the one copy of a function that the linker kept.
        let mut seen = FxHashSet::default();
        let key = |it: &Target| (it.address, it.when, it.scopes.as_ref().map(|&(_, frame)| frame));
        found.targets.retain(|target| seen.insert(key(target)));
        found.notes.extend(self.doubt_of(&found.targets));
        let contexts: Vec<_> = found.targets.iter().map(|target| Context::new(self, target)).collect();
        let mut conditions = vec![Term::Constant(1); contexts.len()];
        if let Some(condition) = &spec.condition {
            conditions = everywhere(contexts.iter().map(|context| context.truth(condition)), Term::Missing)?;
        }
        let spot = |(target, condition): (&Target, _)| {
            let Target { function, address, when, .. } = *target;
            BoundSpot { function, address, when, condition, captures: Vec::new(), shapes: Vec::new() }
        };
        let mut spots: Vec<_> = found.targets.iter().zip(conditions).map(spot).collect();
        for (index, (_, print)) in spec.prints.iter().enumerate() {
            let shape =
                |(context, spot): (&Context, &mut BoundSpot)| shape(context, print, spot, spec.prints.len() - index);
            let shapes = everywhere(contexts.iter().zip(&mut spots).map(shape), Shape::missing)?;
            spots.iter_mut().zip(shapes).for_each(|(spot, shape)| spot.shapes.push(shape));
        }
        Ok(Bound { spots, notes: found.notes })
    }

    /// Why none of the modules, of which the first is the program, has the probe's location.
    pub fn explain_absence(modules: &[&Self], spec: &Spec) -> Mistake {
        let span = &spec.location_span;
        let program = modules.first().map(|module| module.binary.path().display().to_string()).unwrap_or_default();
        let lacks_debug_info = modules.first().is_some_and(|module| module.variables.is_none());
        let (mistake, wanted, known): (_, _, Vec<_>) = match &spec.location {
            Location::Line { .. } if lacks_debug_info => {
                return Mistake::new(span, format!("{program} has no debug info, so it has no lines"))
                    .help(DEBUG_FLAGS);
            }
            Location::Function { name, .. }
                if modules.first().is_some_and(|it| lacks_debug_info && !it.binary.symbols().is_complete()) =>
            {
                let message = format!("there is no function `{name}`, and {program} has no symbols or debug info");
                return Mistake::new(span, message).help(DEBUG_FLAGS);
            }
            Location::Line { file, .. } => {
                let described = modules.iter().filter_map(|module| module.variables.as_ref());
                let paths = described.flat_map(|it| it.files().into_iter().map(|file| it.file_path(file)));
                let names = paths.filter_map(|path| Some(vec![path.file_name()?.to_string_lossy().into_owned()]));
                let wanted = vec![file.rsplit('/').next().unwrap_or(file).to_owned()];
                (Mistake::new(span, format!("no code comes from a file {file}")), wanted, names.collect())
            }
            Location::Function { name, .. } => {
                let names = modules.iter().flat_map(|module| module.function_names());
                (Mistake::new(span, format!("there is no function `{name}`")), segments(name), names.collect())
            }
        };
        let inlined = if lacks_debug_info { "; an inlined function is found only with -g" } else { "" };
        match nearest(known.into_iter(), &wanted).join(", ") {
            names if names.is_empty() => mistake,
            names => mistake.help(format!("the nearest names are {names}{inlined}")),
        }
    }
}

/// `left` expressions, this one among them, share what remains of the record.
fn shape(context: &Context, print: &Expression, spot: &mut BoundSpot, left: usize) -> Result<Shape, Mistake> {
    let value = context.value(print)?;
    let used = Capture::starts(&spot.captures)[spot.captures.len()];
    Ok(Builder::new(context, &mut spot.captures, (Capture::MOST_WORDS - used) / left as u32).build(value))
}

/// An expression is a mistake only if it is one at every spot. A generic function may have other types at some.
fn everywhere<T>(
    results: impl Iterator<Item = Result<T, Mistake>>,
    missing: impl Fn(Missing) -> T,
) -> Result<Vec<T>, Mistake> {
    let results: Vec<_> = results.collect();
    let mistakes = results.iter().filter_map(|result| result.as_ref().err());
    if let Some(mistake) = mistakes.min_by_key(|it| it.is_unknown_name).filter(|_| results.iter().all(Result::is_err)) {
        return Err(mistake.clone());
    }
    let why = |mistake: Mistake| if mistake.is_unknown_name { Missing::OptimisedAway } else { Missing::Unsupported };
    Ok(results.into_iter().map(|result| result.unwrap_or_else(|mistake| missing(why(mistake)))).collect())
}
