//! Reads the rings that probes append to (see [`Stream`]), on a thread of its own.
//!
//! An extension owns a [`Drain`], and passes on `thread_started`, `thread_ended` and `serve`.

use crate::extension::Stopped;
pub use crate::memory::shared_word;
use memmap2::MmapRaw;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use tallyprof_rewrite::x86_64::{Request, RequestFrame, Stream};
use tallyprof_sample::ImageId;

const CHUNK: u64 = Stream::CHUNK as u64;
const SHORTEST_NAP: Duration = Duration::from_micros(500);
const LONGEST_NAP: Duration = Duration::from_millis(16);

/// The thread that wrote some records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Writer {
    pub image: ImageId,
    pub tid: i32,
}

pub trait Sink: Send + 'static {
    /// Whole records, in the order that this thread wrote them; threads are in no order among themselves. The program
    /// can overwrite its ring, so the words may be anything.
    fn records(&mut self, writer: Writer, words: &[u64]);

    /// The program damaged its ring, and some records are missing.
    fn lost(&mut self, writer: Writer);
}

/// The time-stamp counter, by which probes date their records.
pub fn ticks() -> u64 {
    // SAFETY: it reads a register that every x86-64 processor has.
    unsafe { std::arch::x86_64::_rdtsc() }
}

struct Ring {
    writer: Writer,
    stream: Stream,
    slab: Arc<MmapRaw>,
    /// Our own copy, which the program cannot change.
    tail: u64,
}

impl Ring {
    fn word(&self, offset: u32) -> &AtomicU64 {
        shared_word(&self.slab, offset)
    }

    fn head(&self) -> u64 {
        self.word(self.stream.head()).load(Ordering::Acquire)
    }

    fn set_tail(&mut self, tail: u64) {
        self.tail = tail;
        self.word(self.stream.tail()).store(tail, Ordering::Release);
    }

    /// Passes on what one chunk holds before `head`. Returns false if there was nothing.
    fn read(&mut self, head: u64, words: &mut Vec<u64>, sink: &mut impl Sink) -> bool {
        let waiting = head.wrapping_sub(self.tail);
        if waiting == 0 {
            return false;
        }
        let (from, next_chunk) = (self.tail % CHUNK, (self.tail | (CHUNK - 1)).wrapping_add(1));
        let (to, tail) = if waiting < CHUNK - from {
            (head % CHUNK, head)
        } else {
            let length = self.stream.length_of_chunk(self.tail);
            let pair = self.word(length & !7).load(Ordering::Relaxed);
            (u64::from((pair >> (8 * (length & 4))) as u32), next_chunk)
        };
        if waiting > self.stream.capacity().into() || !(from..=CHUNK).contains(&to) || (from | to) % 8 != 0 {
            sink.lost(self.writer);
            self.set_tail(head);
            return false;
        }
        let (start, count) = (self.stream.byte_at(self.tail) as usize, (to - from) as usize / 8);
        assert!(start + 8 * count <= self.slab.len());
        words.resize(count, 0);
        // SAFETY: both ranges were just checked, and are apart. Any bits are a valid word, so a program that writes
        // there meanwhile only makes the copy wrong, which no reader of it trusts.
        unsafe { std::ptr::copy_nonoverlapping(self.slab.as_ptr().add(start), words.as_mut_ptr().cast(), 8 * count) };
        self.set_tail(tail);
        sink.records(self.writer, words);
        true
    }

    /// Reads until at most `left` of the bytes that are there now remain.
    fn read_down_to(&mut self, left: u64, words: &mut Vec<u64>, sink: &mut impl Sink) {
        let head = self.head();
        while head.wrapping_sub(self.tail) > left && self.read(head, words, sink) {}
    }
}

struct State<S> {
    sink: S,
    rings: Vec<Ring>,
    words: Vec<u64>,
}

struct Shared<S> {
    state: Mutex<State<S>>,
    /// The tracer is waiting for the lock, which is not fair by itself.
    wanted: AtomicU32,
    closing: AtomicBool,
}

impl<S: Sink> Shared<S> {
    fn lock(&self) -> MutexGuard<'_, State<S>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn read_until_closed(&self) {
        let (mut nap, mut turn, mut quiet_rings, mut was_busy) = (SHORTEST_NAP, 0usize, 0, false);
        while !self.closing.load(Ordering::Relaxed) {
            if self.wanted.load(Ordering::Relaxed) > 0 {
                thread::park_timeout(LONGEST_NAP);
                continue;
            }
            let mut state = self.lock();
            let State { sink, rings, words } = &mut *state;
            let count = rings.len();
            turn = turn.wrapping_add(1);
            // Chasing a writer through its open chunk would only take its cache lines away.
            let filled_chunk = rings.get_mut(turn % count.max(1)).is_some_and(|ring| {
                let head = ring.head();
                let is_closed = head / CHUNK != ring.tail / CHUNK;
                ring.read(head, words, sink) && is_closed
            });
            drop(state);
            was_busy |= filled_chunk;
            quiet_rings = if filled_chunk { 0 } else { quiet_rings + 1 };
            if quiet_rings >= count.max(1) {
                nap = if std::mem::take(&mut was_busy) { SHORTEST_NAP } else { LONGEST_NAP.min(2 * nap) };
                quiet_rings = 0;
                thread::park_timeout(nap);
            }
        }
    }
}

pub struct Drain<S: Sink> {
    stream: Stream,
    shared: Arc<Shared<S>>,
    /// Without it, rings are still read whenever they are full.
    reader: Option<JoinHandle<()>>,
}

impl<S: Sink> Drain<S> {
    pub fn new(stream: Stream, sink: S) -> Self {
        let state = Mutex::new(State { sink, rings: Vec::new(), words: Vec::new() });
        Self { stream, shared: Arc::new(Shared { state, wanted: 0.into(), closing: false.into() }), reader: None }
    }

    fn with_state<T>(&self, work: impl FnOnce(&mut State<S>) -> T) -> T {
        self.shared.wanted.fetch_add(1, Ordering::Relaxed);
        let result = work(&mut self.shared.lock());
        self.shared.wanted.fetch_sub(1, Ordering::Relaxed);
        self.reader.iter().for_each(|reader| reader.thread().unpark());
        result
    }

    pub fn thread_started(&mut self, stopped: Stopped, slab: &Arc<MmapRaw>) {
        let writer = Writer { image: stopped.image, tid: stopped.tid };
        let mut ring = Ring { writer, stream: self.stream, slab: slab.clone(), tail: 0 };
        ring.word(self.stream.head()).store(0, Ordering::Relaxed);
        ring.set_tail(0);
        self.with_state(|state| state.rings.push(ring));
        if self.reader.is_none() {
            // Not earlier: it must inherit the recorder's signal mask.
            let shared = self.shared.clone();
            self.reader = thread::Builder::new().name("stream".into()).spawn(move || shared.read_until_closed()).ok();
        }
    }

    /// Reads the rest of the thread's records, and then calls `ended`.
    pub fn thread_ended(&mut self, stopped: Stopped, ended: impl FnOnce(&mut S, Writer)) {
        let writer = Writer { image: stopped.image, tid: stopped.tid };
        self.with_state(|State { sink, rings, words }| {
            for mut ring in rings.extract_if(.., |ring| ring.writer == writer) {
                ring.read_down_to(0, words, sink);
            }
            ended(sink, writer);
        });
    }

    /// Makes room if this is the stream's request, and says whether it was.
    pub fn serve(&mut self, stopped: Stopped, frame: &RequestFrame) -> bool {
        if (frame.request, frame.argument) != (Request::STREAM_FULL, self.stream.id()) {
            return false;
        }
        let writer = Writer { image: stopped.image, tid: stopped.tid };
        self.with_state(|State { sink, rings, words }| {
            for ring in rings.iter_mut().filter(|ring| ring.writer == writer) {
                ring.read_down_to(u64::from(ring.stream.capacity() / 2), words, sink);
                // The program may have overwritten it, and would then ask again and again.
                ring.set_tail(ring.tail);
            }
        });
        true
    }

    /// Reads all that any thread has written so far, and then lends the sink.
    pub fn flushed<T>(&mut self, work: impl FnOnce(&mut S) -> T) -> T {
        self.with_state(|State { sink, rings, words }| {
            rings.iter_mut().for_each(|ring| ring.read_down_to(0, words, sink));
            work(sink)
        })
    }

    /// Lends the sink as it stands.
    pub fn sink<T>(&mut self, work: impl FnOnce(&mut S) -> T) -> T {
        self.with_state(|state| work(&mut state.sink))
    }
}

impl<S: Sink> Drop for Drain<S> {
    fn drop(&mut self) {
        self.shared.closing.store(true, Ordering::Relaxed);
        if let Some(reader) = self.reader.take() {
            reader.thread().unpark();
            _ = reader.join();
        }
    }
}
