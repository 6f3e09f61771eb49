//! Label selectors in the syntax of `kubectl -l`.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use super::Labels;
use super::names::{label_key, label_value};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selector {
    text: String,
    terms: Vec<Term>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Term {
    key: String,
    constraint: Constraint,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Constraint {
    Present,
    Absent,
    In(Vec<String>),
    NotIn(Vec<String>),
    Above(i64),
    Below(i64),
}

impl Selector {
    /// From the keys, operators and values of a node affinity. An operator that is not known matches nothing.
    pub fn of_requirements(requirements: impl Iterator<Item = (String, String, Vec<String>)>) -> Self {
        let terms = requirements.map(|(key, operator, values)| {
            let constraint = match (operator.as_str(), values.first().and_then(|value| value.parse().ok())) {
                ("Exists", _) => Constraint::Present,
                ("DoesNotExist", _) => Constraint::Absent,
                ("In", _) => Constraint::In(values),
                ("NotIn", _) => Constraint::NotIn(values),
                ("Gt", Some(bound)) => Constraint::Above(bound),
                ("Lt", Some(bound)) => Constraint::Below(bound),
                _ => Constraint::In(Vec::new()),
            };
            Term { key, constraint }
        });
        Self { text: String::new(), terms: terms.collect() }
    }

    pub fn is_everything(&self) -> bool {
        self.terms.is_empty()
    }

    /// Whether the two have the same terms, however they are spaced and ordered.
    pub fn is_same_as(&self, other: &Self) -> bool {
        BTreeSet::from_iter(&self.terms) == BTreeSet::from_iter(&other.terms)
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.terms.iter().all(|Term { key, constraint }| {
            let value = labels.get(key);
            let among = |values: &[String]| values.iter().any(|candidate| Some(candidate.as_str()) == value);
            let number = || value.and_then(|value| value.parse::<i64>().ok());
            match constraint {
                Constraint::Present => value.is_some(),
                Constraint::Absent => value.is_none(),
                Constraint::In(values) => among(values),
                Constraint::NotIn(values) => !among(values),
                Constraint::Above(bound) => number().is_some_and(|number| number > *bound),
                Constraint::Below(bound) => number().is_some_and(|number| number < *bound),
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

fn parse_term(term: &str) -> Result<Term, String> {
    if let Some(key) = term.strip_prefix('!') {
        return Ok(Term { key: label_key(key.trim())?, constraint: Constraint::Absent });
    }
    let key_ends = term.find(|c: char| c.is_whitespace() || "=!<>(".contains(c)).unwrap_or(term.len());
    let (key, rest) = term.split_at(key_ends);
    let key = label_key(key)?;
    let rest = rest.trim();
    let number = |text: &str| text.trim().parse().map_err(|_| format!("{term:?} needs a whole number"));
    let set = |text: &str| {
        let inner = text.trim().strip_prefix('(').and_then(|text| text.strip_suffix(')'));
        let inner = inner.ok_or_else(|| format!("{term:?} needs its values in brackets, as in \"{key} in (a,b)\""))?;
        inner.split(',').map(|value| label_value(value.trim())).collect::<Result<Vec<_>, _>>()
    };
    let constraint = if rest.is_empty() {
        Constraint::Present
    } else if let Some(value) = rest.strip_prefix("==").or_else(|| rest.strip_prefix('=')) {
        Constraint::In(vec![label_value(value.trim())?])
    } else if let Some(value) = rest.strip_prefix("!=") {
        Constraint::NotIn(vec![label_value(value.trim())?])
    } else if let Some(bound) = rest.strip_prefix('>') {
        Constraint::Above(number(bound)?)
    } else if let Some(bound) = rest.strip_prefix('<') {
        Constraint::Below(number(bound)?)
    } else if let Some(values) = rest.strip_prefix("notin") {
        Constraint::NotIn(set(values)?)
    } else if let Some(values) = rest.strip_prefix("in") {
        Constraint::In(set(values)?)
    } else {
        return Err(format!("{term:?} has no operator; expected =, !=, in or notin"));
    };
    Ok(Term { key, constraint })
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
