//! The `//@` comments of a case: `//@[TAG !TAG] VERB WORDS`.

const MARK: &str = "//@";

#[derive(Clone, Debug)]
pub struct Directive {
    pub verb: String,
    pub text: String,
    /// Of the source, from 1.
    pub line: u32,
}

impl Directive {
    pub fn parse(text: &str, line: u32) -> Self {
        let (verb, text) = text.trim().split_once(' ').unwrap_or((text.trim(), ""));
        Self { verb: verb.to_owned(), text: text.to_owned(), line }
    }

    pub fn words(&self) -> Vec<&str> {
        self.text.split_whitespace().collect()
    }
}

/// The directives that hold for one build.
pub struct Script {
    pub directives: Vec<Directive>,
}

impl Script {
    pub fn parse(source: &str, tags: &[&str]) -> Self {
        let holds = |condition: &str| match condition.strip_prefix('!') {
            Some(tag) => !tags.contains(&tag),
            None => tags.contains(&condition),
        };
        let mut directives = vec![];
        for (line, text) in (1..).zip(source.lines()) {
            for comment in text.split(MARK).skip(1) {
                let conditional = comment.strip_prefix('[').and_then(|rest| rest.split_once(']'));
                let (conditions, text) = conditional.unwrap_or(("", comment));
                if conditions.split_whitespace().all(holds) {
                    directives.push(Directive::parse(text, line));
                }
            }
        }
        Self { directives }
    }

    pub fn all(&self, verb: &'static str) -> impl Iterator<Item = &Directive> {
        self.directives.iter().filter(move |directive| directive.verb == verb)
    }

    pub fn words_of(&self, verb: &'static str) -> Vec<&str> {
        self.all(verb).flat_map(Directive::words).collect()
    }

    /// A script for each `run`: what precedes the first `run`, and what follows its own.
    pub fn runs(&self) -> Vec<Script> {
        let mut sections: Vec<&[Directive]> = self.directives.chunk_by(|_, next| next.verb != "run").collect();
        let common =
            if sections.first().is_some_and(|first| first[0].verb != "run") { sections.remove(0) } else { &[] };
        if sections.is_empty() {
            sections.push(&[]);
        }
        sections.into_iter().map(|own| Script { directives: [common, own].concat() }).collect()
    }
}
