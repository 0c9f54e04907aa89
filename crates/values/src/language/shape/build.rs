//! Chooses how much of a value a match copies.

use super::{Shape, TextEnd};
use crate::language::bind::{Context, Sequence, Value};
use crate::x86_64::Capture;
use tallyprof_binary::variables::{Record, Type};
use tallyprof_binary::{Operator, Place, Term};
use tallyprof_profile::{Missing, ProbeValue};

/// At the top, and within something else.
const LONGEST_TEXT: [u64; 2] = [256, 64];
const MOST_ITEMS: [u64; 2] = [16, 8];
const LARGEST_COPY: u64 = 512;
const DEEPEST: usize = 6;
const DEEPEST_REFERENCE: usize = 3;
const MOST_PARTS: usize = 300;

pub struct Builder<'a> {
    context: &'a Context<'a>,
    captures: &'a mut Vec<Capture>,
    words_left: u32,
    parts_left: usize,
}

impl<'a> Builder<'a> {
    pub fn new(context: &'a Context<'a>, captures: &'a mut Vec<Capture>, words: u32) -> Self {
        Self { context, captures, words_left: words, parts_left: MOST_PARTS }
    }

    pub fn build(mut self, value: Value) -> Shape {
        self.shape(value, 0).unwrap_or_else(left_out)
    }

    fn capture(&mut self, capture: Capture) -> Option<usize> {
        self.words_left = self.words_left.checked_sub(capture.words())?;
        self.captures.push(capture);
        Some(self.captures.len() - 1)
    }

    /// The same term, in a form that needs no running program.
    fn kept(&mut self, term: Term) -> Option<Term> {
        use Term::{Binary, Captured, Constant, Missing, Select, Unary};
        let is_live = |term: &Term| {
            !matches!(term, Constant(_) | Missing(_) | Captured { .. } | Unary(..) | Binary(..) | Select(_))
        };
        if term.count(is_live) == 0 {
            return Some(term);
        }
        Some(Captured { capture: self.capture(Capture::Word(term))?, offset: 0, size: 8 })
    }

    /// Copies memory in one go. Also gives how many bytes there is room for.
    fn copied(&mut self, place: Place, length: Term, most: u64) -> Option<(Place, u64)> {
        match place {
            Place::Memory { address: Term::Missing(why), .. } => Some((Place::Missing(why), most)),
            Place::Memory { address, .. } => {
                let most = most.min(8 * u64::from(self.words_left.checked_sub(2)?));
                let capture = self.capture(Capture::Bytes { address, length, most: most as u32 })?;
                Some((Place::Captured { capture, offset: 0 }, most))
            }
            place => Some((place, most)),
        }
    }

    /// `None` where there is no more room.
    fn shape(&mut self, value: Value, depth: usize) -> Option<Shape> {
        self.parts_left = self.parts_left.checked_sub(1).filter(|_| depth <= DEEPEST)?;
        let (context, level) = (self.context, depth.min(1));
        if let Place::Missing(why) = value.place {
            return Some(Shape::missing(why));
        }
        if let Some(sequence) = context.sequence(&value) {
            return self.sequence(sequence, depth);
        }
        match (&value.of_type, context.pointee(&value)) {
            (Type::Void, _) => Some(Shape::Fixed(ProbeValue::Name("()".into()))),
            (Type::Other, _) => Some(Shape::missing(Missing::Unsupported)),
            (Type::Pointer { is_reference: true, .. }, Some(pointee))
                if depth <= DEEPEST_REFERENCE && pointee.of_type.size().is_some() =>
            {
                self.shape(pointee, depth)
            }
            (_, Some(Value { of_type: Type::Character { size: 1, .. }, place })) => {
                self.text(place, Term::Constant(u64::MAX), TextEnd::Zero(u64::MAX), level)
            }
            (Type::Array { element, .. }, _) => match (&**element, &value.place) {
                (Type::Character { size: 1, .. }, _) => {
                    self.text(value.place, Term::Constant(u64::MAX), TextEnd::Zero(u64::MAX), level)
                }
                (element, Place::Memory { address, .. }) => {
                    self.shape(Value::computed(element.clone().pointer(), address.clone()), depth)
                }
                _ => Some(Shape::missing(Missing::Unsupported)),
            },
            (Type::Record(record), _) => self.record(record, value.place, depth),
            (scalar, _) => {
                let size = scalar.size()?;
                let high = if size > 8 { value.place.offset(8).read(size - 8) } else { Term::Constant(0) };
                Some(Shape::Scalar(scalar.clone(), [self.kept(value.place.read(size.min(8)))?, self.kept(high)?]))
            }
        }
    }

    fn text(&mut self, place: Place, length: Term, end: TextEnd, level: usize) -> Option<Shape> {
        Some(match self.copied(place, length, LONGEST_TEXT[level])?.0 {
            Place::Captured { capture, offset } => Shape::Text { capture, offset, end },
            Place::Missing(why) => Shape::missing(why),
            _ => Shape::missing(Missing::OptimisedAway),
        })
    }

    fn sequence(&mut self, Sequence { first, length, is_text }: Sequence, depth: usize) -> Option<Shape> {
        let level = depth.min(1);
        let is_in_memory = matches!(first.place, Place::Memory { .. } | Place::Captured { .. });
        if let (&Term::Constant(size), Type::Character { size: 1, .. }, true) = (&length, &first.of_type, is_in_memory)
        {
            return self.text(first.place, length, TextEnd::Zero(size), level);
        }
        let length = self.kept(length)?;
        if is_text {
            return self.text(first.place, length.clone(), TextEnd::Length(length), level);
        }
        let size = first.of_type.size().unwrap_or(0);
        let most = if let Term::Constant(length) = length { length.min(MOST_ITEMS[level]) } else { MOST_ITEMS[level] };
        let bytes = length.clone().with(Operator::Multiply, size);
        let (place, room) = self.copied(first.place, bytes, most.saturating_mul(size).min(LARGEST_COPY))?;
        let context = self.context;
        let item =
            |index| context.unwrapped(Value { of_type: first.of_type.clone(), place: place.offset(index * size) });
        let items =
            (0..most.min(room.checked_div(size).unwrap_or(most))).map_while(|index| self.shape(item(index), depth + 1));
        Some(Shape::List { items: items.collect(), length })
    }

    fn record(&mut self, record: &std::sync::Arc<Record>, mut place: Place, depth: usize) -> Option<Shape> {
        /// Reading so few words one by one is quicker than a system call.
        const SMALL: u64 = 64;
        let is_quick = matches!(place, Place::Memory { safe, .. } if safe >= record.size && record.size <= SMALL);
        if !is_quick && (1..=LARGEST_COPY.min(4 * u64::from(self.words_left))).contains(&record.size) {
            place = self.copied(place, Term::Constant(record.size), record.size)?.0;
        }
        let (context, value) = (self.context, Value { of_type: Type::Record(record.clone()), place });
        if let Some(variants) = &record.variants {
            let (tag, mask) = context.tag(&value, variants);
            let tag = self.kept(tag)?;
            let cases = variants.cases.iter().map(|case| {
                let shape = self.shape(context.member(&value, &case.member), depth);
                (
                    case.tag.map(|tag| tag & mask),
                    shape.unwrap_or_else(|| Shape::Fixed(ProbeValue::Name(format!("{}(…)", case.member.name)))),
                )
            });
            return Some(Shape::Variants { tag, cases: cases.collect() });
        }
        let name = if record.name.starts_with('(') { "" } else { record.name.split('<').next().unwrap_or_default() };
        let mut all = context.fields(&value);
        all.retain(|(_, field)| !matches!(&field.of_type, Type::Record(it) if it.name.starts_with("PhantomData<")));
        if all.is_empty() {
            return Some(Shape::Fixed(ProbeValue::Name(if name.is_empty() { "{}" } else { name }.into())));
        }
        let count = all.len();
        let fields: Vec<_> =
            all.into_iter().map_while(|(name, field)| Some((name, self.shape(field, depth + 1)?))).collect();
        Some(Shape::Record { name: name.into(), cut: fields.len() < count, fields })
    }
}

fn left_out() -> Shape {
    Shape::Fixed(ProbeValue::Name("…".into()))
}
