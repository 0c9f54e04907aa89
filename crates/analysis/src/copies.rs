//! The places where functions were inlined, with how often each was entered.

use tallyprof_profile::{Completeness, CopyId, Count, Doubt, FunctionId, InlinedCopy, Profile};

/// What is known of one inlined copy.
#[derive(Clone, Copy, Debug, Default)]
pub struct CopyRow {
    pub copy: InlinedCopy,
    /// The innermost function around it that the view shows.
    pub caller: Option<FunctionId>,
    pub entries: Count,
    pub doubt: Option<Doubt>,
    /// With those of the hidden copies in it.
    pub instructions: Count,
    /// Its holder ran uncounted, or may have.
    pub is_uncounted: bool,
}

pub struct Copies {
    /// Those of the functions that the view shows.
    pub rows: Vec<CopyRow>,
    /// By copy: the innermost function at or around it that the view shows.
    shown: Vec<Option<FunctionId>>,
}

impl Copies {
    pub fn new(profile: &Profile) -> Self {
        let completeness = Completeness::of(profile);
        let mut rows: Vec<CopyRow> = Vec::new();
        let mut shown: Vec<Option<FunctionId>> = Vec::with_capacity(profile.copies.len());
        // By copy: the row of the innermost copy at or around it that is shown.
        let mut row_of: Vec<Option<usize>> = Vec::with_capacity(profile.copies.len());
        for &copy in &profile.copies {
            let holder = || Some(copy.holder).filter(|&holder| !profile.counts.hides(holder));
            let caller = copy.caller.map_or_else(holder, |caller| shown[caller.index()]);
            if profile.counts.hides(copy.function) {
                shown.push(caller);
                row_of.push(copy.caller.and_then(|caller| row_of[caller.index()]));
            } else {
                shown.push(Some(copy.function));
                row_of.push(Some(rows.len()));
                let is_uncounted = profile[copy.holder].uncounted.is_some();
                rows.push(CopyRow { copy, caller, is_uncounted, ..CopyRow::default() });
            }
        }
        for counted in profile.all_rows(|counts| &counts.copies) {
            let Some(row) = row_of[counted.copy.index()].map(|row| &mut rows[row]) else { continue };
            let count = |seen| completeness.detailed_count(row.copy.holder, seen);
            row.instructions.add_known(count(counted.instructions));
            if !profile.counts.hides(profile[counted.copy].function) {
                row.entries.add_known(count(counted.entries));
                row.doubt = row.doubt.max(counted.doubt);
            }
        }
        // The others ran only in processes that the view leaves out.
        rows.retain(|row| row.is_uncounted || row.entries.is_known() || row.instructions.is_known());
        Self { rows, shown }
    }

    /// The innermost function that the view shows at an instruction, which is in `copy` or else in `holder` itself.
    pub fn function_at(&self, profile: &Profile, holder: FunctionId, copy: Option<CopyId>) -> Option<FunctionId> {
        copy.map_or_else(|| Some(holder).filter(|_| !profile.counts.hides(holder)), |copy| self.shown[copy.index()])
    }
}
