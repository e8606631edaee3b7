//! A drawing as a PDF of one page. It embeds the glyphs that it uses, and holds no date, so its bytes never vary.

use engine_runtime::key::Key;
use pdf_writer::types::{CidFontType, FontFlags, LineCapStyle, LineJoinStyle, SystemInfo, UnicodeCmap};
use pdf_writer::{Content, Finish, Name, Pdf, Rect, Ref, Str};
use subsetter::GlyphRemapper;
use ttf_parser::GlyphId;

use super::canvas::Element;
use super::{Canvas, Point, font};

const FONT: Name = Name(b"F");
/// Text is written as glyph numbers, in no standard character set.
const GLYPH_NUMBERS: SystemInfo = SystemInfo { registry: Str(b"Adobe"), ordering: Str(b"Identity"), supplement: 0 };

/// A page's operators, and the glyphs that they show.
struct Page {
    content: Content,
    glyphs: GlyphRemapper,
    /// What each glyph stands for, so that text can be searched and copied.
    characters: UnicodeCmap,
}

impl Canvas {
    pub fn pdf(&self) -> Vec<u8> {
        let [width, height] = self.size.map(|length| length.ceil() as f32);
        let characters = UnicodeCmap::new(Name(b"Characters"), GLYPH_NUMBERS);
        let mut page = Page { content: Content::new(), glyphs: GlyphRemapper::new(), characters };
        // PDF's y axis points up.
        page.content.transform([1.0, 0.0, 0.0, -1.0, 0.0, height]).set_line_join(LineJoinStyle::RoundJoin);
        self.elements.iter().for_each(|element| page.draw(element));

        let [catalog, pages, only_page, content, font] = [1, 2, 3, 4, 5].map(Ref::new);
        let mut pdf = Pdf::new();
        // pdfTeX warns of an included file whose version is above its own 1.5.
        pdf.set_version(1, 4);
        pdf.catalog(catalog).pages(pages);
        pdf.pages(pages).kids([only_page]).count(1);
        let mut entry = pdf.page(only_page);
        entry.parent(pages).media_box(Rect::new(0.0, 0.0, width, height)).contents(content);
        entry.resources().fonts().pair(FONT, font);
        entry.finish();
        pdf.stream(content, &page.content.finish());
        embed_font(&mut pdf, font, &page.glyphs, page.characters);
        pdf.finish()
    }
}

impl Page {
    fn draw(&mut self, element: &Element) {
        self.content.save_state();
        match element {
            Element::Line { colour, width, dashes, points } => {
                let [red, green, blue] = colour.shares();
                self.content.set_stroke_rgb(red, green, blue).set_line_width(*width as f32);
                self.content.set_dash_pattern(dashes.iter().copied(), 0.0);
                self.path(points).stroke();
            }
            Element::Area { colour, points } => {
                let [red, green, blue] = colour.shares();
                self.content.set_fill_rgb(red, green, blue);
                self.path(points).fill_nonzero();
            }
            Element::Dots { colour, radius, points } => {
                // A line of no length with round caps is a disc.
                let [red, green, blue] = colour.shares();
                self.content.set_stroke_rgb(red, green, blue).set_line_width(2.0 * *radius as f32);
                self.content.set_line_cap(LineCapStyle::RoundCap);
                for &point in points {
                    self.path(&[point, point]).stroke();
                }
            }
            Element::Text { colour, at: [x, y], anchor, degrees, text } => {
                let ((sin, cos), offset) = (degrees.to_radians().sin_cos(), anchor.offset(text));
                let matrix = [cos, -sin, -sin, -cos, x - offset * cos, y + offset * sin];
                let glyphs: Vec<u8> = text.chars().flat_map(|c| self.glyph(c).to_be_bytes()).collect();
                let [red, green, blue] = colour.shares();
                self.content.set_fill_rgb(red, green, blue).begin_text().set_font(FONT, font::SIZE as f32);
                self.content.set_text_matrix(matrix.map(|value| rounded(value, 1e4))).show(Str(&glyphs)).end_text();
            }
            Element::Clipped { corner, size, inner } => {
                let [x, y, width, height] = [corner[0], corner[1], size[0], size[1]].map(|value| rounded(value, 1e2));
                self.content.rect(x, y, width, height).clip_nonzero().end_path();
                inner.iter().for_each(|element| self.draw(element));
            }
        }
        self.content.restore_state();
    }

    fn path(&mut self, points: &[Point]) -> &mut Content {
        for (index, point) in points.iter().enumerate() {
            let [x, y] = point.map(|value| rounded(value, 1e2));
            let step = if index == 0 { Content::move_to } else { Content::line_to };
            step(&mut self.content, x, y);
        }
        &mut self.content
    }

    /// The number of a character's glyph in the embedded font.
    fn glyph(&mut self, c: char) -> u16 {
        let GlyphId(glyph) = font::glyph(c);
        self.glyphs.get(glyph).unwrap_or_else(|| {
            let number = self.glyphs.remap(glyph);
            self.characters.pair(number, c);
            number
        })
    }
}

/// Rounding hides the last digits, in which the sines and logarithms of different systems differ.
fn rounded(value: f64, steps_per_unit: f64) -> f32 {
    ((value * steps_per_unit).round() / steps_per_unit) as f32
}

/// Writes the font as object `font` and the four after it.
fn embed_font(pdf: &mut Pdf, font: Ref, glyphs: &GlyphRemapper, characters: UnicodeCmap) {
    let [descendant, descriptor, file, to_unicode] = [1, 2, 3, 4].map(|step| Ref::new(font.get() + step));
    // A subset's name starts with six capitals that tell it from the font's other subsets in a document.
    let hash = Key::of(&glyphs.remapped_gids().collect::<Vec<_>>());
    let tag: String = hash.as_bytes()[..6].iter().map(|byte| char::from(b'A' + byte % 26)).collect();
    let name = format!("{tag}+{}", font::NAME);
    let name = Name(name.as_bytes());

    let mut composite = pdf.type0_font(font);
    composite.base_font(name).encoding_predefined(Name(b"Identity-H"));
    composite.descendant_font(descendant).to_unicode(to_unicode);
    composite.finish();

    let mut by_number = pdf.cid_font(descendant);
    by_number.subtype(CidFontType::Type2).base_font(name).system_info(GLYPH_NUMBERS).font_descriptor(descriptor);
    by_number.cid_to_gid_map_predefined(Name(b"Identity"));
    let widths = glyphs.remapped_gids().map(|glyph| 1000.0 * font::advance(GlyphId(glyph)) as f32);
    by_number.widths().consecutive(0, widths);
    by_number.finish();

    let (face, bounds) = (&font::FACE, font::FACE.global_bounding_box());
    let scaled = |units: i16| 1000.0 * f32::from(units) / f32::from(face.units_per_em());
    pdf.font_descriptor(descriptor)
        .name(name)
        .flags(FontFlags::SYMBOLIC)
        .bbox(Rect::new(scaled(bounds.x_min), scaled(bounds.y_min), scaled(bounds.x_max), scaled(bounds.y_max)))
        .italic_angle(0.0)
        .ascent(scaled(face.ascender()))
        .descent(scaled(face.descender()))
        .cap_height(scaled(face.capital_height().unwrap_or(face.ascender())))
        .stem_v(0.0)
        .font_file2(file);
    let subset = subsetter::subset(font::file(), 0, glyphs).expect("the bundled font is whole");
    pdf.stream(file, &subset).pair(Name(b"Length1"), subset.len() as i32);
    pdf.cmap(to_unicode, &characters.finish());
}
