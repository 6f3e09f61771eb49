//! Prints a command's result as text, or as the data behind it.

use std::process::ExitCode;

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;

use super::print;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Output {
    Json,
    Yaml,
}

pub fn show(data: &impl Serialize, text: &str, output: Option<Output>) -> Result<ExitCode> {
    print(&match output {
        None => text.to_owned(),
        Some(Output::Json) => serde_json::to_string_pretty(data)? + "\n",
        Some(Output::Yaml) => serde_saphyr::to_string(data)?,
    })?;
    Ok(ExitCode::SUCCESS)
}
