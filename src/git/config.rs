//! Git's settings for one work tree, read from its files.

use std::path::Path;

use super::{
    dependencies::Dependencies,
    repository::{Location, read_config},
};

pub struct Config {
    files: gix_config::File,
    /// What the command line sets with `-c`, as names and values.
    overrides: Vec<(String, String)>,
}

impl Config {
    /// Each override is `NAME=VALUE`, or only a name that is set to true.
    pub fn read(top: &Path, overrides: &[&str]) -> Self {
        let settings = overrides.iter().map(|setting| setting.split_once('=').unwrap_or((setting, "true")));
        Self {
            files: read_config(Location::at(top).as_ref(), &mut Dependencies::default()),
            overrides: settings.map(|(name, value)| (name.into(), value.into())).collect(),
        }
    }

    fn overridden(&self, key: &str) -> Option<&str> {
        let (_, value) = self.overrides.iter().rfind(|(name, _)| name.eq_ignore_ascii_case(key))?;
        Some(value)
    }

    pub fn text(&self, key: &str) -> Option<String> {
        self.overridden(key).map(String::from).or_else(|| Some(self.files.string(key)?.to_string()))
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        match self.overridden(key) {
            Some(value) => gix_config::Boolean::try_from(value).ok().map(bool::from),
            None => self.files.boolean(key).ok().flatten(),
        }
    }
}
