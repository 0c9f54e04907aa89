//! Renders a Markdown file to HTML many times over.

use pulldown_cmark::{Options, Parser, html};

fn main() {
    let text = std::fs::read_to_string(std::env::args().nth(1).expect("a file")).expect("a text");
    let (mut page, mut bytes) = (String::new(), 0);
    while bytes < 200_000_000 {
        page.clear();
        html::push_html(&mut page, Parser::new_ext(&text, Options::all()));
        bytes += page.len();
    }
    print!("{page}");
}
