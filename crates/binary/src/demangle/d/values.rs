//! The values that D templates take as arguments.

use super::Parser;

impl Parser<'_> {
    pub(super) fn typed_value(&mut self) -> Option<String> {
        let type_code = self.peek_through()?;
        let type_name = self.type_name()?;
        self.value(type_code, &type_name)
    }

    /// The items of an array or struct do not state their type.
    fn item(&mut self) -> Option<String> {
        self.nested(|parser| parser.value(0, ""))
    }

    fn value(&mut self, type_code: u8, type_name: &str) -> Option<String> {
        if self.peek()?.is_ascii_digit() {
            return self.integer(type_code);
        }
        Some(match self.next()? {
            b'n' => "null".into(),
            b'i' => self.integer(type_code)?,
            b'N' => format!("-{}", self.integer(type_code)?),
            b'e' => self.real()?,
            b'c' => {
                let real = self.real()?;
                self.expect("c")?;
                format!("{real}+{}i", self.real()?)
            }
            b'a' => self.string()?,
            width @ (b'w' | b'd') => format!("{}{}", self.string()?, char::from(width)),
            b'A' if type_code == b'H' => {
                format!("[{}]", self.counted_list(|parser| Some(format!("{}:{}", parser.item()?, parser.item()?)))?)
            }
            b'A' => format!("[{}]", self.counted_list(Self::item)?),
            b'S' => format!("{type_name}({})", self.counted_list(Self::item)?),
            b'f' => self.mangled_name()?,
            _ => return None,
        })
    }

    fn integer(&mut self, type_code: u8) -> Option<String> {
        let digits = self.take_while(u8::is_ascii_digit).filter(|digits| !digits.is_empty())?;
        Some(match (type_code, digits.parse::<u32>()) {
            (b'a', Ok(code @ 0x20..0x7f)) => format!("'{}'", char::from_u32(code)?),
            (b'a', Ok(code)) => format!("'\\x{code:02x}'"),
            (b'u', Ok(code)) => format!("'\\u{code:04x}'"),
            (b'w', Ok(code)) => format!("'\\U{code:08x}'"),
            (b'b', Ok(truth)) => (truth != 0).to_string(),
            (b'h' | b't' | b'k', _) => format!("{digits}u"),
            (b'l', _) => format!("{digits}L"),
            (b'm', _) => format!("{digits}uL"),
            _ => digits.into(),
        })
    }

    fn real(&mut self) -> Option<String> {
        let special = [("NAN", "NaN"), ("INF", "Inf"), ("NINF", "-Inf")];
        if let Some((_, name)) = special.into_iter().find(|(code, _)| self.eat(code)) {
            return Some(name.into());
        }
        let sign = self.sign();
        let (first, fraction) = self.take_while(u8::is_ascii_hexdigit)?.split_at_checked(1)?;
        self.expect("P")?;
        Some(format!("{sign}0x{first}.{fraction}p{}{}", self.sign(), self.take_while(u8::is_ascii_digit)?))
    }

    fn sign(&mut self) -> &'static str {
        if self.eat("N") { "-" } else { "" }
    }

    fn string(&mut self) -> Option<String> {
        let len = self.number()?;
        self.expect("_")?;
        let mut text = String::from('"');
        for digits in self.take(len.checked_mul(2)?)?.chunks(2) {
            match u8::from_str_radix(std::str::from_utf8(digits).ok()?, 16).ok()? {
                b'\t' => text += "\\t",
                b'\n' => text += "\\n",
                b'\r' => text += "\\r",
                0x0b => text += "\\v",
                0x0c => text += "\\f",
                byte @ 0x20..0x7f => text.push(byte.into()),
                byte => text += &format!("\\x{byte:02x}"),
            }
        }
        Some(text + "\"")
    }
}
