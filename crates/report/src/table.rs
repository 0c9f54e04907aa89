//! Columns that fit a given width: the least useful go first, then names are shortened.

use crate::text::{cut_end, cut_name, cut_start, printable, width};
use anstyle::{AnsiColor, Style};
use std::borrow::Cow;
use std::fmt::Write;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const RED: Style = AnsiColor::Red.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const CYAN: Style = AnsiColor::Cyan.on_default();

const GAP: &str = "  ";
/// However much room there is, one long name does not push every row's later columns further than this.
const MAX_PADDING: usize = 72;

/// The colour for a share from 0 to 1.
pub fn heat(share: f64) -> Style {
    match share {
        0.2.. => RED.bold(),
        0.05.. => YELLOW,
        _ => PLAIN,
    }
}

#[derive(Clone, Copy)]
pub struct Column {
    title: &'static str,
    /// Text is aligned left, and can be shortened down to `least` columns.
    shorten: Option<fn(&str, usize) -> Cow<'_, str>>,
    least: usize,
    /// Among the columns that may be dropped, the lowest goes first.
    priority: Option<u8>,
}

impl Column {
    pub fn number(title: &'static str) -> Self {
        Self { title, shorten: None, least: usize::MAX, priority: None }
    }

    pub fn name(title: &'static str) -> Self {
        Self { title, shorten: Some(cut_name), least: 28, priority: None }
    }

    pub fn path(title: &'static str) -> Self {
        Self { title, shorten: Some(cut_start), least: 16, priority: None }
    }

    pub fn text(title: &'static str) -> Self {
        Self { title, shorten: Some(cut_end), least: 24, priority: None }
    }

    /// Lets the column go when room is short; the lowest `priority` goes first.
    pub fn optional(self, priority: u8) -> Self {
        Self { priority: Some(priority), ..self }
    }

    /// Keeps this much room for the text before any column is dropped.
    pub fn at_least(self, least: usize) -> Self {
        Self { least, ..self }
    }
}

/// Any text is safe in a cell: control characters are escaped.
#[derive(Clone, Default)]
pub struct Cell {
    text: String,
    style: Style,
    /// Dim, and kept when the text is shortened.
    before: String,
    after: String,
}

impl Cell {
    pub fn new(text: impl Into<String>, style: Style) -> Self {
        Self { text: safe(text.into()), style, ..Self::default() }
    }

    pub fn before(self, before: impl Into<String>) -> Self {
        Self { before: safe(before.into()), ..self }
    }

    pub fn after(self, after: impl Into<String>) -> Self {
        Self { after: safe(after.into()), ..self }
    }

    fn width(&self) -> usize {
        width(&self.before) + width(&self.text) + width(&self.after)
    }
}

fn safe(text: String) -> String {
    match printable(&text) {
        Cow::Borrowed(_) => text,
        Cow::Owned(escaped) => escaped,
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self::new(text, PLAIN)
    }
}

/// What is unknown is blank.
impl From<Option<String>> for Cell {
    fn from(text: Option<String>) -> Self {
        text.unwrap_or_default().into()
    }
}

/// A column in which every cell is blank is left out.
pub struct Table {
    columns: Vec<Column>,
    rows: Vec<Vec<Cell>>,
}

impl Table {
    pub fn new(columns: impl Into<Vec<Column>>) -> Self {
        Self { columns: columns.into(), rows: Vec::new() }
    }

    /// Missing cells are blank.
    pub fn row(&mut self, cells: impl Into<Vec<Cell>>) {
        self.rows.push(cells.into());
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn render(&self, out: &mut String, room: usize) {
        if self.is_empty() {
            return;
        }
        let widths = self.fit(room);
        let titles: Vec<Cell> = self.columns.iter().map(|column| Cell::new(column.title, DIM)).collect();
        let has_titles = self.columns.iter().any(|column| !column.title.is_empty());
        for cells in has_titles.then_some(&titles).into_iter().chain(&self.rows) {
            // Spaces are owed until something follows them, so that no line ends in any.
            let mut owed = 0;
            for ((column, cell), &room) in self.columns.iter().zip(cells).zip(&widths).filter(|(_, room)| **room > 0) {
                let is_cut = column.shorten.is_some() && cell.width() > room;
                let after = if is_cut { cell.after.replace("inlined", "inl.") } else { cell.after.clone() };
                let fixed = width(&cell.before) + width(&after);
                let text =
                    column.shorten.map_or(Cow::from(&cell.text), |cut| cut(&cell.text, room.saturating_sub(fixed)));
                let used = fixed + width(&text);
                let (left, right) = match column.shorten {
                    Some(_) => (0, room.min(MAX_PADDING).saturating_sub(used)),
                    None => (room.saturating_sub(used), 0),
                };
                owed += left;
                if used > 0 {
                    out.extend(std::iter::repeat_n(' ', std::mem::take(&mut owed)));
                    paint(out, DIM, &cell.before);
                    paint(out, cell.style, &text);
                    paint(out, DIM, &after);
                }
                owed += right + GAP.len();
            }
            out.push('\n');
        }
    }

    /// The width of each column; 0 for those left out.
    fn fit(&self, room: usize) -> Vec<usize> {
        let natural = |(at, column): (usize, &Column)| {
            let widest = self.rows.iter().filter_map(|cells| cells.get(at)).map(Cell::width).max().unwrap_or(0);
            if widest == 0 { 0 } else { widest.max(width(column.title)) }
        };
        let mut widths: Vec<usize> = self.columns.iter().enumerate().map(natural).collect();
        let needed = |widths: &[usize], cap: &dyn Fn(&Column) -> usize| {
            let shown = widths.iter().zip(&self.columns).filter(|(width, _)| **width > 0);
            shown.map(|(&width, column)| width.min(cap(column)) + GAP.len()).sum::<usize>().saturating_sub(GAP.len())
        };
        while needed(&widths, &|column| column.least) > room {
            let droppable = (0..widths.len()).filter(|&at| widths[at] > 0 && self.columns[at].priority.is_some());
            let Some(at) = droppable.min_by_key(|&at| self.columns[at].priority) else { break };
            widths[at] = 0;
        }
        widths.iter_mut().for_each(|width| *width = room.max(1).min(*width));
        // Take from whichever text has the most to spare.
        for _ in room..needed(&widths, &|_| usize::MAX) {
            let texts = (0..widths.len()).filter(|&at| self.columns[at].shorten.is_some() && widths[at] > 8);
            let Some(at) = texts.max_by_key(|&at| widths[at] * 100 / self.columns[at].least.max(1)) else { break };
            widths[at] -= 1;
        }
        widths
    }
}

/// Appends text that is already printable.
pub fn paint(out: &mut String, style: Style, text: &str) {
    if style == PLAIN || text.is_empty() {
        out.push_str(text);
    } else {
        let _ = write!(out, "{style}{text}{style:#}");
    }
}
