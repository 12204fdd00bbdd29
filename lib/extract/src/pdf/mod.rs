//! A document as PDF, with its fonts inside.
//!
//! The same document gives the same bytes on every machine, so a verifier can draw it again and compare. That is why nothing in it
//! is compressed: deflate's output depends on the library and the processor.

mod embed;
mod fonts;
mod pages;

use embed::Subset;
use fonts::{Fonts, Typesetter};
use pages::{PAGE, Page, Pages};
use pdf_writer::{Content, Finish, Name, Pdf, Rect, Ref, Str, TextStr};

use crate::document::{Colour, Document, picture::Shape};

const FONT_NAMES: [Name<'static>; 3] = [Name(b"R"), Name(b"B"), Name(b"C")];

pub(crate) fn draw(document: &Document) -> Vec<u8> {
    let (fonts, mut pdf, mut next) = (Fonts::new(), Pdf::new(), Ref::new(1));
    let setter = fonts.typesetter();
    let mut painter = Painter { setter: &setter, subsets: [(); 3].map(|()| Subset::new()) };
    let Pages { pages, outline, .. } = Pages::new(&setter, document);
    let [catalog, tree, info, contents] = [(); 4].map(|()| next.bump());
    let page_ids: Vec<Ref> = pages.iter().map(|_| next.bump()).collect();
    for (shapes, id) in pages.iter().zip(&page_ids) {
        let stream = next.bump();
        pdf.page(*id).parent(tree).contents(stream);
        pdf.stream(stream, &painter.paint(shapes));
    }

    let mut used = Vec::new();
    for (face, subset) in painter.subsets.iter().enumerate().filter(|(_, subset)| !subset.is_empty()) {
        let font = next.bump();
        subset.embed(&mut pdf, font, &mut next, &fonts.0[face], |id| painter.setter.advance(face, id));
        used.push((FONT_NAMES[face], font));
    }
    let mut all = pdf.pages(tree);
    all.kids(page_ids.iter().copied()).count(page_ids.len() as i32).media_box(Rect::new(0.0, 0.0, PAGE.0, PAGE.1));
    all.resources().fonts().pairs(used);
    all.finish();

    let entries: Vec<Ref> = outline.iter().map(|_| next.bump()).collect();
    for (at, (title, page, y)) in outline.iter().enumerate() {
        let mut entry = pdf.outline_item(entries[at]);
        entry.title(TextStr(title)).parent(contents);
        entries[..at].last().into_iter().for_each(|before| _ = entry.prev(*before));
        entries.get(at + 1).into_iter().for_each(|after| _ = entry.next(*after));
        entry.dest().page(page_ids[*page]).xyz(0.0, PAGE.1 - y, None);
    }
    if let Some((first, last)) = entries.first().zip(entries.last()) {
        pdf.outline(contents).first(*first).last(*last).count(entries.len() as i32);
    }
    let title = format!("{}: {}", document.title, document.running_title);
    pdf.document_info(info).title(TextStr(&title)).creator(TextStr("Counterfoil"));
    pdf.catalog(catalog).pages(tree).outlines(contents).lang(TextStr("en"));
    pdf.finish()
}

struct Painter<'a> {
    setter: &'a Typesetter<'a>,
    subsets: [Subset; 3],
}

fn channels(colour: Colour) -> [f32; 3] {
    colour.map(|channel| (f32::from(channel) / 0.255).round() / 1000.0)
}

fn fill(content: &mut Content, colour: Colour) {
    let [red, green, blue] = channels(colour);
    content.set_fill_rgb(red, green, blue);
}

fn stroke(content: &mut Content, (colour, width): (Colour, f32)) {
    let [red, green, blue] = channels(colour);
    content.set_stroke_rgb(red, green, blue).set_line_width(width);
}

impl Painter<'_> {
    fn paint(&mut self, page: &Page) -> Vec<u8> {
        let mut content = Content::new();
        for ((left, top), shape) in page {
            // PDF measures from the foot of the page.
            let at = |x: f32, y: f32| (left + x, PAGE.1 - top - y);
            match shape {
                Shape::Frame { x, y, width, height, paper, edge } => {
                    let (x, y) = at(*x, y + height);
                    fill(&mut content, *paper);
                    edge.iter().for_each(|edge| stroke(&mut content, *edge));
                    content.rect(x, y, *width, *height);
                    if edge.is_some() {
                        content.fill_nonzero_and_stroke()
                    } else {
                        content.fill_nonzero()
                    };
                }
                Shape::Line { from, to, colour, width } => {
                    let (from, to) = (at(from.0, from.1), at(to.0, to.1));
                    stroke(&mut content, (*colour, *width));
                    content.move_to(from.0, from.1).line_to(to.0, to.1).stroke();
                }
                Shape::Text { text, .. } if text.is_empty() => (),
                Shape::Text { x, y, size, is_bold, colour, text } => {
                    fill(&mut content, *colour);
                    self.write(&mut content, text, at(*x, *y), *size, *is_bold);
                }
            }
        }
        content.finish().into_vec()
    }

    fn write(&mut self, content: &mut Content, line: &str, (x, y): (f32, f32), size: f32, is_bold: bool) {
        let line = self.setter.spelled(line);
        let (glyphs, points, mut pen) =
            (self.setter.glyphs(&line, is_bold), |units: i32| units as f32 * size / 1000.0, 0);
        content.begin_text();
        // Glyphs share a string for as long as each begins where the font says that the last one ends.
        for run in glyphs
            .chunk_by(|a, b| (a.face, a.offset) == (b.face, b.offset) && a.advance == self.setter.advance(a.face, a.id))
        {
            let (face, (right, up)) = (run[0].face, run[0].offset);
            let codes: Vec<u8> = run.iter().flat_map(|glyph| self.subsets[face].code(glyph)).collect();
            content.set_font(FONT_NAMES[face], size);
            content.set_text_matrix([1.0, 0.0, 0.0, 1.0, x + points(pen + right), y + points(up)]).show(Str(&codes));
            pen += run.iter().map(|glyph| glyph.advance).sum::<i32>();
        }
        content.end_text();
    }
}
