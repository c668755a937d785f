//! Collecting and wording compile errors. A message gives the problem, a semicolon and the remedy.

use quote::ToTokens;
use syn::{Error, Result};

/// Every mistake found so far, so that one build reports them all.
#[derive(Default)]
pub(crate) struct Errors(Option<Error>);

impl Errors {
    pub(crate) fn push(&mut self, error: Error) {
        match &mut self.0 {
            Some(earlier) => earlier.combine(error),
            None => self.0 = Some(error),
        }
    }

    pub(crate) fn keep<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.push(error)).ok()
    }

    pub(crate) fn finish(self) -> Result<()> {
        self.0.map_or(Ok(()), Err)
    }
}

pub(crate) fn fail<T>(guilty: impl ToTokens, message: impl std::fmt::Display) -> Result<T> {
    Err(Error::new_spanned(guilty, message))
}

/// The remedy for a word that is not among `valid`: the closest one, or else all of them.
/// `spell` shows a word as the user would write it.
pub(crate) fn suggest(word: &str, valid: &[&str], spell: impl Fn(&str) -> String) -> String {
    let word = word.to_lowercase();
    let tolerance = word.chars().count().div_ceil(3);
    let closest = valid
        .iter()
        .map(|name| (strsim::osa_distance(&word, &name.to_lowercase()), name))
        .min_by_key(|(distance, _)| *distance)
        .filter(|(distance, _)| *distance <= tolerance);
    if let Some((_, name)) = closest {
        return format!("did you mean `{}`?", spell(name));
    }
    let all: Vec<_> = valid
        .iter()
        .map(|name| format!("`{}`", spell(name)))
        .collect();
    match all.as_slice() {
        [only] => format!("use {only}"),
        _ => format!("use one of {}", all.join(", ")),
    }
}
