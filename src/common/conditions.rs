//! What must hold of a file or a value for a change to go ahead.

/// `*` stands for any etag.
#[derive(Clone, Default)]
pub struct Conditions {
    pub if_match: Option<Vec<String>>,
    pub if_none_match: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Unmet {
    #[error("it exists already")]
    Exists,
    #[error("its etag is not the one given")]
    Changed,
}

impl Conditions {
    /// `present` is the etag of what is there, if anything is.
    pub fn check(&self, present: Option<impl ToString>) -> Result<(), Unmet> {
        let is_among = |tags: &Vec<String>| {
            present.as_ref().is_some_and(|etag| tags.iter().any(|tag| tag == "*" || *tag == etag.to_string()))
        };
        match &self.if_match {
            Some(tags) if !is_among(tags) => Err(Unmet::Changed),
            _ if is_among(&self.if_none_match) => Err(Unmet::Exists),
            _ => Ok(()),
        }
    }
}
