//! The HTML itself. Nothing from a profile appears in it except as base64, so nothing needs escaping.

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::{Compression, write::GzEncoder};
use serde::Serialize;
use std::io::{self, Write};

macro_rules! page_files {
    ($($path:literal),* $(,)?) => { &[$(include_str!(concat!("../../page/src/", $path))),*] };
}

/// They become one module, so their top-level names must differ, and a constant must come before its first use.
const SCRIPTS: &[&str] = page_files![
    "dom.js",
    "format.js",
    "names.js",
    "data.js",
    "memory.js",
    "state.js",
    "place.js",
    "links.js",
    "search.js",
    "list.js",
    "table.js",
    "cells.js",
    "code.js",
    "charts.js",
    "tree.js",
    "samples.js",
    "span.js",
    "lanes.js",
    "highlight.js",
    "views/overview.js",
    "views/functions.js",
    "views/calls.js",
    "views/flame.js",
    "views/graph.js",
    "views/source.js",
    "views/assembly.js",
    "views/timeline.js",
    "views/coverage.js",
    "views/latency.js",
    "views/counters.js",
    "views/heap.js",
    "views/waits.js",
    "views/probes.js",
    "views/locality.js",
    "views/compare.js",
    "views/index.js",
    "keys.js",
    "shell.js",
    "main.js",
];
const STYLES: &[&str] = page_files!["styles/theme.css", "styles/shell.css", "styles/views.css", "styles/timeline.css"];

/// No request of any kind, and no way for a script to turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; base-uri 'none'; \
                      form-action 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

#[derive(Default)]
pub struct Document {
    chunks: String,
}

impl Document {
    /// The page unpacks a chunk when a view first asks for it.
    pub fn add(&mut self, name: &str, value: &impl Serialize) {
        let json = serde_json::to_vec(value).expect("the page's data has only text for keys");
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        let packed = encoder.write_all(&json).and_then(|()| encoder.finish()).expect("memory takes every write");
        self.chunks += &format!("<script type=\"application/gzip\" id=\"chunk-{name}\">");
        BASE64_STANDARD.encode_string(packed, &mut self.chunks);
        self.chunks += "</script>\n";
    }

    pub fn size(&self) -> usize {
        self.chunks.len()
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">")?;
        writeln!(out, "<meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">")?;
        writeln!(out, "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">")?;
        writeln!(out, "<title>tallyprof</title>\n<style>\n{}</style>", STYLES.concat())?;
        writeln!(out, "<body>\n<noscript>This page needs JavaScript to show the profile that it holds.</noscript>")?;
        writeln!(out, "{}<script type=\"module\">", self.chunks)?;
        SCRIPTS.iter().flat_map(|script| without_imports(script)).try_for_each(|line| writeln!(out, "{line}"))?;
        writeln!(out, "</script>\n</html>")
    }
}

fn without_imports(script: &str) -> impl Iterator<Item = &str> {
    let mut in_import = false;
    script.lines().filter(move |line| {
        let dropped = in_import || line.starts_with("import ");
        in_import = dropped && !line.ends_with(';');
        !dropped
    })
}
