//! Lines and tables for a terminal.

use super::text::{columns, printable};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Heading,
    Caution,
    Alarm,
}

/// Lines of text, each made safe for a terminal as it is added.
pub struct Screen {
    text: String,
    colour: bool,
}

impl Screen {
    pub fn new(colour: bool) -> Self {
        Self { text: String::new(), colour }
    }

    pub fn finish(self) -> String {
        self.text
    }

    pub fn line(&mut self, tone: Tone, line: &str) {
        let (on, off) = match tone {
            Tone::Heading if self.colour => ("\x1b[1m", "\x1b[0m"),
            Tone::Caution if self.colour => ("\x1b[33m", "\x1b[0m"),
            Tone::Alarm if self.colour => ("\x1b[31m", "\x1b[0m"),
            _ => ("", ""),
        };
        self.text.extend([on, &printable(line), off, "\n"]);
    }

    /// An empty table is left out.
    pub fn table(&mut self, headings: &[&str], rows: impl Iterator<Item = (Tone, Vec<String>)>) {
        let headings = (Tone::Heading, headings.iter().map(|heading| (*heading).to_owned()).collect());
        let (tones, rows): (Vec<Tone>, Vec<Vec<String>>) = std::iter::once(headings).chain(rows).unzip();
        if rows.len() > 1 {
            for (tone, line) in tones.into_iter().zip(columns(&rows)) {
                self.line(tone, &line);
            }
        }
    }
}
