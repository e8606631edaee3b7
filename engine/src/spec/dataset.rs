//! Dataset files, and where their data is.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use engine_faces::{DatasetSpec, Format, Source, has_ending};

use super::tree::{Content, Node};
use super::unread::{UnreadKey, resolve_without_unread};
use super::{conditions, document, typed};

/// A dataset file that has been read.
#[derive(Debug, Clone)]
pub struct DatasetFile {
    /// The file's name, without its ending.
    pub name: String,
    pub path: PathBuf,
    pub spec: DatasetSpec,
    /// Which labels to read: a pose, unless the caller sets another task.
    pub task: engine_task::Settings,
    /// What the spec's `root` leads from.
    pub folder: PathBuf,
    /// The file merged with those that it extends.
    pub toml: String,
}

/// Reads a dataset file, or stands in for one if `path` is a CSV table or a folder of images. `sets` are the `KEY=VALUE` of `--set`.
///
/// The data is looked for under `data_dir`, and else beside the file.
pub fn load_dataset(path: &Path, data_dir: Option<&Path>, sets: &[String]) -> Result<DatasetFile> {
    let format = if path.is_dir() { Some(Format::Images) } else { has_ending(path, &["csv"]).then_some(Format::Csv) };
    let mut tree = format.map_or_else(|| document::load(path, sets), |format| stand_in(format, path, sets))?;
    let ((), unread) =
        resolve_without_unread(&mut tree, |tree| Ok(((), conditions::of_dataset(&typed::deserialize(tree)?))))?;
    unread.iter().try_for_each(UnreadKey::ensure_superseded)?;

    let mut folder = PathBuf::new();
    if let Some(node) = tree.get_mut(&["root"])
        && let Some(root) = document::written_path(node)
    {
        let folders: Vec<&Path> =
            data_dir.filter(|_| format.is_none()).into_iter().chain([node.origin.folder()]).collect();
        folder = folders.iter().find(|folder| folder.join(&root).exists()).unwrap_or(&folders[0]).into();
        node.content = Content::Scalar(root.to_string_lossy().into());
    }
    // Jobs that run on other machines start in other folders.
    let folder = std::env::current_dir()?.join(folder);
    let spec = typed::deserialize(&tree)?;
    Ok(DatasetFile {
        name: super::stem(path),
        path: path.into(),
        spec,
        task: Default::default(),
        folder,
        toml: toml::to_string(&tree.to_json())?,
    })
}

fn stand_in(format: Format, data: &Path, sets: &[String]) -> Result<Node> {
    let root = toml::Value::from(data.file_name().unwrap_or_default().to_string_lossy().as_ref());
    let folder = data.parent().unwrap_or(Path::new("")).to_owned();
    let mut tree = Node::parse(data.display().to_string(), format!("format = \"{format}\"\nroot = {root}"), folder, 1)?;
    document::apply_sets(&mut tree, sets)?;
    Ok(tree)
}

impl DatasetFile {
    /// The dataset's folder or table.
    pub fn root(&self) -> PathBuf {
        self.folder.join(self.spec.root.as_deref().unwrap_or(Path::new("")))
    }

    /// Lists the dataset's files.
    pub fn open(&self) -> Result<Source> {
        Source::open(self.spec.clone(), &self.root(), self.task.clone())
            .with_context(|| format!("cannot open {}", self.path.display()))
    }
}
