//! What the policy and the fencing file share: text, YAML, the header, and errors that name their line.

use encoding_rs::UTF_8;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_saphyr::Spanned;

use crate::base::text::one_line;
use crate::model::names::{API_VERSION, label_value};

/// The most bytes in a file. The report keeps a copy of the policy, and must stay within 1 MiB.
pub const LARGEST: usize = 64 << 10;
const DEEPEST_NESTING: usize = 16;
const DEEPEST_ALIAS: usize = 4;
const MOST_ALIASED_VALUES: usize = 10_000;

/// Why a file is rejected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileError {
    pub line: Option<u64>,
    pub cause: String,
}

impl FileError {
    pub fn whole(cause: impl Into<String>) -> Self {
        Self { line: None, cause: cause.into() }
    }

    pub fn at<T>(value: &Spanned<T>, cause: &str) -> Self {
        Self { line: Some(value.referenced.line()), cause: one_line(cause, 300) }
    }

    pub fn in_file(&self, file: &str) -> String {
        match self.line {
            Some(line) => format!("{file}:{line}: {}", self.cause),
            None => format!("{file}: {}", self.cause),
        }
    }
}

/// Every scalar is taken as text, so that quoting one changes nothing. An empty one is kept, to be refused.
pub type Scalar = Spanned<Option<String>>;

pub fn present<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<Scalar>, D::Error> {
    Scalar::deserialize(deserializer).map(Some)
}

/// The header is read first, so that a file of a later version is refused for its version and not for a new field.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    api_version: Option<Spanned<String>>,
    kind: Option<Spanned<String>>,
}

/// Accepts UTF-8, or UTF-16 with its byte order mark as PowerShell saves it.
pub fn decode(bytes: &[u8], largest: usize) -> Result<String, FileError> {
    if bytes.len() > largest {
        return Err(FileError::whole(format!("it is over the limit of {} KiB", largest >> 10)));
    }
    let (text, encoding, malformed) = UTF_8.decode(bytes);
    match malformed {
        // The decoder drops one mark, and a file that was converted twice has two.
        false => Ok(text.trim_start_matches('\u{feff}').to_owned()),
        true if encoding == UTF_8 => {
            Err(FileError { line: Some(line_of_bad_utf8(bytes)), cause: "it is not UTF-8 text".into() })
        }
        true => Err(FileError::whole("it is not valid UTF-16")),
    }
}

/// Counts in the bytes, because in the decoded text a U+FFFD may be the author's own.
fn line_of_bad_utf8(bytes: &[u8]) -> u64 {
    let before = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    before.split('\n').count() as u64
}

pub fn document<T: DeserializeOwned>(text: &str) -> Result<T, FileError> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_depth: DEEPEST_NESTING },
        alias_limits: serde_saphyr::alias_limits! {
            max_replay_stack_depth: DEEPEST_ALIAS,
            max_total_replayed_events: MOST_ALIASED_VALUES,
        },
    };
    let documents: Vec<T> =
        serde_saphyr::from_multiple_with_options(text, options).map_err(|error| explain(&error, text))?;
    match <[T; 1]>::try_from(documents) {
        Ok([document]) => Ok(document),
        Err(documents) if documents.is_empty() => Err(FileError::whole("it is empty")),
        Err(documents) => Err(FileError::whole(format!("it holds {} YAML documents; expected one", documents.len()))),
    }
}

/// Other people's manifests, which are far larger and deeper than our own files.
pub fn stream<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, FileError> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_depth: 128, max_nodes: 4_000_000, max_events: 8_000_000, max_documents: 20_000 },
    };
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| explain(&error, text))
}

fn explain(error: &serde_saphyr::Error, text: &str) -> FileError {
    use serde_saphyr::{Error, MessageFormatter, UserMessageFormatter};
    let mut line = error.location().map(|location| location.line()).filter(|line| *line > 0);
    let mut error = error.without_snippet();
    while let Error::AliasError { error: within_alias, .. } = error {
        error = within_alias;
    }
    let message = UserMessageFormatter.format_message(error);
    let cause = match error {
        Error::SerdeUnknownField { field, expected, .. } => unknown_field(field, expected),
        Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } | Error::AliasReplayStackDepthExceeded { .. } => {
            format!(
                "too complex: values may be nested {DEEPEST_NESTING} deep and aliases {DEEPEST_ALIAS} deep, \
             and aliases may stand for {MOST_ALIASED_VALUES} values"
            )
        }
        Error::Unexpected { expected, .. } if expected.contains("mapping") => {
            "expected fields here, as \"name: value\"".to_owned()
        }
        Error::Unexpected { expected, .. } if expected.contains("sequence") => {
            "expected a list here, with \"- \" before each entry".to_owned()
        }
        Error::Unexpected { expected, .. } if expected.contains("scalar") => {
            "expected a single value here, as in \"selector: pool=edge\"".to_owned()
        }
        // The parser blames the line on which the value before the tab began.
        _ if message.contains("found a tab") => {
            let mut later = (1..).zip(text.lines()).filter(|(number, _)| Some(*number) >= line);
            line = later
                .find(|(_, text)| text.trim_start_matches(' ').starts_with('\t'))
                .map(|(number, _)| number)
                .or(line);
            "YAML is indented with spaces, not tabs".to_owned()
        }
        _ => message.into_owned(),
    };
    FileError { line, cause: one_line(&cause, 300) }
}

/// The known name that a misspelt one is most like, if any is near.
pub fn closest<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let likeness = |known: &&str| (strsim::jaro_winkler(&name.to_lowercase(), &known.to_lowercase()) * 100.0) as u32;
    known.filter(|_| name.len() < 80).max_by_key(likeness).filter(|closest| likeness(closest) >= 75)
}

fn unknown_field(field: &str, expected: &[&str]) -> String {
    // What follows an equals sign may be a password.
    let field = one_line(field.split_inclusive('=').next().unwrap_or_default(), 80);
    match closest(&field, expected.iter().copied()) {
        Some(closest) => format!("unknown field {field:?}; did you mean {closest:?}?"),
        None => format!("unknown field {field:?}; expected one of {}", expected.join(", ")),
    }
}

/// Checks the header, and then has `read` make the value.
pub fn parse<T>(text: &str, kind: &str, read: fn(&str) -> Result<T, FileError>) -> Result<T, FileError> {
    check_header(text, kind).and_then(|()| read(text)).map_err(|error| no_break_space(text).unwrap_or(error))
}

/// A no-break space comes with text pasted from a web page. It cannot be seen, and the error that it causes misleads.
fn no_break_space(text: &str) -> Option<FileError> {
    let (line, _) =
        (1..).zip(text.lines()).find(|(_, line)| line.split('#').next().is_some_and(|code| code.contains('\u{a0}')))?;
    Some(FileError {
        line: Some(line),
        cause: "it has a no-break space (U+00A0); type a plain space instead".to_owned(),
    })
}

fn check_header(text: &str, kind: &str) -> Result<(), FileError> {
    let header: Header = document(text)?;
    for (field, found, wanted) in [("apiVersion", header.api_version, API_VERSION), ("kind", header.kind, kind)] {
        match found {
            Some(found) if found.value == wanted => {}
            Some(found) => {
                return Err(FileError::at(&found, &format!("unknown {field} {:?}; expected {wanted:?}", found.value)));
            }
            None => return Err(FileError { line: Some(1), cause: format!("missing \"{field}: {wanted}\"") }),
        }
    }
    Ok(())
}

pub fn field<T>(
    name: &str,
    scalar: &Option<Scalar>,
    parse: fn(&str) -> Result<T, String>,
) -> Result<Option<T>, FileError> {
    let Some(scalar) = scalar else { return Ok(None) };
    let Some(text) = &scalar.value else {
        let hint = if name == "selector" { "; put quotes around one that is empty or starts with \"!\"" } else { "" };
        return Err(FileError::at(scalar, &format!("{name} has no value{hint}")));
    };
    parse(text.trim())
        .map(Some)
        .map_err(|why| FileError::at(scalar, &format!("bad {name} {:?}: {why}", one_line(text, 80))))
}

pub fn name(text: &str) -> Result<String, String> {
    let valid = label_value(text).ok().filter(|name| !name.is_empty());
    valid.ok_or_else(|| "expected up to 63 letters, digits, '-', '_' or '.'".to_owned())
}

/// Accepts YAML 1.1's words too, as Kubernetes reads them.
pub fn boolean(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err("expected true or false".to_owned()),
    }
}
