//! A document as PDF, with its fonts inside.

mod face;
mod pages;

use std::io;

use face::{Face, Faces};
use krilla::{
    color::rgb,
    destination::XyzDestination,
    geom::{PathBuilder, Point, Rect, Transform},
    metadata::Metadata,
    outline::{Outline, OutlineNode},
    page::PageSettings,
    paint::{Fill, Stroke},
    surface::Surface,
};
use pages::{PAGE, Pages};

use crate::document::{Colour, Document, picture::Shape};

pub(crate) fn draw(document: &Document) -> io::Result<Vec<u8>> {
    let (faces, mut pdf, mut outline) = (Face::both()?, krilla::Document::new(), Outline::new());
    let laid_out = Pages::new(&faces, document);
    for shapes in &laid_out.pages {
        let mut page = pdf.start_page_with(PageSettings::from_wh(PAGE.0, PAGE.1).unwrap_or_default());
        let mut surface = page.surface();
        for ((x, y), shape) in shapes {
            surface.push_transform(&Transform::from_translate(*x, *y));
            paint(&mut surface, &faces, shape);
            surface.pop();
        }
    }
    for (title, page, y) in laid_out.outline {
        outline.push_child(OutlineNode::new(title, XyzDestination::new(page, Point::from_xy(0.0, y))));
    }
    pdf.set_outline(outline);
    let title = format!("{}: {}", document.title, document.running_title);
    pdf.set_metadata(Metadata::new().title(title).language("en".into()).creator("Counterfoil".into()));
    pdf.finish().map_err(|why| io::Error::other(format!("the PDF cannot be written: {why:?}")))
}

fn paint(surface: &mut Surface<'_>, faces: &Faces, shape: &Shape) {
    let ink = |[red, green, blue]: Colour| rgb::Color::new(red, green, blue).into();
    let (mut path, (fill, stroke)) = (
        PathBuilder::new(),
        match shape {
            Shape::Frame { paper, edge, .. } => (Some(*paper), *edge),
            Shape::Line { colour, width, .. } => (None, Some((*colour, *width))),
            Shape::Text { colour, .. } => (Some(*colour), None),
        },
    );
    surface.set_fill(fill.map(|colour| Fill { paint: ink(colour), ..Fill::default() }));
    surface.set_stroke(stroke.map(|(colour, width)| Stroke { paint: ink(colour), width, ..Stroke::default() }));
    match shape {
        Shape::Frame { x, y, width, height, .. } => {
            Rect::from_xywh(*x, *y, *width, *height).into_iter().for_each(|rect| path.push_rect(rect));
        }
        Shape::Line { from, to, .. } => {
            path.move_to(from.0, from.1);
            path.line_to(to.0, to.1);
        }
        Shape::Text { text, .. } if text.is_empty() => (),
        Shape::Text { x, y, size, is_bold, text, .. } => {
            let face = &faces[usize::from(*is_bold)];
            let text = face.spelled(text);
            surface.draw_glyphs(Point::from_xy(*x, *y), &face.glyphs(&text), face.font.clone(), &text, *size, false);
        }
    }
    path.finish().into_iter().for_each(|path| surface.draw_path(&path));
}
