//! The page's table of functions: the profile's own, then those that the program has and no count or sample names.

use super::FileNumbers;
use crate::page::full_name;
use serde_json::{Value, json};
use std::collections::HashMap;
use tallyprof_analysis::diff::source_name;
use tallyprof_analysis::{identity, system};
use tallyprof_profile::{ModuleId, Profile};

/// The number of a file, and a line.
type Place = (usize, u32);

pub struct Functions {
    rows: Vec<Row>,
    /// By [`source_name`].
    by_name: HashMap<String, Vec<usize>>,
    by_place: HashMap<Place, Vec<usize>>,
}

#[derive(Default)]
struct Row {
    name: String,
    aliases: String,
    module: Option<ModuleId>,
    place: Option<Place>,
    inlined: bool,
    is_system: bool,
    twin: Option<usize>,
    uncounted: Option<String>,
    never_ran: bool,
}

impl Functions {
    pub fn new(profile: &Profile, files: &FileNumbers, separate_copies: bool) -> Self {
        let twins = if separate_copies { identity::separate_functions } else { identity::source_functions }(profile);
        let is_system = system::system_functions(profile);
        // Compilers give some functions, such as lambdas, no line of their own.
        let mut first_sampled = vec![None; profile.functions.len()];
        for frame in &profile.frames {
            let first = &mut first_sampled[frame.function.index()];
            *first = first.iter().copied().chain(frame.source).min();
        }
        let mut functions = Self { rows: Vec::new(), by_name: HashMap::new(), by_place: HashMap::new() };
        for (at, function) in profile.functions.iter().enumerate() {
            functions.push(Row {
                name: function.name.clone(),
                aliases: full_name(function).split_off(function.name.len()),
                module: function.module,
                place: function.source.or(first_sampled[at]).map(|source| files.place(source)),
                inlined: function.inlined,
                is_system: is_system[at],
                twin: Some(twins[at].index()).filter(|&twin| twin != at),
                uncounted: function.uncounted.clone(),
                never_ran: false,
            });
        }
        functions
    }

    fn push(&mut self, row: Row) -> usize {
        let number = self.rows.len();
        self.by_name.entry(source_name(&row.name).into()).or_default().push(number);
        if let Some(place) = row.place {
            self.by_place.entry(place).or_default().push(number);
        }
        self.rows.push(row);
        number
    }

    /// Unless a function is defined on that line already.
    pub fn add_inlined(&mut self, name: &str, place: Place) {
        if !self.by_place.contains_key(&place) {
            self.push(Row { name: name.into(), place: Some(place), inlined: true, ..Row::default() });
        }
    }

    /// Returns its number. `never_ran` is false where counting may have missed it.
    pub fn add_uncalled(&mut self, name: &str, place: Place, never_ran: bool) -> usize {
        let mut on_its_line = self.by_place.get(&place).into_iter().flatten().copied();
        let known = on_its_line.find(|&number| self.rows[number].name == name && !self.rows[number].inlined);
        let number =
            known.unwrap_or_else(|| self.push(Row { name: name.into(), place: Some(place), ..Row::default() }));
        self.rows[number].never_ran = never_ran;
        number
    }

    /// The function that stands for one of the profile's, where that is another.
    pub fn twin_of(&self, function: usize) -> Option<usize> {
        self.rows.get(function)?.twin
    }

    /// `None` where namesakes are defined in different places.
    pub fn only_one_named(&self, name: &str) -> Option<usize> {
        let (&first, others) = self.by_name.get(name)?.split_first()?;
        others.iter().all(|&other| self.rows[other].place == self.rows[first].place).then_some(first)
    }

    /// `PackedFunction` in `types.ts`.
    pub fn json(&self) -> Value {
        let row = |row: &Row| {
            let Row { name, aliases, module, place, inlined, is_system, twin, uncounted, never_ran } = row;
            json!([name, aliases, module, place, inlined, is_system, twin, uncounted, never_ran])
        };
        self.rows.iter().map(row).collect()
    }
}
