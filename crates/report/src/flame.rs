//! A flame graph as one SVG image. It has no script; hovering shows a frame's whole name and its time.

use crate::numbers::{lone_weight, share};
use crate::page::{describe, title};
use crate::text::{cut_end, cut_name, markup};
use std::io::{self, Write};
use tallyprof_analysis::measure::Measure;
use tallyprof_analysis::system::system_functions;
use tallyprof_analysis::tree::{Tree, TreeOptions};
use tallyprof_profile::{Profile, checksum};

const WIDTH: f64 = 1200.0;
const MARGIN: f64 = 10.0;
const HEADING_HEIGHT: f64 = 52.0;
const ROW_HEIGHT: f64 = 17.0;
const CHARACTER_WIDTH: f64 = 7.25;
const NARROWEST_FRAME: f64 = 0.2;
const MAX_DEPTH: usize = 500;

struct Frame {
    node: usize,
    x: f64,
    width: f64,
    depth: usize,
}

pub fn write(profile: &Profile, measure: &Measure, out: &mut dyn Write) -> io::Result<()> {
    let tree = Tree::new(profile, &TreeOptions { no_fold: true, ..TreeOptions::default() });
    let frames = lay_out(&tree, measure);
    let rows = frames.iter().map(|frame| frame.depth + 1).max().unwrap_or(0);
    let height = HEADING_HEIGHT + rows as f64 * ROW_HEIGHT + MARGIN;
    let heading = Some(title(profile)).filter(|title| !title.is_empty()).unwrap_or("Flame graph".into());
    let cut = if rows == MAX_DEPTH { format!("; only the first {MAX_DEPTH} levels are drawn") } else { String::new() };
    writeln!(
        out,
        r##"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="monospace" font-size="12">
<style>g:hover rect {{ stroke: #000 }} g text {{ pointer-events: none }}</style>
<rect width="100%" height="100%" fill="#fff"/>
<text x="{MARGIN}" y="22" font-size="15" font-weight="bold">{}</text>
<text x="{MARGIN}" y="40" fill="#555">{}{cut}</text>"##,
        markup(&cut_end(&heading, 125)),
        markup(&describe(profile, measure)),
    )?;
    let system = system_functions(profile);
    for Frame { node, x, width, depth } in frames {
        let node = &tree.nodes[node];
        let name = &profile[node.function].name;
        let y = height - MARGIN - (depth + 1) as f64 * ROW_HEIGHT;
        let time = lone_weight(measure.unit, node.total_time.weight);
        write!(out, "<g><title>{} ({time}, {})</title>", markup(name), markup(&share(measure, node.total_time)))?;
        let fill = colour(name, system[node.function.index()], node.inlined);
        write!(
            out,
            r#"<rect x="{x:.2}" y="{y}" width="{width:.2}" height="{}" rx="2" fill="{fill}"/>"#,
            ROW_HEIGHT - 1.0
        )?;
        let room = ((width - 6.0) / CHARACTER_WIDTH) as usize;
        if room >= 3 {
            write!(out, r#"<text x="{:.2}" y="{}">{}</text>"#, x + 3.0, y + 12.0, markup(&cut_name(name, room)))?;
        }
        writeln!(out, "</g>")?;
    }
    writeln!(out, "</svg>")
}

fn lay_out(tree: &Tree, measure: &Measure) -> Vec<Frame> {
    let mut frames = Vec::new();
    let mut pending = vec![(&tree.roots, MARGIN, 0)];
    while let Some((siblings, mut x, depth)) = pending.pop() {
        for &node in siblings {
            let width = measure.share(tree.nodes[node].total_time.weight) * (WIDTH - 2.0 * MARGIN);
            if width >= NARROWEST_FRAME && depth < MAX_DEPTH {
                frames.push(Frame { node, x, width, depth });
                pending.push((&tree.nodes[node].children, x, depth + 1));
            }
            x += width;
        }
    }
    frames
}

/// Warm for the program and blue for the system, paler when inlined. One name always gets one shade.
fn colour(name: &str, is_system: bool, inlined: bool) -> String {
    let shade = (checksum(name.as_bytes()) % 70) as u8;
    let channels = if is_system { [130 + shade / 2, 175 + shade / 2, 235] } else { [250, 135 + shade, 75] };
    let [red, green, blue] = channels.map(|channel| if inlined { channel + (255 - channel) / 2 } else { channel });
    format!("#{red:02x}{green:02x}{blue:02x}")
}
