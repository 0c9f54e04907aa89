fn main() {
    let (mut vowels, mut digits, mut others) = (0, 0, 0);
    for text in ["rust 2024 edition", "aeiou 12345"] {
        for byte in text.bytes() {
            if b"aeiou".contains(&byte) {
                vowels += 1; // vowel
            } else if byte.is_ascii_digit() {
                digits += 1; // digit
            } else {
                others += 1; // other
            }
        }
    }
    println!("{vowels} {digits} {others}");
}
