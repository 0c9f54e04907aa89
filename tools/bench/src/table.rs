//! Markdown tables.

/// Prints a heading and a table whose first column is text, and whose others are aligned to the right.
pub fn print_table(title: &str, header: &[impl AsRef<str>], rows: &[Vec<String>]) {
    let header: Vec<String> = header.iter().map(|name| name.as_ref().to_owned()).collect();
    let width = |column: usize| rows.iter().chain([&header]).map(|row| row[column].chars().count().max(3)).max();
    let widths: Vec<usize> = (0..header.len()).filter_map(width).collect();
    let rule = widths.iter().enumerate().map(|(column, &width)| match column {
        0 => "-".repeat(width),
        _ => "-".repeat(width - 1) + ":",
    });
    println!("\n### {title}\n");
    for row in [&header, &rule.collect()].into_iter().chain(rows) {
        print!("| {:<1$} |", row[0], widths[0]);
        row.iter().zip(&widths).skip(1).for_each(|(cell, width)| print!(" {cell:>width$} |"));
        println!();
    }
}

/// A cell that holds a figure to its ceiling.
pub fn verdict(figure: f64, ceiling: f64) -> String {
    format!("{ceiling} {}", if figure <= ceiling { "met" } else { "**missed**" })
}
