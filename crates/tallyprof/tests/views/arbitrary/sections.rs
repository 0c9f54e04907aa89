//! What only some profiles hold: coverage, named counters, probes, locality, the heap and waits.

use super::*;

const INTEGERS: [i128; 6] = [i128::MIN, -1, 0, 65, u64::MAX as i128, i128::MAX];
const FLOATS: [f64; 5] = [f64::NEG_INFINITY, -0.0, 5e-324, 2.5, f64::MAX];

pub fn add(rng: &mut SmallRng, profile: &mut Profile) {
    profile.coverage = maybe(rng, coverage).unwrap_or_default();
    profile.named_counters = few(rng, named_counter);
    NamedCounter::combine(&mut profile.named_counters);
    profile.probes = few(rng, probe);
    profile.locality.extend(maybe(rng, locality));
    profile.heaps.extend(maybe(rng, heap));
    profile.waits.extend(maybe(rng, waits));
}

fn few<T>(rng: &mut SmallRng, mut make: impl FnMut(&mut SmallRng) -> T) -> Vec<T> {
    (0..rng.random_range(0..3)).map(|_| make(rng)).collect()
}

/// Splits up to `whole` among some keys.
fn shares<T>(rng: &mut SmallRng, mut whole: u64, mut key: impl FnMut(&mut SmallRng) -> T) -> Vec<(T, u64)> {
    few(rng, |rng| {
        let part = part_of(rng, whole);
        whole -= part;
        (key(rng), part)
    })
}

fn part_of(rng: &mut SmallRng, whole: u64) -> u64 {
    pick(rng, &[0, whole.min(1), whole / 2, whole])
}

fn coverage(rng: &mut SmallRng) -> Coverage {
    let span = |rng: &mut SmallRng| {
        let mut ends =
            [(); 2].map(|()| Position { line: pick(rng, &[0, 1, 2, 9, 300]), column: pick(rng, &[0, 1, 5, u32::MAX]) });
        ends.sort();
        Span { part: rng.random_range(0..3), start: ends[0], end: ends[1] }
    };
    // Unlike other counts, these need not be small enough to sum.
    let any_count = |rng: &mut SmallRng| pick(rng, &[0, 1, 1000, u64::MAX]);
    let region = |rng: &mut SmallRng| {
        let expansion = RegionKind::Expansion(rng.random_range(0..3));
        let kind = pick(rng, &[RegionKind::Code, RegionKind::Code, expansion, RegionKind::Skipped, RegionKind::Gap]);
        Region { span: span(rng), kind, count: any_count(rng) }
    };
    let unreached = |rng: &mut SmallRng| UnreachedFunction {
        name: name(rng),
        symbol: maybe(rng, name),
        address: address(rng),
        source: maybe(rng, line),
        lines: several(rng, line),
        branches: several(rng, line),
    };
    Coverage {
        functions: few(rng, |rng| MappedFunction {
            function: id(rng),
            unused: rng.random(),
            parts: (0..3).map(|_| file(rng)).collect(),
            regions: several(rng, region),
            conditions: few(rng, |rng| Condition {
                span: span(rng),
                outcomes: [(); 2].map(|()| maybe(rng, any_count)),
            }),
        }),
        raw: few(rng, |rng| RawCounters { function: id(rng), hash: count(rng), values: several(rng, any_count) }),
        unreached: vec![UnreachedCode { module: ModuleId(0), functions: few(rng, unreached) }],
    }
}

fn named_counter(rng: &mut SmallRng) -> NamedCounter {
    let integer = |rng: &mut SmallRng| pick(rng, &INTEGERS);
    let kind = pick(rng, &[CounterKind::Count, CounterKind::Sum, CounterKind::Histogram, CounterKind::Time]);
    let (one, other) = (integer(rng), integer(rng));
    let values = CounterValues { total: integer(rng), min: one.min(other), max: one.max(other) };
    NamedCounter {
        name: name(rng),
        kind,
        count: count(rng).max(1),
        values: (kind != CounterKind::Count).then_some(values),
        buckets: few(rng, |rng| CounterBucket { low: integer(rng), high: integer(rng), count: count(rng) }),
        places: few(rng, |rng| (name(rng), line(rng).line)),
    }
}

fn number(rng: &mut SmallRng) -> Number {
    if rng.random() { Number::Integer(pick(rng, &INTEGERS)) } else { Number::Float(pick(rng, &FLOATS)) }
}

fn value(rng: &mut SmallRng, levels: u32) -> ProbeValue {
    let inner = |rng: &mut SmallRng| value(rng, levels - 1);
    match rng.random_range(0..if levels == 0 { 7 } else { 9 }) {
        0 => maybe(rng, number).unwrap_or(Number::Float(f64::NAN)).into(),
        1 => ProbeValue::Boolean(rng.random()),
        2 => ProbeValue::Character(pick(rng, &[-1, 0x1b, 65, 0xd800, i64::MAX])),
        3 => ProbeValue::Address(address(rng)),
        4 => ProbeValue::Name(name(rng)),
        5 => ProbeValue::Text { text: name(rng), cut: rng.random(), length: maybe(rng, count) },
        6 => ProbeValue::Missing(pick(rng, &Missing::ALL)),
        7 => ProbeValue::List { items: few(rng, inner), length: count(rng) },
        _ => ProbeValue::Record { name: name(rng), fields: few(rng, |rng| (name(rng), inner(rng))), cut: rng.random() },
    }
}

fn value_summary(rng: &mut SmallRng, expression: &str, matches: u64) -> ValueSummary {
    let histogram = shares(rng, matches, |rng| Magnitude(pick(rng, &[i16::MIN, -1030, 0, 1024, 1151, i16::MAX])));
    let count = histogram.iter().map(|(_, count)| count).sum();
    let [min, max, total] = [(); 3].map(|()| number(rng));
    let present = part_of(rng, matches);
    ValueSummary {
        expression: expression.into(),
        statistics: (count > 0).then(|| Statistics { of_lengths: rng.random(), count, min, max, total, histogram }),
        common: shares(rng, present, |rng| value(rng, 2)),
        common_error: part_of(rng, matches),
        others_at_most: part_of(rng, matches),
        missing: shares(rng, matches - present, |rng| pick(rng, &Missing::ALL)),
    }
}

fn probe(rng: &mut SmallRng) -> Probe {
    let hits = count(rng);
    let matches = part_of(rng, hits);
    let expressions = pick(rng, &[&[][..], &["n"], &["n", NAMES[4]]]);
    let kept = |rng: &mut SmallRng| ProbeMatch {
        tid: rng.random_range(0..2),
        values: expressions.iter().map(|_| value(rng, 2)).collect(),
        stack: few(rng, frame),
    };
    let mut first = several(rng, kept);
    first.truncate(matches as usize);
    let stacks = shares(rng, matches, |rng| few(rng, frame));
    Probe {
        process: ProcessId(0),
        spec: pick(rng, &NAMES[3..5]).into(),
        places: several(rng, |rng| ProbePlace { function: id(rng), source: maybe(rng, line) }),
        hits,
        matches,
        undecided: part_of(rng, hits - matches),
        expressions: expressions.iter().map(|expression| value_summary(rng, expression, matches)).collect(),
        last: first.split_off(rng.random_range(0..=first.len())),
        first,
        stacks: stacks.into_iter().map(|(frames, matches)| ProbeStack { frames, matches }).collect(),
        notes: few(rng, name),
    }
}

fn locality(rng: &mut SmallRng) -> Locality {
    // Few places, so that reuses and walks meet in the same loops.
    let places = [(); 3].map(|()| stack(rng));
    let place = |rng: &mut SmallRng| pick(rng, &places);
    let code_loop = |rng: &mut SmallRng| CodeLoop { place: place(rng), address: 0x1000 };
    let step = |rng: &mut SmallRng| match rng.random_range(0..3) {
        0 => Step::Access(place(rng)),
        1 => Step::Loop(code_loop(rng)),
        _ => Step::Call { place: place(rng), callee: maybe(rng, stack), through_pointer: rng.random() },
    };
    let carrier = |rng: &mut SmallRng| match rng.random() {
        true => Carrier::Iterations { outer: code_loop(rng), step: step(rng), inner: maybe(rng, code_loop) },
        false => Carrier::Sequence { first: step(rng), second: step(rng) },
    };
    let distances = |rng: &mut SmallRng| {
        several(rng, |rng| (DistanceBucket::of(pick(rng, &[0, 1, 600, 1 << 20, u64::MAX])), weight(rng)))
    };
    let bytes = |rng: &mut SmallRng| pick(rng, &[i64::MIN, -8, 0, 8, 4096]);
    Locality {
        process: ProcessId(0),
        line_size: pick(rng, &[1, 64, 64, Locality::LARGEST_LINE]),
        accesses: count(rng),
        reuse_distances: distances(rng),
        reference_distances: distances(rng),
        first_touches: few(rng, |rng| FirstTouches { place: stack(rng), count: weight(rng) }),
        reuses: several(rng, |rng| Reuses {
            reuse: place(rng),
            origin: maybe(rng, |rng| ReuseOrigin { used: place(rng), carrier: carrier(rng) }),
            distances: distances(rng),
            references: weight(rng),
        }),
        walks: several(rng, |rng| Walk {
            place: place(rng),
            weight: weight(rng),
            strides: few(rng, |rng| Stride { of: code_loop(rng), bytes: maybe(rng, bytes) }),
        }),
        variances: maybe(rng, |rng| vec![weight(rng); rng.random_range(0..40)]),
        caches: few(rng, |rng| pick(rng, &[0, 4096, 48 << 10, 1 << 50, u64::MAX])),
    }
}

fn heap(rng: &mut SmallRng) -> Heap {
    let some_of =
        |rng: &mut SmallRng, all: Blocks| Blocks { count: part_of(rng, all.count), bytes: part_of(rng, all.bytes) };
    let row = |rng: &mut SmallRng| {
        let allocated = Blocks { count: count(rng), bytes: count(rng) };
        let at_exit = some_of(rng, allocated);
        HeapStack {
            stack: stack(rng),
            cut: rng.random(),
            allocated,
            at_peak: some_of(rng, allocated),
            at_exit,
            leaked: some_of(rng, at_exit),
            short_lived: part_of(rng, allocated.count),
            smallest: address(rng),
            largest: address(rng),
            sizes: shares(rng, allocated.count, |rng| pick(rng, &[0, 5, 64])),
            allocator: maybe(rng, id),
        }
    };
    let mut timeline = several(rng, |rng| HeapMoment { seconds: weight(rng), bytes: address(rng) });
    timeline.sort_by(|earlier, later| earlier.seconds.total_cmp(&later.seconds));
    Heap {
        process: ProcessId(0),
        allocators: several(rng, name),
        stacks: several(rng, row),
        peak_seconds: weight(rng),
        timeline,
        is_partial: rng.random_ratio(1, 8),
        unscanned: rng.random_ratio(1, 4).then(|| name(rng)),
        bad_frees: few(rng, |rng| BadFree {
            stack: stack(rng),
            count: count(rng),
            allocated_at: maybe(rng, stack),
            freed_at: maybe(rng, stack),
        }),
    }
}

fn waits(rng: &mut SmallRng) -> Waits {
    let waiter = |rng: &mut SmallRng| {
        let (waits, seconds, longest_seconds) = (count(rng), weight(rng), weight(rng));
        Waiter { stack: stack(rng), waits, unfinished: part_of(rng, waits), seconds, longest_seconds }
    };
    let awaited = |rng: &mut SmallRng| Awaited {
        kind: pick(rng, &WaitKind::ALL),
        variable: maybe(rng, |rng| LockVariable { name: name(rng), module: ModuleId(0), address: address(rng) }),
        first_wait: stack(rng),
        addresses: address(rng),
        waiters: few(rng, waiter),
        holders: few(rng, |rng| Holder { stack: stack(rng), seconds: weight(rng) }),
    };
    Waits { process: ProcessId(0), awaited: several(rng, awaited), is_partial: rng.random() }
}
