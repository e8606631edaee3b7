//! Sections, and the page and files that they become.

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use engine_runtime::files;

use super::chart::{Canvas, Draw, NARROW, WIDE};
use super::markup::{slug, xml};
use super::{Format, Table};
use crate::results::PictureRow;

pub const PAGE: &str = "report.html";

const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");

#[derive(Debug, Clone)]
enum Block {
    Text(String),
    Warning(String),
    /// Large figures, each with what it is.
    Headlines(Vec<(String, String)>),
    Figure {
        name: String,
        caption: String,
        /// For a screen.
        wide: Canvas,
        /// For a column of a paper, and for a phone.
        narrow: Canvas,
    },
    Table(Table),
    Pictures {
        caption: String,
        pictures: Vec<PictureRow>,
    },
}

/// A heading and what stands under it. One with nothing in it is left out. All text is plain text.
#[derive(Debug, Clone)]
pub struct Section {
    title: String,
    blocks: Vec<Block>,
}

impl Section {
    pub fn new(title: impl Into<String>) -> Self {
        Self { title: title.into(), blocks: Vec::new() }
    }

    pub fn text(&mut self, text: impl Into<String>) {
        self.blocks.push(Block::Text(text.into()));
    }

    pub fn warning(&mut self, text: impl Into<String>) {
        self.blocks.push(Block::Warning(text.into()));
    }

    /// Takes pairs of a value and what it is.
    pub fn headlines(&mut self, headlines: Vec<(String, String)>) {
        self.blocks.push(Block::Headlines(headlines));
    }

    /// Also saved as `figures/NAME.svg` and `.pdf`.
    pub fn figure(&mut self, name: &str, caption: impl Into<String>, figure: &impl Draw) {
        let (wide, narrow) = (figure.draw(WIDE), figure.draw(NARROW));
        self.blocks.push(Block::Figure { name: slug(name), caption: caption.into(), wide, narrow });
    }

    /// Also saved as `tables/NAME.md`, `.tex` and `.csv`. One with no rows is left out.
    pub fn table(&mut self, table: Table) {
        if !table.is_empty() {
            self.blocks.push(Block::Table(table));
        }
    }

    /// Pictures may show faces, so they are only in the page, and `figures/` can be published as it is.
    pub fn pictures(&mut self, caption: impl Into<String>, pictures: Vec<PictureRow>) {
        if !pictures.is_empty() {
            self.blocks.push(Block::Pictures { caption: caption.into(), pictures });
        }
    }
}

#[derive(Debug, Clone)]
pub struct Report {
    title: String,
    sections: Vec<Section>,
}

impl Report {
    /// The `declared` tables follow the first section, and keep their names where another has the same.
    pub(super) fn new(title: String, declared: Section, mut sections: Vec<Section>) -> Self {
        sections.insert(0, declared);
        let mut taken = HashSet::new();
        for block in sections.iter_mut().flat_map(|section| &mut section.blocks) {
            let (folder, name) = match block {
                Block::Figure { name, .. } => ("figures", name),
                Block::Table(table) => ("tables", &mut table.name),
                _ => continue,
            };
            while !taken.insert((folder, name.to_lowercase())) {
                name.push_str("-2");
            }
        }
        sections.swap(0, 1);
        sections.retain(|section| !section.blocks.is_empty());
        Self { title, sections }
    }

    pub(super) fn of(title: String, sections: impl Iterator<Item = Section>) -> Self {
        Self { title, sections: sections.collect() }
    }

    /// The page for when no files go with it. It loads itself again every `refresh` seconds.
    pub(super) fn page_alone(&self, refresh: Option<u32>) -> String {
        let refresh = refresh.map(|seconds| format!("<meta http-equiv=\"refresh\" content=\"{seconds}\">\n"));
        self.html(&format!("{}<style>main .tools {{ display: none; }}</style>\n", refresh.unwrap_or_default()))
    }

    /// Each table with its name.
    pub fn tables(&self) -> impl Iterator<Item = (&str, &Table)> {
        self.blocks()
            .filter_map(|block| if let Block::Table(table) = block { Some((&*table.name, table)) } else { None })
    }

    /// Writes the page, `figures/` and `tables/`.
    pub fn write(&self, folder: &Path) -> Result<()> {
        for block in self.blocks() {
            if let Block::Figure { name, wide, narrow, .. } = block {
                files::write(&folder.join(format!("figures/{name}.svg")), wide.svg())?;
                files::write(&folder.join(format!("figures/{name}.pdf")), narrow.pdf())?;
            }
        }
        for (name, table) in self.tables() {
            for format in Format::ALL {
                files::write(&folder.join(format!("tables/{name}.{}", format.extension())), table.render(format))?;
            }
        }
        files::write(&folder.join(PAGE), self.html(""))
    }

    fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.sections.iter().flat_map(|section| &section.blocks)
    }

    fn html(&self, head: &str) -> String {
        let (mut links, mut body) = (String::new(), String::new());
        for Section { title, blocks } in &self.sections {
            let (id, title) = (slug(title), xml(title));
            let blocks: String = blocks.iter().map(Block::html).collect();
            links += &format!("<a href=\"#{id}\">{title}</a>\n");
            body += &format!("<section id=\"{id}\">\n<h2>{title}</h2>\n{blocks}</section>\n");
        }
        let title = xml(&self.title);
        format!(
            "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n<title>{title}</title>\n\
             {head}<style>\n{STYLE}</style>\n<nav>\n{links}</nav>\n<main>\n<h1>{title}</h1>\n{body}</main>\n\
             <script>\n{SCRIPT}</script>\n</html>\n"
        )
    }
}

impl Block {
    fn html(&self) -> String {
        match self {
            Self::Text(text) => format!("<p>{}</p>\n", xml(text)),
            Self::Warning(text) => format!("<p class=\"warning\">{}</p>\n", xml(text)),
            Self::Headlines(headlines) => {
                let item = |(value, what): &(String, String)| format!("<li><b>{}</b>{}</li>\n", xml(value), xml(what));
                format!("<ul class=\"headlines\">\n{}</ul>\n", headlines.iter().map(item).collect::<String>())
            }
            Self::Figure { name, caption, wide, narrow } => {
                let tools = format!(
                    "figures/{name}.svg <button data-save=\"{name}.svg\">Save SVG</button> \
                     <button data-save=\"{name}.pdf\" data-pdf=\"{}\">Save PDF</button>",
                    BASE64_STANDARD.encode(narrow.pdf())
                );
                let (wide, narrow, caption) = (wide.svg(), narrow.svg(), caption_html(caption, &tools));
                format!("<figure class=\"chart\">\n{wide}{narrow}{caption}</figure>\n")
            }
            Self::Table(table) => {
                let button = |format: Format| {
                    format!("<button data-copy=\"{}\">Copy {}</button>", xml(&table.render(format)), format.name())
                };
                let tools = format!("tables/{} {}", table.name, Format::ALL.map(button).join(" "));
                let (caption, table) = (caption_html(&table.caption, &tools), table.html());
                format!("<figure class=\"table\">\n{caption}<div class=\"scroll\">{table}</div>\n</figure>\n")
            }
            Self::Pictures { caption, pictures } => {
                let item = |PictureRow { label, png, .. }: &PictureRow| {
                    let (label, data) = (xml(label), BASE64_STANDARD.encode(png));
                    format!("<li><img alt=\"{label}\" src=\"data:image/png;base64,{data}\">{label}</li>\n")
                };
                let (items, caption) = (pictures.iter().map(item).collect::<String>(), caption_html(caption, ""));
                format!("<figure class=\"pictures\">\n<ul>\n{items}</ul>\n{caption}</figure>\n")
            }
        }
    }
}

fn caption_html(caption: &str, tools: &str) -> String {
    format!("<figcaption>{}<span class=\"tools\">{tools}</span></figcaption>\n", xml(caption))
}
