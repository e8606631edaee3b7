//! Weights from the Hugging Face hub, named as `hf://OWNER/MODEL[@REVISION]/FILE`.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};

const SCHEME: &str = "hf://";

pub fn is_hub_address(weights: &str) -> bool {
    weights.starts_with(SCHEME)
}

/// The local file that holds `weights`, which is a path or a hub address. The hub is asked only for a file that its
/// cache lacks, so a run works offline and keeps its weights when the hub's change.
pub fn locate(weights: &str) -> Result<PathBuf> {
    let Some(address) = weights.strip_prefix(SCHEME) else {
        ensure!(PathBuf::from(weights).is_file(), "the weights file {weights} does not exist");
        return Ok(weights.into());
    };
    let address = Address::parse(address).with_context(|| {
        format!("{weights} is not a hub address\nhint: write hf://OWNER/MODEL/FILE or hf://OWNER/MODEL@REVISION/FILE")
    })?;
    let cache = dirs::cache_dir().unwrap_or_default().join("engine-hub");
    let path = cache.join(address.owner).join(address.model).join(address.file);
    ensure!(path.is_file(), anyhow!("cannot download {weights} at {:?}", address.revision));
    Ok(path)
}

#[derive(Debug, PartialEq)]
struct Address<'a> {
    owner: &'a str,
    model: &'a str,
    revision: Option<&'a str>,
    file: &'a str,
}

impl<'a> Address<'a> {
    /// The revision may follow the model, as the hub's own tools write it, or the file.
    fn parse(address: &'a str) -> Option<Self> {
        let without_revision = |part: &'a str| part.split_once('@').map_or((part, None), |(name, at)| (name, Some(at)));
        let (owner, rest) = address.split_once('/')?;
        let (model, file) = rest.split_once('/')?;
        let ((model, after_model), (file, after_file)) = (without_revision(model), without_revision(file));
        let plain = address.split(['/', '@']).all(|part| !matches!(part, "" | "." | ".."));
        plain.then_some(Self { owner, model, revision: after_model.or(after_file), file })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_revision_may_follow_the_model_or_the_file() {
        let pinned = Some(Address { owner: "timm", model: "r18", revision: Some("abc"), file: "onnx/m.onnx" });
        assert_eq!(Address::parse("timm/r18@abc/onnx/m.onnx"), pinned);
        assert_eq!(Address::parse("timm/r18/onnx/m.onnx@abc"), pinned);
        assert_eq!(Address::parse("timm/r18/m.pth").unwrap().revision, None);
    }

    #[test]
    fn an_address_needs_an_owner_a_model_and_a_file() {
        for address in ["", "timm", "timm/r18", "timm/r18/", "timm/r18/../x", "timm/r18@/x"] {
            assert_eq!(Address::parse(address), None, "{address}");
        }
    }
}
