//! Which names and labels Kubernetes accepts, and the version of our own formats.

/// The `apiVersion` of everything that nodepulse stores or prints.
pub const API_VERSION: &str = "nodepulse.io/v1";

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
