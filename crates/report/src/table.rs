//! Columns that fit a given width: the least useful go first, then names are shortened.

use crate::names::telling_word;
use crate::text::{cut_end, cut_name, cut_place, cut_start, printable, width};
use anstyle::{AnsiColor, Style};
use std::borrow::Cow;
use std::collections::BTreeMap;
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
const LONGEST_TAG: usize = 14;
/// A name is told from no more look-alikes than would fit a screen.
const MOST_COMPARED: usize = 50;

/// The colour for a share from 0 to 1.
pub fn heat(share: f64) -> Style {
    match share {
        0.2.. => RED.bold(),
        0.05.. => YELLOW,
        _ => PLAIN,
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Number,
    Name,
    Path,
    Text,
}

#[derive(Clone, Copy)]
pub struct Column {
    title: &'static str,
    kind: Kind,
    /// Text is aligned left, and can be shortened down to this many columns.
    least: usize,
    /// Among the columns that may be dropped, the lowest goes first.
    priority: Option<u8>,
}

impl Column {
    pub fn number(title: &'static str) -> Self {
        Self { title, kind: Kind::Number, least: usize::MAX, priority: None }
    }

    pub fn name(title: &'static str) -> Self {
        Self { title, kind: Kind::Name, least: 28, priority: None }
    }

    pub fn path(title: &'static str) -> Self {
        Self { title, kind: Kind::Path, least: 16, priority: None }
    }

    pub fn text(title: &'static str) -> Self {
        Self { title, kind: Kind::Text, least: 24, priority: None }
    }

    /// Lets the column go when room is short; the lowest `priority` goes first.
    pub fn optional(self, priority: u8) -> Self {
        Self { priority: Some(priority), ..self }
    }

    /// Keeps this much room for the text before any column is dropped.
    pub fn at_least(self, least: usize) -> Self {
        Self { least, ..self }
    }

    /// A cell's text in `room`, and what follows it, which starts with `tag`.
    fn fit<'a>(&self, cell: &'a Cell, tag: &str, room: usize) -> (Cow<'a, str>, String) {
        let is_cut = self.kind != Kind::Number && cell.width() + width(tag) > room;
        let after = format!("{tag}{}", if is_cut { cell.after.replace("inlined", "inl.") } else { cell.after.clone() });
        let room = room.saturating_sub(width(&cell.before) + width(&after));
        let text = match self.kind {
            Kind::Number => Cow::from(&cell.text),
            Kind::Name => cut_name(&cell.text, room),
            Kind::Path => cut_place(&cell.text, room),
            Kind::Text => cut_end(&cell.text, room),
        };
        (text, after)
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
    /// What tells a function from its namesakes.
    place: String,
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

    /// For the name of a function: where it is defined, to be shown if nothing else tells two rows apart.
    pub fn defined_at(self, place: impl Into<String>) -> Self {
        Self { place: safe(place.into()), ..self }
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
        let mut widths = self.fit(room);
        let titles: Vec<Cell> = self.columns.iter().map(|column| Cell::new(column.title, DIM)).collect();
        let has_titles = self.columns.iter().any(|column| !column.title.is_empty());
        let tags = self.tags(&widths);
        // The tags get what room is left.
        if let Some(names) = self.columns.iter().position(|column| column.kind == Kind::Name) {
            let used: usize = widths.iter().filter(|&&width| width > 0).map(|width| width + GAP.len()).sum();
            let tagged =
                self.rows.iter().zip(&tags).filter_map(|(cells, tag)| Some(cells.get(names)?.width() + width(tag)));
            widths[names] +=
                tagged.max().unwrap_or(0).saturating_sub(widths[names]).min((room + GAP.len()).saturating_sub(used));
        }
        let rows = self.rows.iter().zip(tags.iter().map(String::as_str));
        for (cells, tag) in has_titles.then_some((&titles, "")).into_iter().chain(rows) {
            // Spaces are owed until something follows them, so that no line ends in any.
            let mut owed = 0;
            for ((column, cell), &room) in self.columns.iter().zip(cells).zip(&widths).filter(|(_, room)| **room > 0) {
                let (text, after) = column.fit(cell, if column.kind == Kind::Name { tag } else { "" }, room);
                let fixed = width(&cell.before) + width(&after);
                let used = fixed + width(&text);
                let (left, right) = match column.kind {
                    Kind::Number => (room.saturating_sub(used), 0),
                    _ => (0, room.min(MAX_PADDING).saturating_sub(used)),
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

    /// For each row, what to put after its function's name, where another function's would look the same.
    fn tags(&self, widths: &[usize]) -> Vec<String> {
        let mut tags = vec![String::new(); self.rows.len()];
        let shown = |kind| (0..widths.len()).find(|&at| self.columns[at].kind == kind && widths[at] > 0);
        let Some(names) = shown(Kind::Name) else { return tags };
        let look = |row: usize, at: usize| Some(self.columns[at].fit(self.rows[row].get(at)?, "", widths[at]));
        let mut by_look: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for row in 0..self.rows.len() {
            if let Some(name) = look(row, names) {
                by_look.entry((name, shown(Kind::Path).and_then(|at| look(row, at)))).or_default().push(row);
            }
        }
        for rows in by_look.into_values().filter(|rows| rows.len() > 1) {
            let cell = |row: usize| &self.rows[row][names];
            let mut functions: Vec<(&str, &str)> = rows.iter().map(|&it| (&*cell(it).text, &*cell(it).place)).collect();
            functions.sort_unstable();
            functions.dedup();
            for &row in rows.iter().filter(|_| functions.len() > 1) {
                let own = (&*cell(row).text, &*cell(row).place);
                let others = functions.iter().filter(|&&other| other != own).take(MOST_COMPARED);
                let others: Vec<&str> = others.map(|other| other.0).collect();
                let word = if others.contains(&own.0) { Some(own.1) } else { telling_word(own.0, &others) };
                let word = word.filter(|word| !word.is_empty());
                tags[row] = word.map(|word| format!(" ‹{}›", cut_start(word, LONGEST_TAG))).unwrap_or_default();
            }
        }
        tags
    }

    /// The width of each column; 0 for those left out.
    fn fit(&self, room: usize) -> Vec<usize> {
        let natural = |(at, column): (usize, &Column)| {
            let widest = self.rows.iter().filter_map(|cells| cells.get(at)).map(Cell::width).max().unwrap_or(0);
            if widest == 0 { 0 } else { widest.max(width(column.title)) }
        };
        let mut widths: Vec<usize> = self.columns.iter().enumerate().map(natural).collect();
        // What follows a path says whose it is, and needs room besides.
        let least = |(at, column): (usize, &Column)| {
            let cells = self.rows.iter().filter_map(|cells| cells.get(at)).filter(|_| column.kind == Kind::Path);
            cells.map(|cell| width(&cell.text).min(column.least) + width(&cell.after)).fold(column.least, usize::max)
        };
        let least: Vec<usize> = self.columns.iter().enumerate().map(least).collect();
        let needed = |widths: &[usize], caps: &[usize]| {
            let shown = widths.iter().zip(caps).filter(|(width, _)| **width > 0);
            shown.map(|(&width, &cap)| width.min(cap) + GAP.len()).sum::<usize>().saturating_sub(GAP.len())
        };
        while needed(&widths, &least) > room {
            let droppable = (0..widths.len()).filter(|&at| widths[at] > 0 && self.columns[at].priority.is_some());
            let Some(at) = droppable.min_by_key(|&at| self.columns[at].priority) else { break };
            widths[at] = 0;
        }
        widths.iter_mut().for_each(|width| *width = room.max(1).min(*width));
        // Take from whichever text has the most to spare.
        for _ in room..needed(&widths, &widths) {
            let texts = (0..widths.len()).filter(|&at| self.columns[at].kind != Kind::Number && widths[at] > 8);
            let Some(at) = texts.max_by_key(|&at| widths[at] * 100 / least[at].max(1)) else { break };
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
