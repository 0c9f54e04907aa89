//! Live bytes over time, in block characters.

use crate::numbers::{bytes, duration};
use crate::page::Page;
use crate::table::{CYAN, DIM};
use tallyprof_profile::{Heap, HeapMoment};

const HEIGHT: u64 = 5;
const EIGHTHS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const LABEL_WIDTH: usize = 9;
const COLUMNS: std::ops::RangeInclusive<usize> = 16..=68;

pub fn draw(page: &mut Page, heap: &Heap) {
    let columns = page.width.saturating_sub(LABEL_WIDTH + 2).min(*COLUMNS.end());
    let top = heap.timeline.iter().map(|moment| moment.bytes).max().unwrap_or(0);
    let (Some(first), Some(last)) = (heap.timeline.first(), heap.timeline.last()) else { return };
    if top == 0 || !COLUMNS.contains(&columns) {
        return;
    }
    let time_at = |column: usize| first.seconds + (last.seconds - first.seconds) * column as f64 / columns as f64;
    let heights: Vec<u64> = (0..columns)
        .map(|column| {
            highest(&heap.timeline, time_at(column), if column + 1 == columns { f64::MAX } else { time_at(column + 1) })
        })
        .map(|bytes| (bytes as f64 / top as f64 * (8 * HEIGHT) as f64).ceil() as u64)
        .collect();
    for row in (0..HEIGHT).rev() {
        let label = if row + 1 == HEIGHT { bytes(top) } else { String::new() };
        let bars: String =
            heights.iter().map(|height| EIGHTHS[height.saturating_sub(8 * row).min(8) as usize]).collect();
        page.line(CYAN, format!("{label:>LABEL_WIDTH$} │{bars}").trim_end());
    }
    let (start, end) = (duration(first.seconds), duration(last.seconds));
    let rest = columns.saturating_sub(start.chars().count());
    page.line(DIM, &format!("{:>LABEL_WIDTH$}  {start}{end:>rest$}", "live"));
}

fn highest(timeline: &[HeapMoment], from: f64, until: f64) -> u64 {
    let first = timeline.partition_point(|moment| moment.seconds <= from).saturating_sub(1);
    let later = timeline[first + 1..].iter().take_while(|moment| moment.seconds < until);
    later.map(|moment| moment.bytes).fold(timeline[first].bytes, u64::max)
}
