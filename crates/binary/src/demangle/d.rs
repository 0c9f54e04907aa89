//! D symbols, after the grammar in the language's ABI specification. Names are spelled as `c++filt -s dlang` spells them.

mod types;
mod values;

use super::LONGEST_NAME;

const DEEPEST_NESTING: u32 = 256;

/// Symbols of the compiler's own, with the words that go before the name of what they describe.
const DESCRIPTIONS: [(&str, &str); 5] = [
    ("__init", "initializer for "),
    ("__vtbl", "vtable for "),
    ("__Class", "ClassInfo for "),
    ("__Interface", "Interface for "),
    ("__ModuleInfo", "ModuleInfo for "),
];

pub(super) fn demangle(symbol: &str) -> Option<String> {
    if symbol == "_Dmain" {
        return Some("D main".into());
    }
    if let Some(thunk) = symbol.strip_prefix("_DThn") {
        let target = thunk.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix('_')?;
        return Some(format!("thunk to {}", whole_symbol(&format!("_D{target}"))?));
    }
    whole_symbol(symbol)
}

fn whole_symbol(symbol: &str) -> Option<String> {
    let mut parser = Parser { text: symbol.as_bytes(), at: 0, depth: 0, following: usize::MAX, fuel: 4 * LONGEST_NAME };
    let name = parser.mangled_name()?;
    (parser.at == symbol.len() && !name.is_empty()).then_some(name)
}

struct Parser<'a> {
    text: &'a [u8],
    at: usize,
    depth: u32,
    /// The back-reference being followed. One at or after it would lead round in a circle.
    following: usize,
    /// Bounds the work, which back-references and backtracking could make exponential.
    fuel: usize,
}

impl<'a> Parser<'a> {
    fn rest(&self) -> &'a [u8] {
        &self.text[self.at..]
    }

    fn peek(&self) -> Option<u8> {
        self.rest().first().copied()
    }

    fn next(&mut self) -> Option<u8> {
        self.take(1).map(|bytes| bytes[0])
    }

    fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        let bytes = self.rest().get(..len)?;
        self.fuel = self.fuel.checked_sub(len)?;
        self.at += len;
        Some(bytes)
    }

    fn take_while(&mut self, accept: fn(&u8) -> bool) -> Option<&'a str> {
        std::str::from_utf8(self.take(self.rest().iter().take_while(|byte| accept(byte)).count())?).ok()
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest().starts_with(prefix.as_bytes()) && self.take(prefix.len()).is_some()
    }

    fn expect(&mut self, prefix: &str) -> Option<()> {
        self.eat(prefix).then_some(())
    }

    fn number(&mut self) -> Option<usize> {
        self.take_while(u8::is_ascii_digit)?.parse().ok()
    }

    fn nested(&mut self, parse: impl FnOnce(&mut Self) -> Option<String>) -> Option<String> {
        if self.depth >= DEEPEST_NESTING {
            // Backtracking would only come here again.
            self.fuel = 0;
            return None;
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed.filter(|text| text.len() <= LONGEST_NAME)
    }

    /// Consumes nothing if `parse` fails.
    fn attempt<T>(&mut self, parse: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let start = self.at;
        let parsed = parse(self);
        if parsed.is_none() {
            self.at = start;
        }
        parsed
    }

    /// Where the back-reference here leads, and its length. The distance is in base 26, and a small letter ends it.
    fn back_reference(&self) -> Option<(usize, usize)> {
        let digits = self.rest().strip_prefix(b"Q")?;
        let len = digits.iter().take(8).position(u8::is_ascii_lowercase)? + 1;
        let add = |sum: usize, digit: &u8| {
            sum.checked_mul(26)?.checked_add(char::from(*digit).to_digit(36)?.checked_sub(10)? as usize)
        };
        let distance = digits[..len].iter().try_fold(0, add).filter(|&distance| distance > 0)?;
        Some((self.at.checked_sub(distance)?, len + 1))
    }

    fn follow(&mut self, parse: impl FnOnce(&mut Self) -> Option<String>) -> Option<String> {
        let (target, len) = self.back_reference()?;
        if self.at >= self.following {
            return None;
        }
        let outer = std::mem::replace(&mut self.following, self.at);
        let resume = self.at + len;
        self.at = target;
        let parsed = self.nested(parse);
        (self.at, self.following) = (resume, outer);
        parsed
    }

    /// The first byte of what stands here, or of what it refers back to.
    fn peek_through(&self) -> Option<u8> {
        self.back_reference().map_or(self.peek(), |(target, _)| Some(self.text[target]))
    }

    fn at_template(&self) -> bool {
        matches!(self.rest(), [b'_', b'_', b'T' | b'U', ..])
    }

    fn at_name(&self) -> bool {
        self.at_template() || self.peek_through().is_some_and(|byte| byte.is_ascii_digit())
    }

    fn mangled_name(&mut self) -> Option<String> {
        self.expect("_D")?;
        let name = self.qualified_name(true)?;
        // The type of a variable, or what a function returns.
        if !self.eat("Z") {
            self.type_name()?;
        }
        Some(name)
    }

    fn qualified_name(&mut self, show_qualifiers: bool) -> Option<String> {
        let mut name = String::new();
        loop {
            // A zero is an anonymous scope.
            if !self.eat("0") {
                let part = self.nested(Self::name_part)?;
                let described = DESCRIPTIONS.iter().find(|(symbol, _)| *symbol == part && self.peek() == Some(b'Z'));
                if let Some((_, words)) = described {
                    return Some(format!("{words}{name}"));
                }
                if !name.is_empty() {
                    name.push('.');
                }
                if part == "__postblit" && self.eat("MFZ") {
                    name += "this(this)";
                } else {
                    name += &part;
                    name.extend(self.attempt(|parser| parser.signature_in_name(show_qualifiers)));
                }
            }
            if !self.at_name() {
                return Some(name);
            }
        }
    }

    /// The parameters of a function in a qualified name. More must follow, or else this is the symbol's type.
    fn signature_in_name(&mut self, show_qualifiers: bool) -> Option<String> {
        let is_method = self.eat("M");
        let qualifiers = if is_method { self.qualifiers() } else { String::new() };
        let parameters = if is_method && self.peek() == Some(b'Q') {
            // It refers to the return type too, so it is read once more, as the symbol's type.
            let reference = self.at;
            self.follow(|parser| Some(parser.signature()?.parameters)).inspect(|_| self.at = reference)?
        } else {
            self.signature()?.parameters
        };
        self.peek()?;
        Some(if show_qualifiers { parameters + &qualifiers } else { parameters })
    }

    fn name_part(&mut self) -> Option<String> {
        if self.peek() == Some(b'Q') {
            return self.follow(Self::name_part);
        }
        if self.at_template() {
            return self.template_instance();
        }
        let len = self.number().filter(|&len| len > 0)?;
        let end = self.at.checked_add(len)?;
        if len >= 5 && self.at_template() {
            return self.template_instance().filter(|_| self.at == end);
        }
        match std::str::from_utf8(self.take(len)?).ok()? {
            "__ctor" => Some("this".into()),
            "__dtor" => Some("~this".into()),
            // A made-up scope that keeps locals of one name apart.
            scope if scope.strip_prefix("__S").is_some_and(|number| number.parse::<u64>().is_ok()) => {
                self.nested(Self::name_part)
            }
            identifier => Some(identifier.into()),
        }
    }

    fn template_instance(&mut self) -> Option<String> {
        self.take(3)?;
        let name = self.nested(Self::name_part)?;
        let mut arguments = Vec::new();
        while !self.eat("Z") {
            // Marks an argument that matched a specialisation.
            self.eat("H");
            arguments.push(match self.next()? {
                b'T' => self.type_name()?,
                b'V' => self.typed_value()?,
                b'S' => self.symbol_argument()?,
                b'X' => self.number().and_then(|len| self.take(len)).map(String::from_utf8_lossy)?.into(),
                _ => return None,
            });
        }
        Some(format!("{name}!({})", arguments.join(", ")))
    }

    fn symbol_argument(&mut self) -> Option<String> {
        if self.rest().starts_with(b"_D") {
            return self.mangled_name();
        }
        // Compilers before 2.077 put its length first.
        let sized = self.attempt(|parser| {
            let end = parser.number()?.checked_add(parser.at)?;
            parser.mangled_name().filter(|_| parser.at == end)
        });
        sized.or_else(|| self.qualified_name(false))
    }
}
