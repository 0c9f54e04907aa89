//! Adds the inlined copies that ran, and the functions that they are copies of.

use crate::optimised::CopyRun;
use crate::{Named, Namer, map_in_parallel};
use tallyprof_binary::{DebugInfo, Declaration, DeclarationId, FileAddress, InlinedCall, Scopes};
use tallyprof_profile::{CopyCount, CopyId, Function, FunctionId, InlinedCopy};

impl Namer {
    /// Gives a row to each of the inlined functions that has none yet. Each comes with the index of its binary.
    pub(crate) fn name_inlined<'a>(&mut self, functions: impl Iterator<Item = (usize, DeclarationId, &'a DebugInfo)>) {
        let mut unseen: Vec<_> =
            functions.filter(|(index, id, _)| !self.binaries[*index].inlined.contains_key(id)).collect();
        unseen.sort_unstable_by_key(|&(index, id, _)| (index, id));
        unseen.dedup_by_key(|&mut (index, id, _)| (index, id));
        let declarations = map_in_parallel(&unseen, |&(_, id, info)| (info.declaration(id), info.bare_name(id)));
        for ((index, id, _), (declaration, bare_name)) in unseen.into_iter().zip(declarations) {
            let function = self.add_inlined(index, id, declaration);
            self.traces.definitions.insert(function, (bare_name.unwrap_or_default(), self.profile[function].source));
        }
    }

    fn add_inlined(&mut self, index: usize, id: DeclarationId, declaration: Declaration) -> FunctionId {
        let function = Function {
            name: declaration.name.unwrap_or_else(|| "[inlined]".into()),
            symbol: declaration.symbol,
            module: Some(self.binaries[index].id),
            source: self.line_in(index, declaration.position),
            inlined: true,
            ..Function::default()
        };
        let function = self.function_without_address(function);
        self.binaries[index].inlined.insert(id, function);
        function
    }

    /// The rows of the copies in one function, whose inlined functions have been named.
    pub(crate) fn add_copies(
        &mut self,
        index: usize,
        holder: FunctionId,
        scopes: &Scopes,
        runs: &[CopyRun],
        rows: &mut Vec<CopyCount>,
    ) {
        let mut ran = vec![false; scopes.calls.len()];
        for run in runs {
            ran[run.call as usize] = true;
            let Some(copy) = self.copy_of(index, holder, scopes, run.call) else { continue };
            // The half of a function that was split off is entered from the other half.
            let is_call = !scopes.calls[run.call as usize].is_split_half;
            let (entries, doubt) = if is_call { (run.entries, run.doubt) } else { (0, None) };
            rows.push(CopyCount { copy, entries, instructions: run.instructions, doubt });
            if is_call {
                let function = self.profile[copy].function;
                self.traces.marked.extend(scopes.calls[run.call as usize].entry.and(Some(function)));
                let lightest = self.traces.weights.entry(function).or_insert(run.weight);
                *lightest = run.weight.min(*lightest);
            }
        }
        let idle = scopes
            .calls
            .iter()
            .zip(&ran)
            .filter(|(it, has_run)| !**has_run && it.parent.is_none_or(|it| ran[it as usize]));
        let idle = idle.filter_map(|(call, _)| Some((call.site?.line, index, call.function)));
        self.traces.idle.entry(holder).or_default().extend(idle);
    }

    /// Lists the copies in functions that were left uncounted, so that their functions' entries are lower bounds.
    pub(crate) fn add_uncounted_copies(&mut self, index: usize) {
        let Named { binary, functions, copies, .. } = &self.binaries[index];
        let (binary, mut holders) = (binary.clone(), Vec::from_iter(functions.iter().map(|(&entry, &id)| (id, entry))));
        let Some(info) = (!copies.is_empty()).then(|| binary.debug_info()).flatten() else { return };
        holders.retain(|&(id, _)| self.profile[id].uncounted.is_some());
        holders.sort_unstable();
        for (holder, entry) in holders {
            let Some(scopes) = info.scopes_at(FileAddress(entry)) else { continue };
            self.name_inlined(scopes.calls.iter().map(|call| (index, call.function, info)));
            for call in 0..scopes.calls.len() as u32 {
                self.copy_of(index, holder, scopes, call);
            }
        }
    }

    /// The innermost copy that holds an instruction, if the copies of its function were counted.
    pub(crate) fn copy_at(&self, index: usize, info: &DebugInfo, address: FileAddress) -> Option<CopyId> {
        let scopes = info.scopes_at(address)?;
        let call = scopes.chain(scopes.call_at(address)).next()?;
        *self.binaries[index].copies.get(&call.id)?
    }

    /// `None` for the split half of the holder itself.
    fn copy_of(&mut self, index: usize, holder: FunctionId, scopes: &Scopes, call: u32) -> Option<CopyId> {
        let InlinedCall { id, function, site, parent, is_split_half, .. } = scopes.calls[call as usize];
        if let Some(&known) = self.binaries[index].copies.get(&id) {
            return known;
        }
        let caller = parent.and_then(|parent| self.copy_of(index, holder, scopes, parent));
        let copy = if is_split_half {
            caller
        } else {
            let (function, site) = (self.binaries[index].inlined[&function], self.line_in(index, site));
            Some(*self.copies.entry(InlinedCopy { function, holder, caller, site }).or_insert_with_key(|&copy| {
                self.profile.copies.push(copy);
                CopyId::from_index(self.profile.copies.len() - 1)
            }))
        };
        self.binaries[index].copies.insert(id, copy);
        copy
    }
}

/// The inlined functions that [`Namer::add_copies`] needs the names of.
pub(crate) fn functions_of<'a>(scopes: &'a Scopes, runs: &'a [CopyRun]) -> impl Iterator<Item = DeclarationId> + 'a {
    // A copy that has only a mark may be within one of which nothing ran.
    let is_known =
        |call: &&InlinedCall| call.parent.is_none_or(|it| runs.binary_search_by_key(&it, |run| run.call).is_ok());
    let calls = runs.iter().flat_map(move |run| {
        let first = &scopes.calls[run.call as usize];
        std::iter::successors(Some(first), move |call| {
            call.parent.filter(|_| !is_known(call)).map(|it| &scopes.calls[it as usize])
        })
    });
    calls.filter(|call| !call.is_split_half).map(|call| call.function)
}
