#![forbid(unsafe_code)]

fn sort(text: &str, kinds: &mut [u32; 3]) {
    tallyprof_counters::time!("sorting");
    tallyprof_counters::sum!("bytes", text.len());
    for word in text.split(' ') {
        tallyprof_counters::histogram!("word length", word.len());
        std::hint::black_box(word);
    }
    for byte in text.bytes() {
        if b"aeiou".contains(&byte) {
            tallyprof_counters::count!("vowels");
            kinds[0] += 1;
        } else if byte.is_ascii_digit() {
            tallyprof_counters::count!("digits");
            kinds[1] += 1;
        } else {
            tallyprof_counters::count!("others");
            kinds[2] += 1;
        }
    }
}

fn main() {
    let mut kinds = [0; 3];
    tallyprof_counters::reset();
    sort(std::hint::black_box("rust 2024 edition"), &mut kinds);
    sort(std::hint::black_box("aeiou 12345"), &mut kinds);
    println!("{kinds:?}");
    tallyprof_counters::print();
}
