//! `hf://OWNER/MODEL[@REVISION]/FILE`

use std::fmt;

use anyhow::{Context, Result};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

pub(super) const SCHEME: &str = "hf://";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// A file on the hub.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Address {
    pub owner: String,
    pub model: String,
    pub revision: String,
    pub file: String,
}

impl Address {
    /// The revision may follow the model, as the hub's own tools write it, or the file.
    pub fn parse(text: &str) -> Result<Self> {
        fn without_revision(part: &str) -> (String, Option<&str>) {
            part.split_once('@').map_or((part.into(), None), |(name, revision)| (name.into(), Some(revision)))
        }
        let parse = || {
            let address = text.strip_prefix(SCHEME)?;
            let (owner, rest) = address.split_once('/')?;
            let (model, file) = rest.split_once('/')?;
            let ((model, after_model), (file, after_file)) = (without_revision(model), without_revision(file));
            let revision = after_model.or(after_file).unwrap_or("main").to_owned();
            let plain = address.split(['/', '@']).all(|part| !matches!(part, "" | "." | ".."));
            plain.then(|| Self { owner: owner.into(), model, revision, file })
        };
        parse().with_context(|| {
            format!("{text} is not a hub address\nhint: write hf://OWNER/MODEL/FILE or hf://OWNER/MODEL@REVISION/FILE")
        })
    }

    pub fn at(&self, revision: &str) -> Self {
        Self { revision: revision.to_owned(), ..self.clone() }
    }

    /// Where a hub serves the file.
    pub fn url_path(&self) -> String {
        let parts = [&*self.owner, &self.model, "resolve", &self.revision].into_iter().chain(self.file.split('/'));
        parts.map(|part| format!("/{}", utf8_percent_encode(part, RESERVED))).collect()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{SCHEME}{}/{}/{}", self.owner, self.model, self.file)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_revision_may_follow_the_model_or_the_file() {
        let url = |address| Address::parse(address).unwrap().url_path();
        assert_eq!(url("hf://timm/r18@abc/onnx/m.onnx"), "/timm/r18/resolve/abc/onnx/m.onnx");
        assert_eq!(url("hf://timm/r18/onnx/m.onnx@refs/pr/1"), "/timm/r18/resolve/refs%2Fpr%2F1/onnx/m.onnx");
        assert_eq!(url("hf://timm/r18/a b#1.pth"), "/timm/r18/resolve/main/a%20b%231.pth");
    }

    #[test]
    fn an_address_needs_an_owner_a_model_and_a_file() {
        for address in ["", "timm", "timm/r18", "timm/r18/", "timm/r18/../x", "timm/r18@/x"] {
            assert!(Address::parse(&format!("{SCHEME}{address}")).is_err(), "{address}");
        }
    }
}
