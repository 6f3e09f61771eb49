//! Labels, packed tightly.

/// A node's labels in one allocation: keys and values in turn, each ended by a NUL.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels(Box<str>);

impl Labels {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let mut parts = self.0.split_terminator('\0');
        std::iter::from_fn(move || Some((parts.next()?, parts.next()?)))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find(|(candidate, _)| *candidate == key).map(|(_, value)| value)
    }
}

impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut packed = String::new();
        for (key, value) in pairs {
            let key = key.as_ref();
            let value = value.as_ref();
            if !key.contains('\0') && !value.contains('\0') {
                packed.extend([key, "\0", value, "\0"]);
            }
        }
        Self(packed.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_with_an_empty_value_is_present() {
        let labels: Labels = [("a", ""), ("b", "a"), ("c", "")].into_iter().collect();
        assert_eq!(["a", "b", "c", "d"].map(|key| labels.get(key)), [Some(""), Some("a"), Some(""), None]);
    }
}
