//! Whatever a reader accepts, every view and export must survive.

use crate::arbitrary::{NAMES, arbitrary, pick};
use crate::files::{file_of, frames_in, version_1_of};
use std::io::sink;
use std::path::Path;
use tallyprof_analysis::diff::{Build, Diff, Side};
use tallyprof_analysis::estimated_stacks::add_estimated_stacks;
use tallyprof_analysis::flat::{Flat, Order};
use tallyprof_analysis::lookup::find_function;
use tallyprof_analysis::measure::Measure;
use tallyprof_analysis::select::Selection;
use tallyprof_analysis::timeline::{self, Axis};
use tallyprof_analysis::tree::{Tree, TreeOptions};
use tallyprof_analysis::{coverage, heap, locality};
use tallyprof_formats::{callgrind, cobertura, firefox, folded, lcov, perfetto, pprof, trace_log};
use tallyprof_profile::*;
use tallyprof_report::annotate::{Annotation, Focus, asm::Disassembly, sources::Sources};
use tallyprof_report::groups::{Grouping, Groups};
use tallyprof_report::html::{Html, Limits};
use tallyprof_report::locality::LocalityView;
use tallyprof_report::page::Rows;
use tallyprof_report::{self as report, tree::Pruning};
use tallyprof_testkit::{Rng, SmallRng, fuzz, fuzz_bytes, mutate};

/// Coverage, probes, locality, the heap and waits, as text, as JSON and on the HTML page.
fn section_pages(rng: &mut SmallRng, profile: &Profile, rows: &Rows, width: usize) -> Vec<String> {
    let (sources, root, probes) = (&Sources::default(), Path::new("/none"), &Probe::sum(&profile.probes));
    let mut html = rng.random_ratio(1, 4).then(|| Html::new(profile, None, Limits::DEFAULT, false));
    report::probes::json(profile, probes);
    serde_json::to_writer(sink(), &report::coverage::raw::Json::new(profile)).unwrap();
    let mut pages =
        vec![report::probes::page(profile, probes, rows.limit, width), report::coverage::raw::text(profile, width)];
    if let Some(summary) = &coverage::Summary::of(profile, |_| true) {
        pages.push(report::coverage::text(summary, root, true, width));
        serde_json::to_writer(sink(), &report::coverage::Json::new(summary, &[])).unwrap();
        lcov::write(summary, &mut sink()).unwrap();
        cobertura::write(summary, root, 0, &mut sink()).unwrap();
        html.iter_mut().for_each(|html| html.add_coverage(summary, &[]));
    }
    if let Ok(summary) = &locality::Summary::new(profile) {
        let advice = &locality::Advice::new(summary, pick(rng, &summary.caches()));
        report::locality::json(summary, advice);
        let view = LocalityView { summary, advice, sources, limit: rows.limit, references: true, other_caches: true };
        pages.push(view.text(width));
    }
    if let Ok(heaps) = &heap::Heaps::new(profile) {
        let grouping = pick(rng, &[heap::Grouping::Function, heap::Grouping::Line, heap::Grouping::Stack]);
        let order = pick(rng, &[heap::HeapMetric::Bytes, heap::HeapMetric::Peak, heap::HeapMetric::Leaked]);
        report::heap::json(profile, heaps, report::heap::Options { grouping, order, rows });
        pages.push(report::heap::text(profile, heaps, report::heap::Options { grouping, order, rows }, width));
    }
    if let Ok(summary) = &tallyprof_analysis::waits::Summary::new(profile) {
        report::waits::json(profile, summary, rows);
        pages.push(report::waits::text(profile, summary, rows, width));
    }
    if let Some(mut html) = html {
        html.add_sources(sources);
        html.add_tasks();
        html.write(&mut sink()).unwrap();
    }
    pages
}

/// Few random profiles have a time on every sample, so this gives them one.
fn show_times(rng: &mut SmallRng, profile: &Profile) {
    let mut profile = profile.clone();
    profile.runs.iter_mut().for_each(|run| _ = run.slice_nanoseconds.get_or_insert(1000));
    profile.metrics.iter_mut().flat_map(|metric| &mut metric.samples).for_each(|it| _ = it.slice.get_or_insert(9));
    let from = pick(rng, &[None, Some(1.5e-6)]);
    let Ok(span) = timeline::span(&profile, from, None) else { return };
    let selection = Selection { from, keep_times: true, hide_idle_threads: rng.random(), ..Selection::default() };
    let profile = &selection.view(&profile).unwrap();
    let (measure, width) = (&Measure::of_samples(profile).unwrap(), pick(rng, &[1, 30, 80, usize::MAX / 2]));
    let axis = Axis::round(span, report::timeline::slices_in(width), timeline::resolution(profile));
    let over_time = timeline::Timeline::new(profile, axis);
    let text = report::timeline::text(profile, measure, &over_time, &Rows::top(5), width);
    let plain = anstream::adapter::strip_str(&text).to_string();
    assert!(!plain.contains(|c: char| c.is_control() && c != '\n') && !plain.contains("NaN"), "{plain}");
    serde_json::to_writer(sink(), &report::timeline::json(profile, measure, &over_time, span.to)).unwrap();
    perfetto::write(profile, &mut sink()).unwrap();
    firefox::write(profile, measure, &mut sink()).unwrap();
}

fn show_everything(rng: &mut SmallRng, profile: Profile) {
    let [fold_inlined, hide_standard_library, sum_generics] = rng.random();
    show_times(rng, &profile);
    let selection = Selection { fold_inlined, hide_standard_library, sum_generics, ..Selection::default() };
    let profile = &selection.view(&profile).unwrap();
    let (flat, rows, width) = (&Flat::new(profile), &Rows::top(5), pick(rng, &[1, 30, 80, usize::MAX / 2]));
    let chosen = find_function(profile, pick(rng, &NAMES)).unwrap_or_default();
    let mut pages =
        vec![report::flat::report(profile, flat, rows, width), report::graph::graph(profile, flat, &[], rows, width)];
    serde_json::to_writer(sink(), &report::json::Report::new(profile, flat, rows)).unwrap();
    for grouping in [Grouping::Line, Grouping::File, Grouping::Module, Grouping::Thread, Grouping::Process] {
        let groups = Groups::new(profile, flat, grouping, Order::Name, rows);
        groups.json();
        pages.push(groups.text(width));
    }
    pages.extend(section_pages(rng, profile, rows, width));
    let sources = Sources::default();
    let focus = Focus { functions: chosen.clone(), only_their_code: rng.random(), ..Focus::default() };
    pages.push(Annotation::new(profile, flat, &focus, &sources).text(rows, width));
    pages.push(Disassembly::new(profile, flat, &chosen, |_, _| None).text(&sources, None, width));
    callgrind::write(profile, &mut sink()).unwrap();
    report::dot::write(profile, &mut sink()).unwrap();
    perfetto::write(profile, &mut sink()).unwrap();
    trace_log::write(profile, flat, &mut sink()).unwrap();
    tallyprof_gprof::list_profile(profile, None, &tallyprof_gprof::Options::parse(Vec::new()).unwrap(), &mut drop)
        .unwrap();
    let profile = &mut profile.clone();
    add_estimated_stacks(profile);
    if let Some(measure) = &Measure::of_samples(profile) {
        let options = TreeOptions { root: chosen, callers: rng.random(), ..TreeOptions::default() };
        let pruning = Pruning { min_share: 0.01, max_depth: 19, skip_start_up: rng.random() };
        pages.push(report::tree::text(
            profile,
            measure,
            &Tree::new(profile, &options),
            options.callers,
            pruning,
            width,
        ));
        folded::write(profile, measure, &mut sink()).unwrap();
        pprof::write(profile, measure, &[], &[], &mut sink()).unwrap();
        firefox::write(profile, measure, &mut sink()).unwrap();
        report::flame::write(profile, measure, &mut sink()).unwrap();
    }
    let [old, new] = [profile.clone(), arbitrary(rng)].map(|profile| Side::new(profile, Build::default()));
    pages.push(report::diff::text(
        &Diff::new([&old, &new]),
        [("old", &old.profile), ("new", &new.profile)],
        rows,
        width,
    ));
    for page in pages {
        let plain = anstream::adapter::strip_str(&page).to_string();
        assert!(!plain.contains(|c: char| c.is_control() && c != '\n') && !plain.contains("NaN%"), "{plain}");
    }
}

#[test]
fn fuzz_views() {
    fuzz(150, |rng| {
        let profile = arbitrary(rng);
        profile.validate().unwrap();
        let sum = Merger::sum([profile.clone(), arbitrary(rng)]);
        let shown = sum.ok().filter(|_| rng.random()).unwrap_or(profile);
        show_everything(rng, shown);
    });
}

#[test]
fn fuzz_profile_file() {
    let old_body = zstd::decode_all(&include_bytes!("../product/version-1.prof")[12..]).unwrap();
    fuzz(80, |rng| {
        let sum = Merger::sum([arbitrary(rng), arbitrary(rng)]).ok().filter(|_| rng.random());
        let file = sum.unwrap_or_else(|| arbitrary(rng)).to_bytes().unwrap();
        // Damage to the outside is mostly caught by the checksum, so damage the inside too.
        let mut frames = frames_in(&file);
        let chosen = rng.random_range(0..frames.len());
        let body = zstd::decode_all(frames[chosen].1.as_slice()).unwrap();
        frames[chosen].1 = zstd::encode_all(mutate(rng, &body).as_slice(), 1).unwrap();
        for bytes in [mutate(rng, &file), file_of(&frames), version_1_of(&mutate(rng, &old_body))] {
            if let Ok(profile) = Profile::from_bytes(&bytes) {
                show_everything(rng, profile);
            }
        }
    });
}

#[test]
fn fuzz_folded() {
    let clean = "main;parse;operator new 12\nmain;parse;parse 0.5\n# note\nmain 3\n";
    let wide: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let mut rng = tallyprof_testkit::SeedableRng::seed_from_u64(0);
    fuzz_bytes(400, &[clean.as_bytes(), &wide], |bytes| {
        if let Ok(profile) = folded::read(&decode_text(bytes)) {
            profile.validate().unwrap();
            show_everything(&mut rng, profile);
        }
    });
}
