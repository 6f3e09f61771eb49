//! Text from outside, made safe for one line of a terminal or a log.

use std::cmp::Ordering;
use std::error::Error;

/// Sorts `node-2` before `node-10`.
pub fn as_people_count(one: &str, other: &str) -> Ordering {
    alphanumeric_sort::compare_str(one, other)
}

/// Such as `a, b and 7 more`.
pub fn some_of(names: &[impl AsRef<str>], most: usize) -> String {
    let shown: Vec<&str> = names.iter().take(most).map(AsRef::as_ref).collect();
    match names.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// Control and direction-changing characters become visible escapes.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{200e}' | '\u{200f}') {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}

/// Folds white space, and cuts the text after `longest` characters.
pub fn one_line(text: &str, longest: usize) -> String {
    let folded = printable(&text.split_whitespace().take(longest).collect::<Vec<_>>().join(" "));
    match folded.char_indices().nth(longest) {
        Some((cut, _)) => format!("{}...", &folded[..cut]),
        None => folded,
    }
}

/// An error and its causes. Libraries often repeat a cause in their own message, so repeats are left out.
pub fn causes(error: &(dyn Error + 'static)) -> String {
    let mut text = String::new();
    for cause in std::iter::successors(Some(error), |error| (*error).source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text += if text.is_empty() { "" } else { ": " };
            text += &cause;
        }
    }
    one_line(&text, 600)
}

/// Rows as padded columns. The last cell of a row is not padded.
pub fn columns(rows: &[Vec<String>]) -> Vec<String> {
    let rows: Vec<Vec<String>> = rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(width).collect();
    let pad = |(cell, width): (&String, &usize)| format!("{cell}{}", " ".repeat(width - cell.chars().count() + 2));
    rows.iter().map(|row| row.iter().zip(&widths).map(pad).collect::<String>().trim_end().to_owned()).collect()
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_cannot_reach_a_terminal() {
        assert_eq!(printable("a\x1b[2J\n\u{202e}é"), "a\\u{1b}[2J\\n\\u{202e}é");
    }

    #[test]
    fn long_text_is_folded_and_cut() {
        assert_eq!(one_line("  one\r\n two\tthree ", 20), "one two three");
        assert_eq!(one_line("ééééé", 3), "ééé...");
    }
}
