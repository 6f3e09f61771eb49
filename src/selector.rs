//! Label selectors in the syntax of `kubectl -l`.

use std::fmt;
use std::str::FromStr;

use crate::model::Labels;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selector {
    text: String,
    terms: Vec<(String, Test)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Test {
    Present,
    Absent,
    In(Vec<String>),
    NotIn(Vec<String>),
    Above(i64),
    Below(i64),
}

impl Selector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.terms.iter().all(|(key, test)| {
            let value = labels.get(key);
            let among = |values: &[String]| values.iter().any(|candidate| Some(candidate.as_str()) == value);
            let number = || value.and_then(|value| value.parse::<i64>().ok());
            match test {
                Test::Present => value.is_some(),
                Test::Absent => value.is_none(),
                Test::In(values) => among(values),
                Test::NotIn(values) => !among(values),
                Test::Above(bound) => number().is_some_and(|number| number > *bound),
                Test::Below(bound) => number().is_some_and(|number| number < *bound),
            }
        })
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.is_empty() {
            return Ok(Self::default());
        }
        let mut in_set = false;
        let outer_comma = |c: char| {
            in_set = (in_set || c == '(') && c != ')';
            c == ',' && !in_set
        };
        let terms = text.split(outer_comma).map(|term| parse_term(term.trim())).collect::<Result<_, _>>()?;
        Ok(Self { text: text.to_owned(), terms })
    }
}

fn parse_term(term: &str) -> Result<(String, Test), String> {
    if let Some(key) = term.strip_prefix('!') {
        return Ok((label_key(key.trim())?, Test::Absent));
    }
    let (key, rest) =
        term.split_at(term.find(|c: char| c.is_whitespace() || "=!<>(".contains(c)).unwrap_or(term.len()));
    let (key, rest) = (label_key(key)?, rest.trim());
    let number = |text: &str| text.trim().parse().map_err(|_| format!("{term:?} needs a whole number"));
    let set = |text: &str| {
        let inner = text.trim().strip_prefix('(').and_then(|text| text.strip_suffix(')'));
        let inner = inner.ok_or_else(|| format!("{term:?} needs its values in brackets, as in \"{key} in (a,b)\""))?;
        inner.split(',').map(|value| label_value(value.trim())).collect::<Result<Vec<_>, _>>()
    };
    let test = if rest.is_empty() {
        Test::Present
    } else if let Some(value) = rest.strip_prefix("==").or_else(|| rest.strip_prefix('=')) {
        Test::In(vec![label_value(value.trim())?])
    } else if let Some(value) = rest.strip_prefix("!=") {
        Test::NotIn(vec![label_value(value.trim())?])
    } else if let Some(bound) = rest.strip_prefix('>') {
        Test::Above(number(bound)?)
    } else if let Some(bound) = rest.strip_prefix('<') {
        Test::Below(number(bound)?)
    } else if let Some(values) = rest.strip_prefix("notin") {
        Test::NotIn(set(values)?)
    } else if let Some(values) = rest.strip_prefix("in") {
        Test::In(set(values)?)
    } else {
        return Err(format!("{term:?} has no operator; expected =, !=, in or notin"));
    };
    Ok((key, test))
}

fn is_word(text: &str, longest: usize, edge: fn(char) -> bool, inner: &str) -> bool {
    text.len() <= longest
        && text.starts_with(edge)
        && text.ends_with(edge)
        && text.chars().all(|c| edge(c) || inner.contains(c))
}

fn is_lower_alphanumeric(c: char) -> bool {
    c.is_ascii_lowercase() || c.is_ascii_digit()
}

/// Fit for a namespace, or for one part of a host name.
pub fn is_dns_label(text: &str) -> bool {
    is_word(text, 63, is_lower_alphanumeric, "-")
}

/// Fit for the name of a node, pod or Lease.
pub fn is_dns_name(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(|part| is_word(part, 253, is_lower_alphanumeric, "-"))
}

fn is_label_word(text: &str) -> bool {
    is_word(text, 63, |c| c.is_ascii_alphanumeric(), "-_.")
}

pub fn label_key(text: &str) -> Result<String, String> {
    let valid = match text.split_once('/') {
        Some((prefix, name)) => is_dns_name(prefix) && is_label_word(name),
        None => is_label_word(text),
    };
    if valid { Ok(text.to_owned()) } else { Err(format!("{text:?} is not a label key")) }
}

pub fn label_value(text: &str) -> Result<String, String> {
    if text.is_empty() || is_label_word(text) {
        Ok(text.to_owned())
    } else {
        Err(format!("{text:?} is not a label value"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selects(selector: &str) -> bool {
        let labels = [("pool", "edge"), ("example.com/cores", "8"), ("spare", "")].into_iter().collect();
        selector.parse::<Selector>().unwrap().matches(&labels)
    }

    #[test]
    fn every_operator_of_kubectl_works() {
        for selector in
            ["", "pool=edge", "pool == edge", "pool!=db", "gpu!=yes", "pool", "!gpu", "spare=", "gpu notin (a)"]
        {
            assert!(selects(selector), "{selector}");
        }
        assert!(selects("pool in (db, edge),example.com/cores>4, example.com/cores < 9"));
        for selector in ["pool=db", "pool!=edge", "gpu", "!pool", "gpu=", "pool notin (edge,db)", "pool>1", "pool,gpu"]
        {
            assert!(!selects(selector), "{selector}");
        }
    }

    #[test]
    fn malformed_selectors_are_refused() {
        for selector in
            ["=a", "a=b,", "a b", "a in b", "a in (b", "a=b=c", "a: b", "a>x", "!a=b", "A/b", "a=é", "a in(b)c"]
        {
            assert!(selector.parse::<Selector>().is_err(), "{selector}");
        }
    }
}
