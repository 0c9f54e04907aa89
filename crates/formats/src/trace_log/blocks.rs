//! The blocks of a trace.log, one for each function, as they are written.

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("line {line}: {fault}; delete the file and run the program again")]
pub struct Error {
    line: usize,
    fault: &'static str,
}

/// A name, and the calls between it and the function of the block.
pub type Neighbour<'a> = (&'a str, u64);

#[derive(Default)]
pub struct Block<'a> {
    pub callers: Vec<Neighbour<'a>>,
    /// `None` where its line is missing.
    pub function: Option<Totals<'a>>,
    pub callees: Vec<Neighbour<'a>>,
}

#[derive(Clone, Copy)]
pub struct Totals<'a> {
    pub name: &'a str,
    pub calls: u64,
    pub tree_ticks: f64,
    pub self_ticks: f64,
}

#[derive(Default)]
pub struct Blocks<'a> {
    pub all: Vec<Block<'a>>,
    /// Ticks in a second.
    pub rate: Option<f64>,
    /// The first. A garbled name with a line break in it causes these too.
    pub fault: Option<Error>,
    /// The lines that are at fault.
    pub strays: Vec<&'a str>,
}

impl<'a> Blocks<'a> {
    /// The table at the end repeats the blocks with less precision, so only its banner is read.
    pub fn parse(text: &'a str) -> Result<Self, Error> {
        let (mut blocks, mut open, mut last) = (Self::default(), Block::default(), 0);
        for (text, line) in text.lines().zip(1..).filter(|(text, _)| !text.trim().is_empty()) {
            last = line;
            let is_banner = text.starts_with("====");
            let outcome = if is_banner || text.starts_with("------") {
                blocks.end_block(std::mem::take(&mut open))
            } else {
                open.add_line(text.trim_end()).inspect_err(|_| blocks.strays.push(text))
            };
            blocks.fault = blocks.fault.or(outcome.err().map(|fault| Error { line, fault }));
            if is_banner {
                blocks.rate = rate_in(text).map_err(|fault| Error { line, fault })?;
                return Ok(blocks);
            }
        }
        let fault = "the file is cut short here, before the line that starts with ========";
        Err(blocks.fault.unwrap_or(Error { line: last, fault }))
    }

    fn end_block(&mut self, block: Block<'a>) -> Result<(), &'static str> {
        let lacks_function = block.function.is_none() && !block.callers.is_empty();
        self.all.extend((lacks_function || block.function.is_some()).then_some(block));
        if lacks_function { Err("the block before this line has callers but no function") } else { Ok(()) }
    }
}

impl<'a> Block<'a> {
    pub fn name(&self) -> Option<&'a str> {
        self.function.map(|function| function.name)
    }

    pub fn neighbours(&self) -> impl Iterator<Item = &Neighbour<'a>> {
        self.callers.iter().chain(&self.callees)
    }

    fn add_line(&mut self, line: &'a str) -> Result<(), &'static str> {
        // A garbled name may be empty, and its line then starts as a neighbour's does.
        let totals = totals_in(line);
        if line.starts_with(['\t', ' ']) && totals.is_err() {
            let (count, name) = line.trim_start().split_once(['\t', ' ']).unwrap_or((line.trim_start(), ""));
            let count = count.parse().map_err(|_| "the count of calls is not a whole number")?;
            let side = if self.function.is_some() { &mut self.callees } else { &mut self.callers };
            side.push((name.trim_start(), count));
        } else if let (totals, None) = (totals?, self.function) {
            self.function = Some(totals);
        } else {
            return Err("this block has a second function");
        }
        Ok(())
    }
}

fn totals_in(line: &str) -> Result<Totals<'_>, &'static str> {
    let [own, tree, calls, name] = line.rsplitn(4, ['\t', ' ']).collect::<Vec<_>>()[..] else {
        return Err("expected a name, its calls, its tree ticks and its self ticks");
    };
    // A negative time may have been printed as unsigned.
    let ticks =
        |text: &str| text.parse::<i64>().or(text.parse::<u64>().map(u64::cast_signed)).map(|ticks| ticks as f64);
    let (Ok(calls), Ok(tree_ticks), Ok(self_ticks)) = (calls.parse::<u64>(), ticks(tree), ticks(own)) else {
        return Err("the calls and ticks of this function are not whole numbers");
    };
    Ok(Totals { name, calls, tree_ticks, self_ticks })
}

fn rate_in(banner: &str) -> Result<Option<f64>, &'static str> {
    match banner.split_whitespace().skip(1).collect::<Vec<_>>()[..] {
        ["Timer", "Is", rate, "Ticks/Sec,", ..] => {
            let rate = rate.parse::<u64>().map_err(|_| "the timer's rate is not a number")?;
            Ok((rate > 0).then_some(rate as f64))
        }
        ["Timer", "frequency", ..] => Ok(None),
        _ => Err("this line should state the timer's rate, or that it is unknown"),
    }
}
