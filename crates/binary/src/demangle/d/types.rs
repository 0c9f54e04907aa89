//! D types.

use super::Parser;

/// By letter, from `a` to `w`.
const BASIC_TYPES: [&str; 23] = [
    "char",
    "bool",
    "creal",
    "double",
    "real",
    "float",
    "byte",
    "ubyte",
    "int",
    "ireal",
    "uint",
    "long",
    "ulong",
    "typeof(null)",
    "ifloat",
    "idouble",
    "cfloat",
    "cdouble",
    "short",
    "ushort",
    "wchar",
    "void",
    "dchar",
];
const QUALIFIERS: [(&str, &str); 4] = [("O", "shared"), ("Ng", "inout"), ("x", "const"), ("y", "immutable")];
const CONVENTIONS: [(&str, &str); 6] = [
    ("F", ""),
    ("U", "extern(C) "),
    ("W", "extern(Windows) "),
    ("V", "extern(Pascal) "),
    ("R", "extern(C++) "),
    ("Y", "extern(Objective-C) "),
];
const ATTRIBUTES: [(&str, &str); 10] = [
    ("Na", "pure "),
    ("Nb", "nothrow "),
    ("Nc", "ref "),
    ("Nd", "@property "),
    ("Ne", "@trusted "),
    ("Nf", "@safe "),
    ("Ni", "@nogc "),
    ("Nj", "return "),
    ("Nl", "scope "),
    ("Nm", "@live "),
];
const STORAGE_CLASSES: [(&str, &str); 6] =
    [("M", "scope "), ("Nk", "return "), ("I", "in "), ("J", "out "), ("K", "ref "), ("L", "lazy ")];

/// A function's type without what it returns.
pub(super) struct Signature {
    convention: &'static str,
    attributes: String,
    pub parameters: String,
}

impl Parser<'_> {
    fn one_of(&mut self, table: &[(&str, &'static str)]) -> Option<&'static str> {
        table.iter().find(|(code, _)| self.eat(code)).map(|&(_, text)| text)
    }

    fn all_of(&mut self, table: &[(&str, &'static str)]) -> String {
        std::iter::from_fn(|| self.one_of(table)).collect()
    }

    /// Those of a method or delegate, each after a space.
    pub(super) fn qualifiers(&mut self) -> String {
        std::iter::from_fn(|| self.one_of(&QUALIFIERS)).flat_map(|word| [" ", word]).collect()
    }

    pub(super) fn signature(&mut self) -> Option<Signature> {
        let convention = self.one_of(&CONVENTIONS)?;
        let attributes = self.all_of(&ATTRIBUTES);
        let mut parameters = Vec::new();
        let variadic = loop {
            match self.one_of(&[("Z", ""), ("X", "..."), ("Y", ", ...")]) {
                Some(end) if parameters.is_empty() => break end.trim_start_matches(", "),
                Some(end) => break end,
                None => parameters.push(self.all_of(&STORAGE_CLASSES) + &self.type_name()?),
            }
        };
        Some(Signature { convention, attributes, parameters: format!("({}{variadic})", parameters.join(", ")) })
    }

    fn at_function_type(&self) -> bool {
        CONVENTIONS.iter().any(|(code, _)| self.rest().starts_with(code.as_bytes()))
    }

    /// Ends in a space, before `function` or `delegate`.
    fn function_type(&mut self) -> Option<String> {
        if self.peek() == Some(b'Q') {
            return self.follow(Self::function_type);
        }
        let Signature { convention, attributes, parameters } = self.signature()?;
        Some(format!("{convention}{}{parameters} {attributes}", self.type_name()?))
    }

    pub(super) fn type_name(&mut self) -> Option<String> {
        self.nested(Self::unnested_type_name)
    }

    fn unnested_type_name(&mut self) -> Option<String> {
        if self.peek() == Some(b'Q') {
            return self.follow(Self::unnested_type_name);
        }
        if self.at_function_type() {
            return Some(self.function_type()? + "function");
        }
        if let Some(wrapper) = self.one_of(&QUALIFIERS).or_else(|| self.one_of(&[("Nh", "__vector")])) {
            return Some(format!("{wrapper}({})", self.type_name()?));
        }
        if let Some(name) = self.one_of(&[("Nn", "typeof(*null)"), ("zi", "cent"), ("zk", "ucent")]) {
            return Some(name.into());
        }
        Some(match self.next()? {
            b'A' => self.type_name()? + "[]",
            b'G' => {
                let length = self.take_while(u8::is_ascii_digit)?;
                format!("{}[{length}]", self.type_name()?)
            }
            b'H' => {
                let key = self.type_name()?;
                format!("{}[{key}]", self.type_name()?)
            }
            b'P' if self.at_function_type() => self.type_name()?,
            b'P' => self.type_name()? + "*",
            b'C' | b'S' | b'E' | b'T' => self.qualified_name(false)?,
            b'D' => {
                let qualifiers = self.qualifiers();
                format!("{}delegate{qualifiers}", self.function_type()?)
            }
            b'B' => format!("Tuple!({})", self.counted_list(Self::type_name)?),
            letter => (*BASIC_TYPES.get(usize::from(letter.checked_sub(b'a')?))?).into(),
        })
    }

    /// A number, and that many items.
    pub(super) fn counted_list(&mut self, item: impl Fn(&mut Self) -> Option<String>) -> Option<String> {
        let items: Option<Vec<String>> = (0..self.number()?).map(|_| item(self)).collect();
        Some(items?.join(", "))
    }
}
