//! The secret in the URL, which shows that a review comes from the apiserver.

use std::path::{Path, PathBuf};

use subtle::ConstantTimeEq;

use crate::base::file::{self, Reloaded, Sources};

/// A shorter token could be guessed.
const ADVISED_LENGTH: usize = 16;

/// More than one is accepted, so that a rotation leaves no gap.
pub struct Tokens(Reloaded<Vec<String>>);

impl Tokens {
    pub fn new(path: PathBuf) -> Result<Self, String> {
        Reloaded::new(Box::new(move |sources| load(&path, sources))).map(Self)
    }

    /// Reloads the file if it has changed. It blocks, so do not call it from an async task.
    pub fn refresh(&self) {
        if let Some(Err(problem)) = self.0.refresh() {
            tracing::warn!("{problem}; the last good tokens stay in use");
        }
    }

    pub fn accept(&self, given: &str) -> bool {
        let is_given = |token: &String| token.as_bytes().ct_eq(given.as_bytes()).into();
        self.0.current().iter().any(is_given)
    }
}

/// No error may quote the file, since it is secret.
fn load(path: &Path, sources: &mut Sources) -> Result<Vec<String>, String> {
    let name = path.display();
    let text = file::decode(&sources.read(path)?).map_err(|error| format!("{name}: {error}"))?;
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    let tokens: Vec<_> = lines.map(str::to_owned).collect();
    let fits_a_url = |c: char| c.is_ascii_alphanumeric() || "-._~".contains(c);
    let fix = "make one with `openssl rand -hex 16`";
    if tokens.is_empty() {
        return Err(format!("{name} holds no token; {fix}"));
    }
    if !tokens.iter().all(|token| token.chars().all(fits_a_url)) {
        return Err(format!("a token in {name} cannot be part of a URL; {fix}"));
    }
    if tokens.iter().any(|token| token.len() < ADVISED_LENGTH) {
        tracing::warn!("a token in {name} is short enough to guess; {fix}");
    }
    Ok(tokens)
}
