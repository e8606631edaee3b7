//! TOML as a tree in which every value remembers where it was written.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use anyhow::{Result, anyhow, bail, ensure};
use engine_runtime::facts::text_of;
use engine_runtime::files;
use serde_json::Value;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// The deepest nesting of tables, arrays and dotted keys.
const MAX_DEPTH: usize = 16;

/// A file or a `--set` option.
#[derive(Debug)]
struct Source {
    name: String,
    text: String,
    /// What relative paths in the text start from.
    folder: PathBuf,
    /// 0 for `--set`, 1 for the file that a command names, 2 for the one that it extends, and so on.
    generation: usize,
}

/// A place in a file or in a `--set` option.
#[derive(Debug, Clone)]
pub struct Origin {
    source: Arc<Source>,
    span: Range<usize>,
}

impl PartialEq for Origin {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.source, &other.source) && self.span == other.span
    }
}

impl Origin {
    fn at(&self, span: Range<usize>) -> Self {
        Self { source: self.source.clone(), span }
    }

    pub fn folder(&self) -> &Path {
        &self.source.folder
    }

    pub fn offset(&self) -> usize {
        self.span.start
    }

    pub fn is_option(&self) -> bool {
        self.source.generation == 0
    }

    /// Whether this is in `--set`, or in a file that extends the other's, and the other is not.
    pub fn is_laid_over(&self, other: &Self) -> bool {
        self.source.generation < other.source.generation
    }

    /// Sorts what was written last first.
    pub fn age(&self) -> impl Ord + use<> {
        (self.source.generation, Reverse(self.span.start))
    }

    /// An error that shows this place. A `hint:` line at the end of the message stays last.
    pub fn error(&self, message: impl Display) -> anyhow::Error {
        let message = message.to_string();
        let (title, hint) = message.split_at(message.find("\nhint: ").unwrap_or(message.len()));
        let text = &self.source.text;
        let start = text.floor_char_boundary(self.span.start);
        let line_end = text[start..].find(['\r', '\n']).map_or(text.len(), |length| start + length);
        let span = start..text.floor_char_boundary(self.span.end.clamp(start, line_end));
        let snippet = Snippet::source(text).path(&self.source.name).annotation(AnnotationKind::Primary.span(span));
        let report = Renderer::plain().render(&[Level::ERROR.no_name().primary_title(title).element(snippet)]);
        anyhow!("{}{hint}", report.trim_end())
    }

    fn syntax_error(&self, error: &toml::de::Error) -> anyhow::Error {
        let hint = match error.message() {
            message if message.contains("escape") || message.contains("unicode") => {
                "\nhint: write a path with / or in single quotes, where a backslash is an ordinary character"
            }
            _ => "",
        };
        self.at(error.span().unwrap_or(0..0)).error(format!("{}{hint}", error.message()))
    }
}

pub type Table = BTreeMap<String, Node>;

#[derive(Debug, Clone)]
pub enum Content {
    Scalar(Value),
    Array(Vec<Node>),
    Table(Table),
}

#[derive(Debug, Clone)]
pub struct Node {
    pub content: Content,
    pub origin: Origin,
}

impl Node {
    pub fn read(path: &Path, generation: usize) -> Result<Self> {
        let folder = path.parent().unwrap_or(Path::new("")).to_owned();
        Self::parse(path.display().to_string(), files::read_text(path)?, folder, generation)
    }

    pub fn parse(name: String, text: String, folder: PathBuf, generation: usize) -> Result<Self> {
        let origin = Origin { source: Arc::new(Source { name, text, folder, generation }), span: 0..0 };
        let table = DeTable::parse(&origin.source.text).map_err(|error| origin.syntax_error(&error))?;
        Self::convert(&Spanned::new(0..0, DeValue::Table(table.into_inner())), &origin, 0)
    }

    /// Reads `KEY=VALUE`, where the value is TOML or else a bare string.
    pub fn from_option(option: &str) -> Result<Self> {
        let Some((key, value)) = option.split_once('=') else {
            bail!("--set {option} has no value\nhint: write --set KEY=VALUE, as in --set train.epochs=10");
        };
        let (key, value) = (key.trim(), value.trim());
        let is_toml = value.starts_with(['[', '{', '"', '\'']) || DeValue::parse(value).is_ok();
        let value = if is_toml { value.to_owned() } else { toml::Value::from(value).to_string() };
        Self::parse("--set".into(), format!("{key}={value}"), PathBuf::new(), 0)
    }

    fn convert(value: &Spanned<DeValue>, origin: &Origin, depth: usize) -> Result<Self> {
        ensure!(depth <= MAX_DEPTH, origin.error(format!("settings are nested more than {MAX_DEPTH} deep")));
        let content = match value.get_ref() {
            DeValue::Table(entries) => {
                let mut table = Self { content: Content::Table(Table::new()), origin: origin.clone() };
                for (key, value) in entries {
                    // A quoted "a.b" means the same as a bare a.b, which is how sweeps are usually written.
                    let path: Vec<&str> = key.get_ref().split('.').collect();
                    let origin = origin.at(key.span().start..value.span().end.max(key.span().end));
                    let entry = Self::convert(value, &origin, depth + path.len())?.nested_in(&path);
                    if let Some((path, leaf)) = entry.leaves().into_iter().find(|(path, _)| table.get(path).is_some()) {
                        return Err(leaf.origin.error(format!("`{}` is set twice", path.join("."))));
                    }
                    table.merge(entry);
                }
                table.content
            }
            DeValue::Array(items) => {
                let items = items.iter().map(|item| Self::convert(item, &origin.at(item.span()), depth + 1));
                Content::Array(items.collect::<Result<_>>()?)
            }
            DeValue::String(text) => Content::Scalar(text.as_ref().into()),
            DeValue::Datetime(date) => Content::Scalar(date.to_string().into()),
            DeValue::Boolean(flag) => Content::Scalar((*flag).into()),
            DeValue::Integer(digits) => match i64::from_str_radix(digits.as_str(), digits.radix()) {
                Ok(number) => Content::Scalar(number.into()),
                Err(_) => return Err(origin.error("this number is too large")),
            },
            DeValue::Float(digits) => match digits.as_str().parse::<f64>() {
                Ok(number) if number.is_finite() => Content::Scalar(number.into()),
                _ => return Err(origin.error("a number must be finite")),
            },
        };
        Ok(Self { content, origin: origin.clone() })
    }

    /// A tree that holds only this value, under `path`.
    pub fn nested_in(self, path: &[impl AsRef<str>]) -> Self {
        path.iter().rev().fold(self, |node, key| Self {
            origin: node.origin.clone(),
            content: Content::Table(Table::from([(key.as_ref().to_owned(), node)])),
        })
    }

    /// Tables merge; anything else is replaced.
    pub fn merge(&mut self, over: Self) {
        match (&mut self.content, over.content) {
            (Content::Table(base), Content::Table(entries)) => {
                for (key, node) in entries {
                    match base.get_mut(&key) {
                        Some(old) => old.merge(node),
                        None => drop(base.insert(key, node)),
                    }
                }
            }
            (_, content) => *self = Self { content, origin: over.origin },
        }
    }

    /// Each tree merged over those before it.
    pub fn merged(trees: impl IntoIterator<Item = Self>) -> Option<Self> {
        trees.into_iter().reduce(|mut merged, tree| {
            merged.merge(tree);
            merged
        })
    }

    pub fn as_str(&self) -> Option<&str> {
        match &self.content {
            Content::Scalar(value) => value.as_str(),
            _ => None,
        }
    }

    /// The value as a person would write it.
    pub fn to_text(&self) -> String {
        text_of(&self.to_json())
    }

    pub fn as_table(&self) -> Option<&Table> {
        match &self.content {
            Content::Table(table) => Some(table),
            _ => None,
        }
    }

    pub fn as_table_mut(&mut self) -> Option<&mut Table> {
        match &mut self.content {
            Content::Table(table) => Some(table),
            _ => None,
        }
    }

    pub fn get(&self, path: &[impl AsRef<str>]) -> Option<&Self> {
        path.iter().try_fold(self, |node, key| node.as_table()?.get(key.as_ref()))
    }

    /// The value of a dotted key.
    pub fn at(&self, key: &str) -> Option<&Self> {
        self.get(&Vec::from_iter(key.split('.')))
    }

    pub fn get_mut(&mut self, path: &[impl AsRef<str>]) -> Option<&mut Self> {
        path.iter().try_fold(self, |node, key| node.as_table_mut()?.get_mut(key.as_ref()))
    }

    pub fn remove(&mut self, path: &[impl AsRef<str>]) -> Option<Self> {
        let (key, parents) = path.split_last()?;
        self.get_mut(parents)?.as_table_mut()?.remove(key.as_ref())
    }

    /// Every value that is not a table, with its path.
    pub fn leaves(&self) -> Vec<(Vec<String>, &Self)> {
        let Some(table) = self.as_table() else { return vec![(Vec::new(), self)] };
        let mut leaves = Vec::new();
        for (key, child) in table {
            for (mut path, leaf) in child.leaves() {
                path.insert(0, key.clone());
                leaves.push((path, leaf));
            }
        }
        leaves
    }

    pub fn to_json(&self) -> Value {
        match &self.content {
            Content::Scalar(value) => value.clone(),
            Content::Array(items) => items.iter().map(Self::to_json).collect(),
            Content::Table(table) => table.iter().map(|(key, node)| (key.clone(), node.to_json())).collect(),
        }
    }
}
