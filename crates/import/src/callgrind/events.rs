//! The events of a callgrind file: those in its columns, and those that it defines as sums of others.

use super::{Fault, cost, count};

const MOST_EVENTS: usize = 256;

#[derive(Default)]
pub struct Events {
    names: Vec<String>,
    /// The event of each column. The parts of a file may differ in them.
    columns: Vec<usize>,
    /// Each defined event, with the factor and the event of each of its terms.
    sums: Vec<(usize, Vec<(i64, usize)>)>,
    /// The events that have a column somewhere or a formula, in that order.
    known: Vec<usize>,
}

impl Events {
    /// The number and name of each.
    pub fn names(&self) -> Vec<(usize, &str)> {
        let defined = self.sums.iter().map(|&(event, _)| event).filter(|event| !self.known.contains(event));
        self.known.iter().copied().chain(defined).map(|event| (event, self.names[event].as_str())).collect()
    }

    fn number(&mut self, name: &str) -> Result<usize, Fault> {
        let number = self.names.iter().position(|known| known == name).unwrap_or(self.names.len());
        self.names.extend((number == self.names.len()).then(|| name.into()));
        if number < MOST_EVENTS { Ok(number) } else { Err("there are more than the limit of 256 events") }
    }

    pub fn set_columns(&mut self, names: &str) -> Result<(), Fault> {
        self.columns.clear();
        for name in names.split_whitespace() {
            let event = self.number(name)?;
            if self.columns.contains(&event) {
                return Err("an event is listed twice");
            }
            self.columns.push(event);
            self.known.extend((!self.known.contains(&event)).then_some(event));
        }
        Ok(())
    }

    /// `text` is such as `Misses = I1mr + 2 * D1mr : A long name`, where both later parts are optional.
    pub fn define(&mut self, text: &str) -> Result<(), Fault> {
        let Some((name, formula)) = text.split(':').next().and_then(|text| text.split_once('=')) else { return Ok(()) };
        let mut terms = Vec::new();
        for term in formula.split('+').map(str::trim).take(MOST_EVENTS) {
            let (factor, name) = term.split_at(term.find(|c: char| !c.is_ascii_digit()).unwrap_or(0));
            let factor = if factor.is_empty() { 1 } else { count(factor)?.cast_signed() };
            terms.push((factor, self.number(name.trim_start_matches([' ', '*']))?));
        }
        let event = self.number(name.trim())?;
        self.sums.retain(|(other, _)| *other != event);
        self.sums.push((event, terms));
        Ok(())
    }

    /// Replaces `values` with each event that is not 0, and its cost. Gives that of the first column.
    pub fn read<'a>(&self, words: impl Iterator<Item = &'a str>, values: &mut Vec<(usize, i64)>) -> Result<i64, Fault> {
        let &first = self.columns.first().ok_or("no line `events:` comes before these costs")?;
        values.clear();
        for (column, word) in words.enumerate() {
            let &event = self.columns.get(column).ok_or("there are more costs than events")?;
            values.extend(Some((event, cost(word)?)).filter(|&(_, cost)| cost != 0));
        }
        let of = |values: &[(usize, i64)], event| values.iter().find(|it| it.0 == event).map_or(0, |it| it.1);
        for (event, terms) in self.sums.iter().filter(|(event, _)| !self.columns.contains(event)) {
            let terms = terms.iter().map(|&(factor, term)| of(values, term).saturating_mul(factor));
            let sum = terms.fold(0, i64::saturating_add);
            values.extend((sum != 0).then_some((*event, sum)));
        }
        Ok(of(values, first))
    }
}
