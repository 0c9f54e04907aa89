//! Finds the line of a loop that OpenMP shares out among threads.
//!
//! The compiler writes such a loop's test itself. Clang gives it the line of the directive. GCC gives it none, so it
//! seems to belong to whatever code precedes it, and in Fortran the `do` line has no code at all. The standard has the
//! loop follow its directive, so the source tells where it is.

/// The line of the shared loop, if a loop whose test has `line` is one. `repeats_inner` says that a loop within it has
/// the same line.
pub fn shared_loop_line(source: &str, line: u32, repeats_inner: bool) -> Option<u32> {
    let lines: Vec<&str> = source.lines().collect();
    let at = (line as usize).checked_sub(1).filter(|&at| at < lines.len())?;
    let directive = lines[..=at].iter().rposition(|text| shares_a_loop(text))?;
    let header = (directive + 1..lines.len()).find(|&later| starts_a_loop(lines[later]))?;
    if at > header {
        let has_own_line = words(lines[at]).any(|word| is_loop_keyword(&word)) && !repeats_inner;
        let ends_it = |text: &&str| indent(text) <= indent(lines[header]) && ends_a_block(text);
        if has_own_line || lines[header + 1..at].iter().any(ends_it) {
            return None;
        }
    }
    u32::try_from(header + 1).ok()
}

fn words(text: &str) -> impl Iterator<Item = String> {
    text.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| !word.is_empty()).map(str::to_ascii_lowercase)
}

fn is_loop_keyword(word: &str) -> bool {
    matches!(word, "for" | "do" | "while" | "forall" | "foreach")
}

/// `#pragma omp parallel for`, `!$omp do`, and their kin.
fn shares_a_loop(text: &str) -> bool {
    let is_directive = (text.trim_start().starts_with('#') && words(text).take(2).eq(["pragma", "omp"]))
        || text.trim_start().get(1..5).is_some_and(|sentinel| sentinel.eq_ignore_ascii_case("$omp"));
    let mut construct = words(text).take_while(|word| word != "end");
    is_directive && construct.any(|word| matches!(&*word, "for" | "do" | "loop" | "taskloop" | "simd"))
}

fn starts_a_loop(text: &str) -> bool {
    let is_code = !text.trim_start().starts_with(['#', '!', '/', '*']) && !shares_a_loop(text);
    // A Fortran loop may have a name before it.
    is_code && words(text.split('(').next().unwrap_or(text)).any(|word| word == "for" || word == "do")
}

fn ends_a_block(text: &str) -> bool {
    text.trim_start().starts_with('}') || words(text).next().is_some_and(|word| word == "end" || word == "enddo")
}

fn indent(text: &str) -> usize {
    text.len() - text.trim_start().len()
}

#[cfg(test)]
mod tests {
    use super::*;

    const C: &str = "for (t = 0; t < 9; t++) {
  #pragma omp parallel for \\
      schedule(static)
  // for each column
  for (j = 0; j < n; j++) {
    for (i = 0; i < n; i++)
      sum += a[i][j];
    b[j] = sum;
  }
  while (more())
    again();
}";

    #[test]
    fn only_a_loop_with_a_borrowed_line_is_moved() {
        let moved = |line, repeats_inner| shared_loop_line(C, line, repeats_inner);
        assert_eq!([moved(2, false), moved(5, false), moved(6, true), moved(8, false)], [Some(5); 4]);
        assert_eq!([moved(1, false), moved(6, false), moved(10, true), moved(0, true), moved(99, true)], [None; 5]);
    }

    #[test]
    fn fortran_has_other_words() {
        let source =
            "!$OMP PARALLEL DO\nrows: DO i = 1, n\n do j = 1, n\n end do\nEND DO rows\n!$omp end parallel do\na = b";
        assert_eq!([3, 7].map(|line| shared_loop_line(source, line, true)), [Some(2), None]);
    }
}
